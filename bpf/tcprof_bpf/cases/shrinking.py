"""Shrinking a case that fails, until no smaller one does."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from tcprof_bpf.cases.case import (
    ArraySlot,
    AttachEvent,
    CallStep,
    Case,
    CaseEvent,
    CaseFunction,
    CaseProgram,
    CaseStep,
    EmptyEvent,
    FillEvent,
    KeyForm,
    LoadEvent,
    RunEvent,
    TailCallStep,
    passes_context,
)

#: The sizes at which the encoding of a frame changes, and the least ones.
_FRAMES = (0, 8, 16, 24, 64, 120, 128, 136, 248, 256, 264)
_PADDINGS = (0, 8, 16, 32, 300)


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """Return the smallest failing case that is found.

    A failure may cost a guest, and a pass costs little. So the boldest changes come first, and after each
    success the search goes on from the same place.
    """
    place, passed = 0, set[Case]()
    while True:
        smaller = list(dict.fromkeys(filter(is_valid, map(_tidied, _smaller(case)))))
        order = [index % len(smaller) for index in range(place, place + len(smaller))]
        for index in order:
            if smaller[index] != case and smaller[index] not in passed and fails(smaller[index]):
                break
            passed.add(smaller[index])
        else:
            return case
        runs = sum(isinstance(event, RunEvent) for event in case.history)
        place = index if runs < 2 else 0
        case = smaller[index]


def is_valid(case: Case) -> bool:
    """Return whether each event finds its program loaded, and each step the context."""
    loaded = set()
    for event in case.history:
        if isinstance(event, LoadEvent):
            loaded.add(event.program)
        elif not isinstance(event, EmptyEvent) and event.program not in loaded:
            return False
    functions = [function for program in case.programs for function in program.main.walk()]
    return bool(loaded) and all(
        f.keeps_context or not any(map(passes_context, f.steps[1:])) for f in functions
    )


def _tidied(case: Case) -> Case:
    """Drop the programs that are never loaded, and the hooks of functions that are gone."""
    programs = tuple(program for program in case.programs if LoadEvent(program.number) in case.history)
    functions = {
        (program.number, function.number) for program in programs for function in program.main.walk()
    }
    history = [
        e for e in case.history if not isinstance(e, AttachEvent) or (e.program, e.function) in functions
    ]
    return Case(case.arrays, programs, tuple(history))


def _smaller(case: Case) -> Iterator[Case]:
    for history in _shorter_histories(case):
        yield replace(case, history=tuple(history))
    for index, program in enumerate(case.programs):
        for simpler in _simpler_programs(program):
            yield replace(case, programs=(*case.programs[:index], simpler, *case.programs[index + 1 :]))


def _shorter_histories(case: Case) -> Iterator[Sequence[CaseEvent]]:
    history = case.history
    changes = [event for event in history if not isinstance(event, RunEvent)]
    runs = [index for index, event in enumerate(history) if isinstance(event, RunEvent)]
    for index in runs if len(runs) > 1 else ():
        yield [*(event for event in history[:index] if not isinstance(event, RunEvent)), history[index]]
    # A kernel may die with no run at all.
    yield from (changes[:end] for end in range(1, len(changes) + 1) if not runs or end == len(changes))
    yield _plain(history)
    numbers = [program.number for program in case.programs]
    for count in range(1, len(numbers)):
        for kept in itertools.combinations(numbers, count):
            yield [event for event in history if isinstance(event, EmptyEvent) or event.program in kept]
    for slot in dict.fromkeys(event.slot for event in history if isinstance(event, FillEvent)):
        yield [e for e in history if not (isinstance(e, FillEvent | EmptyEvent) and e.slot == slot)]
    size = len(history) // 2
    while size:
        for start in range(0, len(history), size):
            # Loads stay, as the events after them would be invalid, unless they go one by one.
            loads = [event for event in history[start : start + size] if isinstance(event, LoadEvent)]
            yield [*history[:start], *(loads if size > 1 else ()), *history[start + size :]]
        size //= 2
    yield sorted(history, key=lambda event: not isinstance(event, LoadEvent))
    # One program can often stand in for another.
    for old, new in itertools.permutations(numbers, 2):
        yield [
            e if isinstance(e, EmptyEvent) or e.program != old else replace(e, program=new) for e in history
        ]


def _plain(history: Sequence[CaseEvent]) -> list[CaseEvent]:
    """Return the history that gets to the same state by loading each program, and filling each slot, once."""
    slots: dict[ArraySlot, CaseEvent] = {e.slot: e for e in history if isinstance(e, FillEvent | EmptyEvent)}
    loads = dict.fromkeys(event for event in history if isinstance(event, LoadEvent))
    hooks = [event for event in history if isinstance(event, AttachEvent)]
    runs = [event for event in history if isinstance(event, RunEvent)]
    return [*loads, *hooks, *(event for event in slots.values() if isinstance(event, FillEvent)), *runs]


def _simpler_programs(program: CaseProgram) -> Iterator[CaseProgram]:
    yield CaseProgram(program.number, CaseFunction(0))
    for step in program.main.all_steps():
        if isinstance(step, TailCallStep):
            yield CaseProgram(program.number, CaseFunction(0, steps=(step,)))
    yield replace(program, arena=None)
    for main in _simpler_functions(program.main):
        yield replace(program, main=main)


def _simpler_functions(function: CaseFunction) -> Iterator[CaseFunction]:
    steps = function.steps
    for step in steps:
        if isinstance(step, CallStep):
            yield replace(step.function, number=function.number)
        if passes_context(step):
            yield CaseFunction(function.number, steps=(step,))
    for step in steps:
        yield replace(function, steps=(step,))
    for index in range(len(steps)):
        yield replace(function, steps=steps[:index] + steps[index + 1 :])
    yield replace(function, registers=())
    yield replace(function, padding=0)
    frames = [frame for frame in _FRAMES if frame < function.frame]
    for frame in (*frames, -(-function.frame // 8) * 8):
        yield replace(function, frame=frame)
    for register in function.registers:
        yield replace(function, registers=tuple(kept for kept in function.registers if kept != register))
    for index, step in enumerate(steps):
        for simpler in _simpler_steps(step):
            yield replace(function, steps=(*steps[:index], simpler, *steps[index + 1 :]))


def _simpler_steps(step: CaseStep) -> Iterator[CaseStep]:
    if isinstance(step, CallStep):
        yield from (replace(step, function=function) for function in _simpler_functions(step.function))
    elif isinstance(step, TailCallStep):
        yield from (replace(step, padding=padding) for padding in _PADDINGS if padding < step.padding)
        if step.form in (KeyForm.WIDE, KeyForm.EITHER):
            yield replace(step, form=KeyForm.VARIABLE)
