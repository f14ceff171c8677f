"""Where a chain's run goes, by function, so that samples of it can be attributed."""

from collections import Counter

from tcprof_jit.x86.routines import Routine
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.sandbox import harness
from tcprof_profile.replay.sandbox.memory import Memory


def placed(memory: Memory) -> dict[str, list[range]]:
    """Give the addresses of the functions, the thunks and the harness in a replay process, by name."""
    ranges = {"replay_harness": [range(harness.TEXT, harness.TEXT + len(harness.program()[0]))]}
    for routine, address in zip(memory.chain.routines, memory.placement.addresses, strict=True):
        ranges.setdefault(routine.name, []).append(range(address, address + routine.size))
    return ranges


def _steps(proven: Proven) -> list[tuple[Routine, int]]:
    """Give each step of a whole run as its routine, and its offset in that."""
    chain = proven.chain
    callers = {chain.caller(call).program for call in range(chain.depth)}
    routines = [chain.routines[step.place.routine] for step in proven.trace]
    return [
        (routine, routine.bodies[routine.program in callers].offsets[step.place.label])
        for routine, step in zip(routines, proven.trace, strict=True)
    ]


def executed(proven: Proven) -> Counter[tuple[str, int]]:
    """Count how often a run executes each instruction, by its routine's name and its offset."""
    return Counter((routine.name, offset) for routine, offset in _steps(proven))


def path_in_kernel(proven: Proven) -> list[int]:
    """Give a run's path as far as its last program's end, at the addresses that it had in the kernel.

    It is empty if the run goes through a subprogram, where a sample that went back would have the wrong
    callers, or through a thunk, which the whole kernel shares.
    """
    path = [
        routine.address + offset if routine.address and routine.program and not routine.function else 0
        for routine, offset in _steps(proven)
    ]
    while path and not path[-1]:
        path.pop()
    return path if all(path) else []
