"""The findings of `explain`."""

import itertools
import textwrap
from collections.abc import Sequence

from rich.text import Text

from tcprof import terminal
from tcprof.terminal import out, printable
from tcprof.views.tables import new_table
from tcprof_analyze.explanation.findings import Explanation, Finding
from tcprof_analyze.present import explanation_text as words

_STYLES = {"-": "red", "+": "green"}
_INDENT = 3


def show(explanation: Explanation) -> None:
    _paragraphs([words.conclusion(explanation)], style="bold")
    _table(f"Per call, {explanation.shape} shape", words.SIDE_COLUMNS, 2, words.side_rows(explanation))
    if rows := words.suspect_rows(explanation):
        _table("Suspects", words.SUSPECT_COLUMNS, 3, rows)
    for number, finding in enumerate(explanation.findings, 1):
        _heading(f"{number}. {finding.hazard} in {finding.kernel}", finding)
        _edits(finding)
        _paragraphs(words.evidence(finding), _INDENT)
    for finding in explanation.untested:
        _heading(f"Untested: {finding.hazard} in {finding.kernel}, as {finding.reason}", finding)
    out.print()
    _paragraphs([f"Ruled out: {finding.hazard}, as {finding.reason}." for finding in explanation.cleared])
    if remainder := words.remainder(explanation):
        _paragraphs([remainder])
    _paragraphs(words.provenance(explanation), style="dim")


def warn(explanation: Explanation) -> None:
    if not explanation.complete:
        terminal.warn("this run was interrupted, and has fewer rounds than were planned.")
    for note in explanation.notes:
        terminal.warn(note)


def _table(title: str, columns: Sequence[str], names: int, rows: Sequence[Sequence[str]]) -> None:
    table = new_table(title, columns[:names], columns[names:])
    for row in rows:
        table.add_row(*map(printable, row))
    out.print()
    out.print(table)


def _paragraphs(lines: Sequence[str], indent: int = 0, style: str = "") -> None:
    margin = " " * indent
    for line in lines:
        wrapped = textwrap.fill(
            printable(line),
            out.width,
            initial_indent=margin,
            subsequent_indent=margin,
            break_on_hyphens=False,
        )
        out.print(wrapped, style=style, soft_wrap=True)


def _heading(title: str, finding: Finding) -> None:
    out.print()
    _paragraphs([title], style="bold")
    _paragraphs([finding.why], _INDENT)
    _paragraphs(finding.instructions, _INDENT + 2, "yellow")


def _edits(finding: Finding) -> None:
    """The edit, and the control beside it."""
    rows = [("edit", "control"), *itertools.zip_longest(finding.edit, finding.control, fillvalue="")]
    width = max(len(edit) for edit, _ in rows) + 4
    out.print()
    for edit, control in rows:
        cells = (edit.ljust(width if control else 0), control)
        styled = ((printable(cell), _STYLES.get(cell[:1], "dim")) for cell in cells)
        out.print(Text.assemble(" " * _INDENT, *styled), soft_wrap=True)
    out.print()
