"""Where in the source each tail call of a loaded program comes from, by way of its object."""

import functools
import itertools
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tcprof_bpf.bytecode import btf_ext
from tcprof_bpf.bytecode import instructions as bpf
from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.bytecode.code import programs as programs_of
from tcprof_bpf.bytecode.elf import Elf
from tcprof_bpf.bytecode.instructions import Instruction
from tcprof_bpf.objects.debug_data import inlined, layouts
from tcprof_bpf.objects.debug_data.sources import SourceFile
from tcprof_bpf.workload import Object, Workload
from tcprof_core.documents.object_facts import CodeLine, Layout
from tcprof_core.documents.recording import Origin, SourceFrame, SourceLine

#: An inlined function of at most this many instructions, with one tail call, only wraps that call.
_WRAPPER_SIZE = 16
_READING = threading.Lock()
_MAP, _KEY = 2, 3
_MOVES = (bpf.ALU | bpf.MOV, bpf.ALU64 | bpf.MOV)
#: Moves, multiplications, ors and xors by a constant, which the verifier neither rewrites nor tends to add.
_STABLE = {kind | operation for kind in (bpf.ALU, bpf.ALU64) for operation in (bpf.MOV, 0x20, 0x40, bpf.XOR)}
_Keyed = tuple[Instruction, int | None]


class Origins:
    def __init__(self, data: bytes) -> None:
        elf = Elf(data)
        self._linked = {program.name: program.with_callees() for program in programs_of(elf, notes=[])}
        self._frames = inlined.Frames(data)
        self._lines = btf_ext.source_lines(elf)
        distinct = {line for lines in self._lines.values() for _, line in lines}
        self._by_place: dict[str, list[SourceLine]] = defaultdict(list)
        for line in sorted(distinct, key=lambda line: line.file):
            self._by_place[line.place].append(line)
        self._functions = {function for linked in self._linked.values() for function in linked}
        self._calls = [_address(f, offset) for f in self._functions for offset in f.sites]
        self._chains = {at: self._frames.chain(at) for at in self._calls}
        self._sharing = Counter(frame for chain in self._chains.values() for frame in set(chain))

    def of(self, program: str, xlated: bytes) -> list[Origin]:
        """List an origin for each tail call that the verifier left, or none if there is no such program."""
        if not (functions := self._linked.get(program)):
            return []
        calls = [(function, offset) for function in functions for offset in function.sites]
        kept = survivors(
            [instruction for function in functions for instruction in function.code], bpf.decode(xlated)
        )
        return [Origin() if index is None else self._origin(*calls[index]) for index in kept]

    def linked(self, program: str) -> list[DeclaredFunction]:
        """List the functions that a program is loaded with, in order."""
        return self._linked.get(program, [])

    def frames(self, function: DeclaredFunction, offset: int) -> tuple[SourceFrame, ...]:
        """List an instruction's frames, innermost first. Without DWARF, BTF gives one function and line."""
        if chain := self._frames.chain(_address(function, offset)):
            return tuple(chain)
        line = self._btf_line(function, offset) or SourceLine("", 0, "")
        return (SourceFrame(function.name, line.file, line.line),)

    def text(self, frame: SourceFrame) -> str:
        """Give a line's text. DWARF and BTF may spell its path differently, so the most alike is taken."""
        alike = self._by_place.get(SourceLine(frame.file, frame.line, "").place, ())
        folders = set(frame.file.split("/"))
        shared = ((len(folders.intersection(line.file.split("/"))), line.text) for line in alike)
        return max(shared, default=(0, ""))[1]

    def structs_in(self, function: str) -> list[tuple[str, Layout]]:
        """List a function's variables that are structs or point to one. Only DWARF has them."""
        scope = self._frames.named(function)
        try:
            return list(layouts.structs_in(scope.entry)) if scope else []
        except Exception:  # pyelftools raises many kinds, and an event can be shown as bytes.
            return []

    @functools.cached_property
    def code_lines(self) -> list[CodeLine]:
        """List the user's lines that have code in any program, in the order of the source."""
        constants: dict[tuple[SourceFrame, str], set[int]] = defaultdict(set)
        atomic: set[SourceFrame] = set()
        starts = {section: {at for at, _ in lines} for section, lines in self._lines.items()}
        for function in self._functions:
            chain: Sequence[SourceFrame] = ()
            for offset, instruction in enumerate(function.code):
                if function.start + offset in starts.get(function.section, ()):
                    chain = self.frames(function, offset)
                if instruction.is_atomic:
                    atomic.update(chain[:1])
                for depth, frame in enumerate(chain):
                    line = self._line(chain, depth)
                    if line.line and not line.in_libbpf:
                        own = constants[frame, line.text]
                        # Without its text, a line is known only by the code that is inlined there.
                        if _has_constant(function, offset) and (not depth or not self.text(frame)):
                            own.add(instruction.imm)
        return [
            CodeLine(
                SourceLine(frame.file, frame.line, "").place,
                frame.function,
                text,
                zlib.crc32(repr(sorted(constants[frame, text])).encode()),
                frame in atomic,
            )
            for frame, text in sorted(
                constants, key=lambda key: (key[0].file, key[0].line, key[0].function, key[1])
            )
        ]

    def _origin(self, function: DeclaredFunction, offset: int) -> Origin:
        at = _address(function, offset)
        chain, map_at, key_at = self._chains[at], function.setter(offset, _MAP), function.setter(offset, _KEY)
        key = None if key_at is None else function.code[key_at]
        return Origin(
            function=function.name,
            source=self._source(at) if chain else self._btf_line(function, offset),
            frames=tuple(chain),
            merged=self._merged(function, offset),
            map=function.refers_to[map_at].name
            if map_at is not None and map_at in function.refers_to
            else "",
            key=key.imm & 0xFFFFFFFF if key and key.code in _MOVES else None,
        )

    def _source(self, at: int) -> SourceLine | None:
        """Choose a site's source line. Skip inline wrappers, and prefer a line that no other site has."""
        chain, scopes = self._chains[at], self._frames.scopes(at)
        depths = [
            depth
            for depth, scope in enumerate(scopes)
            if chain[depth].line and (scope is scopes[-1] or not self._wraps(scope))
        ]
        if not depths:
            return None
        return self._line(chain, min(depths, key=lambda depth: self._sharing[chain[depth]]))

    def _btf_line(self, function: DeclaredFunction, offset: int) -> SourceLine | None:
        source = SourceFile(
            functions=[(function.start, function.name)], lines=self._lines.get(function.section, [])
        )
        return source.line_at(function.start + offset)

    def _wraps(self, scope: inlined.Scope) -> bool:
        return scope.instructions <= _WRAPPER_SIZE and sum(map(scope.holds, self._calls)) == 1

    def _line(self, chain: Sequence[SourceFrame], depth: int) -> SourceLine:
        frame = chain[depth]
        text = self.text(frame)
        return SourceLine(
            frame.file, frame.line, text or (f"{chain[depth - 1].function}(...)" if depth else "")
        )

    def _merged(self, function: DeclaredFunction, offset: int) -> tuple[SourceLine, ...]:
        """Find the calls whose leftover code leads straight into a site that has lost its line.

        That code counts only if it is all of one inlined function, or on lines that name the helper.
        """
        chain = self._chains[_address(function, offset)]
        lost = next((n for n, frame in enumerate(reversed(chain), 1) if not frame.line), None)
        if lost is None:
            return ()
        callees: dict[SourceLine, str] = {}
        pending, seen = [offset], {offset}
        while pending:
            for earlier in set(function.before(pending.pop())) - seen:
                seen.add(earlier)
                earlier_frames = self._frames.chain(_address(function, earlier))
                depth = len(earlier_frames) - lost
                if depth >= 0 and earlier_frames[depth].line:
                    callees[self._line(earlier_frames, depth)] = (
                        earlier_frames[depth - 1].function if depth else ""
                    )
                elif depth >= 0:
                    pending.append(earlier)
        wrappers = {frame.function for frames in self._chains.values() for frame in frames[:-1]}
        if len(callees) > 1 and len(set(callees.values())) == 1:
            wrappers |= set(callees.values()) - {""}
        lines = [line for line, name in callees.items() if name in wrappers or "bpf_tail_call" in line.text]
        return tuple(sorted(lines, key=lambda line: (line.file, line.line)))


def of_programs(workload: Workload, xlated: Mapping[str, bytes]) -> dict[str, list[Origin]]:
    """Find the origins of each program's tail calls, given its translated bytecode."""
    by_program: dict[str, list[Origin]] = {}
    for member in workload.objects:
        programs = [name for name in xlated if member.sites.get(name)]
        if programs and (origins := of_object(member)):
            by_program |= {
                name: origins.of(member.own_names.get(name, name), xlated[name]) for name in programs
            }
    return by_program


def read_ahead(workloads: Iterable[Workload]) -> None:
    """Start on the objects' debug data, which takes seconds, while a kernel is busy loading them."""
    for member in (member for workload in workloads for member in workload.objects):
        threading.Thread(target=of_object, args=[member], daemon=True).start()


def of_object(member: Object) -> Origins | None:
    with _READING:
        return _parse(member.original)


@functools.lru_cache(maxsize=4)
def _parse(data: bytes) -> Origins | None:
    try:
        return Origins(data)
    except Exception:  # A damaged object raises many kinds, and a site can do without its origin.
        return None


def _has_constant(function: DeclaredFunction, offset: int) -> bool:
    """Whether an instruction holds a constant of the source, and not an offset that is added to r10."""
    instruction = function.code[offset]
    if bpf.LOAD_64 in (instruction.code, function.code[offset - 1].code):
        return bool(instruction.imm) and offset not in function.refers_to
    if instruction.code == bpf.ALU64 and instruction.imm < 0:
        return False
    computes = instruction.kind in (bpf.ALU, bpf.ALU64, bpf.JMP, bpf.JMP32) and bpf.does_work(instruction)
    return bool(instruction.imm) and (
        instruction.kind == bpf.ST or (computes and not instruction.from_register)
    )


def _address(function: DeclaredFunction, offset: int) -> int:
    assert function.symbol.section
    return inlined.address(function.symbol.section.index, function.start + offset)


def survivors(compiled: Sequence[Instruction], xlated: Sequence[Instruction]) -> list[int | None]:
    """Number each tail call of `xlated` as it is in `compiled`, or with None where that is uncertain.

    The verifier removes dead code, but keeps the order of the rest. So the instructions that it does not
    rewrite are matched as early as they can be, and as late: a call is certain where the two agree.
    """
    before, after = (sum(instruction.is_tail_call for instruction in code) for code in (compiled, xlated))
    if before == after:
        return list(range(after))
    targets = bpf.jumps(compiled)
    keys = [None if n in targets else key for n, key in enumerate(_keys(compiled))]
    for is_landmark in _is_stable, _sets_key:
        whole = [x for x in zip(compiled, keys, strict=True) if x[0].is_tail_call or is_landmark(x[0])]
        known = {instruction for instruction, _ in whole}
        part = [x for x in zip(xlated, _keys(xlated), strict=True) if x[0] in known]
        early, late = _match(whole, part), _match(whole[::-1], part[::-1])[::-1]
        if len(early) == len(late) == after:
            return [a if a == before - 1 - b else None for a, b in zip(early, late, strict=True)]
    return [None] * after


def _keys(code: Sequence[Instruction]) -> list[int | None]:
    """List, for each instruction that is a tail call, the key that the one before it sets."""
    pairs = itertools.pairwise(code)
    return [None, *(a.imm if b.is_tail_call and _sets_key(a) else None for a, b in pairs)][: len(code)]


def _sets_key(instruction: Instruction) -> bool:
    return instruction.code in _MOVES and instruction.dst == _KEY


def _is_stable(instruction: Instruction) -> bool:
    if instruction.kind in (bpf.LDX, bpf.ST, bpf.STX):
        return bpf.FRAME_POINTER in (instruction.dst, instruction.src)
    return instruction.code in _STABLE and instruction.dst > 0


def _match(whole: Sequence[_Keyed], part: Sequence[_Keyed]) -> list[int]:
    """List the tail calls of `whole` that the earliest match of `part` uses, or none without a match."""
    used, matched, calls = [], 0, 0
    for instruction, key in whole:
        if matched < len(part) and instruction == part[matched][0] and key in (None, part[matched][1]):
            matched += 1
            if instruction.is_tail_call:
                used.append(calls)
        calls += instruction.is_tail_call
    return used if matched == len(part) else []
