"""The checks that can be made without the kernel, by running the reference chain's recorded code."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from tcprof_core.documents.recording import SHAPES, Recording
from tcprof_core.documents.verification import BY_REPLAY, LIMIT, Behaviour, Observation, decisive
from tcprof_jit.verify.chain import MAX_ENTRIES, MOST_CALLS, ChainLink, ChainRun, RecordedChain, Wiring
from tcprof_jit.x86.interpreter import Unmodelled

_NEEDS = {
    Behaviour.SUBPROGRAM_LIMIT: "subprog",
    Behaviour.BOUNDS: "indirect",
    Behaviour.REGISTERS: "framed",
    Behaviour.CONTEXT: "framed",
}
_MARK = 5
_CUT_SHORT = "its runs were cut short by another fault"


def by_replay(recording: Recording) -> list[Observation]:
    """Make every check of behaviour by running the recorded code, and return one result for each."""
    trials = _Trials(recording)
    trials.run_all()
    return [trials.result(behaviour) for behaviour in Behaviour if behaviour is not Behaviour.MITIGATIONS]


def _route(shapes: Sequence[str], back_to: int | None = None) -> Wiring:
    """Wire link N of the Nth shape to the next. The last calls link `back_to`, or else an empty slot."""
    links = [ChainLink(shape, number) for number, shape in enumerate(shapes)]
    targets = links[1:] + ([] if back_to is None else [links[back_to]])
    return {(link.shape, link.number + 1): to for link, to in zip(links, targets, strict=False)}


def _loop_fault(calls: int) -> str:
    """Say what is wrong with a loop that made `calls` calls, if anything."""
    if calls >= MOST_CALLS:
        return f"was still going after {MOST_CALLS} calls, where the limit is {LIMIT}"
    return "" if calls == LIMIT else f"stops after {calls} calls, not {LIMIT}"


class _Trials:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.chain = RecordedChain(recording)
        self.seen: dict[Behaviour, list[Observation]] = defaultdict(list)
        #: Why a shape, or one run for a check, could not be followed.
        self.obstacles: dict[str, str] = {}

    def run_all(self) -> None:
        shapes = [shape for shape in self.chain.shapes if self._can_follow(shape)]
        for shape in shapes:
            self._chain(shape)
        for first, second in itertools.product(shapes, repeat=2):
            self._loop([first] if first == second else [first, second], 0)
            if first != second and "subprog" in (first, second):
                self._loop([first, second], 1)
        if "indirect" in shapes:
            self._keys()
        for shape in shapes if "framed" in shapes else ():
            self._context(shape)

    def result(self, behaviour: Behaviour) -> Observation:
        """Decide one check. A fault stands whatever could not be tried, but a pass needs all of its runs."""
        decided = decisive(self.seen[behaviour]) if self.seen[behaviour] else None
        shapes = [_NEEDS[behaviour]] if behaviour is Behaviour.BOUNDS else SHAPES
        obstacle = next((self.obstacles[key] for key in (behaviour, *shapes) if key in self.obstacles), "")
        if decided and not (decided.ok and obstacle):
            return decided
        return Observation(name=behaviour, ok=None, found=self._why_not(behaviour) or obstacle or _CUT_SHORT)

    def _why_not(self, behaviour: Behaviour) -> str:
        recording, shape = self.recording, _NEEDS.get(behaviour)
        if not set(SHAPES) & set(recording.shapes):
            return "the recording is not of the reference chain"
        if (
            behaviour in (Behaviour.SUBPROGRAM_LIMIT, Behaviour.SHARED_COUNT)
            and "subprog" in recording.rejected
        ):
            return "this kernel refuses tail calls in subprograms"
        if behaviour is Behaviour.SHARED_COUNT:
            return "it takes a running kernel, as no recorded program goes on after its subprogram"
        if behaviour is Behaviour.NO_CRASH:
            return "it takes a running kernel"
        if shape and shape not in self.chain.shapes:
            return f"the recording lacks the {shape} shape"
        return "" if self.chain.shapes else "the recording lacks part of the reference chain"

    def _note(self, behaviour: Behaviour, what: str, fault: str) -> None:
        finding = f"{what} {fault}" if fault else ""
        self.seen[behaviour].append(Observation(name=behaviour, ok=not fault, how=BY_REPLAY, found=finding))

    def _can_follow(self, shape: str) -> bool:
        """Return whether replay can follow a shape. A failure on the stand-in prog array is not the JIT's."""
        try:
            outcome = self.chain.run(ChainLink(shape, 0), _route([shape] * 3))
            failed = outcome.fault and outcome.fault.behaviour in (Behaviour.NO_CRASH, Behaviour.BOUNDS)
            if outcome.read_array and not outcome.read_prog:
                raise Unmodelled("it reads kernel memory that was not recorded")
            if outcome.read_array and (failed or not (outcome.fault or outcome.calls == 2)):
                raise Unmodelled("its prog array is not laid out as in any released kernel")
        except Unmodelled as obstacle:
            self.obstacles[shape] = f"replay cannot follow the {shape} shape: {obstacle}"
            return False
        return True

    def _run(
        self, check: Behaviour, what: str, entry: ChainLink, wiring: Wiring, mark: int = 0
    ) -> ChainRun | None:
        """Run a wiring, and check its stack and registers. Return None if `check` cannot judge the run."""
        try:
            outcome = self.chain.run(entry, wiring, mark)
        except Unmodelled as obstacle:
            self.obstacles[check] = f"replay cannot follow {what}: {obstacle}"
            return None
        if fault := outcome.fault:
            blamed = check if fault.behaviour is Behaviour.NO_CRASH else fault.behaviour
            self._note(blamed, what, str(fault))
            return None
        if outcome.returned is not None:
            self._note(Behaviour.STACK, what, "")
            # Only the framed shape uses callee-saved registers, so only it can show that they are restored.
            if outcome.clobbered or entry.shape == "framed":
                lost = f"does not restore its caller's {', '.join(outcome.clobbered)}"
                self._note(Behaviour.REGISTERS, what, lost if outcome.clobbered else "")
        return outcome

    def _expect(
        self, check: Behaviour, what: str, entry: ChainLink, wiring: Wiring, value: int, mark: int = 0
    ) -> None:
        if outcome := self._run(check, what, entry, wiring, mark):
            fault = (
                "never returns" if outcome.returned is None else f"returns {outcome.returned}, not {value}"
            )
            self._note(check, what, "" if outcome.returned == value else fault)

    def _chain(self, shape: str) -> None:
        entry = ChainLink(shape, 0)
        self._expect(Behaviour.EMPTY_SLOT, f"a call of the {shape} shape to an empty slot", entry, {}, 0)
        self._expect(Behaviour.CHAIN, f"the {shape} chain of 3 calls", entry, _route([shape] * 4), 3)

    def _loop(self, shapes: Sequence[str], back_to: int) -> None:
        check = Behaviour.SUBPROGRAM_LIMIT if "subprog" in shapes else Behaviour.LIMIT
        what = f"a loop of {' and '.join(shapes[back_to:])} calls"
        what += f" that is entered by a {shapes[0]} call" if back_to else ""
        if outcome := self._run(check, what, ChainLink(shapes[0], 0), _route(shapes, back_to)):
            self._note(check, what, _loop_fault(outcome.calls))

    def _keys(self) -> None:
        """Check the bounds of keys. The key of the indirect shape's link N is N + 1 + mark."""
        first, second = ChainLink("indirect", 0), ChainLink("indirect", 1)
        for key in MAX_ENTRIES, MAX_ENTRIES + 1, 1 << 16, 1 << 31, (1 << 32) - 1:
            # A key that is cut short or masked would find one of these.
            wiring = {("indirect", index): second for index in range(MAX_ENTRIES)}
            self._expect(Behaviour.BOUNDS, f"a call with key {key}", first, wiring, 0, key - 1)
        last = {("indirect", MAX_ENTRIES - 1): second}
        self._expect(Behaviour.BOUNDS, "a call to the last slot", first, last, 1, MAX_ENTRIES - 2)
        wide = "a call whose key has bit 32 set, which does not count,"
        self._expect(Behaviour.BOUNDS, wide, first, {("indirect", 0): second}, 1, (1 << 32) - 1)

    def _context(self, shape: str) -> None:
        """Check that a call passes on the context. The framed shape adds two fields of it to its result."""
        wiring = {(shape, 1 + _MARK if shape == "indirect" else 1): ChainLink("framed", 1)}
        what = f"a program that reads its context after a {shape} call"
        self._expect(Behaviour.CONTEXT, what, ChainLink(shape, 0), wiring, 1 + 2 * _MARK, _MARK)
