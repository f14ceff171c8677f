"""A trace of a call's path made without running it, so that the rules for suspects work on any dump.

Only addresses matter to them. So this follows copies and additions, and gives every other value a
number of its own, far from all the rest.
"""

import itertools

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.decode import ADDRESS_MASK, Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import Op, Place
from tcprof_jit.x86.trace import Executed, MemoryAccess, Trace, accesses, use

_APART = 1 << 40
_LARGEST_FRAME = 4096


class _Emulator:
    def __init__(self, rsp_below_rbp: int) -> None:
        self._fresh = itertools.count(_APART, _APART)
        self.registers = {register: next(self._fresh) for register in range(Register.RAX, Register.R15 + 1)}
        self.registers[Register.RSP] = self.registers[Register.RBP] - rsp_below_rbp
        self._memory: dict[MemoryAccess, int] = {}

    def _result(self, line: Line, load: MemoryAccess | None) -> int:
        instruction, registers = line.instruction, self.registers
        if instruction.mnemonic in (Mnemonic.MOV, Mnemonic.PUSH, Mnemonic.POP):
            if load:
                return self._memory.setdefault(load, next(self._fresh))
            if (source := instruction.op_register(instruction.op_count - 1)) in registers:
                return registers[source]
        if instruction.op0_register in registers:
            if line.does(Mnemonic.LEA) and instruction.memory_base in registers:
                return registers[instruction.memory_base] + instruction.memory_displacement
            if instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and line.immediate is not None:
                sign = 1 if line.does(Mnemonic.ADD) else -1
                return registers[instruction.op0_register] + sign * line.immediate
        return next(self._fresh)

    def run(self, line: Line, taken: bool) -> tuple[MemoryAccess | None, MemoryAccess | None]:
        instruction = line.instruction
        load, store = accesses(line, self.registers)
        result = self._result(line, load) & ADDRESS_MASK
        after = dict(self.registers)
        after.update((each, next(self._fresh)) for each in use(line).writes - {Register.RSP})
        if line.does(Mnemonic.LEAVE) and load:
            after[Register.RSP], after[Register.RBP] = load.end, self._memory.get(load, result)
        # A call that the path does not follow has returned by the next step.
        elif taken or not line.does(Mnemonic.CALL):
            after[Register.RSP] += instruction.stack_pointer_increment
        target = RegisterExt.full_register(instruction.op0_register)
        if store:
            self._memory[store] = result
        elif instruction.op0_kind == OpKind.REGISTER and target in use(line).writes:
            after[target] = result
        self.registers = after
        return load, store


def repeat(path: CallPath, calls: int) -> tuple[Trace, list[int]]:
    """The trace of so many calls along the path, and for each of its steps the index of the path's."""
    # A site that unwinds leaves the callee an empty frame. Any other hands on a whole one.
    machine = _Emulator(0 if path.site.with_role(Role.UNWIND) else _LARGEST_FRAME)
    now = [index for index, step in enumerate(path.steps) if not step.deferred]
    later = [index for index, step in enumerate(path.steps) if step.deferred]
    order = [(call, index) for call in range(calls) for index in now] + [
        (calls, index) for index in later * calls
    ]
    trace = []
    for call, index in order:
        line, taken, before = path.steps[index].line, path.steps[index].taken, machine.registers
        op = Op(line.offset, line, line.code)
        trace.append(Executed(Place(0, index), op, call, taken, before, *machine.run(line, taken)))
    return trace, [index for _, index in order]
