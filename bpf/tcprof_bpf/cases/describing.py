"""A case in words."""

from collections.abc import Iterator

from tcprof_bpf.cases.case import (
    ArraySlot,
    AttachEvent,
    CallStep,
    Case,
    CaseEvent,
    CaseFunction,
    EmptyEvent,
    FillEvent,
    HelperStep,
    LoadEvent,
    TailCallStep,
)


def lines(case: Case) -> Iterator[str]:
    """Write out all of a case."""
    for array in case.used_arrays():
        yield f"array{array}: max_entries {case.arrays[array]}"
    for program in case.programs:
        arena = "" if program.arena is None else f", arena{program.arena}"
        yield f"program {program.number}: {_uses(program.main)}{arena}"
        yield from _steps(program.main, "    ")
    yield "history:"
    yield from (f"    {event_text(event)}" for event in case.history)


def traits(case: Case) -> list[str]:
    """List what a case has beyond the least. Once it is shrunk, these are what its fault needs."""
    functions = [function for program in case.programs for function in program.main.walk()]
    words = [f"a frame of {function.frame} bytes" for function in functions if function.frame]
    words += ["an arena" for program in case.programs if program.arena is not None]
    if registers := sorted({number for function in functions for number in function.registers}):
        words.append(f"{'/'.join(f'r{number}' for number in registers)} in use")
    words += ["a long function" for function in functions if function.padding]
    words += _history_traits(case)
    for step in (step for function in functions for step in function.steps):
        if isinstance(step, TailCallStep):
            words.append(step.form if case.in_bounds(step.slot) else f"{step.form} beyond the bounds")
            words += ["a long jump"] if step.padding else []
        elif isinstance(step, CallStep):
            words.append("a subprogram" if step.how == "subprogram" else "a callback")
        else:
            words.append(step.name if isinstance(step, HelperStep) else "an exception")
    return list(dict.fromkeys(words))


def event_text(event: CaseEvent) -> str:
    if isinstance(event, FillEvent):
        return f"put program {event.program} in {event.slot}"
    if isinstance(event, EmptyEvent):
        return f"empty {event.slot}"
    if isinstance(event, AttachEvent):
        function = f"f{event.function} of " if event.function else ""
        return f"attach {event.hook} to {function}program {event.program}"
    return f"{'load' if isinstance(event, LoadEvent) else 'run'} program {event.program}"


def _history_traits(case: Case) -> Iterator[str]:
    is_filled: dict[ArraySlot, bool] = {}
    for event in case.history:
        if isinstance(event, FillEvent):
            if event.slot in is_filled:
                yield f"a slot that is {'replaced' if is_filled[event.slot] else 'emptied and filled again'}"
            is_filled[event.slot] = True
        elif isinstance(event, EmptyEvent) and event.slot in is_filled:
            is_filled[event.slot] = False
        elif isinstance(event, AttachEvent):
            yield f"{event.hook} on {'a subprogram' if event.function else 'the entry'}"
        elif isinstance(event, LoadEvent):
            steps = case.program(event.program).main.all_steps()
            if any(isinstance(step, TailCallStep) and is_filled.get(step.slot) for step in steps):
                yield "a program that is loaded after its slot was filled"
    if not all(is_filled.values()):
        yield "a slot that is emptied"


def _uses(function: CaseFunction) -> str:
    stack = f"{function.frame} bytes of stack" if function.frame else "no stack"
    return ", ".join([stack, *(f"r{number}" for number in function.registers)])


def _steps(function: CaseFunction, indent: str) -> Iterator[str]:
    for step in function.steps:
        if isinstance(step, TailCallStep):
            padding = f", after {step.padding} idle instructions" if step.padding else ""
            verb = "jump over a tail call to" if step.skipped else "tail-call"
            yield f"{indent}{verb} {step.slot}, with {step.form}{padding}"
        elif isinstance(step, CallStep):
            yield f"{indent}call the {step.how} f{step.function.number}: {_uses(step.function)}"
            yield from _steps(step.function, indent + "    ")
        else:
            yield f"{indent}use {step.name}" if isinstance(step, HelperStep) else f"{indent}throw"
    if function.padding:
        yield f"{indent}run {function.padding} idle instructions"
