"""A trace's BPF programs as a chain of routines, which can be edited and put at any address.

The kernel's own code stays where it is, byte for byte.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from iced_x86 import FlowControl

from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import TcprofError
from tcprof_jit.image import traced
from tcprof_jit.image.listing import Listing
from tcprof_jit.image.thunks import Thunk
from tcprof_jit.relink.portable import Chain, Link
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role
from tcprof_jit.x86.routines import TRAP, Op, Place, Routine, new_op
from tcprof_profile.replay.packet.steps import GuestRun

#: The programs' own work. All else in them is their frames and their tail calls.
WORK = (Role.BODY, Role.CALL)
_LONGEST_THUNK = 64
_SCRATCH = ("r8", "r9", "r10", "r11")


@dataclass(frozen=True)
class Programs:
    #: Its last routine stands for the kernel: a place in that has a guest's address as its label.
    chain: Chain
    #: The place of each of its instructions that ran, by the guest's address.
    places: Mapping[int, Place]
    #: The guest's addresses of the frames, the tail calls and their thunks, which an edit may change.
    machinery: frozenset[int]


def leaves_by_thunk(line: Line) -> bool:
    return line.role in (Role.TRANSFER, Role.RETURN) and line.target is not None


def ends_thunk(line: Line) -> bool:
    return line.instruction.flow_control in (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH)


def _listings(guest: GuestRun) -> list[Listing]:
    """List the functions that ran, the entry first, or none if the images do not agree with what ran."""
    image = traced.image(guest.trace)
    ran: dict[Listing, None] = {}
    for address, line in guest.lines.items():
        if place := image.locate(address):
            try:
                listing = image.functions(place[0])[place[1]]
            except TcprofError:
                return []
            index = listing.index_at.get(place[2])
            if index is None or listing.lines[index].code != line.code:
                return []
            ran[listing] = None
    return list(ran)


def _thunk_runs(guest: GuestRun, lines: Mapping[int, Line]) -> Iterator[list[int]]:
    """Collect the addresses that ran from each jump to a thunk, until the thunk was left."""
    running: list[int] | None = None
    for address in guest.run.addresses:
        if address in lines:
            running = [] if leaves_by_thunk(lines[address]) else None
        elif running is not None:
            running.append(address)
            if ends_thunk(guest.lines[address]):
                yield running
                running = None


def _thunk_lines(guest: GuestRun, ran: Sequence[int]) -> list[Line]:
    start, function = ran[0], guest.trace.function_at(ran[0])
    near = [at for at in ran if 0 <= at - start < _LONGEST_THUNK and guest.trace.function_at(at) == function]
    size = guest.lines[max(near)].instruction.next_ip - start
    return Thunk(start, "", guest.run.read(start, size), recorded=True).lines()


def lift(guest: GuestRun, code: Mapping[int, bytes], *, movable: bool = True) -> Programs:
    """Make a chain of the programs. `code` is what is to run, by address, and all else becomes traps."""
    listings = _listings(guest) if movable else []
    lines = {line.instruction.ip: line for listing in listings for line in listing.lines}
    thunk_runs = list(_thunk_runs(guest, lines))
    thunks = {ran[0]: _thunk_lines(guest, ran) for ran in thunk_runs}
    bodies = [*(listing.lines for listing in listings), *thunks.values()]
    places = {
        line.instruction.ip: Place(index, line.offset) for index, body in enumerate(bodies) for line in body
    }

    def op(line: Line) -> Op:
        if line.instruction.ip not in code:
            return Op(line.offset, line, TRAP * len(line.code))
        target = None if line.target is None else places.get(line.target, Place(len(bodies), line.target))
        return Op(line.offset, line, code[line.instruction.ip], target)

    names: list[tuple[str, str | None, int]] = [
        (listing.name, listing.program, listing.index) for listing in listings
    ]
    names += [(guest.place(start), None, 0) for start in thunks]
    routines = []
    for index, ((name, program, function), body) in enumerate(zip(names, bodies, strict=True)):
        ops = list(map(op, body))
        routines.append(Routine(index, name, program, function, body[0].instruction.ip, ops, ops))
    # A helper may overwrite these, so no edit can keep a value in them.
    clobbers = [new_op(f"xor {register}, {register}") for register in _SCRATCH]
    routines.append(Routine(len(bodies), "the kernel", None, 0, None, clobbers, clobbers))
    own = {address: places[address] for address in guest.lines if address in lines}
    machinery = {address for address in own if lines[address].role not in WORK}
    return Programs(_chain(guest, listings, routines), own, frozenset(machinery.union(*thunk_runs)))


def _chain(guest: GuestRun, listings: Sequence[Listing], routines: Sequence[Routine]) -> Chain:
    mains = {listing.program: index for index, listing in enumerate(listings) if not listing.index}
    taken = (
        site for listing in listings for site in listing.sites if site.transfer.instruction.ip in guest.lines
    )
    return Chain(
        kernel=guest.trace.name,
        shape=OBJECT,
        kind=next((site.kind for site in taken), Kind.DIRECT_NOP),
        routines=routines,
        links=[Link("", 0, Place(mains.get(name, 0), 0)) for name in guest.run.path[1:]],
        offsets=None,
        maps={},
        retvals=[guest.run.returned],
        packet=guest.run.packet,
        context_given=False,
        notes=[],
    )
