"""Which of a trace's values are pointers, going by how it used them and never by how they look.

Every 64-bit value is followed as a sum of its origins: registers and memory from before the run, and
constants in the code. Each use of a value as an address then says by how much that sum must shift.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from iced_x86 import FlowControl, Instruction, Mnemonic, OpKind, Register

from tcprof_jit.x86.decode import ADDRESS_MASK, IMMEDIATES, Line
from tcprof_jit.x86.trace import use
from tcprof_profile.replay.packet import shifts
from tcprof_profile.replay.packet.addresses import LOWEST, is_kernel, objection, shift
from tcprof_profile.replay.packet.shifts import FIXED, Equation, Held, Sum, ValueSource
from tcprof_profile.replay.packet.steps import FLAGS, GuestRun, GuestStep, Touch

WORD = 8
GENERAL = range(Register.RAX, Register.R15 + 1)
#: No address is a sum of more. A checksum is.
_MOST_TERMS = 8
#: Two values that are nearer are two pointers into one object, or two plain numbers.
_NEAR = 1 << 31
_USER_END = 1 << 47
_ZERO_FLAG = 1 << 6
_CONDITIONAL_MOVES = {getattr(Mnemonic, name) for name in dir(Mnemonic) if name.startswith("CMOV")}
_EXCHANGES = {Mnemonic.XCHG, Mnemonic.CMPXCHG, Mnemonic.XADD}
_COMPARISONS = {Mnemonic.CMP, Mnemonic.SUB, Mnemonic.XOR}


class Tracked(NamedTuple):
    value: int = 0
    origins: Sum = {}


_PLAIN = Tracked()


@dataclass(frozen=True)
class Usage:
    """What a run did with its values and its memory."""

    #: What to add to each pointer.
    shifts: Mapping[ValueSource, int]
    #: The pointers that were jumped through, each with the address that it led to.
    jumps: Mapping[ValueSource, int]
    #: The bytes that were read before any write, and those that were written.
    read_first: set[int]
    written: set[int]
    #: For each step, the addresses of its memory operands.
    touched: list[list[int]]


def _total(*terms: tuple[Sum, int]) -> Sum:
    total: dict[ValueSource, int] = {}
    for origins, factor in terms:
        for origin, times in origins.items():
            total[origin] = total.get(origin, 0) + times * factor
    return {origin: times for origin, times in total.items() if times} if len(total) <= _MOST_TERMS else {}


def _origin(held: Held, at: int, value: int) -> Tracked:
    return Tracked(value, {ValueSource(held, at, value): 1})


def _fixed(address: int) -> Tracked:
    """Track an address that the CPU works out from rip, and that so moves with the code."""
    return Tracked(address, {FIXED: shift(address)} if is_kernel(address) else {})


class _Follower:
    def __init__(self, guest: GuestRun) -> None:
        self.run = guest.run
        self.registers = {
            register: _origin(Held.REGISTER, register, guest.start[register]).origins for register in GENERAL
        }
        self.gs_base = _origin(Held.GS_BASE, 0, int(guest.run.gs_base))
        #: What was stored as a whole word, by its address. The harness provides the return address.
        self.words = {guest.start[Register.RSP]: _PLAIN}
        self.read_first: set[int] = set()
        self.written = set(range(guest.start[Register.RSP], guest.start[Register.RSP] + WORD))
        self.uses: dict[Equation, None] = {}
        self.comparisons: dict[Equation, None] = {}
        self.jumps: dict[ValueSource, int] = {}

    def word(self, address: int) -> Tracked:
        if address in self.words:
            return self.words[address]
        if not self.written.isdisjoint(range(address, address + WORD)):
            return _PLAIN
        return _origin(Held.MEMORY, address, int.from_bytes(self.run.read(address, WORD), "little"))

    def register(self, step: GuestStep, register: int) -> Tracked:
        return Tracked(step.before[register], self.registers[register]) if register in GENERAL else _PLAIN

    def operand(self, step: GuestStep, position: int, loaded: Tracked) -> Tracked:
        instruction = step.line.instruction
        kind = instruction.op_kind(position) if position < instruction.op_count else None
        if kind == OpKind.REGISTER:
            return self.register(step, instruction.op_register(position))
        if kind not in IMMEDIATES:
            return loaded
        value = instruction.immediate(position) & ADDRESS_MASK
        # A per-CPU pointer is a distance, and can be any number. With 32 bits, only an address can shift.
        if kind == OpKind.IMMEDIATE64 or (kind == OpKind.IMMEDIATE32TO64 and not objection(value)):
            return _origin(Held.IMMEDIATE, instruction.ip, value)
        return Tracked(value)

    def address(self, line: Line, base: int, index: int, scale: int, displacement: int) -> Sum:
        constant = _PLAIN
        if is_kernel(displacement):
            relative = line.instruction.is_ip_rel_memory_operand
            at = line.instruction.ip
            constant = _fixed(displacement) if relative else _origin(Held.DISPLACEMENT, at, displacement)
        terms = (self.registers.get(base, {}), 1), (self.registers.get(index, {}), scale)
        return _total(*terms, (constant.origins, 1))

    def used(self, origins: Sum, address: int) -> None:
        self.uses[Equation(tuple(origins.items()), shift(address))] = None

    def compared(self, one: Tracked, other: Tracked) -> None:
        """Note that a pointer which is only compared, like the packet's end, shifts with the other."""
        pointers = [side for side in (one, other) if is_kernel(side.value) and side.origins]
        if len(pointers) == 2 or abs(one.value - other.value) < _NEAR:
            terms = tuple(_total((one.origins, 1), (other.origins, -1)).items())
            self.comparisons[Equation(terms, shift(one.value) - shift(other.value))] = None
        # The end of user memory must stay below the kernel's pointers, as for bpf_probe_read_kernel().
        for limit in (side for side in (one, other) if pointers and abs(side.value - _USER_END) < _NEAR):
            self.comparisons[Equation(tuple(limit.origins.items()), LOWEST - limit.value)] = None

    def step(self, step: GuestStep) -> None:
        line, loaded = step.line, _PLAIN
        for touch in step.touches:
            origins = self.address(line, *touch.operand[:4])
            self.used(_total((origins, 1), (self.gs_base.origins, touch.operand.per_cpu)), touch.address)
            if touch.operand.reads and len(touch.span) == WORD:
                loaded = self.word(touch.address)
        first, second = self.operand(step, 0, loaded), self.operand(step, 1, loaded)
        self._note_uses(step, first, second, loaded)
        result = self._result(step, first, second, loaded)
        self._write_memory(step, result or loaded)
        changed = {
            register: self._inherited(step, register, loaded)
            for register in use(line).writes
            if register in GENERAL
        }
        if line.does(Mnemonic.LEAVE):
            changed = {Register.RSP: self.registers[Register.RBP], Register.RBP: loaded.origins}
        elif result and line.instruction.op0_register in changed and not _pushes(line.instruction):
            changed[line.instruction.op0_register] = result.origins
        self.registers.update(changed)

    def _note_uses(self, step: GuestStep, first: Tracked, second: Tracked, loaded: Tracked) -> None:
        instruction = step.line.instruction
        flow, target = instruction.flow_control, step.after[Register.RIP]
        if flow in (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL):
            origins = (loaded if flow == FlowControl.RETURN else first).origins
            self.used(origins, target)
            self.jumps.update({origin: target for origin in origins if len(origins) == 1 and origin != FIXED})
        elif instruction.mnemonic in _COMPARISONS:
            self.compared(first, second)
        elif instruction.mnemonic in (Mnemonic.SHR, Mnemonic.SAR) and first.value < _USER_END:
            # A distance between pointers, such as a physical address, must stay what it was.
            self.comparisons[Equation(tuple(first.origins.items()), 0)] = None
        elif instruction.mnemonic == Mnemonic.CMPXCHG:
            self.compared(first, self.register(step, Register.RAX))

    def _result(self, step: GuestStep, first: Tracked, second: Tracked, loaded: Tracked) -> Tracked | None:
        """Track what goes to the first operand or to the stack, if the instruction copies or adds."""
        line, instruction = step.line, step.line.instruction
        match instruction.mnemonic:
            case Mnemonic.MOV | Mnemonic.XCHG | Mnemonic.STOSQ:
                return second
            case Mnemonic.PUSH:
                return first
            case Mnemonic.POP:
                return loaded
            case Mnemonic.CALL:
                return _fixed(instruction.next_ip)
            case Mnemonic.CMPXCHG:
                return second if step.after[FLAGS] & _ZERO_FLAG else first
            case Mnemonic.ADD | Mnemonic.XADD | Mnemonic.SUB:
                sign = -1 if line.does(Mnemonic.SUB) else 1
                value = (first.value + sign * second.value) & ADDRESS_MASK
                return Tracked(value, _total((first.origins, 1), (second.origins, sign)))
            case Mnemonic.NEG:
                return Tracked(-first.value & ADDRESS_MASK, _total((first.origins, -1)))
            case Mnemonic.LEA:
                parts = instruction.memory_base, instruction.memory_index, instruction.memory_index_scale
                return Tracked(0, self.address(line, *parts, instruction.memory_displacement))
        return None

    def _inherited(self, step: GuestStep, register: int, loaded: Tracked) -> Sum:
        """Track any other result as the pointer that it was chosen from, or whose high bits it has kept."""
        after, mnemonic = step.after[register], step.line.instruction.mnemonic
        sources = [self.register(step, read) for read in (register, *use(step.line).reads)] + [loaded]
        if mnemonic in _CONDITIONAL_MOVES or mnemonic in _EXCHANGES:
            equal = [source for source in sources if source.value == after]
            # Any of them may be the one, so they must shift alike.
            for other in equal[1:] if is_kernel(after) else ():
                self.compared(equal[0], other)
            return equal[0].origins if equal else {}
        alike = (source.origins for source in sources if source.value // _NEAR == after // _NEAR)
        return next(alike, {}) if is_kernel(after) else {}

    def _write_memory(self, step: GuestStep, stored: Tracked) -> None:
        loads = [touch for touch in step.touches if touch.operand.reads]
        for touch in loads:
            self.read_first.update(at for at in touch.span if at not in self.written)
        for touch in (touch for touch in step.touches if touch.operand.writes):
            words = {touch.address: stored} if len(touch.span) == WORD else {}
            if loads and step.line.instruction.is_string_instruction:
                words = dict(self._copied(loads[0], touch))
            for address in range(touch.span.start - WORD + 1, touch.span.stop):
                self.words.pop(address, None)
            self.words.update(words)
            self.written.update(touch.span)

    def _copied(self, source: Touch, target: Touch) -> Iterable[tuple[int, Tracked]]:
        for offset in range(-source.span.start % WORD, len(source.span) - WORD + 1, WORD):
            yield target.span.start + offset, self.word(source.span.start + offset)


def _pushes(instruction: Instruction) -> bool:
    return instruction.stack_pointer_increment < 0


def follow(guest: GuestRun) -> Usage:
    follower, touched = _Follower(guest), []
    for step in guest.steps():
        follower.step(step)
        touched.append([touch.address for touch in step.touches])
    solved = shifts.solve(list(follower.uses), list(follower.comparisons))
    return Usage(solved, follower.jumps, follower.read_first, follower.written, touched)
