"""The recorded reference chain with its slots wired at will, and stand-ins for the kernel around it.

Nothing here knows what a site looks like. A call is any arrival in a main function from elsewhere, and
the layout of a prog array is learnt from what the code reads.
"""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register

from tcprof_core.documents.recording import SHAPES, Recording
from tcprof_core.documents.verification import LIMIT, Behaviour
from tcprof_jit.image.thunks import Thunks
from tcprof_jit.x86.decode import ADDRESS_MASK
from tcprof_jit.x86.interpreter import Processor64, Unmodelled

#: As in chain.bpf.c.
MAX_ENTRIES = 35
#: A run is stopped here.
MOST_CALLS = 100
_MOST_STEPS_PER_CALL = 2000
_PAGE = 4096
# Like the kernel's own addresses, these are negative and far from any count.
_CONTEXT = 0xFFFF_A000_0000_0000
_STACK_TOP = 0xFFFF_C900_0010_0000
_STACK_SIZE = 16 * _PAGE
_PROGS = 0xFFFF_D000_0000_0000
_CALLER = 0xFFFF_E000_0000_0000
_KERNEL = 0xFF00 << 48
_UNPLACED = 0xFFFF_FFFF_A000_0000
#: Each shape's code is moved by a multiple of this, as shapes may have been recorded at the same addresses.
_APART = 1 << 36
_CALLEE_SAVED = {name.lower(): getattr(Register, name) for name in ("RBX", "RBP", "R12", "R13", "R14", "R15")}


class ChainLink(NamedTuple):
    """Link N of a shape calls slot N + 1 of that shape's array, or else returns N."""

    shape: str
    number: int


#: The program in each slot that is filled, by the slot's shape and index.
Wiring = Mapping[tuple[str, int], ChainLink]


class Fault(Exception):
    """The code did what would crash a kernel, or corrupt it."""

    def __init__(self, behaviour: Behaviour, what: str) -> None:
        super().__init__(what)
        self.behaviour = behaviour


@dataclass
class ChainRun:
    """What one run did."""

    calls: int = 0
    #: None if it did not return.
    returned: int | None = None
    fault: Fault | None = None
    #: The caller's registers that it changed.
    clobbered: list[str] = field(default_factory=list)
    #: Whether it read a stand-in for a prog array, whose true layout is not recorded.
    read_array: bool = False
    #: Whether it went on to a program through that, which shows that it was a prog array that it read.
    read_prog: bool = False


class _Piece(NamedTuple):
    address: int
    empty: bytes
    filled: bytes
    shape: str
    #: None for a thunk.
    link: ChainLink | None
    is_main: bool


class RecordedChain:
    def __init__(self, recording: Recording) -> None:
        self.pieces: list[_Piece] = []
        self.entries: dict[ChainLink, int] = {}
        self.shapes = [shape for shape in SHAPES if _is_whole(recording, shape)]
        for index, shape in enumerate(self.shapes):
            self._place(recording, shape, index * _APART)
        self.pieces.sort(key=lambda piece: piece.address)
        self.links = list(self.entries)
        self._starts = [piece.address for piece in self.pieces]
        self._decoded: dict[tuple[int, bool], Instruction] = {}
        #: The addresses of each shape's `max_entries` and first slot, once its code has read them.
        self.max_entries_at: dict[str, int] = {}
        self.slots_at: dict[str, int] = {}

    def _place(self, recording: Recording, shape: str, shift: int) -> None:
        recorded, spare = recording.shapes[shape], _UNPLACED
        for empty, filled in zip(recorded.empty, recorded.filled, strict=True):
            link = ChainLink(shape, int(filled.name.removeprefix("link")))
            for index, (before, after) in enumerate(zip(empty.functions, filled.functions, strict=True)):
                address = (after.address or spare) - shift & ADDRESS_MASK
                spare += len(after.code) + _PAGE
                self.pieces.append(_Piece(address, before.code, after.code, shape, link, index == 0))
                self.entries.setdefault(link, address)
        for thunk in Thunks(recording.symbols).all():
            address = thunk.address - shift & ADDRESS_MASK
            self.pieces.append(_Piece(address, thunk.code, thunk.code, shape, None, False))

    def piece_at(self, address: int) -> _Piece | None:
        piece = self.pieces[bisect.bisect_right(self._starts, address) - 1]
        return piece if 0 <= address - piece.address < len(piece.filled) else None

    def instruction(self, piece: _Piece, address: int, filled: bool) -> Instruction:
        if (address, filled) not in self._decoded:
            code = (piece.filled if filled else piece.empty)[address - piece.address :]
            self._decoded[address, filled] = Decoder(64, bytes(code[:15]), ip=address).decode()
        return self._decoded[address, filled]

    def run(self, entry: ChainLink, wiring: Wiring, mark: int = 0) -> ChainRun:
        """Run with `mark` in each context field, or raise Unmodelled. A shape's first run must use key 1."""
        run = _Execution(self, entry, wiring, mark)
        try:
            run.finish()
        except Fault as fault:
            run.outcome.fault = fault
        return run.outcome


def _is_whole(recording: Recording, name: str) -> bool:
    shape = recording.shapes.get(name)
    if shape is None:
        return False
    filled, empty = (
        [(program.name, [len(function.code) for function in program.functions]) for program in programs]
        for programs in (shape.filled, shape.empty)
    )
    names = sorted(name for name, sizes in filled if sizes)
    return filled == empty and names == sorted(f"link{n}" for n in range(LIMIT + 1))


class _Execution:
    def __init__(self, chain: RecordedChain, entry: ChainLink, wiring: Wiring, mark: int) -> None:
        self.chain, self.link, self.wiring = chain, entry, wiring
        self.outcome = ChainRun()
        self.context = mark.to_bytes(4, "little") * (_PAGE // 4)
        self.stack = bytearray(b"\xa5" * _STACK_SIZE)
        self.initial = {r: 0x5A5A_0000_5A5A_0000 + r * 0x101 for r in range(Register.RAX, Register.R15 + 1)}
        self.initial |= {Register.RSP: _STACK_TOP, Register.RDI: _CONTEXT}
        self.cpu = Processor64(self, dict(self.initial))
        #: Where the calls that have not yet returned go on.
        self.returns: list[int] = []
        #: What rdi held at the last call, if that was not the context. It is a fault once it is used.
        self.wrong_context: int | None = None

    def finish(self) -> None:
        chain, address = self.chain, self.chain.entries[self.link]
        piece, steps = chain.piece_at(address), 0
        self.cpu.push(_CALLER)
        while piece and self.outcome.calls < MOST_CALLS:
            filled = piece.link is not None and (piece.shape, piece.link.number + 1) in self.wiring
            instruction = chain.instruction(piece, address, filled)
            if instruction.is_invalid or instruction.mnemonic in (Mnemonic.INT3, Mnemonic.UD2):
                raise Fault(Behaviour.NO_CRASH, "runs into a trap or an invalid instruction")
            if (steps := steps + 1) > _MOST_STEPS_PER_CALL * (self.outcome.calls + 1):
                raise Fault(Behaviour.NO_CRASH, "never returns")
            address = self.cpu.step(instruction)
            if address == _CALLER:
                self._returned()
                return
            if address != instruction.next_ip or address - piece.address >= len(piece.filled):
                piece, address = self._branched(piece, instruction, address)

    def _branched(self, source: _Piece, branch: Instruction, address: int) -> tuple[_Piece, int]:
        piece, flow = self.chain.piece_at(address), branch.flow_control
        direct = branch.op0_kind == OpKind.NEAR_BRANCH64 and address == branch.near_branch_target
        if piece is None:
            if direct:
                raise Unmodelled("it branches to kernel code that was not recorded")
            if flow == FlowControl.RETURN:
                raise Fault(Behaviour.STACK, "returns to what is not a return address")
            raise Fault(Behaviour.NO_CRASH, "jumps to what is not code")
        if flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
            self.returns.append(branch.next_ip)
        elif flow == FlowControl.RETURN and address in self.returns:
            while self.returns.pop() != address:
                pass
        elif piece.is_main and piece.link and (piece is not source or not direct):
            self.outcome.calls += 1
            self.link, handed = piece.link, self.cpu.registers[Register.RDI]
            self.wrong_context = None if handed == _CONTEXT else handed
            if source.link and direct:
                # A patched jump leads where the slot led when it was recorded.
                self.link = self.wiring.get((source.shape, piece.link.number), piece.link)
                address += self.chain.entries[self.link] - piece.address
                return self.chain.piece_at(address) or piece, address
        return piece, address

    def _returned(self) -> None:
        now = self.cpu.registers
        if off := now[Register.RSP] - _STACK_TOP:
            raise Fault(Behaviour.STACK, f"returns with rsp off by {off} bytes")
        self.outcome.returned = now[Register.RAX] & 0xFFFFFFFF
        self.outcome.clobbered = [name for name, r in _CALLEE_SAVED.items() if now[r] != self.initial[r]]

    def read(self, address: int, size: int) -> int:
        if 0 <= (offset := address - _STACK_TOP + _STACK_SIZE) < _STACK_SIZE + _PAGE:
            return int.from_bytes(self.stack[offset : offset + size].ljust(size, b"\xa5"), "little")
        if 0 <= (offset := address - _CONTEXT) <= _PAGE - size:
            return int.from_bytes(self.context[offset : offset + size], "little")
        if 0 <= (number := (address - _PROGS) // _PAGE) < len(self.chain.links):
            # Whichever field of a `bpf_prog` is read, it is `bpf_func`.
            self.outcome.read_prog = True
            return self.chain.entries[self.chain.links[number]] & (1 << 8 * size) - 1
        if self.wrong_context is not None and 0 <= address - self.wrong_context < _PAGE:
            raise Fault(Behaviour.CONTEXT, "passes on something other than the context")
        if self._is_stray(address):
            raise Fault(Behaviour.NO_CRASH, f"reads through a stray pointer ({address:#x})")
        return self._read_array(address, size)

    def _is_stray(self, address: int) -> bool:
        """Return whether an address is outside the kernel's memory, or is one of code."""
        return address < _KERNEL or abs(address - _CALLER) < _PAGE or self.chain.piece_at(address) is not None

    def _read_array(self, address: int, size: int) -> int:
        chain, shape = self.chain, self.link.shape
        self.outcome.read_array = True
        if size == 4 and chain.max_entries_at.setdefault(shape, address) == address:
            return MAX_ENTRIES
        if size == 8:
            index, rest = divmod(address - chain.slots_at.setdefault(shape, address - 8), 8)
            if not rest and 0 <= index < MAX_ENTRIES:
                link = self.wiring.get((shape, index))
                return _PROGS + _PAGE * chain.links.index(link) if link else 0
            if not rest and abs(index) < 1 << 33:
                raise Fault(Behaviour.BOUNDS, f"reads slot {index} of an array of {MAX_ENTRIES}")
        raise Unmodelled("it reads kernel memory that was not recorded")

    def write(self, address: int, size: int, value: int) -> None:
        offset = address - _STACK_TOP + _STACK_SIZE
        if 0 <= offset <= _STACK_SIZE - size:
            self.stack[offset : offset + size] = value.to_bytes(size, "little")
        elif -_PAGE <= offset < _STACK_SIZE + _PAGE:
            what = "overflows the stack" if offset < 0 else "writes into its caller's stack frame"
            raise Fault(Behaviour.STACK, what)
        elif 0 <= address - _CONTEXT < _PAGE:
            raise Fault(Behaviour.CONTEXT, "writes into the context")
        elif self._is_stray(address):
            raise Fault(Behaviour.NO_CRASH, f"writes through a stray pointer ({address:#x})")
        else:
            raise Unmodelled("it writes to kernel memory")
