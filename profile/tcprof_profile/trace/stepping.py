"""Stepping one run of a program through the gdb stub, and keeping its registers and memory."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from iced_x86 import (
    Decoder,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from tcprof_core.documents.trace import (
    INSTRUCTION_LIMIT,
    PAGE_LIMIT,
    PAGE_SIZE,
    REGISTERS,
    RIP,
    ROW_SIZE,
    RSP,
    TracedRun,
    pack_pages,
    pack_registers,
    read_pages,
)
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_core.saved import Address, Hex
from tcprof_jit.x86.trace import READS

_MASK = (1 << 64) - 1
_LONGEST_INSTRUCTION = 15
#: gdb sends the general registers, rip and eflags, then six selectors and the FS base, then the GS base.
_GDB_REGISTERS = struct.Struct("<17QI32xQ")
_GS_BASE = len(REGISTERS)
_ROW = struct.Struct(f"<{len(REGISTERS)}Q")
#: The column in a row of each general register, of any width.
_COLUMNS: dict[int, int] = {
    part: column
    for column, name in enumerate(REGISTERS[:RIP])
    for part in (getattr(Register, known) for known in dir(Register) if known.isupper())
    if RegisterExt.full_register(part) == getattr(Register, name.upper())
}
_DIRECT = (
    FlowControl.NEXT,
    FlowControl.CONDITIONAL_BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH,
    FlowControl.CALL,
)
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS)
_BIT_TESTS = (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)

_RCX = REGISTERS.index("rcx")
#: What first became of a byte of memory.
_UNTOUCHED, _KEPT, _OVERWRITTEN = range(3)
#: A retpoline calls over a few instructions that only speculation runs. A replay needs them to do the same.
_LONGEST_TRAP = 16

_Values = tuple[int, ...]


@dataclass
class Stepped:
    gs_base: int
    #: Rows of `REGISTERS`: one before each instruction, and one after the last.
    rows: bytearray = field(default_factory=bytearray)
    #: Each page that it touched, whole, and for each byte of it one of the states above.
    pages: dict[int, bytes] = field(default_factory=dict)
    states: dict[int, bytearray] = field(default_factory=dict)
    #: How many instructions with a `rep` prefix made any round, and their rounds.
    reps: int = 0
    rep_rounds: int = 0

    @property
    def instructions(self) -> int:
        return len(self.rows) // ROW_SIZE - 1

    def saved(self, entry: str, returned: int, packet: bytes = b"", packet_out: bytes = b"") -> TracedRun:
        """Make the run to save, with only the bytes that it needs. The caller fills in its path."""
        import numpy as np

        kept = {page: np.frombuffer(self.states[page], "u1") == _KEPT for page in self.pages}
        blanked = {page: (np.frombuffer(self.pages[page], "u1") * kept[page]).tobytes() for page in kept}
        return TracedRun(
            packet=Hex(packet),
            packet_out=Hex(packet_out),
            path=[entry],
            returned=returned,
            instructions=self.instructions,
            gs_base=Address(self.gs_base),
            page_addresses=list(map(Address, self.pages)),
            packed_registers=pack_registers(self.rows),
            packed_pages=pack_pages(blanked),
            packed_kept=pack_pages({page: mask.tobytes() for page, mask in kept.items()}),
        )


@dataclass(frozen=True)
class _Operand:
    """Memory that an instruction reads or writes."""

    #: Columns of the registers that make up its address, each with its factor.
    terms: tuple[tuple[int, int], ...]
    displacement: int
    size: int
    reads: bool
    #: For `bt` and its kin, the column of the bit's number, which may lead far beyond the operand.
    bit: int | None = None

    def address(self, values: _Values) -> int:
        address = self.displacement + sum(values[column] * factor for column, factor in self.terms)
        if self.bit is not None:
            width = 8 * self.size
            number = values[self.bit] & ((1 << width) - 1)
            address += (number - (number >> (width - 1) << width)) // width * self.size
        return address & _MASK


@dataclass(frozen=True)
class _Decoded:
    operands: list[_Operand]
    #: Whether the next instruction may run before its registers are seen, because it writes no memory.
    next_is_harmless: bool
    repeats: bool


class Steppable(Protocol):
    """A stopped guest's `GdbStub`, or the `Playback` of a run."""

    def registers(self) -> bytes: ...
    def step(self, *, and_next: bool = False) -> bytes: ...
    def read(self, address: int, size: int) -> bytes | None: ...


class Stepper:
    """Steps the run at whose first instruction the guest has stopped."""

    def __init__(self, stub: Steppable, limit: int = INSTRUCTION_LIMIT) -> None:
        self._stub = stub
        self._limit = limit
        self._values: _Values = _GDB_REGISTERS.unpack_from(stub.registers())
        self._result = Stepped(self._values[_GS_BASE])
        self._decoded: dict[int, _Decoded] = {}

    def run(self, advance: Callable[[float], None]) -> Stepped:
        rows, top = self._result.rows, self._values[RSP]
        caller = int.from_bytes(self._stub.read(top, 8) or b"", "little")
        rows += _ROW.pack(*self._values[:_GS_BASE])
        while (self._values[RIP], self._values[RSP]) != (caller, top + 8):
            if len(rows) > self._limit * ROW_SIZE:
                raise _too_long(f"more than {self._limit:,} instructions")
            self._step()
            rows += _ROW.pack(*self._values[:_GS_BASE])
            advance(1)
        return self._result

    def _step(self) -> None:
        """Run one instruction. QEMU stops after each round of a `rep`, and sometimes before it runs any."""
        start, counter = self._values[RIP], self._values[_RCX]
        decoded = self._decoded.get(start) or self._decode(start)
        for _ in range(self._limit):
            for operand in decoded.operands if self._values[_RCX] or not decoded.repeats else ():
                state = _KEPT if operand.reads else _OVERWRITTEN
                self._touch(operand.address(self._values), operand.size, state)
            self._values = _GDB_REGISTERS.unpack_from(self._stub.step(and_next=decoded.next_is_harmless))
            if self._values[RIP] != start:
                if decoded.repeats and (rounds := counter - self._values[_RCX]):
                    self._result.reps += 1
                    self._result.rep_rounds += rounds
                return
        raise _too_long(f"an endless instruction at {start:#x}")

    def _decode(self, address: int) -> _Decoded:
        self._touch(address, 1)
        if (instruction := self._peek(address)).is_invalid:
            self._touch(address, _LONGEST_INSTRUCTION)
            instruction = self._peek(address)
        skipped = instruction.near_branch_target - instruction.next_ip if instruction.is_call_near else 0
        self._touch(address, instruction.len + (skipped if 0 < skipped <= _LONGEST_TRAP else 0), _KEPT)
        if instruction.mnemonic == Mnemonic.HLT:
            raise CannotMeasure(
                "the program sleeps, and a trace holds back the interrupt that would wake it",
                "Choose a path on which no helper waits.",
            )
        following = {instruction.next_ip, instruction.near_branch_target} - {0}
        is_known = instruction.flow_control in _DIRECT and not instruction.is_string_instruction
        harmless = is_known and all(_is_harmless(self._peek(target)) for target in following)
        repeats = instruction.is_string_instruction and (
            instruction.has_rep_prefix or instruction.has_repne_prefix
        )
        self._decoded[address] = _Decoded(_operands(instruction), harmless, repeats)
        return self._decoded[address]

    def _peek(self, address: int) -> Instruction:
        """Decode an instruction from the pages read so far. It is invalid if they do not hold all of it."""
        return Decoder(64, read_pages(self._result.pages, address, _LONGEST_INSTRUCTION), ip=address).decode()

    def _touch(self, address: int, size: int, state: int = _UNTOUCHED) -> None:
        """Save the pages of an access. An unmapped one is left out, and the trace follows the fault."""
        pages, states = self._result.pages, self._result.states
        for page in (address & -PAGE_SIZE, (address + size - 1) & _MASK & -PAGE_SIZE):
            if page not in pages and (data := self._stub.read(page, PAGE_SIZE)):
                pages[page], states[page] = data, bytearray(PAGE_SIZE)
                if len(pages) > PAGE_LIMIT:
                    raise _too_long(f"more than {PAGE_LIMIT:,} pages of memory")
        for at in range(address, address + size):
            if (first := states.get(at & -PAGE_SIZE)) and not first[at % PAGE_SIZE]:
                first[at % PAGE_SIZE] = state


def register(registers: bytes, name: str) -> int:
    """Read one of `REGISTERS` from what the stub gives."""
    return int(_GDB_REGISTERS.unpack_from(registers)[REGISTERS.index(name)])


def with_row(registers: bytes, row: Sequence[int]) -> bytes:
    """Put a row of `REGISTERS` into what the stub gave."""
    return _GDB_REGISTERS.pack(*row, _GDB_REGISTERS.unpack_from(registers)[_GS_BASE])


def _is_harmless(instruction: Instruction) -> bool:
    if instruction.is_invalid or instruction.is_privileged:
        return False
    return all(used.access in _READS for used in InstructionInfoFactory().info(instruction).used_memory())


def _operands(instruction: Instruction) -> list[_Operand]:
    by_register = instruction.mnemonic in _BIT_TESTS and instruction.op1_kind == OpKind.REGISTER
    bit = _COLUMNS[instruction.op1_register] if by_register else None
    operands = []
    for used in InstructionInfoFactory().info(instruction).used_memory():
        if used.access == OpAccess.NO_MEM_ACCESS:
            continue
        parts = ((used.base, 1), (used.index, used.scale))
        terms = [(_COLUMNS[register], factor) for register, factor in parts if register != Register.NONE]
        if used.segment == Register.GS:
            terms.append((_GS_BASE, 1))
        size = MemorySizeExt.size(used.memory_size) or MemorySizeExt.size(instruction.memory_size) or 1
        operands.append(_Operand(tuple(terms), used.displacement, size, used.access in READS, bit))
    return sorted(operands, key=lambda operand: not operand.reads)


def _too_long(what: str) -> BadInput:
    return BadInput(
        f"the run takes {what}, which is beyond what a trace may hold",
        "Shorten its loops with --global or --map, or choose another packet.",
    )
