"""Render blocks as the plain text of a mail."""

import itertools
import textwrap
from collections.abc import Iterable

from tcprof_analyze.present.blocks import Block, Table, Text, Tone, plain
from tcprof_core.escaping import printable

#: The width that mailing lists expect.
WIDTH = 72


def render_blocks(blocks: Iterable[Block]) -> str:
    """Render the paragraphs and tables, and leave out other blocks. Labelled paragraphs stay together."""
    parts = []
    for labelled, run in itertools.groupby(blocks, is_labelled):
        parts.append(("\n" if labelled else "\n\n").join(filter(None, map(_block, run))))
    return "\n\n".join(filter(None, parts)) + "\n"


def is_labelled(block: Block) -> bool:
    return isinstance(block, Text) and bool(block.label)


def wrapped(text: str, label: str = "", *, cut_words: bool = False) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=cut_words,
        break_on_hyphens=False,
    )


def _block(block: Block) -> str:
    match block:
        case Text():
            words = ("Warning: " if block.tone is Tone.WARNING else "") + printable(plain(block.text))
            return wrapped(words, block.label, cut_words=True)
        case Table():
            return "\n\n".join(filter(None, (wrapped(printable(block.title)), _table(block))))
    return ""


def _table(table: Table) -> str:
    cells = [[printable(plain(cell)) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    # A line that starts with three dashes would end the commit message for `git am`.
    cells.insert(1, ["=" * width for width in widths])
    justify = [str.ljust] * len(table.names) + [str.rjust] * len(table.numbers)
    return "\n".join(
        "  ".join(pad(cell, width) for pad, cell, width in zip(justify, row, widths, strict=True)).rstrip()
        for row in cells
    )
