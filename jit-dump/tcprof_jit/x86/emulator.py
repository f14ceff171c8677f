"""Follows the values of the JIT's own instructions without their kernel, so that it works on any dump.

It is the interpreter, made never to refuse. Each value that cannot be known is a number of its own, far
from all the rest, which looks like a kernel pointer.
"""

import itertools

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.interpreter import Processor64, Unmodelled, operand_bits
from tcprof_jit.x86.trace import MemoryAccess, accesses, use

_FIRST, _APART = 0xFFFF_8000_0100_0000, (1 << 32) + (1 << 16)


class Emulator:
    def __init__(self) -> None:
        self._fresh = itertools.count(_FIRST, _APART)
        #: Each step replaces this mapping, so a caller may keep the old one.
        self.registers = {register: next(self._fresh) for register in range(Register.RAX, Register.R15 + 1)}
        self._memory: dict[int, int] = {}
        self._cpu = Processor64(self, self.registers)

    def holds(self, line: Line) -> bool:
        """Return whether the condition of a branch or a conditional move is met."""
        return self._cpu.holds(line.instruction)

    def run(self, line: Line, taken: bool = False) -> tuple[MemoryAccess | None, MemoryAccess | None]:
        """Run an instruction, and return its load and its store. A call that is not `taken` has returned."""
        load, store = accesses(line, self.registers)
        self._cpu.registers = dict(self.registers)
        try:
            self._cpu.execute(line.instruction)
        except Unmodelled:
            self._guess(line, load, store)
        if line.does(Mnemonic.CALL) and not taken:
            self._cpu.registers[Register.RSP] = self.registers[Register.RSP]
        self.registers = self._cpu.registers
        return load, store

    def read(self, address: int, size: int) -> int:
        unknown = next(self._fresh)
        content = (self._memory.setdefault(address + i, unknown >> 8 * i & 0xFF) for i in range(size))
        return int.from_bytes(bytes(content), "little")

    def write(self, address: int, size: int, value: int) -> None:
        self._memory.update((address + i, value >> 8 * i & 0xFF) for i in range(size))

    def _guess(self, line: Line, load: MemoryAccess | None, store: MemoryAccess | None) -> None:
        """Make an unmodelled instruction's outputs unknown, unless it copies to or from a vector register."""
        instruction, after, value = line.instruction, self._cpu.registers, next(self._fresh)
        if instruction.mnemonic in (Mnemonic.MOVD, Mnemonic.MOVQ):
            source = RegisterExt.full_register(instruction.op1_register)
            value = self.read(*load) if load else self.registers.get(source, 0)
        after.update((register, next(self._fresh)) for register in use(line).writes)
        after[Register.RSP] = self.registers[Register.RSP] + instruction.stack_pointer_increment
        target = RegisterExt.full_register(instruction.op0_register)
        if store:
            self.write(*store, value)
        elif instruction.op0_kind == OpKind.REGISTER and target in use(line).writes - {Register.RSP}:
            after[target] = value & (1 << operand_bits(instruction)) - 1
        if instruction.rflags_modified:
            self._cpu = Processor64(self, after)
