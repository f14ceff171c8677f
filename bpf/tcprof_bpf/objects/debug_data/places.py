"""From machine code to an object's instructions and source, by the numbered lines of runner/src/lines.c."""

import bisect
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tcprof_bpf.bytecode import instructions as bpf
from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.objects.debug_data import origins
from tcprof_bpf.runner.replies import HelpersReply, PlacesReply, Reply, of_kind
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import Function, Program, SourceLine
from tcprof_core.documents.trace import CodePlace, CodeRange
from tcprof_core.saved import Address


@dataclass(frozen=True)
class _LoadedFunction:
    """One function of a loaded program."""

    code: CodeRange
    source: origins.Origins | None
    #: For each BPF instruction: where its machine code starts, its function and its offset in that.
    instructions: Sequence[tuple[int, DeclaredFunction, int]]


class LoadedCode:
    def __init__(self, workload: Workload, programs: Sequence[Program], replies: Sequence[Reply]) -> None:
        self._helpers = [name for reply in of_kind(replies, HelpersReply) for name in reply.names]
        numbered = {reply.program: reply for reply in of_kind(replies, PlacesReply)}
        pieces = (
            piece for program in programs for piece in _pieces(workload, program, numbered[program.name])
        )
        self._pieces = sorted(pieces, key=lambda piece: piece.code.address)

    def holding(self, address: int) -> CodeRange | None:
        piece = self._piece(address)
        return piece.code if piece else None

    def places(self, addresses: Iterable[int]) -> list[CodePlace]:
        """List the places that hold these sorted addresses."""
        places: list[CodePlace] = []
        for address in addresses:
            piece = self._piece(address)
            if (
                piece
                and piece.instructions
                and not (places and address < places[-1].address + places[-1].size)
            ):
                places.append(self._place(piece, address))
        return places

    def lines(self, places: Iterable[CodePlace]) -> list[SourceLine]:
        distinct = {
            SourceLine(frame.file, frame.line, text)
            for place in places
            if (piece := self._piece(place.address)) and piece.source
            for frame in place.frames
            if (text := piece.source.text(frame))
        }
        return sorted(distinct, key=lambda line: (line.file, line.line))

    def _piece(self, address: int) -> _LoadedFunction | None:
        at = bisect.bisect_right(self._pieces, address, key=lambda piece: piece.code.address)
        code = self._pieces[at - 1].code if at else None
        return self._pieces[at - 1] if code and address < code.address + code.size else None

    def _place(self, piece: _LoadedFunction, address: int) -> CodePlace:
        assert piece.source
        after = bisect.bisect_right(piece.instructions, address, key=lambda entry: entry[0])
        start, function, offset = piece.instructions[max(after - 1, 0)]
        ends = [entry[0] for entry in piece.instructions[after : after + 1]]
        end = ends[0] if ends else piece.code.address + piece.code.size
        instruction, helper = function.code[offset], ""
        if instruction.code == bpf.JMP | bpf.CALL and not instruction.src:
            known = 0 <= instruction.imm < len(self._helpers)
            helper = self._helpers[instruction.imm] if known else f"helper#{instruction.imm}"
        return CodePlace(Address(start), end - start, piece.source.frames(function, offset), helper)


def _pieces(workload: Workload, program: Program, numbered: PlacesReply) -> Iterator[_LoadedFunction]:
    owner = next(member for member in workload.objects if program.name in member.sites)
    source = origins.of_object(owner)
    linked = source.linked(owner.own_names.get(program.name, program.name)) if source else []
    compiled = [(function, offset) for function in linked for offset in range(len(function.code))]
    starts = (address for (address,) in struct.iter_unpack("<Q", numbered.addresses))
    indexes = [index for (index,) in struct.iter_unpack("<I", numbered.indexes)]
    known = max(indexes, default=0) < len(compiled)
    instructions = [(at, *compiled[index]) for at, index in zip(starts, indexes, strict=True) if known]
    for number, function in enumerate(program.functions):
        own = [instruction for instruction in instructions if _holds(function, instruction[0])]
        name = own[0][1].name if own else f"{program.name}.sub{number}"
        address = Address(function.address or 0)
        code = CodeRange(address, len(function.code), name if number else program.name, program.name)
        yield _LoadedFunction(code, source, own)


def _holds(function: Function, address: int) -> bool:
    return 0 <= address - (function.address or 0) < len(function.code)
