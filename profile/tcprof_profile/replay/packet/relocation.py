"""A traced run with its pointers moved: all that a replay of it needs, wherever its programs are put."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from iced_x86 import Decoder, Register

from tcprof_core.documents.trace import PAGE_SIZE, RSP
from tcprof_jit.x86.decode import ADDRESS_MASK, Line
from tcprof_jit.x86.routines import TRAP
from tcprof_profile.replay.packet import pointers, programs, stand_ins
from tcprof_profile.replay.packet.addresses import moved, objection, shift
from tcprof_profile.replay.packet.pointers import GENERAL, WORD, Usage
from tcprof_profile.replay.packet.programs import Programs
from tcprof_profile.replay.packet.shifts import Held, ValueSource
from tcprof_profile.replay.packet.stand_ins import Replaced
from tcprof_profile.replay.packet.steps import GuestRun

_USER_END = 0x7FFF << 32


class Pages(dict[int, bytearray]):
    """Memory by the address of each page. A page that is made on the way is full of traps."""

    def __missing__(self, page: int) -> bytearray:
        return self.setdefault(page, bytearray(TRAP * PAGE_SIZE))

    def write(self, address: int, data: bytes) -> None:
        while data:
            offset = address % PAGE_SIZE
            piece, data = data[: PAGE_SIZE - offset], data[PAGE_SIZE - offset :]
            self[address - offset][offset : offset + len(piece)] = piece
            address += len(piece)

    def copied(self) -> "Pages":
        return Pages({page: content.copy() for page, content in self.items()})


def pages_of(addresses: Iterable[int]) -> set[int]:
    return {address - address % PAGE_SIZE for address in addresses}


@dataclass(frozen=True)
class Relocated:
    guest: GuestRun
    usage: Usage
    programs: Programs
    replaced: Replaced
    #: By native address. Of code, they hold only the kernel's instructions that ran.
    pages: Pages
    executable: set[int]
    writable: set[int]
    registers: Mapping[int, int]
    gs_base: int
    #: The native addresses of the words that a run reads and then overwrites.
    restored: list[int]
    #: And of the bytes that it leaves behind, apart from its stack.
    left: list[int]


def word(value: int) -> bytes:
    return (value & ADDRESS_MASK).to_bytes(WORD, "little")


def _shifted(line: Line, shifts: Mapping[tuple[Held, int], int]) -> bytes:
    """Encode an instruction with the pointers among its constants moved."""
    instruction, code = line.instruction, bytearray(line.code)
    immediate, displacement = (
        shifts.get((held, instruction.ip), 0) for held in (Held.IMMEDIATE, Held.DISPLACEMENT)
    )
    if instruction.is_ip_rel_memory_operand:
        # Before Linux 6.15, gs:[rip + x] comes to a small offset, which must not move with the code.
        displacement = shift(instruction.memory_displacement) - shift(instruction.ip)
    if not (immediate or displacement):
        return line.code
    decoder = Decoder(64, line.code)
    fields = decoder.get_constant_offsets(decoder.decode())
    for by, start, size in (
        (immediate, fields.immediate_offset, fields.immediate_size),
        (displacement, fields.displacement_offset, fields.displacement_size),
    ):
        code[start : start + size] = word(int.from_bytes(code[start : start + size], "little") + by)[:size]
    return bytes(code)


def relocate(guest: GuestRun, usage: Usage | None = None, *, movable: bool = True) -> Relocated:
    run, stack = guest.run, guest.start[Register.RSP]
    if objection(stack) or stack % WORD or not run.read(stack, WORD):
        raise guest.corrupt(f"it does not hold its stack, at {stack:#x}")
    # Refusing an instruction by name says more than whatever it then did to memory.
    stand_ins.replace(guest, {address: line.code for address, line in guest.lines.items()})
    usage = usage or pointers.follow(guest)
    shifts = {(source.held, source.at): by for source, by in usage.shifts.items()}
    code = {address: _shifted(line, shifts) for address, line in guest.lines.items()}
    replaced = stand_ins.replace(guest, code)
    lifted = programs.lift(guest, code, movable=movable)
    if not replaced.code.keys().isdisjoint(lifted.places):
        lifted = programs.lift(guest, code, movable=False)

    code_pages = pages_of(at + end for at, encoded in code.items() for end in (0, len(encoded) - 1))
    if pages_of(usage.written) & code_pages:
        raise guest.refusal("it writes to its own code")
    pages = _data(guest, usage, code_pages)
    for address, piece in (code | replaced.code).items():
        if address not in lifted.places:
            pages.write(moved(address), piece)
    for address, (piece, _) in replaced.detours.items():
        pages.write(address, piece)
    gs_base = (run.gs_base + shifts.get((Held.GS_BASE, 0), -run.gs_base)) & ADDRESS_MASK
    if gs_base >= _USER_END:
        raise guest.refusal(f"its GS base, {run.gs_base:#x}, cannot be moved to user memory")
    frames = range(int(run.registers[:, RSP].min()) - WORD, stack + WORD)
    return Relocated(
        guest=guest,
        usage=usage,
        programs=lifted,
        replaced=replaced,
        pages=pages,
        executable=set(map(moved, code_pages)) | pages_of(replaced.detours),
        writable=set(map(moved, pages_of(usage.written))),
        registers={
            register: guest.start[register] + shifts.get((Held.REGISTER, register), 0) for register in GENERAL
        },
        gs_base=gs_base,
        restored=sorted({moved(at - at % WORD) for at in usage.read_first & usage.written}),
        left=sorted(moved(at) for at in usage.written if at not in frames),
    )


def _data(guest: GuestRun, usage: Usage, code_pages: set[int]) -> Pages:
    pages, touched = Pages(), pages_of(usage.read_first | usage.written)
    for page in touched - code_pages:
        pages[moved(page)] = bytearray(guest.run.pages[page])
    for address in usage.read_first:
        if address - address % PAGE_SIZE in code_pages:
            pages.write(moved(address), guest.run.read(address, 1))
    for source, by in usage.shifts.items():
        move_pointer(pages, source, by)
    return pages


def move_pointer(pages: Pages, source: ValueSource, by: int) -> None:
    if source.held is Held.MEMORY:
        pages.write(moved(source.at), word(source.value + by))
