"""Making cases from a seed.

Each choice is dealt from a shuffled deck, so that every frame size, every set of registers and so on comes up
before any comes up again. The history then aims a run at each site in turn.
"""

import itertools
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar

from tcprof_bpf.cases.case import (
    CALLEE_SAVED,
    ArraySlot,
    AttachEvent,
    CallStep,
    Case,
    CaseEvent,
    CaseFunction,
    CaseProgram,
    CaseStep,
    EmptyEvent,
    Feature,
    FillEvent,
    HelperStep,
    KeyForm,
    LoadEvent,
    RunEvent,
    TailCallStep,
    ThrowStep,
    passes_context,
)
from tcprof_bpf.cases.writing import HELPERS

T = TypeVar("T")

#: This many cases deal every frame size to a main function and to a subprogram.
FULL_DEAL = 40

#: The verifier's limits on a program's stack, and on that of the callers of a subprogram with a tail call.
#: Older kernels round each frame up to 32 bytes, an empty one too.
_MOST_STACK, _MOST_CALLERS_STACK, _GRAIN = 512, 224, 32
_SMALL_FRAME = 120
#: A JIT has a path of its own for no frame at all, so that comes up more often.
_FRAMES = (*[0] * 6, *range(8, _MOST_STACK + 1, 8))
_REGISTER_SETS = [chosen for size in range(5) for chosen in itertools.combinations(CALLEE_SAVED, size)]
_ARRAY_SIZES = (1, 2, 3, 4, 8, 33, 127, 128, 129, 255, 256, 257, 300, 1024, 4097, 65537)
_PADDINGS = (*[0] * 150, *range(1, 31), 60, 300)
_END_PADDINGS = (*[0] * 30, 20, 300)
#: This many idle instructions take over 32 KiB.
_HUGE_PADDING = 6600
_PLAIN_FORMS = (KeyForm.CONSTANT, KeyForm.VARIABLE)
_VARIABLE_FORMS = (KeyForm.VARIABLE, KeyForm.VARIABLE, KeyForm.WIDE, KeyForm.EITHER)
#: The program that calls others from a subprogram, and so sees what they do to their caller.
_WATCHER, _WATCHED = 0, 1


def cases(seed: int, features: Collection[Feature]) -> Iterator[Case]:
    """Yield cases without end. The same seed and features give the same ones."""
    dealer = _Dealer(seed)
    while True:
        yield _CaseMaker(dealer, features).case()


def probe(feature: Feature | None) -> Case:
    """Make the least case that has a feature, to see whether a kernel accepts it."""
    slot = ArraySlot(0, 0)
    site = TailCallStep(slot)
    through = CallStep(CaseFunction(1, steps=(site,)))
    steps: dict[Feature | None, tuple[CaseStep, ...]] = {
        Feature.SUBPROGRAMS: (through,),
        Feature.SUBPROGRAM_TRAMPOLINES: (through,),
        Feature.CALLBACKS: (site, CallStep(CaseFunction(1), "callback")),
        Feature.EXCEPTIONS: (site, ThrowStep()),
    }
    hooks: dict[Feature | None, list[CaseEvent]] = {
        Feature.TRAMPOLINES: [AttachEvent(1, 0, "fentry")],
        Feature.SUBPROGRAM_TRAMPOLINES: [AttachEvent(1, 1, "fentry")],
    }
    main = CaseFunction(0, steps=steps.get(feature, (site,)))
    program = CaseProgram(1, main, 0 if feature is Feature.ARENAS else None)
    return Case((1,), (program,), (LoadEvent(1), *hooks.get(feature, []), RunEvent(1)))


def _charged(frame: int) -> int:
    return -(-max(frame, 1) // _GRAIN) * _GRAIN


class _Dealer(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.end_paddings = itertools.cycle(_END_PADDINGS)
        self._decks: dict[str, list[Any]] = {}

    def deal(self, name: str, cards: Sequence[T], fits: Callable[[T], bool] = lambda card: True) -> T:
        """Take the next card that fits from a deck. If there is none, add those that fit again."""
        deck: list[T] = self._decks.setdefault(name, [])
        if not any(map(fits, deck)):
            fitting = list(filter(fits, cards))
            deck += self.sample(fitting, len(fitting))
        return deck.pop(next(index for index, card in enumerate(deck) if fits(card)))

    def one_in(self, count: int, name: str) -> bool:
        return self.deal(name, range(count)) == 0


class _CaseMaker:
    def __init__(self, dealer: _Dealer, features: Collection[Feature]) -> None:
        self.dealer, self.features = dealer, features
        self.arrays = (dealer.deal("array", _ARRAY_SIZES), dealer.deal("small array", (4, 8, 300)))
        first, second = self.arrays
        keys = dict.fromkeys((0, first - 1, dealer.randrange(first), dealer.randrange(first)))
        #: The slots that sites call. The arrays have a key in common, and the watcher has a slot to itself.
        self.slots = [
            *(ArraySlot(0, key) for key in keys),
            *(ArraySlot(1, key) for key in (0, 2, second - 1)),
        ]
        self.has_odd_frames = dealer.one_in(6, "odd frames")
        self.has_arenas = self._sometimes(Feature.ARENAS, 3)
        self.numbers = itertools.count()
        self.unused_slots: list[ArraySlot] = []

    def case(self) -> Case:
        depths = [0, 0, 0]
        if Feature.SUBPROGRAMS in self.features:
            depths = [0, 0, 1, self.dealer.deal("depth", (1, 1, 2, 2, 3))]
        programs = [self._program(number, depth) for number, depth in enumerate(depths, 1)]
        if self.dealer.one_in(2, "leaf"):
            programs.append(self._program(len(programs) + 1, None))
        if Feature.SUBPROGRAMS in self.features:
            hop = CaseFunction(1, steps=(TailCallStep(ArraySlot(1, _WATCHED), KeyForm.VARIABLE),))
            main = CaseFunction(0, 24, CALLEE_SAVED, (CallStep(hop),))
            programs.insert(0, CaseProgram(_WATCHER, main, 0 if self.has_arenas else None))
        history = _HistoryMaker(self.dealer, self.features, programs, self.slots).history()
        return Case(self.arrays, tuple(programs), history)

    def _sometimes(self, feature: Feature, count: int) -> bool:
        return feature in self.features and self.dealer.one_in(count, feature)

    def _program(self, number: int, depth: int | None) -> CaseProgram:
        """Make a program whose last tail calls are `depth` subprograms down, or with none if that is None."""
        self.numbers, self.unused_slots = itertools.count(), []
        arena = self.dealer.deal("arena", (None, 0, 1, 1)) if self.has_arenas else None
        if depth is None:
            return CaseProgram(number, self._leaf(_MOST_STACK), arena)
        # The innermost frame is dealt first, so that its callers' do not keep it from being large.
        frames = [self._frame("subprogram" if depth else "main", _MOST_STACK - depth * _GRAIN)]
        room = min(_MOST_CALLERS_STACK, _MOST_STACK - _charged(frames[0]))
        for callers_left in reversed(range(depth)):
            frames.insert(0, self._frame("caller", room - callers_left * _GRAIN))
            room -= _charged(frames[0])
        return CaseProgram(number, self._function(frames, 0), arena)

    def _frame(self, role: str, most: int) -> int:
        most = most if Feature.LARGE_FRAMES in self.features else min(most, _SMALL_FRAME)
        frame = self.dealer.deal(f"frame of a {role}", _FRAMES, lambda size: size <= most)
        return frame - self.dealer.randrange(8) if frame > 8 and self.has_odd_frames else frame

    def _leaf(self, room: int) -> CaseFunction:
        registers = self.dealer.deal("registers of a leaf", _REGISTER_SETS)
        return CaseFunction(next(self.numbers), self._frame("leaf", room), registers)

    def _function(self, frames: Sequence[int], above: int) -> CaseFunction:
        """Make a function with the first of these frames, below callers that take `above` bytes of stack."""
        dealer, number, frame = self.dealer, next(self.numbers), frames[0]
        role = "caller" if len(frames) > 1 else "subprogram" if number else "main"
        function = CaseFunction(number, frame, dealer.deal(f"registers of a {role}", _REGISTER_SETS))
        used = above + _charged(frame)
        steps: list[CaseStep] = []
        if role == "caller":
            steps.append(CallStep(self._function(frames[1:], used)))
            if not number and dealer.one_in(4, "second subprogram"):
                steps.append(CallStep(self._function([self._frame("second", _MOST_STACK - used)], used)))
        if role != "caller" or dealer.one_in(2, "caller's own site"):
            forms = [KeyForm.CONSTANT, dealer.deal("form", _VARIABLE_FORMS)]
            steps += map(self._site, [dealer.choice(forms)] if role == "caller" else forms)
        steps += self._extras(_MOST_STACK - used) if role != "caller" or not number else ()
        dealer.shuffle(steps)
        if not function.keeps_context:
            needed = next(
                (step for step in steps if isinstance(step, CallStep) and passes_context(step)), None
            )
            steps = [needed or next(filter(passes_context, steps))]
        elif role != "caller" and dealer.one_in(4, "repeated site"):
            # It comes last, so as not to hide a site with the same slot.
            steps.append(TailCallStep(dealer.choice(self.slots), dealer.choice(_PLAIN_FORMS)))
        if self._sometimes(Feature.EXCEPTIONS, 10):
            steps.append(ThrowStep())
        return CaseFunction(number, frame, function.registers, tuple(steps), next(dealer.end_paddings))

    def _extras(self, room: int) -> Iterator[CaseStep]:
        dealer = self.dealer
        if dealer.one_in(3, "helper"):
            yield HelperStep(dealer.deal("helper's name", list(HELPERS)))
        if dealer.one_in(3, "beyond"):
            yield self._site_beyond()
        if dealer.one_in(4, "another site"):
            slot = dealer.choice(self.unused_slots or self.slots)
            yield TailCallStep(slot, dealer.choice(list(KeyForm)), self._padding(), skipped=True)
        if room >= _GRAIN and self._sometimes(Feature.CALLBACKS, 8):
            yield CallStep(
                self._leaf(room), "callback" if dealer.one_in(2, "inlining") else "inlined callback"
            )
        elif room >= _GRAIN and self._sometimes(Feature.SUBPROGRAMS, 5):
            yield CallStep(self._leaf(room))

    def _site(self, form: KeyForm) -> TailCallStep:
        self.unused_slots = self.unused_slots or self.dealer.sample(self.slots, len(self.slots))
        return TailCallStep(self.unused_slots.pop(), form, self._padding())

    def _padding(self) -> int:
        is_huge = self._sometimes(Feature.LARGE_FRAMES, 400)
        return _HUGE_PADDING if is_huge else self.dealer.deal("padding", _PADDINGS)

    def _site_beyond(self) -> TailCallStep:
        """Make a site whose key is just out of bounds, or would be in bounds if it were cut short."""
        slot = self.dealer.choice(self.slots)
        size = self.arrays[slot.array]
        keys = [size, size + 1, 2**32 - 1, *(slot.key + 2**bit for bit in (size.bit_length(), 8, 16, 31))]
        key = keys[self.dealer.deal("key beyond", range(len(keys)), lambda index: keys[index] >= size)]
        form = KeyForm.CONSTANT if self._sometimes(Feature.CONSTANTS_BEYOND, 2) else KeyForm.VARIABLE
        return TailCallStep(ArraySlot(slot.array, key), form)


class _HistoryMaker:
    def __init__(
        self,
        dealer: _Dealer,
        features: Collection[Feature],
        programs: list[CaseProgram],
        slots: list[ArraySlot],
    ) -> None:
        self.dealer, self.features, self.slots = dealer, features, slots
        self.is_watched = programs[0].number == _WATCHER
        self.programs = programs[self.is_watched :]
        self.events: list[CaseEvent] = []
        self.loaded: set[int] = set()
        self.held: dict[ArraySlot, int] = {}

    def history(self) -> tuple[CaseEvent, ...]:
        dealer, is_free = self.dealer, Feature.ANY_HISTORY in self.features
        for program in self.programs:
            if not (is_free and dealer.one_in(2, "late load")):
                self._load(program.number)
        aims = [(program.number, *aim) for program in self.programs for aim in self._aims(program.main, [])]
        dealer.shuffle(aims)
        if not is_free:
            # No slot will be emptied to let a run through, so the sites that others hide come first.
            aims.sort(key=lambda aim: -len(aim[2]))
        hooks_at = dealer.randrange(len(aims) // 2) if dealer.one_in(4, "hooks") else None
        for index, (number, slot, earlier) in enumerate(aims):
            if index == hooks_at:
                self._attach()
            self._empty(earlier if is_free else ())
            self._fill(dealer.choice([other for other in self.slots if other not in earlier] or [slot]))
            self._fill(slot)
            if Feature.UNLOADING in self.features and dealer.one_in(12, "reload"):
                self.loaded.discard(number)
            self._run(number)
            # In a mix, another site's test of the limit would stop the loop for one that has none.
            self._fill(slot, number)
            self._run(number)
        self._empty(dealer.sample(self.slots, 2))
        for program in self.programs:
            self._run(program.number)
        return tuple(self.events)

    def _aims(
        self, function: CaseFunction, earlier: list[ArraySlot]
    ) -> Iterator[tuple[ArraySlot, list[ArraySlot]]]:
        """Yield the slot of each site that can be taken, and those that must be empty for it to be."""
        for step in function.steps:
            if isinstance(step, CallStep):
                yield from self._aims(step.function, earlier)
            elif isinstance(step, TailCallStep) and not step.skipped and step.slot in self.slots:
                yield step.slot, [slot for slot in earlier if slot != step.slot]
                earlier = [*earlier, step.slot]

    def _load(self, number: int) -> None:
        if number not in self.loaded:
            self.loaded.add(number)
            self.events.append(LoadEvent(number))

    def _fill(self, slot: ArraySlot, number: int | None = None) -> None:
        if number is None:
            number = self.dealer.choice(self.programs).number
        self._load(number)
        self.held[slot] = number
        self.events.append(FillEvent(slot, number))

    def _empty(self, slots: Iterable[ArraySlot]) -> None:
        self.events += [EmptyEvent(slot) for slot in slots if self.held.pop(slot, None) is not None]

    def _run(self, number: int) -> None:
        """Run a program through the watcher, which reports damage that the kernel might die of, and alone."""
        self._load(number)
        if self.is_watched:
            self._load(_WATCHER)
            self._fill(ArraySlot(1, _WATCHED), number)
            self.events.append(RunEvent(_WATCHER))
        self.events.append(RunEvent(number))

    def _attach(self) -> None:
        hooks: list[Literal["fentry", "fexit"]] = ["fentry", "fexit"]
        for program in self.dealer.sample(self.programs, len(self.programs)):
            steps = program.main.all_steps()
            functions = [0] if Feature.TRAMPOLINES in self.features else []
            # An exception cannot unwind through a trampoline.
            if Feature.SUBPROGRAM_TRAMPOLINES in self.features and ThrowStep() not in steps:
                calls = [step for step in steps if isinstance(step, CallStep) and passes_context(step)]
                functions = [call.function.number for call in calls if call.function.steps] or functions
            if functions and (functions != [0] or self.dealer.one_in(3, "hook on main")):
                self._load(program.number)
                function = self.dealer.choice(functions)
                chosen = self.dealer.deal("hook", (hooks[:1], hooks[1:], hooks))
                self.events += [AttachEvent(program.number, function, hook) for hook in chosen]
