"""The source lines that changed from one build to another, and those of them that no packet ran."""

import difflib
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from tcprof_core.documents.object_facts import CodeLine
from tcprof_core.documents.trace import Trace


class UncoveredLine(msgspec.Struct, frozen=True):
    #: FILE:LINE in the new build.
    line: str
    function: str
    text: str


def changed(a: Trace, b: Trace) -> list[CodeLine] | None:
    """List the lines of `b` that are new or have changed. None if the traces cannot tell."""
    if a.bytecode_sha256 == b.bytecode_sha256:
        return []
    if not (a.declared and a.declared.lines and b.declared and b.declared.lines):
        return None
    before, lines = _by_function(a.declared.lines), set[CodeLine]()
    # An edit moves the lines below it, so a line is known by its function, its text and its constants.
    for function, after in _by_function(b.declared.lines).items():
        old, new = (
            [(line.text, line.constants) for line in side] for side in (before.get(function, []), after)
        )
        for operation, _, _, start, end in difflib.SequenceMatcher(
            None, old, new, autojunk=False
        ).get_opcodes():
            lines.update(after[start:end] if operation != "equal" else ())
    return [line for line in b.declared.lines if line in lines]


def _by_function(lines: Sequence[CodeLine]) -> dict[str, list[CodeLine]]:
    grouped = defaultdict(list)
    for line in lines:
        grouped[line.function].append(line)
    return grouped


def uncovered(a: Trace, b: Trace) -> list[UncoveredLine] | None:
    """List the changed lines that no packet of `b` ran. None if the traces cannot tell."""
    lines = changed(a, b)
    if lines is None or (lines and b.covered is None):
        return None
    ran = set(that_ran(b))
    unrun = (UncoveredLine(line.place, line.function, line.text) for line in lines if line not in ran)
    return list(dict.fromkeys(unrun))


def that_ran(trace: Trace) -> list[CodeLine]:
    """List the lines that a packet ran. Files in two folders may share a name, so the text must agree too."""
    ran = {(line.place, line.text.strip()) for line in trace.covered or ()}
    lines = trace.declared.lines if trace.declared else []
    return [line for line in lines if (line.place, line.text.strip()) in ran or (line.place, "") in ran]
