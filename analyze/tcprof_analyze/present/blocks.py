"""What a report is made of. Text is plain, and each format escapes it in its own way."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tcprof_core.estimates import Estimate

#: Splits a finding into plain text and code, by turns.
CODE = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    #: "plain", "note" or "warning".
    tone: str = "plain"


@dataclass(frozen=True)
class Table:
    #: The headers of the columns of words, and then of those of numbers.
    names: Sequence[str]
    numbers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Picture:
    """Only a page shows pictures, so each is drawn when it is asked for."""

    svg: Callable[[], str]


@dataclass(frozen=True)
class Code:
    """A line that starts with "-" or "+" is one that an edit removes or adds."""

    caption: str
    lines: Sequence[str]


@dataclass(frozen=True)
class ListedInstruction:
    offset: int
    text: str
    #: The hazards that it is suspected of.
    marks: Sequence[str]


@dataclass(frozen=True)
class DiffRow:
    status: str
    role: str
    a: ListedInstruction | None
    b: ListedInstruction | None


@dataclass(frozen=True)
class SideBySide:
    a: str
    b: str
    rows: Sequence[DiffRow]


@dataclass(frozen=True)
class Bars:
    """A bar for each kernel, at a depth that the reader chooses."""

    unit: str
    kernels: Sequence[str]
    by_depth: dict[int, Sequence[Estimate | None]]


@dataclass(frozen=True)
class Details:
    """Folded away on a page, and left out of a summary."""

    summary: str
    blocks: Sequence["Block"]


Block = Heading | Text | Table | Picture | Code | SideBySide | Bars | Details


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    #: Whether a summary has it too.
    in_summary: bool = True


@dataclass(frozen=True)
class Report:
    title: str
    #: The main finding, in two sentences. In findings and `left_out`, backticks enclose code.
    finding: str
    #: The findings for other pairs of kernels.
    also: Sequence[str]
    left_out: Sequence[str]
    sections: Sequence[Section]
