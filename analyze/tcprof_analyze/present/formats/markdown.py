"""Render a report as a summary that reads as well in a plain-text mail as in a pull request."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tcprof_analyze.present import listings
from tcprof_analyze.present.blocks import (
    CODE,
    Block,
    Code,
    Details,
    Heading,
    Preformatted,
    Report,
    SideBySide,
    Table,
    Text,
    Tone,
    plain,
)
from tcprof_analyze.present.formats.text import is_labelled, wrapped
from tcprof_core.escaping import printable

_LISTING_WIDTH = 100
# An underscore inside a word, as in bpf_prog, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&]|(?<=\S)~|(?<!\w)_+|_+(?!\w)|^[#+-](?= )")
#: The middle of a mention, a reference to an issue, a link, an emoji's name or the number of a list's item.
_ACTIVE = re.compile(
    r"(?<=(?<!\w)@)(?=\w)|(?<=#)(?=\d)|(?<=:)(?=//|[a-z_+]+:)|(?<=\bwww)(?=\.)|(?<=^\d)(?=\d*[.)] )"
)


def render(report: Report) -> str:
    parts = [f"# {_escaped(report.title)}", *map(_finding, (report.finding, *report.also))]
    for section in (section for section in report.sections if section.in_summary):
        parts += [f"## {_escaped(section.title)}", *filter(None, _blocks(section.blocks))]
    if report.warnings:
        parts += ["## Warnings", *map(_finding, report.warnings)]
    if report.left_out:
        parts += ["## What is missing", *(_finding(f"Left out: {part}") for part in report.left_out)]
    return "\n\n".join(parts) + "\n"


def render_blocks(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, _blocks(blocks))) + "\n"


def render_comment(blocks: Iterable[Block]) -> str:
    """Render blocks for a code host, which keeps each line break, and acts on mentions and links."""
    return "\n\n".join(filter(None, map(_in_comment, blocks))) + "\n"


def _in_comment(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_inert(block.text)}"
        case Text():
            words = _inert(plain(block.text))
            return f"> **Warning:** {words}" if block.tone is Tone.WARNING else words
        case Table():
            return "\n\n".join(filter(None, (_inert(block.title), _table(block, _inert))))
        case Code():
            return f"{_inert(block.caption)}\n\n{_fenced(block.lines)}"
        case Details():
            return (
                f"<details><summary>{block.summary}</summary>\n\n{render_comment(block.blocks)}\n</details>"
            )
    return _block(block)


def _inert(text: str) -> str:
    """Escape text. What a code host acts on even after a backslash is broken with an invisible joiner."""
    return _ACTIVE.sub("&#8288;", _escaped(text).replace("$", "\\$").strip())


def _plain(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in printable(text))


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: "".join(f"\\{character}" for character in match[0]), _plain(text))


def _paragraph(text: str) -> str:
    return wrapped(_escaped(text))


def _finding(text: str) -> str:
    parts = CODE.split(text)
    return wrapped("".join(f"`{_plain(part)}`" if i % 2 else _escaped(part) for i, part in enumerate(parts)))


def _fenced(lines: Iterable[str], language: str = "") -> str:
    body = "\n".join(_plain(line).rstrip() for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    """Render blocks. Labels line up only in a fixed width, so each run of labelled paragraphs is fenced."""
    for labelled, run in itertools.groupby(blocks, is_labelled):
        if labelled:
            yield _fenced(line for block in run if isinstance(block, Text) for line in _hanging(block))
        else:
            yield from map(_block, run)


def _hanging(block: Text) -> list[str]:
    return wrapped(plain(block.text), block.label, cut_words=True).splitlines()


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escaped(block.text)}"
        case Text():
            words = plain(block.text)
            return _paragraph(f"Warning: {words}" if block.tone is Tone.WARNING else words)
        case Table():
            return "\n\n".join(filter(None, (_paragraph(block.title), _table(block))))
        case Preformatted():
            return _fenced(map(plain, block.lines(_LISTING_WIDTH)))
        case Code():
            language = "diff" if any(line.startswith(("-", "+")) for line in block.lines) else ""
            return f"{_paragraph(block.caption)}\n\n{_fenced(block.lines, language)}".lstrip()
        case SideBySide():
            return _fenced(listings.patch(block), "diff")
    return ""


def _table(table: Table, escaped: Callable[[str], str] = _escaped) -> str:
    cells = [[escaped(plain(cell)) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    left = len(table.names)
    justify = [str.ljust] * left + [str.rjust] * len(table.numbers)

    def line(row: Sequence[str]) -> str:
        padded = (pad(cell, width) for pad, cell, width in zip(justify, row, widths, strict=True))
        return f"| {' | '.join(padded)} |"

    rule = ["-" * width if index < left else "-" * (width - 1) + ":" for index, width in enumerate(widths)]
    return "\n".join(map(line, (cells[0], rule, *cells[1:])))
