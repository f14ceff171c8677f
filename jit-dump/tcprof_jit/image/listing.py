"""Decoded images: every instruction with its role, and every site with its kind."""

import bisect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from iced_x86 import Mnemonic, Register

from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Function, Program, Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image import frame, operands
from tcprof_jit.image.sites import Site, bounded_sites, inferred_sites
from tcprof_jit.image.thunks import ITS_RETURN, Thunks, its_spares
from tcprof_jit.x86.decode import SYMBOL, Line, decode_function
from tcprof_jit.x86.roles import Role

#: `call bpf_tail_call` as the kernel shows it in translated bytecode.
_TAIL_CALL = bytes.fromhex("85 00 0000 0c000000")
#: The opcode of a jump through a register.
_GOTOX = 0x0D

_SiteFinder = Callable[[Function, Sequence[Line], frame.Prologue], Iterable[Site]]


@dataclass(eq=False)
class Listing:
    """One decoded function of a program."""

    program: str
    #: 0 for the main function, then 1, 2 ... for its subprograms.
    index: int
    address: int | None
    #: Where it starts in the program's whole image.
    image_offset: int
    lines: list[Line]
    sites: list[Site]
    #: Indexes into `lines`: after `mov rbp, rsp`, and after the prologue.
    frame_end: int
    prologue_end: int

    @cached_property
    def name(self) -> str:
        return function_name(self.program, self.index)

    @property
    def size(self) -> int:
        return self.lines[-1].end

    @cached_property
    def index_at(self) -> dict[int, int]:
        return {line.offset: index for index, line in enumerate(self.lines)}


def function_name(program: str, index: int) -> str:
    return f"{program}.sub{index}" if index else program


class Image:
    """One shape of a recording, with its slots filled or empty. Programs are decoded on demand.

    A tail call whose code is not understood must not pass for none. It is an error, unless the caller is
    `lenient` and asks `not_understood` itself.
    """

    def __init__(
        self, recording: Recording, shape: str, *, filled: bool = True, lenient: bool = False
    ) -> None:
        self.lenient = lenient
        self.recording = recording
        self.name = shape
        self.shape = recording.shape(shape)
        self.thunks = Thunks(recording.symbols)
        self._claimed = Mitigations.of(recording.kernel)
        self.programs = {p.name: p for p in (self.shape.filled if filled else self.shape.empty)}
        self._listings: dict[str, list[Listing]] = {}
        self._placed = sorted(
            (int(function.address), len(function.code), program.name, index)
            for program in self.programs.values()
            for index, function in enumerate(program.functions)
            if function.address is not None
        )

    def functions(self, program: str) -> list[Listing]:
        if program not in self._listings:
            self._listings[program] = self._decode(self.programs[program])
        return self._listings[program]

    def listings(self) -> Iterator[Listing]:
        for program in self.programs:
            yield from self.functions(program)

    def sites(self) -> Iterator[tuple[Listing, Site]]:
        """Yield the sites by program, function and offset, which is the calls' order in the bytecode."""
        return ((listing, site) for listing in self.listings() for site in listing.sites)

    def not_understood(self, program: str) -> int:
        """Return how many of the program's tail calls have no site that tcprof found."""
        return _not_understood(self.programs[program], self.functions(program))

    def locate(self, address: int | None) -> tuple[str, int, int] | None:
        """Return the program, the function's index and the offset that an address lies at, or None."""
        position = bisect.bisect_right(self._placed, address or 0, key=lambda entry: entry[0])
        if not position or address is None:
            return None
        start, size, program, index = self._placed[position - 1]
        return (program, index, address - start) if address - start < size else None

    def _decode(self, program: Program) -> list[Listing]:
        where = f"{program.name} in {self.recording.name}"
        if not program.functions:
            raise BadInput(f"{where} has no code", "Record it again.")
        listings = self._with_likeliest_sites(program, where)
        _check_whole(program, listings, where)
        if not self.lenient and (missing := _not_understood(program, listings)):
            raise CannotMeasure(
                f"tcprof does not understand the code of {missing} of the tail calls of {where}",
                "`tcprof dump-jit` and `diff-jit` show it, and `tcprof run` times it.",
            )
        return listings

    def _with_likeliest_sites(self, program: Program, where: str) -> list[Listing]:
        """Decode a program by its bounds if they fit its code, and otherwise by inference.

        Sites that outnumber the bytecode's tail calls cannot all be true, so then none is kept.
        """
        calls, kind = _count(program.xlated, _TAIL_CALL), self.thunks.kind
        if any(function.bounds for function in program.functions):
            listings = self._with_sites(
                program,
                where,
                lambda function, lines, start: bounded_sites(lines, start, kind, function.bounds),
            )
            if _site_count(listings) == calls:
                return listings
        if calls or not program.xlated:
            expected = calls > 0 and not _has_gotox(program)
            listings = self._with_sites(
                program, where, lambda _, lines, start: inferred_sites(lines, start, kind, expected=expected)
            )
            if _site_count(listings) <= calls or not program.xlated:
                return listings
        return self._with_sites(program, where, lambda *_: ())

    def _with_sites(self, program: Program, where: str, find_sites: _SiteFinder) -> list[Listing]:
        listings, image_offset = [], 0
        has_gotox = _has_gotox(program)
        for index, function in enumerate(program.functions):
            lines = decode_function(function.code, function.address or 0, where)
            prologue = frame.mark_prologue(lines)
            sites = list(find_sites(function, lines, prologue))
            frame.mark_epilogues(lines)
            if has_gotox:
                _mark_jumps(lines)
            listing = Listing(
                program.name,
                index,
                function.address,
                image_offset,
                lines,
                sites,
                prologue.frame_end,
                prologue.end,
            )
            self._label_branches(listing)
            if self._claimed and self._claimed.returns == "its" and function.address is not None:
                _mark_its_returns(lines)
            operands.mask_constants(lines)
            if len(program.functions) > 1:
                self._label_callbacks(listing)
            if index == 0:
                operands.mark_context_fields(lines)
            listings.append(listing)
            image_offset += len(function.code)
        return listings

    def _label_callbacks(self, listing: Listing) -> None:
        """Label each load of a subprogram's address, as for a callback of bpf_loop."""
        for line in listing.lines:
            if not (line.may_be_address or line.label == "<address>"):
                continue
            place = self.locate(line.immediate)
            if place and place[0] == listing.program and place[1]:
                line.label, line.symbol = line.label or SYMBOL, function_name(*place[:2])
            elif listing.address is None and operands.may_be_callback(line):
                line.label = SYMBOL

    def _label_branches(self, listing: Listing) -> None:
        passes_counter = any(line.role is Role.COUNTER for line in listing.lines[: listing.prologue_end])
        for before, line in zip(listing.lines, listing.lines[1:], strict=False):
            offset = line.target_offset
            if offset is None or line.label:
                continue
            if offset < listing.size and line.role is not Role.PATCH and line.role is not Role.HOOK:
                line.label = "<local>"
                continue
            place = self.locate(line.target) if listing.address is not None else None
            line.symbol = function_name(*place[:2]) if place else self.thunks.name(line.target)
            line.label = _LABELS.get(line.role, "<function>")
            if line.role is Role.BODY and line.does(Mnemonic.CALL):
                line.role = Role.CALL
                # rax is never an argument, so this load is the JIT handing on the counter.
                if (
                    passes_counter
                    and before.does(Mnemonic.MOV, Register.RAX)
                    and before.has_memory(Register.RBP)
                ):
                    before.role = Role.COUNTER
        if listing.lines[0].target is not None:
            listing.lines[0].label = _LABELS[Role.HOOK]


_LABELS = {
    Role.HOOK: "<trampoline>",
    Role.PATCH: "<next>",
    Role.RETURN: "<return thunk>",
    Role.TRANSFER: "<thunk>",
}


def _mark_jumps(lines: Sequence[Line]) -> None:
    """Mark the jump of each gotox as a transfer."""
    for line in lines:
        if line.role is Role.BODY and line.does(Mnemonic.JMP):
            target = line.target_offset
            line.role = Role.TRANSFER if target is None or target >= lines[-1].end else Role.BODY


def _mark_its_returns(lines: Sequence[Line]) -> None:
    """Mark the returns that have the ITS thunk just where they need it. Some JITs give it to no others."""
    for line in lines:
        if line.role is Role.RETURN:
            spared = its_spares(line.instruction.ip)
            line.follows_address = line.target is None if spared else line.symbol == ITS_RETURN


def _count(xlated: bytes, instruction: bytes) -> int:
    return sum(match.start() % 8 == 0 for match in re.finditer(re.escape(instruction), xlated))


def _has_gotox(program: Program) -> bool:
    return _GOTOX in program.xlated[::8]


def _site_count(listings: Sequence[Listing]) -> int:
    return sum(len(listing.sites) for listing in listings)


def _not_understood(program: Program, listings: Sequence[Listing]) -> int:
    expected = (
        _count(program.xlated, _TAIL_CALL) if program.xlated else int(frame.sets_counter(listings[0].lines))
    )
    return max(expected - _site_count(listings), 0)


def _check_whole(program: Program, listings: Sequence[Listing], where: str) -> None:
    """Raise if a dump lacks a function. Without bytecode, only the counter shows that."""
    main = listings[0]
    if program.xlated:
        return
    if not frame.sets_counter(main.lines) and any(site.with_role(Role.UNWIND) for site in main.sites):
        raise BadInput(f"{where} is a subprogram without its main function", "Dump it again, whole.")
    calls = any(line.role is Role.CALL for listing in listings for line in listing.lines)
    if calls and _not_understood(program, listings):
        raise BadInput(
            f"{where} sets up a tail-call counter but holds no site, so it is cut off or corrupt",
            "Dump it again, with all its subprograms.",
        )
