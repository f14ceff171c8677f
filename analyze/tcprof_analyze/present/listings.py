"""Turn instructions into blocks, and lay them out in columns of fixed width."""

import functools
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from tcprof_analyze.present.blocks import (
    DiffRow,
    ListedInstruction,
    Preformatted,
    SideBySide,
    Span,
    Tone,
    Words,
)
from tcprof_jit.diff.align import Row, Status
from tcprof_jit.hazards.marks import ListingMark
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.text import Syntax, text

_ROLE_WIDTH = 14
_BYTES_WIDTH = 21
_NARROWEST_SIDE, _WIDEST_SIDE = 26, 44
#: A column with less room than this beside the bytes has them on a line of their own.
_BESIDE_BYTES = 34
_CONTEXT = 3
_LONG_LISTING = 60
#: The sign between the sides, and the tone of each.
_MARKERS: dict[str, tuple[str, Tone, Tone]] = {
    Status.SAME: (" ", Tone.PLAIN, Tone.PLAIN),
    Status.COSMETIC: ("~", Tone.NOTE, Tone.NOTE),
    Status.CHANGED: ("|", Tone.BAD, Tone.GOOD),
    Status.REMOVED: ("<", Tone.BAD, Tone.PLAIN),
    Status.ADDED: (">", Tone.PLAIN, Tone.GOOD),
    Status.UNKNOWN: ("?", Tone.NOTE, Tone.NOTE),
}
_DIFFERING = (Status.CHANGED, Status.REMOVED, Status.ADDED)
_LEGEND = Span("| changed   < only in A   > only in B   ~ cosmetic", Tone.NOTE)


class Look(msgspec.Struct, frozen=True):
    syntax: Syntax = Syntax.INTEL
    opcodes: bool = False
    unified: bool = False
    full: bool = False


def single(lines: Iterable[Line], look: Look) -> Preformatted:
    listed = [(line.role, _listed(line, look)) for line in lines]
    return Preformatted(lambda width: (words for row in listed for words in _one_sided(" ", *row, width)))


def pair(a: str, b: str, rows: Sequence[Row], look: Look, suspects: Sequence[ListingMark]) -> SideBySide:
    marks: dict[Line, dict[int, str]] = {}
    for number, suspect in enumerate(suspects, 1):
        for line in suspect.lines:
            marks.setdefault(line, {})[number] = suspect.hazard

    def cell(line: Line | None) -> ListedInstruction | None:
        return _listed(line, look, marks.get(line)) if line else None

    shown: list[DiffRow] = []
    for kept, run in [(True, rows)] if look.full else _runs(rows):
        if kept:
            shown += (DiffRow(row.status, _role(row), cell(row.a), cell(row.b)) for row in run)
        else:
            words = f"... {len(run)} instructions that do not differ"
            left, right = (ListedInstruction(line.offset, words) for line in (run[0].a, run[0].b) if line)
            shown.append(DiffRow(Status.SAME, _role(run[0]), left, right, folded=True))
    return SideBySide(a, b, shown, look.unified)


def legend(look: Look) -> Preformatted:
    """Explain the signs that stand between two columns. Say nothing if only one column is shown."""
    return Preformatted(lambda width: [] if look.unified or _is_narrow(width) else [_LEGEND])


def _listed(line: Line, look: Look, marks: dict[int, str] | None = None) -> ListedInstruction:
    marks, code = marks or {}, line.code.hex() if look.opcodes else ""
    return ListedInstruction(line.offset, text(line, look.syntax), (*marks.values(),), (*marks,), code)


def _role(row: Row) -> str:
    line = row.a or row.b
    return line.role if line else ""


def _runs(rows: Sequence[Row]) -> Iterator[tuple[bool, Sequence[Row]]]:
    """Split rows into runs, and say which to list. A long listing leaves out unchanged body code."""
    notable = (i for i, row in enumerate(rows) if len(rows) <= _LONG_LISTING or not row.is_shared_body)
    kept = bytearray(len(rows) + _CONTEXT)
    for index in notable:
        first = max(index - _CONTEXT, 0)
        kept[first : index + _CONTEXT + 1] = b"\1" * (index + _CONTEXT + 1 - first)
    start = 0
    for is_kept, flags in itertools.groupby(kept[: len(rows)]):
        run = rows[start : (start := start + len(list(flags)))]
        yield bool(is_kept) or len(run) == 1, run


def columns(listing: SideBySide, width: int) -> Iterator[Words]:
    """Lay a diff out for a terminal: side by side where there is room, or else with - and +."""
    if listing.unified or _is_narrow(width):
        yield from (Span(f"--- A {listing.a}", Tone.BAD), Span(f"+++ B {listing.b}", Tone.GOOD))
        draw = functools.partial(_unified, width=width)
    else:
        has_bytes = any(listed and listed.code for row in listing.rows for listed in (row.a, row.b))
        side = min(_half(width), _WIDEST_SIDE + (_BYTES_WIDTH if has_bytes else 0))
        a, b = (
            name if len(name) <= side - 7 else "..." + name[10 - side :] for name in (listing.a, listing.b)
        )
        yield Span(f"{'':<{_ROLE_WIDTH}}   A  {a:<{side - 4}}   B  {b}", Tone.STRONG)
        draw = functools.partial(_side_by_side, width=side)
    for row in listing.rows:
        if row.folded and row.a:
            yield Span(f"{'':<{_ROLE_WIDTH}}      {row.a.text}", Tone.NOTE)
        else:
            yield from draw(row)


def patch(listing: SideBySide) -> Iterator[str]:
    """Lay a diff out as a patch for Markdown, with each role and suspect in a comment."""
    yield from (f"--- {listing.a}", f"+++ {listing.b}")
    for row in listing.rows:
        for sign, listed, _ in _signed(row):
            suspect = f"; suspect: {', '.join(listed.marks)}" if listed.marks else ""
            yield f"{sign} {listed.text:<30} ; {row.role}{suspect}"


def _half(width: int) -> int:
    return (width - _ROLE_WIDTH - 2) // 2


def _is_narrow(width: int) -> bool:
    return _half(width) < _NARROWEST_SIDE


def _cell(listed: ListedInstruction | None, width: int) -> list[str]:
    """Format one instruction, on as many lines as it takes."""
    if listed is None:
        return []
    beside = listed.code and width >= _BYTES_WIDTH + _BESIDE_BYTES
    code = listed.code.ljust(_BYTES_WIDTH) if beside else ""
    words = f"{listed.offset:4x}  {code}{listed.text}"
    if listed.mark_numbers:
        words += " " + "".join(f"!{number}" for number in listed.mark_numbers)
    lines = [words] if len(words) <= width else textwrap.wrap(words, width, subsequent_indent=" " * 8)
    return [*lines, f"      {listed.code}"] if listed.code and not beside else lines


@functools.cache
def _role_cell(role: str, index: int) -> Span:
    return Span(("" if index else role).ljust(_ROLE_WIDTH), Tone.LABEL)


def _one_sided(
    sign: str, role: str, listed: ListedInstruction, width: int, tone: Tone = Tone.PLAIN
) -> Iterator[Words]:
    for index, words in enumerate(_cell(listed, width - _ROLE_WIDTH - 2)):
        yield [Span(f"{sign} ", tone), _role_cell(role, index), Span(words, tone)]


def _signed(row: DiffRow) -> list[tuple[str, ListedInstruction, Tone]]:
    """Turn a row into the signed lines of a one-column diff."""
    if row.status in _DIFFERING:
        sides = [("-", row.a, Tone.BAD), ("+", row.b, Tone.GOOD)]
    else:
        sign, tone, _ = _MARKERS[row.status]
        sides = [(sign, row.b or row.a, tone)]
    return [(sign, listed, tone) for sign, listed, tone in sides if listed]


def _unified(row: DiffRow, width: int) -> Iterator[Words]:
    for sign, listed, tone in _signed(row):
        yield from _one_sided(sign, row.role, listed, width, tone)


def _side_by_side(row: DiffRow, width: int) -> Iterator[Words]:
    marker, tone_a, tone_b = _MARKERS[row.status]
    cells = itertools.zip_longest(_cell(row.a, width), _cell(row.b, width), fillvalue="")
    for index, (a, b) in enumerate(cells):
        sign = "  " if index else f" {marker}"
        yield [_role_cell(row.role, index), Span(a.ljust(width), tone_a), sign, Span(b, tone_b)]
