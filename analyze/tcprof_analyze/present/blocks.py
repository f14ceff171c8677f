"""The blocks that screens and reports are made of. Their text is plain, and each format escapes it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tcprof_core.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


#: Splits a finding into plain text and code, by turns.
CODE = re.compile(r"`([^`]+)`")


class Tone(StrEnum):
    """What a piece of text is to the reader. Each format chooses its look."""

    PLAIN = "plain"
    STRONG = "strong"
    NOTE = "note"
    WARNING = "warning"
    GOOD = "good"
    BAD = "bad"
    DOUBT = "doubt"
    LABEL = "label"


class Span(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


#: Text of one tone, or a list of pieces.
Words = str | Span | list[str | Span]


def spans(words: Words, tone: Tone = Tone.PLAIN) -> list[Span]:
    """Split words into spans. `tone` is given to the pieces that have none of their own."""
    pieces = words if isinstance(words, list) else [words]
    return [Span(piece, tone) if isinstance(piece, str) else piece for piece in pieces]


def plain(words: Words) -> str:
    pieces = words if isinstance(words, list) else [words]
    return "".join([piece if isinstance(piece, str) else piece.text for piece in pieces])


class Heading(msgspec.Struct, frozen=True):
    text: str


class Text(msgspec.Struct, frozen=True):
    """A paragraph. A terminal wraps it beside `label`, which may be blanks that only indent it."""

    text: Words
    tone: Tone = Tone.PLAIN
    label: str = ""


class Gap(msgspec.Struct, frozen=True):
    """A blank line on a terminal, where paragraphs otherwise follow each other closely."""


class Table(msgspec.Struct, frozen=True):
    #: The headers of the columns of words, then of numbers. If all are empty, no header row is shown.
    names: Sequence[str]
    numbers: Sequence[str]
    rows: Sequence[Sequence[Words]]
    title: str = ""

    @property
    def headers(self) -> list[str]:
        return [*self.names, *self.numbers]


class Preformatted(msgspec.Struct, frozen=True):
    """Lines of fixed width that are never wrapped, laid out for the number of columns that there are."""

    lines: Callable[[int], Iterable[Words]]


class Picture(msgspec.Struct, frozen=True):
    """A picture. Only a page shows pictures, so each is drawn when it is asked for."""

    svg: Callable[[], str]


class Code(msgspec.Struct, frozen=True):
    """Captioned code. A line that starts with "-" or "+" is one that an edit removes or adds."""

    caption: str
    lines: Sequence[str]


class ListedInstruction(msgspec.Struct):
    offset: int
    text: str
    #: The hazards that it is suspected of.
    marks: Sequence[str] = ()
    #: The hazards' numbers in the list of suspects, which a terminal shows for lack of room for names.
    mark_numbers: Sequence[int] = ()
    #: Its bytes in hex, if they are to be shown.
    code: str = ""


class DiffRow(msgspec.Struct):
    status: str
    role: str
    a: ListedInstruction | None
    b: ListedInstruction | None
    #: Whether it stands for a run of rows that do not differ. Its text then counts them.
    folded: bool = False


class SideBySide(msgspec.Struct, frozen=True):
    a: str
    b: str
    rows: Sequence[DiffRow]
    #: Whether a terminal shows one column even where it has room for two.
    unified: bool = False


class Bars(msgspec.Struct, frozen=True):
    """A bar for each kernel, at a depth that the reader chooses."""

    unit: str
    kernels: Sequence[str]
    by_depth: dict[int, Sequence[Estimate | None]]


class Details(msgspec.Struct, frozen=True):
    """Blocks that are folded away on a page, and left out of a summary and a terminal."""

    summary: str
    blocks: Sequence["Block"]


Block = Heading | Text | Gap | Table | Preformatted | Picture | Code | SideBySide | Bars | Details


class Presentation(msgspec.Struct, frozen=True):
    """A result in every form that a command can give it. A form is built only when it is asked for."""

    json: Callable[[], object]
    blocks: Callable[[], Iterable[Block]]
    warnings: Sequence[str] = ()
    csv: Callable[[], bytes] | None = None
    plot: "Callable[[], Figure] | None" = None
    #: Further SVG files to write.
    drawings: Mapping[Path, Callable[[], str]] = {}

    def on_page(self) -> list[Block]:
        """Return what a terminal shows on both stdout and stderr, for use in a report."""
        return [*self.blocks(), *warned(self.warnings)]


def warned(warnings: Iterable[str]) -> list[Text]:
    return [Text(warning, Tone.WARNING) for warning in dict.fromkeys(warnings)]


class Section(msgspec.Struct, frozen=True):
    title: str
    blocks: Sequence[Block]
    #: Whether the Markdown summary has this section too.
    in_summary: bool = True


class Report(msgspec.Struct, frozen=True):
    title: str
    #: The main finding, in two sentences. In findings and `left_out`, backticks enclose code.
    finding: str
    #: The findings for other pairs of kernels.
    also: Sequence[str]
    left_out: Sequence[str]
    sections: Sequence[Section]
    #: How the traced runs are unlike production's, which every finding must be read with.
    warnings: Sequence[str] = ()
