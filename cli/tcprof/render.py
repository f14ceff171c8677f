"""Draws blocks on a terminal. All text passes through `_safe`, since names come from users' files."""

import sys
from collections.abc import Iterable, Iterator

import rich.text
from rich.color import ColorSystem
from rich.style import Style

from tcprof import terminal
from tcprof_analyze.present.blocks import (
    Block,
    Code,
    Gap,
    Heading,
    Preformatted,
    SideBySide,
    Span,
    Table,
    Text,
    Tone,
    Words,
    plain,
    spans,
)
from tcprof_core.escaping import one_line, printable

_STYLES = {
    Tone.PLAIN: Style(),
    Tone.STRONG: Style(bold=True),
    Tone.NOTE: Style(dim=True),
    Tone.WARNING: Style(color="yellow"),
    Tone.GOOD: Style(color="green"),
    Tone.BAD: Style(color="red"),
    Tone.DOUBT: Style(color="yellow"),
    Tone.LABEL: Style(color="cyan"),
}
_EDIT_TONES = {"-": Tone.BAD, "+": Tone.GOOD}
_NARROWEST_TEXT = 20
_CODE_MARGIN = " " * 4


def draw(blocks: Iterable[Block]) -> None:
    """Blocks that only a page can show are left out."""
    last: Block | None = None
    for block in blocks:
        if not isinstance(block, Heading | Text | Gap | Table | Preformatted | SideBySide | Code):
            continue
        if last and not isinstance(block, Gap) and _stand_apart(last, block):
            sys.stdout.write("\n")
        if last or not isinstance(block, Gap):
            last = block
        match block:
            case Heading():
                _paragraph(Text(block.text, Tone.STRONG))
            case Text():
                _paragraph(block)
            case Table():
                _paragraph(Text(block.title, Tone.STRONG))
                _table(block)
            case Preformatted():
                sys.stdout.writelines(_lines(block.lines(terminal.out.width)))
            case SideBySide():
                from tcprof_analyze.present.listings import columns

                sys.stdout.writelines(_lines(columns(block, terminal.out.width)))
            case Code():
                _paragraph(Text(block.caption))
                edited = (
                    Span(_CODE_MARGIN + line, _EDIT_TONES.get(line[:1], Tone.PLAIN)) for line in block.lines
                )
                sys.stdout.writelines(_lines(edited))


def _stand_apart(above: Block, below: Block) -> bool:
    if isinstance(above, Heading):
        return isinstance(below, Heading) or (isinstance(below, Table) and bool(below.title))
    # A table without headers is a list, which the next line may continue.
    closed = isinstance(above, Gap) or (isinstance(above, Table) and any(above.headers))
    return closed or isinstance(below, Heading | Table)


def _safe(words: Words, tone: Tone = Tone.PLAIN, *, lines: bool = False) -> list[tuple[str, Style]]:
    escaped = printable if lines else one_line
    return [(escaped(span.text), _STYLES[span.tone]) for span in spans(words, tone)]


def _lines(lines: Iterable[Words]) -> Iterator[str]:
    """Plain strings, as Rich is too slow for the listing of a large image."""
    if _colors():
        return _painted(map(_safe, lines))
    return (one_line(plain(line)).rstrip() + "\n" for line in lines)


def _colors() -> ColorSystem | None:
    return ColorSystem.STANDARD if terminal.out.color_system and not terminal.out.no_color else None


def _painted(lines: Iterable[Iterable[tuple[str, Style]]]) -> Iterator[str]:
    colors = _colors()
    for line in lines:
        yield "".join(style.render(text, color_system=colors) for text, style in line).rstrip() + "\n"


def _paragraph(block: Text) -> None:
    words = rich.text.Text.assemble(*_safe(block.text, block.tone, lines=True))
    label = rich.text.Text.assemble(*_safe(block.label))
    width = max(terminal.out.width - label.cell_len, _NARROWEST_TEXT)
    for line in words.wrap(terminal.out, width) if words else ():
        line.rstrip()
        pieces = [(piece.text, piece.style or Style()) for piece in (label + line).render(terminal.out)]
        sys.stdout.writelines(_painted([pieces]))
        label = rich.text.Text(" " * label.cell_len)


def _table(block: Table) -> None:
    """A name is folded, never cut."""
    import rich.box
    import rich.table

    headed = any(block.headers)
    table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_header=headed, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for index, header in enumerate(block.headers):
        title = rich.text.Text.assemble(*_safe(header, lines=True))
        table.add_column(title, justify="left" if index < len(block.names) else "right", overflow="fold")
    for row in block.rows:
        table.add_row(*(rich.text.Text.assemble(*_safe(cell)) for cell in row))
    if block.rows:
        terminal.out.print(table)
