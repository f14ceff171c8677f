"""A trace of a call's path made without running it, so that the rules for suspects work on any dump."""

from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.emulator import Emulator
from tcprof_jit.x86.routines import Op, Place
from tcprof_jit.x86.trace import Executed, Trace


def repeat(path: CallPath, calls: int) -> tuple[Trace, list[int]]:
    """Emulate `calls` calls along a path. Return the trace, and the index in the path of each step."""
    machine = Emulator()
    for step in path.lead_in:
        machine.run(step.line, step.taken)
    now = [index for index, step in enumerate(path.steps) if not step.deferred]
    later = [index for index, step in enumerate(path.steps) if step.deferred]
    order = [(call, index) for call in range(calls) for index in now] + [
        (calls, index) for index in later * calls
    ]
    trace = []
    for call, index in order:
        line, taken, before = path.steps[index].line, path.steps[index].taken, machine.registers
        op = Op(line.offset, line, line.code)
        trace.append(Executed(Place(0, index), op, call, taken, before, *machine.run(line, taken)))
    return trace, [index for _, index in order]
