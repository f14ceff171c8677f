"""BPF instructions, as an object has them or as the kernel shows them."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

LD, LDX, ST, STX, ALU, JMP, JMP32, ALU64 = range(8)
XOR, MOV = 0xA0, 0xB0
JA, JEQ, JNE, CALL, EXIT = 0x00, 0x10, 0x50, 0x80, 0x90
LOAD_64 = 0x18
#: Past it lies the kernel's own register, in which it rebuilds the constants that hardening blinds. That is
#: r11 in older kernels, and r13 in Linux 7.3.
FRAME_POINTER = 10

_TAIL_CALL_HELPER = 12
_ATOMIC, _LOAD_ACQUIRE = 0xC0, 0x100


class Instruction(NamedTuple):
    code: int
    dst: int
    src: int
    offset: int
    imm: int

    @property
    def kind(self) -> int:
        """The instruction's class: LD, LDX and so on."""
        return self.code & 7

    @property
    def operation(self) -> int:
        return self.code & 0xF0

    @property
    def from_register(self) -> bool:
        return bool(self.code & 8)

    @property
    def is_atomic(self) -> bool:
        """Whether it changes memory atomically. A load-acquire or a store-release takes no lock."""
        return self.kind == STX and self.code & 0xE0 == _ATOMIC and self.imm < _LOAD_ACQUIRE

    @property
    def is_tail_call(self) -> bool:
        return self.code == JMP | CALL and not self.src and self.imm == _TAIL_CALL_HELPER


def decode(code: bytes) -> list[Instruction]:
    """Decode one instruction from each 8 bytes, so that a 64-bit load gives two."""
    return [
        Instruction(opcode, registers & 15, registers >> 4, offset, imm)
        for opcode, registers, offset, imm in struct.iter_unpack("<BBhi", code)
    ]


def does_work(instruction: Instruction) -> bool:
    """Whether an instruction reads, writes, computes or tests. The rest only move values or jump."""
    if instruction.kind in (ALU, ALU64):
        return instruction.operation != MOV and max(instruction.dst, instruction.src) <= FRAME_POINTER
    if instruction.kind in (JMP, JMP32):
        return instruction.operation not in (JA, CALL, EXIT)
    return instruction.kind != LD


def is_blinded(code: Sequence[Instruction]) -> bool:
    """Whether hardening has split some constant into two random halves."""
    return any(
        first.dst == second.dst > FRAME_POINTER
        and (first.code & ~7, second.code & ~7) == (MOV, XOR)
        and {first.kind, second.kind} <= {ALU, ALU64}
        for first, second in itertools.pairwise(code)
    )


def jumps(code: Sequence[Instruction]) -> dict[int, list[int]]:
    """List the instructions that jump to each offset."""
    sources = defaultdict(list)
    for offset, instruction in enumerate(code):
        if instruction.kind in (JMP, JMP32) and instruction.operation not in (CALL, EXIT):
            far = instruction.code == JMP32 | JA
            sources[offset + 1 + (instruction.imm if far else instruction.offset)].append(offset)
    return sources
