"""Follows the values of the JIT's own instructions without running them, so that it works on any dump.

It knows copies, sums, logic and conditions. Every other value is a number of its own, far from all the
rest, which looks like a kernel pointer.
"""

import itertools
import operator
from collections.abc import Callable

from iced_x86 import ConditionCode, MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import ADDRESS_MASK, IMMEDIATES, Line
from tcprof_jit.x86.trace import MemoryAccess, accesses, use

_FIRST, _APART = 0xFFFF_8000_0100_0000, (1 << 32) + (1 << 16)
_COPIES = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.MOVD, Mnemonic.MOVQ)
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    **dict.fromkeys((Mnemonic.ADD, Mnemonic.INC), operator.add),
    **dict.fromkeys((Mnemonic.SUB, Mnemonic.DEC, Mnemonic.CMP), operator.sub),
    **dict.fromkeys((Mnemonic.AND, Mnemonic.TEST), operator.and_),
    Mnemonic.OR: operator.or_,
    Mnemonic.XOR: operator.xor,
}
_NEGATIONS = {
    ConditionCode.AE: ConditionCode.B,
    ConditionCode.NE: ConditionCode.E,
    ConditionCode.A: ConditionCode.BE,
    ConditionCode.NS: ConditionCode.S,
    ConditionCode.GE: ConditionCode.L,
    ConditionCode.G: ConditionCode.LE,
}


def _signed(value: int, bits: int) -> int:
    return value - (value >> (bits - 1) << bits)


class Emulator:
    def __init__(self) -> None:
        self._fresh = itertools.count(_FIRST, _APART)
        #: Replaced by each step, and never changed.
        self.registers = {register: next(self._fresh) for register in range(Register.RAX, Register.R15 + 1)}
        self._memory: dict[int, int] = {}
        self._conditions: dict[int, bool] = {}

    def holds(self, line: Line) -> bool:
        """Whether the condition of a branch or a conditional move is met."""
        code = line.instruction.condition_code
        return self._conditions.get(_NEGATIONS.get(code, code), False) != (code in _NEGATIONS)

    def run(self, line: Line, taken: bool = False) -> tuple[MemoryAccess | None, MemoryAccess | None]:
        """Returns what it loads and what it stores. A call that is not `taken` has returned."""
        instruction = line.instruction
        load, store = accesses(line, self.registers)
        result = self._result(line, load)
        after = dict(self.registers)
        after.update((each, next(self._fresh)) for each in use(line).writes - {Register.RSP})
        if line.does(Mnemonic.LEAVE) and load:
            after[Register.RSP], after[Register.RBP] = load.end, self._load(load)
        elif taken or not line.does(Mnemonic.CALL):
            after[Register.RSP] += instruction.stack_pointer_increment
        target = RegisterExt.full_register(instruction.op0_register)
        if store:
            self._memory.update((store.address + i, result >> 8 * i & 0xFF) for i in range(store.size))
        elif instruction.op0_kind == OpKind.REGISTER and target in use(line).writes:
            after[target] = result & (1 << _bits(line, 0)) - 1
        self.registers = after
        return load, store

    def _load(self, access: MemoryAccess) -> int:
        unknown = next(self._fresh)
        found = (
            self._memory.setdefault(access.address + i, unknown >> 8 * i & 0xFF) for i in range(access.size)
        )
        return int.from_bytes(bytes(found), "little")

    def _operand(self, line: Line, position: int, load: MemoryAccess | None) -> int:
        instruction = line.instruction
        kind = instruction.op_kind(position)
        if kind in IMMEDIATES:
            return instruction.immediate(position) & ADDRESS_MASK
        if kind == OpKind.REGISTER:
            value = self.registers.get(RegisterExt.full_register(instruction.op_register(position)), 0)
            return value & (1 << _bits(line, position)) - 1
        return self._load(load) if load else next(self._fresh)

    def _result(self, line: Line, load: MemoryAccess | None) -> int:
        instruction, mnemonic = line.instruction, line.instruction.mnemonic
        if mnemonic in _COPIES or mnemonic == Mnemonic.PUSH:
            return self._operand(line, instruction.op_count - 1, load)
        if mnemonic == Mnemonic.POP and load:
            return self._load(load)
        if mnemonic == Mnemonic.LEA:
            base, index = (
                self.registers.get(r, 0) for r in (instruction.memory_base, instruction.memory_index)
            )
            return base + index * instruction.memory_index_scale + instruction.memory_displacement
        if instruction.condition_code != ConditionCode.NONE and instruction.op_count == 2:
            return self._operand(line, int(self.holds(line)), load)
        if mnemonic in _ARITHMETIC:
            return self._computed(line, load)
        if instruction.rflags_modified:
            self._conditions = {}
        return next(self._fresh)

    def _computed(self, line: Line, load: MemoryAccess | None) -> int:
        operation, bits = _ARITHMETIC[line.instruction.mnemonic], _bits(line, 0)
        mask = (1 << bits) - 1
        left = self._operand(line, 0, load)
        right = self._operand(line, 1, load) & mask if line.instruction.op_count > 1 else 1
        exact = operation(left, right)
        result, carry = exact & mask, not 0 <= exact <= mask
        less = operation(_signed(left, bits), _signed(right, bits)) < 0
        self._conditions = {
            ConditionCode.B: carry,
            ConditionCode.E: not result,
            ConditionCode.BE: carry or not result,
            ConditionCode.S: _signed(result, bits) < 0,
            ConditionCode.L: less,
            ConditionCode.LE: less or not result,
        }
        return result


def _bits(line: Line, position: int) -> int:
    instruction = line.instruction
    if instruction.op_kind(position) == OpKind.REGISTER:
        return 8 * RegisterExt.size(instruction.op_register(position))
    return 8 * MemorySizeExt.size(instruction.memory_size)
