"""Source lines, function names and prog arrays of loaded programs, from runner/src/sources.c."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from tcprof_bpf.runner.replies import (
    ArrayNameReply,
    Reply,
    SourceArrayReply,
    SourceFunctionReply,
    SourceLineReply,
    SourceReply,
)
from tcprof_core.documents.recording import SourceLine


class ProgArray(msgspec.Struct, frozen=True):
    name: str
    size: int


@dataclass
class SourceFile:
    """What BTF says of a loaded program. Offsets count translated instructions. Arrays need no BTF."""

    #: The program's prog arrays, by map id.
    arrays: dict[int, ProgArray] = field(default_factory=dict)
    functions: list[tuple[int, str]] = field(default_factory=list)
    lines: list[tuple[int, SourceLine]] = field(default_factory=list)

    def function_at(self, offset: int) -> tuple[int, str]:
        """Return the start and the name of the function that holds an instruction."""
        position = bisect.bisect_right(self.functions, offset, key=lambda entry: entry[0])
        return self.functions[position - 1] if position else (0, "")

    def _position(self, offset: int) -> int:
        return bisect.bisect_right(self.lines, offset, key=lambda entry: entry[0])

    def line_at(self, offset: int) -> SourceLine | None:
        start, _ = self.function_at(offset)
        position = self._position(offset)
        for index in reversed(range(position)):
            at, line = self.lines[index]
            if at < start:
                break
            # Line 0 marks code that the compiler merged from several lines.
            if line.line and not line.in_libbpf:
                return msgspec.structs.replace(line, exact=index == position - 1)
        return None


def parse(replies: Iterable[Reply]) -> dict[str, SourceFile]:
    """Read the sources, by program. Someone else's array is called "name#id", as in a recording's slots."""
    sources: dict[str, SourceFile] = {}
    names: dict[int, str] = {}
    current = SourceFile()
    for reply in replies:
        match reply:
            case ArrayNameReply():
                names[reply.id] = reply.name
            case SourceReply():
                current = sources[reply.name] = SourceFile()
            case SourceArrayReply():
                name = names.get(reply.id, f"{reply.name}#{reply.id}")
                current.arrays[reply.id] = ProgArray(name, reply.size)
            case SourceFunctionReply():
                current.functions.append((reply.offset, reply.name))
            case SourceLineReply():
                line = SourceLine(reply.file, reply.line, reply.text.strip())
                current.lines.append((reply.offset, line))
    return sources
