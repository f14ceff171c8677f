"""A case as requests to the runner."""

from collections.abc import Iterator

from tcprof_bpf.cases import assembling, writing
from tcprof_bpf.cases.case import AttachEvent, Case, EmptyEvent, FillEvent, LoadEvent
from tcprof_bpf.runner import requests


def script(case: Case, name: str) -> Iterator[requests.RunnerRequest]:
    """Make the requests that carry out a case. A kernel that crashes in it prints `name`."""
    yield requests.StartCase(name)
    yield from (requests.MakeCaseArray(array, case.arrays[array]) for array in case.used_arrays())
    yield from map(requests.MakeCaseArena, arenas(case))
    for event in case.history:
        if isinstance(event, LoadEvent):
            bytecode = assembling.assemble(writing.program_text(case, case.program(event.program)))
            functions = [number for function in bytecode.functions for number in function]
            yield requests.LoadCaseProgram(event.program, bytecode.code, functions)
        elif isinstance(event, FillEvent):
            yield requests.SetCaseSlot(event.slot.array, event.slot.key, event.program)
        elif isinstance(event, EmptyEvent):
            yield requests.SetCaseSlot(event.slot.array, event.slot.key)
        elif isinstance(event, AttachEvent):
            code = assembling.assemble(writing.hook_text(event)).code
            yield requests.AttachCaseHook(event.program, event.function, event.hook, code)
        else:
            yield requests.RunCaseProgram(event.program)


def arenas(case: Case) -> list[int]:
    return sorted({program.arena for program in case.programs if program.arena is not None})
