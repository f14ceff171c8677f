"""Which of the programs' instructions any packet ran, from QEMU's log of the code that it translates."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from iced_x86 import Decoder, FlowControl

from tcprof_core.documents.recording import Program
from tcprof_kernels.guest.gdb import GdbStub

# IN:
# 0xffffffffc0001234:  0f 1f 44 00 00           nopl     (%rax, %rax)
_BLOCK = re.compile(rb"^IN: .*\n0x([0-9a-f]{16}):", re.MULTILINE)


class CodeOffset(NamedTuple):
    """An instruction of a program, wherever that is loaded."""

    program: str
    function: int
    offset: int


def start(stub: GdbStub, programs: Sequence[Program], log: Path) -> None:
    """Have each block of these programs logged when it next runs. QEMU forgets code that is written to."""
    for function in (function for program in programs for function in program.functions):
        address = function.address or 0
        stub.write(address, stub.read(address, len(function.code)) or b"")
    stub.monitor(f"logfile {log}")
    stub.monitor("log in_asm")


def stop(stub: GdbStub, programs: Sequence[Program], log: Path) -> set[CodeOffset]:
    stub.monitor("log none")
    starts = {int(address, 16) for address in _BLOCK.findall(log.read_bytes())}
    return {
        CodeOffset(program.name, number, offset)
        for program in programs
        for number, function in enumerate(program.functions)
        for address in starts
        if 0 <= (first := address - (function.address or 0)) < len(function.code)
        for offset in _up_to_branch(function.code, first)
    }


def offsets(ran: Collection[int], programs: Sequence[Program]) -> set[CodeOffset]:
    """Pick the programs' instructions out of some addresses."""
    return {
        CodeOffset(program.name, number, offset)
        for program in programs
        for number, function in enumerate(program.functions)
        for address in ran
        if 0 <= (offset := address - (function.address or 0)) < len(function.code)
    }


def addresses(covered: set[CodeOffset], programs: Sequence[Program]) -> set[int]:
    """Say where the instructions are in another load of the same programs."""
    functions = {program.name: program.functions for program in programs}
    return {(functions[at.program][at.function].address or 0) + at.offset for at in covered}


def _up_to_branch(code: bytes, first: int) -> Iterator[int]:
    for instruction in Decoder(64, code[first:], ip=first):
        yield instruction.ip
        if instruction.flow_control != FlowControl.NEXT:
            return
