"""The section on what the JIT emitted."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from tcprof_analyze.present.blocks import (
    Block,
    DiffRow,
    Heading,
    ListedInstruction,
    SideBySide,
    Table,
    Text,
    Tone,
)
from tcprof_core.documents.recording import OWN_PROGRAMS
from tcprof_jit.diff.align import Row
from tcprof_jit.diff.changes import Diff, DiffSide, ShapeDiff
from tcprof_jit.hazards import marks
from tcprof_jit.image.patching import patch_points
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.text import text

#: A longer path is mostly the program's own work, of which only the changes are shown.
_LONG_PATH = 60


def blocks(diff: Diff, shape: ShapeDiff) -> Iterator[Block]:
    a, b = diff.a.name, diff.b.name
    yield Heading(f"{a} to {b}: {shape.state.partition(' ')[0]}")
    for name, side in ((a, shape.a), (b, shape.b)):
        if side.rejected is not None:
            yield Text(f"{name} rejected the {shape.name} shape: {side.rejected}", Tone.WARNING)
    facts_a, facts_b = _facts(shape.a), _facts(shape.b)
    changed = [[key, facts_a.get(key, ""), facts_b.get(key, "")] for key in facts_a | facts_b]
    changed = [row for row in changed if row[1] != row[2] or row[0] == "site"]
    if changed:
        yield Table(["", a, b], [], changed)
    if shape.name in OWN_PROGRAMS and shape.site_groups:
        groups = [[str(group.change), str(len(group.calls))] for group in shape.site_groups]
        yield Table(["change"], ["sites"], groups)
    if shape.a.path and shape.b.path and not shape.alike:
        hazards: dict[Line, list[str]] = {}
        for mark in marks.in_diff(shape):
            for line in mark.lines:
                hazards.setdefault(line, []).append(mark.hazard)
        yield SideBySide(a, b, list(_rows(shape.path_rows, hazards)))
        yield Text("The path of one call, from one program's landing point to the next one's.", Tone.NOTE)
    for note in shape.notes:
        yield Text(note, Tone.NOTE)


def _facts(side: DiffSide) -> dict[str, str]:
    path = side.path
    if not (path and side.image):
        return {}
    size = f"{path.instructions_per_call} instructions, {path.bytes_per_call} bytes"
    points = [
        " to ".join(text(line) if line else "?" for line in (point.empty, point.filled))
        for point in patch_points(side.image, path)
    ]
    patching = {"filling the slot turns": "; ".join(points) or "no code"}
    return {
        "site": path.kind,
        "per call": size if path.complete else "unavailable",
        **side.aspects,
        **patching,
    }


def _rows(rows: Sequence[Row], hazards: Mapping[Line, Sequence[str]]) -> Iterator[DiffRow]:
    def cell(line: Line | None) -> ListedInstruction | None:
        return ListedInstruction(line.offset, text(line), hazards.get(line, ())) if line else None

    def is_dull(row: Row) -> bool:
        return len(rows) > _LONG_PATH and not row.differs and bool(row.a and row.a.role.part == "body")

    for dull, grouped in itertools.groupby(rows, key=is_dull):
        run = list(grouped)
        if dull and run[0].a and run[0].b and len(run) > 3:
            words = f"... {len(run)} instructions that do not differ"
            yield DiffRow(
                "same", "body", *(ListedInstruction(line.offset, words, ()) for line in (run[0].a, run[0].b))
            )
            continue
        for row in run:
            yield DiffRow(
                row.status, next(line.role for line in (row.a, row.b) if line), cell(row.a), cell(row.b)
            )
