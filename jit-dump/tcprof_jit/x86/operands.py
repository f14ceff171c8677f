"""The memory that an instruction names or implies, and where that is for given registers."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from iced_x86 import InstructionInfoFactory, MemorySizeExt, Register

from tcprof_jit.x86.decode import ADDRESS_MASK, Line
from tcprof_jit.x86.trace import READS, WRITES, Registers

#: The flag that makes a string instruction go downwards.
DIRECTION = 1 << 10
_factory = InstructionInfoFactory()


class MemoryOperand(NamedTuple):
    """A named or implied memory operand. One that is relative to rip has its address as displacement."""

    base: int
    scaled: int
    scale: int
    displacement: int
    per_cpu: bool
    size: int
    reads: bool
    writes: bool

    def address(self, registers: Registers, gs_base: int) -> int:
        indexed = registers.get(self.base, 0) + registers.get(self.scaled, 0) * self.scale
        return (self.displacement + indexed + gs_base * self.per_cpu) & ADDRESS_MASK


@functools.lru_cache(maxsize=1 << 16)
def memory_operands(line: Line) -> Sequence[MemoryOperand]:
    element = MemorySizeExt.size(line.instruction.memory_size)
    return [
        MemoryOperand(
            *(used.base, used.index, used.scale, used.displacement, used.segment == Register.GS),
            *(MemorySizeExt.size(used.memory_size) or element, used.access in READS, used.access in WRITES),
        )
        for used in _factory.info(line.instruction).used_memory()
    ]


def repeats(line: Line) -> bool:
    instruction = line.instruction
    return instruction.is_string_instruction and (instruction.has_rep_prefix or instruction.has_repne_prefix)
