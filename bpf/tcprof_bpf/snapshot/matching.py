"""Matching loaded programs and their maps to the user's objects. The kernel keeps only rewritten code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tcprof_bpf.bytecode import btf_ext, code, instructions
from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.bytecode.elf import Elf
from tcprof_bpf.objects.contents.state import Opened
from tcprof_bpf.snapshot import lockstep
from tcprof_bpf.snapshot.survey import LiveProgram
from tcprof_core.documents.recording import SourceLine
from tcprof_core.errors import BadInput

#: The kernel keeps this many characters of a program's or a map's name.
_KEPT = 15
_MAP, _MAP_VALUE = 1, 2
OF_SOCKETS = ("sockmap", "sockhash", "xskmap", "reuseport_sockarray")
SAME_BUILD = "Name the very build that is loaded."


class Candidate:
    """One of the user's objects, read for comparing."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self._elf = Elf(opened.declared.prepared)
        self.programs = {program.name: program for program in code.programs(self._elf, [])}
        self.core_relocations = btf_ext.relocated_instructions(self._elf, opened.types)

    @cached_property
    def _lines(self) -> dict[str, list[tuple[int, SourceLine]]]:
        return btf_ext.source_lines(self._elf)

    def lines(self, function: DeclaredFunction) -> list[tuple[int, SourceLine]]:
        """List a function's source lines, each with its offset in the function."""
        rows = ((at - function.start, line) for at, line in self._lines.get(function.section, ()))
        return [(at, line) for at, line in rows if 0 <= at < len(function.code)]


@dataclass
class Matched:
    """A loaded program, and what it is in an object. Its names are the object's own."""

    live: LiveProgram
    candidate: Candidate
    name: str
    #: The id of each map, and of each data section such as .rodata, that the loaded code refers to.
    maps: dict[str, int] = field(default_factory=dict)
    sections: dict[str, int] = field(default_factory=dict)
    #: The symbols in whose place the loader wrote a number.
    patched: set[str] = field(default_factory=set)
    #: Whether the instructions could be compared, and not only the source lines.
    compared: bool = True

    @property
    def shared_name(self) -> str:
        return self.candidate.opened.shared_name(self.name)


def match(live: LiveProgram, candidates: Sequence[Candidate]) -> Matched | None:
    """Find a loaded program in the objects. Return None if none has it, and refuse a build that differs."""
    everything = [(candidate, name) for candidate in candidates for name in candidate.programs]
    # Without BTF a program's name is its loader's choice, so its code alone may have to tell.
    named = [
        (candidate, name)
        for candidate, name in everything
        if live.name == (name if live.functions else name[:_KEPT])
    ]
    differences = []
    for candidate, name in named or (everything if _is_readable(live) and not live.functions else []):
        matched = Matched(live, candidate, name, compared=_is_readable(live))
        difference = (matched.compared and _compare_code(matched)) or _compare_lines(matched)
        if not difference:
            _bind_by_name(matched)
            return matched
        differences.append((candidate, difference))
    if not named:
        return None
    candidate, difference = differences[0]
    raise BadInput(
        f"{candidate.opened.object.path} is not the build that is loaded: {live} differs",
        SAME_BUILD,
        detail=difference,
    )


def _is_readable(live: LiveProgram) -> bool:
    return bool(live.code) and not instructions.is_blinded(live.code)


def _compare_code(matched: Matched) -> str | None:
    """Bind the maps that the code refers to. Return the first difference, in words, if there is one."""
    live, candidate = matched.live, matched.candidate
    program, *callees = candidate.programs[matched.name].with_callees()
    starts = [(0, [program])]
    for loaded in live.functions[1:]:
        starts.append((loaded.offset, [callee for callee in callees if callee.name == loaded.name]))
        if not starts[-1][1]:
            return f"It calls {loaded.name}, and the object's program does not."
    sockets = any(live_map.type in OF_SOCKETS for live_map in live.maps.values())
    for start, functions in starts:
        for function in functions:
            relocated = {at - function.start for at in candidate.core_relocations.get(function.section, ())}
            walked = lockstep.walk(function, live.code, start, relocated, looks_up_sockets=sockets)
            if walked.difference is None:
                _bind(matched, function, walked)
                break
        else:
            assert walked.difference
            return "\n".join(_describe(matched, function, *walked.difference))
    return None


def _bind(matched: Matched, function: DeclaredFunction, walked: lockstep.Walked) -> None:
    maps = matched.candidate.opened.declared.maps
    for at, to in walked.pairs:
        symbol, load = function.refers_to.get(at), matched.live.code[to]
        if symbol is None or symbol.section is None or load.code != instructions.LOAD_64:
            continue
        if load.src == _MAP and symbol.name in maps:
            matched.maps[symbol.name] = load.imm
        elif load.src == _MAP_VALUE:
            matched.sections[symbol.section.name] = load.imm
        elif not load.src:
            matched.patched.add(symbol.name or symbol.section.name)


def _bind_by_name(matched: Matched) -> None:
    """Bind the maps that no compared instruction named. A map that only dead code uses is among them."""
    opened = matched.candidate.opened
    bound = {*matched.maps.values(), *matched.sections.values()}
    sections = {variable.section for variable in opened.variables.values()}
    for live in matched.live.maps.values():
        if live.id in bound:
            continue
        names = [name for name in opened.declared.uses[matched.name] if name[:_KEPT] == live.name]
        if len(names) == 1:
            matched.maps.setdefault(names[0], live.id)
        for section in sections:
            if live.name.endswith(section[:_KEPT]):
                matched.sections.setdefault(section, live.id)


def _describe(matched: Matched, function: DeclaredFunction, at: int, to: int) -> Iterator[str]:
    yield f"The first difference is at instruction {max(at, 0)} of {function.name}."
    ours = [line for offset, line in matched.candidate.lines(function) if offset <= at and line.line]
    theirs = [line for line in matched.live.lines if line.offset <= to and line.line]
    for side, lines, listing, offset in (
        ("object", ours, function.code, at),
        ("loaded", theirs, matched.live.code, to),
    ):
        place = (
            f"{lines[-1].file.rpartition('/')[2]}:{lines[-1].line}: {lines[-1].text.strip()}" if lines else ""
        )
        yield f"  {side}: {place}"
        for opcode, dst, src, jump, imm in listing[max(offset, 0) : offset + 1]:
            yield f"          opcode {opcode:#04x}, dst r{dst}, src r{src}, offset {jump}, constant {imm}"


def _compare_lines(matched: Matched) -> str | None:
    """Check that the object has each source line of the loaded program. With equal code, they may move."""
    functions = matched.candidate.programs[matched.name].with_callees()
    known = {(line.line, line.text) for one in functions for _, line in matched.candidate.lines(one)}
    texts = {text for _, text in known}
    for line in matched.live.lines if known else ():
        text = line.text.strip()
        # A compiler that cannot find the source leaves the text out.
        is_new = (
            (text and any(texts) and text not in texts)
            if matched.compared
            else (line.line, text) not in known
        )
        if is_new:
            return f"The object's program lacks {line.file}:{line.line}: {line.text.strip()}"
    return None
