"""Executed instructions, each with the memory that it read and wrote."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from iced_x86 import InstructionInfoFactory, MemorySizeExt, OpAccess, RegisterExt

from tcprof_jit.x86.decode import ADDRESS_MASK, Line
from tcprof_jit.x86.routines import Op, Place

READS = frozenset((OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE))
WRITES = frozenset((OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE))

#: The values of the 64-bit general registers, by iced's number for each.
Registers = Mapping[int, int]


class MemoryAccess(NamedTuple):
    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    def covers(self, other: "MemoryAccess") -> bool:
        return self.address <= other.address and other.end <= self.end


class Executed(msgspec.Struct, frozen=True):
    place: Place
    op: Op
    #: How many calls were made before it.
    call: int
    #: Whether it is a branch that was taken.
    taken: bool
    #: The registers before it ran.
    registers: Registers
    load: MemoryAccess | None
    store: MemoryAccess | None

    @property
    def line(self) -> Line:
        return self.op.line


Trace = Sequence[Executed]


class Use(NamedTuple):
    """What an instruction does with registers and memory, wherever it runs."""

    reads: frozenset[int]
    writes: frozenset[int]
    #: Base, index, scale, displacement, size and kind of each memory operand, implied ones included.
    memory: tuple[tuple[int, int, int, int, int, int], ...]

    @property
    def stores(self) -> bool:
        return any(access in WRITES for *_, access in self.memory)


_factory = InstructionInfoFactory()


@functools.lru_cache(maxsize=1 << 14)
def use(line: Line) -> Use:
    info = _factory.info(line.instruction)
    registers = [(RegisterExt.full_register(used.register), used.access) for used in info.used_registers()]
    return Use(
        frozenset(register for register, access in registers if access in READS),
        frozenset(register for register, access in registers if access in WRITES),
        tuple(
            (m.base, m.index, m.scale, m.displacement, MemorySizeExt.size(m.memory_size), m.access)
            for m in info.used_memory()
        ),
    )


def accesses(line: Line, registers: Registers) -> tuple[MemoryAccess | None, MemoryAccess | None]:
    """Return the memory that an instruction loads and stores, given the registers before it."""
    load = store = None
    for base, index, scale, displacement, size, kind in use(line).memory:
        address = displacement + registers.get(base, 0) + registers.get(index, 0) * scale
        access = MemoryAccess(address & ADDRESS_MASK, size)
        load = access if kind in READS else load
        store = access if kind in WRITES else store
    return load, store
