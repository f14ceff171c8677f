"""The suspects that a diff marks in its listing. Nothing is run, so none is more than a suspect."""

from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_jit.diff.changes import ShapeDiff
from tcprof_jit.hazards import suspects
from tcprof_jit.x86.decode import Line


@dataclass(frozen=True)
class ListingMark:
    #: "A" or "B".
    side: str
    hazard: str
    reason: str
    lines: Sequence[Line]


def in_diff(shape: ShapeDiff) -> list[ListingMark]:
    a, b = shape.a.path, shape.b.path
    if not (a and b) or shape.alike:
        return []
    return [
        ListingMark(side, mark.hazard, mark.reason, [path.steps[index].line for index in mark.steps])
        for side, path, other in (("A", a, b), ("B", b, a))
        for mark in suspects.on_path(path, other)
        if suspects.HAZARDS[mark.hazard].marked
    ]
