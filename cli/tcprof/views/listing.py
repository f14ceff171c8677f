"""Draws instructions in columns. It writes plain strings, as Rich's tables are too slow for a large image."""

import functools
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.color import ColorSystem
from rich.style import Style

from tcprof import terminal
from tcprof_jit.diff.align import Row, Status
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.text import Syntax, text

_ROLE_WIDTH = 14
_BYTES_WIDTH = 21
_WIDEST_TEXT = 44
_CONTEXT = 3
_LONG_LISTING = 60
_MARKERS = {
    Status.SAME: (" ", "", ""),
    Status.COSMETIC: ("~", "dim", "dim"),
    Status.CHANGED: ("|", "red", "green"),
    Status.REMOVED: ("<", "red", ""),
    Status.ADDED: (">", "", "green"),
    Status.UNKNOWN: ("?", "dim", "dim"),
}
LEGEND = "| changed   < only in A   > only in B   ~ cosmetic"


@dataclass(frozen=True)
class Look:
    syntax: Syntax = Syntax.INTEL
    opcodes: bool = False
    unified: bool = False
    full: bool = False


@functools.cache
def _style(name: str) -> Style | None:
    return Style.parse(name) if name and terminal.out.color_system and not terminal.out.no_color else None


def paint(words: str, style: str) -> str:
    """Text that is safe to print, in colour where colour is wanted."""
    found = _style(style)
    words = terminal.printable(words)
    return found.render(words, color_system=ColorSystem.STANDARD) if found else words


def emit(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in lines)


def hanging(label: str, words: str, style: str = "") -> Iterator[str]:
    """`words` wrapped beside `label`."""
    width = max(terminal.out.width - len(label), 20)
    for index, line in enumerate(textwrap.wrap(words, width, break_on_hyphens=False)):
        yield paint(" " * len(label) if index else label, "") + paint(line, style)


def heading(words: str) -> Iterator[str]:
    yield ""
    yield from hanging("", words, "bold")


@dataclass(frozen=True)
class Columns:
    look: Look
    #: Marks to show after some instructions.
    marks: Mapping[Line, str] = field(default_factory=dict)

    def _cell(self, line: Line | None, width: int) -> list[str]:
        """One instruction, on as many lines as it takes."""
        if line is None:
            return []
        words = f"{line.offset:4x}  {text(line, self.look.syntax)}{self.marks.get(line, '')}"
        if self.look.opcodes and width >= _BYTES_WIDTH + 34:
            words = f"{words[:6]}{line.code.hex():<{_BYTES_WIDTH}}{words[6:]}"
        lines = [words] if len(words) <= width else textwrap.wrap(words, width, subsequent_indent=" " * 8)
        if self.look.opcodes and width < _BYTES_WIDTH + 34:
            lines.append(f"      {line.code.hex()}")
        return lines

    def single(self, lines: Iterable[Line]) -> Iterator[str]:
        for line in lines:
            yield from self._one_sided(" ", line, "")

    def _one_sided(self, sign: str, line: Line | None, style: str) -> Iterator[str]:
        for index, words in enumerate(self._cell(line, terminal.out.width - _ROLE_WIDTH - 2)):
            role = line.role if line and not index else ""
            yield f"{paint(sign, style)} {paint(f'{role:<{_ROLE_WIDTH}}', 'cyan')}{paint(words, style)}"

    @property
    def _side_width(self) -> int:
        widest = _WIDEST_TEXT + (_BYTES_WIDTH if self.look.opcodes else 0)
        return min((terminal.out.width - _ROLE_WIDTH - 2) // 2, widest)

    @property
    def unified(self) -> bool:
        return self.look.unified or self._side_width < 26

    def pair(self, rows: Sequence[Row], name_a: str, name_b: str) -> Iterator[str]:
        width, unified = self._side_width, self.unified
        if unified:
            yield from (paint(f"--- A {name_a}", "red"), paint(f"+++ B {name_b}", "green"))
        else:
            titles = [
                f"   {letter}  {name if len(name) <= width - 7 else '...' + name[10 - width :]}"
                for letter, name in (("A", name_a), ("B", name_b))
            ]
            yield paint(f"{'':<{_ROLE_WIDTH}}{titles[0]:<{width + 2}}{titles[1]}", "bold")
        for row in rows if self.look.full else _without_long_runs(rows):
            if isinstance(row, int):
                yield paint(f"{'':<{_ROLE_WIDTH}}      ... {row} instructions that do not differ", "dim")
            else:
                yield from self._unified(row) if unified else self._side_by_side(row, width)

    def _unified(self, row: Row) -> Iterator[str]:
        if row.status is Status.SAME:
            yield from self._one_sided(" ", row.b, "")
        elif not row.differs:
            yield from self._one_sided(_MARKERS[row.status][0], row.b or row.a, "dim")
        else:
            yield from self._one_sided("-", row.a, "red")
            yield from self._one_sided("+", row.b, "green")

    def _side_by_side(self, row: Row, width: int) -> Iterator[str]:
        marker, style_a, style_b = _MARKERS[row.status]
        left, right = self._cell(row.a, width), self._cell(row.b, width)
        role = next(line.role for line in (row.a, row.b) if line)
        for index in range(max(len(left), len(right))):
            a, b = (cell[index] if index < len(cell) else "" for cell in (left, right))
            label = paint(f"{'' if index else role:<{_ROLE_WIDTH}}", "cyan")
            yield f"{label}{paint(f'{a:<{width}}', style_a)} {' ' if index else marker}{paint(b, style_b)}"


def _is_plain(row: Row) -> bool:
    return bool(row.a and row.b and not row.differs and row.a.role.part == "body")


def _without_long_runs(rows: Sequence[Row]) -> Iterator[Row | int]:
    """In a long listing, a count stands for each run of the program's own code that does not differ."""
    if len(rows) <= _LONG_LISTING:
        yield from rows
        return
    notable = (i for i, row in enumerate(rows) if not _is_plain(row))
    kept = {near for index in notable for near in range(index - _CONTEXT, index + _CONTEXT + 1)}
    hidden = 0
    for index, row in enumerate(rows):
        if index not in kept:
            hidden += 1
            continue
        if hidden:
            yield hidden
        hidden = 0
        yield row
    if hidden:
        yield hidden
