"""A case as a C program, which needs only libbpf and can become one of the kernel's selftests."""

import struct
from collections.abc import Iterator, Sequence

from tcprof_bpf import build
from tcprof_bpf.cases import assembling, describing, journal, model, scripting, writing
from tcprof_bpf.cases.case import AttachEvent, Case
from tcprof_bpf.runner import client

_TEMPLATE = build.PROGRAMS / "selftest.c.j2"
_STEPS = client.SOURCES / "case_steps.h"


def source(case: Case, fault: str) -> str:
    """Write a program that carries out a case as the runner does, and exits 1 if the kernel gets it wrong."""
    import jinja2

    texts = {f"program{program.number}": writing.program_text(case, program) for program in case.programs}
    hooks = {event: index for index, event in enumerate(case.history) if isinstance(event, AttachEvent)}
    texts |= {f"hook{index}": writing.hook_text(event) for event, index in hooks.items()}
    # Whether a call to an empty slot counts is left to the kernel.
    countings = [
        model.Counting(True, direct, indirect) for direct in (False, True) for indirect in (False, True)
    ]
    runs = zip(*(model.runs(case, counting) for counting in countings), strict=True)
    template = jinja2.Template(_TEMPLATE.read_text(), trim_blocks=True, undefined=jinja2.StrictUndefined)
    text: str = template.render(
        fault=fault,
        description=describing.lines(case),
        steps=_STEPS.read_text().partition("#pragma once\n")[2].strip(),
        codes={name: list(_listing(text)) for name, text in texts.items()},
        functions={name: assembling.assemble(text).functions for name, text in texts.items()},
        arrays={array: case.arrays[array] for array in case.used_arrays()},
        arenas=scripting.arenas(case),
        history=[(type(event).__name__, event) for event in case.history],
        hooks=hooks,
        runs=[
            sorted({" ".join(f"{expected.mark:03x}" for expected in run) for run in ways}) for ways in runs
        ],
        journal=journal,
    )
    return text


def _listing(text: Sequence[str]) -> Iterator[tuple[list[tuple[int, ...]], str]]:
    """Yield the fields of each line's instructions, and the line."""
    fields = struct.iter_unpack("<BBhi", assembling.assemble(text).code)
    for line in text:
        count = 0 if line.endswith(":") else len(assembling.encode(line)[0]) // 8
        own = [next(fields) for _ in range(count)]
        yield [(code, both & 15, both >> 4, offset, imm) for code, both, offset, imm in own], line
