"""Runs x86-64 integer code, one instruction at a time, against memory that the caller models.

A broken JIT may jump or write anywhere. Here that is an exception that says where, on any host.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from iced_x86 import ConditionCode, Instruction, MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import ADDRESS_MASK

_HIGH_BYTES = (Register.AH, Register.CH, Register.DH, Register.BH)


class Unmodelled(Exception):
    """The code needs something that only its kernel has, which says nothing against it."""


class Bus(Protocol):
    def read(self, address: int, size: int) -> int: ...

    def write(self, address: int, size: int, value: int) -> None: ...


def _named(names: str) -> list[int]:
    return [getattr(Mnemonic, name) for name in names.split()]


def signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def operand_bits(i: Instruction, operand: int = 0) -> int:
    if i.op_kind(operand) == OpKind.REGISTER:
        return 8 * RegisterExt.size(i.op_register(operand))
    return 8 * MemorySizeExt.size(i.memory_size)


class Processor64:
    def __init__(self, bus: Bus, registers: dict[int, int]) -> None:
        self.bus = bus
        #: The values of the 64-bit registers, by iced's number for each.
        self.registers = registers
        self.carry = self.zero = self.sign = self.overflow = False

    def step(self, instruction: Instruction) -> int:
        """Run an instruction, and return the address of the next one."""
        if instruction.segment_prefix in (Register.FS, Register.GS) and instruction.mnemonic not in _IDLE:
            raise Unmodelled(f"it runs `{instruction}`")
        return self.execute(instruction)

    def execute(self, instruction: Instruction) -> int:
        """Run an instruction as `step` does, but with the base of every segment at 0."""
        mnemonic = instruction.mnemonic
        if mnemonic in _IDLE:
            return instruction.next_ip
        action = _ACTIONS.get(mnemonic)
        if action is None:
            raise Unmodelled(f"it runs `{instruction}`")
        target = action(self, instruction)
        return instruction.next_ip if target is None else target

    def push(self, value: int) -> None:
        self.registers[Register.RSP] = top = self.registers[Register.RSP] - 8 & ADDRESS_MASK
        self.bus.write(top, 8, value)

    def _pop(self) -> int:
        top = self.registers[Register.RSP]
        self.registers[Register.RSP] = top + 8 & ADDRESS_MASK
        return self.bus.read(top, 8)

    def _register(self, register: Any) -> int:
        if register in self.registers:
            return self.registers[register]
        if not RegisterExt.is_gpr(register):
            raise Unmodelled("it uses a register that is not a general one")
        whole = self.registers[RegisterExt.full_register(register)] >> (8 if register in _HIGH_BYTES else 0)
        return whole & (1 << 8 * RegisterExt.size(register)) - 1

    def _address(self, i: Instruction) -> int:
        address = i.memory_displacement
        if i.memory_base not in (Register.NONE, Register.RIP):
            address += self._register(i.memory_base)
        if i.memory_index != Register.NONE:
            address += self._register(i.memory_index) * i.memory_index_scale
        return address & ADDRESS_MASK

    def _get(self, i: Instruction, operand: int) -> int:
        kind = i.op_kind(operand)
        if kind == OpKind.REGISTER:
            return self._register(i.op_register(operand))
        if kind == OpKind.MEMORY:
            return self.bus.read(self._address(i), MemorySizeExt.size(i.memory_size))
        if kind == OpKind.NEAR_BRANCH64:
            return i.near_branch_target
        try:
            return i.immediate(operand) & ADDRESS_MASK
        except ValueError:
            raise Unmodelled(f"it runs `{i}`") from None

    def _set(self, i: Instruction, value: int, operand: int = 0) -> None:
        bits = operand_bits(i, operand)
        mask = (1 << bits) - 1
        if i.op_kind(operand) == OpKind.MEMORY:
            self.bus.write(self._address(i), bits // 8, value & mask)
            return
        register = i.op_register(operand)
        whole, shift = RegisterExt.full_register(register), 8 if register in _HIGH_BYTES else 0
        if whole not in self.registers:
            raise Unmodelled(f"it runs `{i}`")
        kept = self.registers[whole] & ~(mask << shift) if bits < 32 else 0
        self.registers[whole] = kept | (value & mask) << shift

    def holds(self, i: Instruction) -> bool:
        if i.is_jcx_short:
            return not self._register(Register.RCX if i.mnemonic == Mnemonic.JRCXZ else Register.ECX)
        less = self.sign != self.overflow
        match i.condition_code:
            case ConditionCode.E | ConditionCode.NE:
                met = self.zero
            case ConditionCode.B | ConditionCode.AE:
                met = self.carry
            case ConditionCode.BE | ConditionCode.A:
                met = self.carry or self.zero
            case ConditionCode.L | ConditionCode.GE:
                met = less
            case ConditionCode.LE | ConditionCode.G:
                met = less or self.zero
            case ConditionCode.S | ConditionCode.NS:
                met = self.sign
            case _:
                met = self.overflow
        return met != (i.condition_code in _NEGATED)

    def _result(self, value: int, bits: int) -> int:
        value &= (1 << bits) - 1
        self.zero, self.sign = value == 0, bool(value >> bits - 1)
        return value

    def _sum(self, a: int, b: int, sign: int, bits: int, carry: int = 0) -> int:
        b &= (1 << bits) - 1
        exact = a + sign * (b + carry)
        value = self._result(exact, bits)
        self.carry = exact != value
        self.overflow = signed(a, bits) + sign * (signed(b, bits) + carry) != signed(value, bits)
        return value

    def _add(self, i: Instruction) -> None:
        mnemonic = i.mnemonic
        sign = 1 if mnemonic in (Mnemonic.ADD, Mnemonic.ADC, Mnemonic.XADD) else -1
        carry = self.carry and mnemonic in (Mnemonic.ADC, Mnemonic.SBB)
        old = self._get(i, 0)
        value = self._sum(old, self._get(i, 1), sign, operand_bits(i), carry)
        if mnemonic != Mnemonic.CMP:
            self._set(i, value)
        if mnemonic == Mnemonic.XADD and i.op0_register != i.op1_register:
            self._set(i, old, 1)

    def _count(self, i: Instruction) -> None:
        carry = self.carry
        self._set(i, self._sum(self._get(i, 0), 1, 1 if i.mnemonic == Mnemonic.INC else -1, operand_bits(i)))
        self.carry = carry

    def _logic(self, i: Instruction) -> None:
        value = self._result(_LOGIC[i.mnemonic](self._get(i, 0), self._get(i, 1)), operand_bits(i))
        self.carry = self.overflow = False
        if i.mnemonic != Mnemonic.TEST:
            self._set(i, value)

    def _shift(self, i: Instruction) -> None:
        bits, value = operand_bits(i), self._get(i, 0)
        count = self._get(i, 1) & (63 if bits == 64 else 31)
        if count and i.mnemonic == Mnemonic.SHL:
            self.carry = bool(value << count >> bits & 1)
            value = self._result(value << count, bits)
            self.overflow = self.sign != self.carry
        elif count:
            self.overflow = i.mnemonic == Mnemonic.SHR and bool(value >> bits - 1)
            value = signed(value, bits) if i.mnemonic == Mnemonic.SAR else value
            self.carry = bool(value >> count - 1 & 1)
            value = self._result(value >> count, bits)
        self._set(i, value)

    def _exchange(self, i: Instruction) -> None:
        first, second = self._get(i, 0), self._get(i, 1)
        self._set(i, second)
        self._set(i, first, 1)

    def _compare_exchange(self, i: Instruction) -> None:
        bits, old = operand_bits(i), self._get(i, 0)
        if bits < 32:
            raise Unmodelled(f"it runs `{i}`")
        self._sum(self.registers[Register.RAX] & (1 << bits) - 1, old, -1, bits)
        if self.zero:
            self._set(i, self._get(i, 1))
        else:
            self.registers[Register.RAX] = old

    def _multiply(self, i: Instruction) -> None:
        if i.op_count == 1:
            raise Unmodelled(f"it runs `{i}`")
        bits = operand_bits(i)
        a, b = (signed(self._get(i, i.op_count - n) & (1 << bits) - 1, bits) for n in (1, 2))
        self._set(i, value := self._result(a * b, bits))
        self.carry = self.overflow = signed(value, bits) != a * b

    def _bit(self, i: Instruction) -> None:
        # A register's bit number reaches beyond an operand in memory.
        if i.op0_kind == OpKind.MEMORY and i.op1_kind == OpKind.REGISTER:
            raise Unmodelled(f"it runs `{i}`")
        value, bit = self._get(i, 0), 1 << self._get(i, 1) % operand_bits(i)
        self.carry = bool(value & bit)
        if i.mnemonic != Mnemonic.BT:
            self._set(i, {Mnemonic.BTS: value | bit, Mnemonic.BTR: value & ~bit}.get(i.mnemonic, value ^ bit))

    def _set_carry(self, i: Instruction) -> None:
        self.carry = not self.carry if i.mnemonic == Mnemonic.CMC else i.mnemonic == Mnemonic.STC

    def _call(self, i: Instruction) -> int:
        target = self._get(i, 0)
        self.push(i.next_ip)
        return target

    def _return(self, i: Instruction) -> int:
        target = self._pop()
        self.registers[Register.RSP] += i.stack_pointer_increment - 8
        return target

    def _leave(self, _: Instruction) -> None:
        self.registers[Register.RSP] = self.registers[Register.RBP]
        self.registers[Register.RBP] = self._pop()


_CONDITIONS = ("E", "NE", "B", "AE", "BE", "A", "L", "GE", "LE", "G", "S", "NS", "O", "NO")
_NEGATED = frozenset(getattr(ConditionCode, name) for name in _CONDITIONS[1::2])
_LOGIC: dict[int, Callable[[int, int], int]] = {
    Mnemonic.AND: operator.and_,
    Mnemonic.TEST: operator.and_,
    Mnemonic.OR: operator.or_,
    Mnemonic.XOR: operator.xor,
}
_IDLE = frozenset(
    _named("NOP RESERVEDNOP ENDBR64 PAUSE LFENCE MFENCE SFENCE SERIALIZE")
    + _named("PREFETCHT0 PREFETCHT1 PREFETCHT2 PREFETCHNTA PREFETCHW")
)
_BY_NAMES: dict[str, Callable[[Processor64, Instruction], int | None]] = {
    "MOV MOVZX": lambda cpu, i: cpu._set(i, cpu._get(i, 1)),
    "MOVSX MOVSXD": lambda cpu, i: cpu._set(i, signed(cpu._get(i, 1), operand_bits(i, 1))),
    "LEA": lambda cpu, i: cpu._set(i, cpu._address(i)),
    "XCHG": Processor64._exchange,
    "PUSH": lambda cpu, i: cpu.push(cpu._get(i, 0)),
    "POP": lambda cpu, i: cpu._set(i, cpu._pop()),
    "LEAVE": Processor64._leave,
    "ADD ADC XADD SUB SBB CMP": Processor64._add,
    "INC DEC": Processor64._count,
    "NEG": lambda cpu, i: cpu._set(i, cpu._sum(0, cpu._get(i, 0), -1, operand_bits(i))),
    "NOT": lambda cpu, i: cpu._set(i, ~cpu._get(i, 0)),
    "AND TEST OR XOR": Processor64._logic,
    "SHL SHR SAR": Processor64._shift,
    "CMPXCHG": Processor64._compare_exchange,
    "IMUL": Processor64._multiply,
    "BT BTS BTR BTC": Processor64._bit,
    "STC CLC CMC": Processor64._set_carry,
    "JRCXZ JECXZ": lambda cpu, i: i.near_branch_target if cpu.holds(i) else None,
    "JMP": lambda cpu, i: cpu._get(i, 0),
    "CALL": Processor64._call,
    "RET": Processor64._return,
    " ".join(f"J{c}" for c in _CONDITIONS): lambda cpu, i: i.near_branch_target if cpu.holds(i) else None,
    " ".join(f"SET{c}" for c in _CONDITIONS): lambda cpu, i: cpu._set(i, cpu.holds(i)),
    " ".join(f"CMOV{c}" for c in _CONDITIONS): lambda cpu, i: cpu._set(i, cpu._get(i, int(cpu.holds(i)))),
}
_ACTIONS = {mnemonic: action for names, action in _BY_NAMES.items() for mnemonic in _named(names)}
