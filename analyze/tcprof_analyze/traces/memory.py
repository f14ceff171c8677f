"""A run's memory at any step. A trace holds it from before the run, and the registers give each store."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_core.documents.trace import REGISTERS, TracedRun
from tcprof_core.errors import BadInput
from tcprof_jit.image import traced
from tcprof_jit.x86.decode import ADDRESS_MASK, Line
from tcprof_jit.x86.operands import DIRECTION, MemoryOperand, memory_operands, repeats
from tcprof_jit.x86.trace import Registers

#: Bytes, with None for each that is not known.
Known = Sequence[int | None]

_NUMBERS = [getattr(Register, name.upper(), Register.NONE) for name in REGISTERS]
_FLAGS = REGISTERS.index("rflags")
_HIGH_BYTES = (Register.AH, Register.BH, Register.CH, Register.DH)
_MOVES = (Mnemonic.MOVSB, Mnemonic.MOVSW, Mnemonic.MOVSD, Mnemonic.MOVSQ)
#: These store their last operand.
_STORES = (
    *(Mnemonic.MOV, Mnemonic.MOVNTI, Mnemonic.PUSH, Mnemonic.XCHG),
    *(Mnemonic.STOSB, Mnemonic.STOSW, Mnemonic.STOSD, Mnemonic.STOSQ),
)
#: These change what is there, by their last operand.
_CHANGES: dict[int, Callable[[int, int], int]] = {
    Mnemonic.ADD: operator.add,
    Mnemonic.XADD: operator.add,
    Mnemonic.SUB: operator.sub,
    Mnemonic.AND: operator.and_,
    Mnemonic.OR: operator.or_,
    Mnemonic.XOR: operator.xor,
    Mnemonic.INC: lambda old, _: old + 1,
    Mnemonic.DEC: lambda old, _: old - 1,
}
#: Far more bytes than one instruction of a helper moves.
_LONGEST_STRING = 1 << 24


class RunMemory:
    """Follows a run forwards. What any other instruction than the usual ones has stored is not known."""

    def __init__(self, run: TracedRun) -> None:
        self._run, self._step = run, 0
        self._lines = traced.lines(run)
        self._written = cache(lambda at: [used for used in memory_operands(self._lines[at]) if used.writes])
        self._stored: dict[int, int | None] = {}

    def read(self, step: int, address: int, size: int) -> Known:
        """Read memory as it was before a step, which must not be earlier than that of the last read."""
        for earlier in range(self._step, step):
            for operand in self._written(self._run.addresses[earlier]):
                self._store(earlier, operand)
        self._step = max(step, self._step)
        return self._now(address, size)

    def extent_read(self, steps: range, address: int) -> int:
        """Count the bytes from an address on that these steps read, up to the first that they did not."""
        read = {
            at + byte
            for step in steps
            for operand in memory_operands(self._lines[self._run.addresses[step]])
            if operand.reads
            for at in self._elements(step, operand)
            for byte in range(operand.size)
        }
        return next(size for size in range(len(read) + 1) if address + size not in read)

    def _now(self, address: int, size: int) -> list[int | None]:
        return [
            self._stored[at] if at in self._stored else self._original(at)
            for at in range(address, address + size)
        ]

    def _original(self, address: int) -> int | None:
        return self._run.read(address, 1)[0] if self._run.is_kept(address) else None

    def _registers(self, step: int) -> Registers:
        return dict(zip(_NUMBERS[:-2], self._run.registers[step].tolist(), strict=False))

    def _elements(self, step: int, operand: MemoryOperand) -> range:
        """List the address of each element that an operand stands for. Only a `rep` has several."""
        before, times = self._registers(step), 1
        if repeats(self._lines[self._run.addresses[step]]):
            times = (before[Register.RCX] - self._registers(step + 1)[Register.RCX]) & ADDRESS_MASK
        if times * operand.size > _LONGEST_STRING:
            raise BadInput(
                f"the trace is corrupt: one instruction repeats {times:,} times", "Trace it again."
            )
        stride = (operand.size or 1) * (-1 if int(self._run.registers[step, _FLAGS]) & DIRECTION else 1)
        start = operand.address(before, self._run.gs_base)
        return range(start, start + times * stride, stride)

    def _store(self, step: int, operand: MemoryOperand) -> None:
        for at, data in zip(self._elements(step, operand), self._values(step, operand), strict=False):
            self._stored.update(zip(range(at, at + operand.size), data, strict=True))

    def _values(self, step: int, operand: MemoryOperand) -> Iterator[Known]:
        """Yield what is stored into each element."""
        line, size = self._lines[self._run.addresses[step]], operand.size
        if line.instruction.mnemonic in _MOVES and line.instruction.is_string_instruction:
            source = next(used for used in memory_operands(line) if used.reads)
            yield from (self._now(at, size) for at in self._elements(step, source))
            return
        registers = self._registers(step)
        value = self._result(line, registers, operand.address(registers, self._run.gs_base), size)
        data: Known = [None] * size if value is None else (value % (1 << 8 * size)).to_bytes(size, "little")
        while True:
            yield data

    def _result(self, line: Line, registers: Registers, address: int, size: int) -> int | None:
        mnemonic, value = line.instruction.mnemonic, _last_operand(line, registers)
        if mnemonic in _STORES:
            return value
        old = whole(self._now(address, size))
        if old is None or (value is None and line.instruction.op_count > 1):
            return None
        number = int.from_bytes(old, "little")
        if mnemonic == Mnemonic.CMPXCHG:
            return value if registers[Register.RAX] % (1 << 8 * size) == number else number
        return _CHANGES[mnemonic](number, value or 0) if mnemonic in _CHANGES else None


def _last_operand(line: Line, registers: Registers) -> int | None:
    instruction = line.instruction
    last = instruction.op_count - 1
    if last < 0 or instruction.op_kind(last) != OpKind.REGISTER:
        return line.immediate
    register = instruction.op_register(last)
    value = registers.get(RegisterExt.full_register(register))
    return value and value >> 8 * (register in _HIGH_BYTES)


def whole(data: Known) -> bytes | None:
    """Return the bytes if all of them are known."""
    known = [byte for byte in data if byte is not None]
    return bytes(known) if len(known) == len(data) else None
