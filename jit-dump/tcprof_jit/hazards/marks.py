"""The suspects that a diff marks in its listing. Nothing is run, so none is more than a suspect."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from tcprof_jit.diff.align import Row
from tcprof_jit.diff.changes import ShapeDiff
from tcprof_jit.hazards import suspects
from tcprof_jit.hazards.dataflow import RECENT
from tcprof_jit.x86.decode import Line

#: The rules emulate a path several times over, which takes about 0.1 ms and 2 kB for each instruction.
_LONGEST_PATH = 4000


class ListingMark(msgspec.Struct, frozen=True):
    #: "A" or "B".
    side: str
    hazard: str
    reason: str
    lines: Sequence[Line]


def in_diff(shape: ShapeDiff) -> tuple[list[ListingMark], str]:
    """Return the suspects in a diff, and a note on what was not searched, if anything."""
    a, b = shape.a.path, shape.b.path
    if not (a and b) or shape.alike:
        return [], ""
    note = ""
    near_cuts: set[Line | None] = set()
    if max(len(a.steps), len(b.steps)) > _LONGEST_PATH:
        kept: set[Line | None] = set()
        for row, is_near_cut in itertools.islice(_searched(shape.path_rows), 2 * _LONGEST_PATH):
            kept |= {row.a, row.b}
            near_cuts |= {row.a, row.b} if is_near_cut else set()
        a, b = (replace(path, steps=[step for step in path.steps if step.line in kept]) for path in (a, b))
        if max(len(a.steps), len(b.steps)) >= _LONGEST_PATH:
            return (
                [],
                f"No suspects were looked for: the paths differ over more than {_LONGEST_PATH} instructions.",
            )
        note = "No suspects were looked for in long stretches that do not differ."
    suspected = [
        ListingMark(side, mark.hazard, mark.reason, lines)
        for side, path, marks in zip("AB", (a, b), suspects.on_both(a, b), strict=True)
        for mark in marks
        if suspects.HAZARDS[mark.hazard].marked
        and (lines := [line for i in mark.steps if (line := path.steps[i].line) not in near_cuts])
    ]
    return suspected, note


def _searched(rows: Sequence[Row]) -> Iterator[tuple[Row, bool]]:
    """Yield the rows to search, without the middle of each long stretch of body that both sides share.

    Each comes with whether it is so near such a cut that a store could seem to meet a load across it.
    """
    for is_shared, group in itertools.groupby(rows, lambda row: row.is_shared_body):
        run = list(group)
        if not is_shared or len(run) <= 4 * RECENT:
            yield from ((row, False) for row in run)
            continue
        first, last = 2 * RECENT, len(run) - 2 * RECENT
        # A division's pushes and pops must stay balanced, or the frame would seem to move.
        middle = [row for row in run[first:last] if row.a and row.a.instruction.stack_pointer_increment]
        depth = sum(row.a.instruction.stack_pointer_increment for row in middle if row.a) // 8
        unpaired = [row for row in middle if row.a and row.a.instruction.stack_pointer_increment * depth > 0]
        yield from ((row, index >= RECENT) for index, row in enumerate(run[:first]))
        yield from ((row, True) for row in unpaired[: abs(depth)])
        yield from ((row, index < RECENT) for index, row in enumerate(run[last:]))
