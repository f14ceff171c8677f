"""Two recordings side by side on the terminal."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcprof.views.dump_jit import count, header, label, patching, shown_site
from tcprof.views.listing import LEGEND, Columns, Look, emit, hanging, heading, paint
from tcprof_core.documents.recording import IMPORTED, LOADED, OWN_PROGRAMS
from tcprof_jit.diff.align import Status
from tcprof_jit.diff.changes import Diff, DiffSide, FunctionDiff, ShapeDiff
from tcprof_jit.hazards.marks import ListingMark, in_diff
from tcprof_jit.record.calls import counted
from tcprof_jit.x86.decode import Line

#: Of the sites in a group. `--full` lists all.
_MOST_LISTED = 2


def show(diff: Diff, shape: str | None, look: Look) -> None:
    emit(_screen(diff, diff.shapes[shape or next(iter(diff.shapes))], look))


def _screen(diff: Diff, shape: ShapeDiff, look: Look) -> Iterator[str]:
    yield from header(diff.a, "A")
    yield from header(diff.b, "B")
    yield from heading(f"{shape.name}: {shape.state}")
    if shape.name in OWN_PROGRAMS:
        yield from _sites(shape, look.full)
    yield from _verdict(shape)
    for note in (*diff.notes, *shape.notes):
        yield from hanging(label("note"), note, "yellow")

    suspects = in_diff(shape)
    marks: dict[Line, str] = {}
    for number, suspect in enumerate(suspects, 1):
        for line in suspect.lines:
            marks[line] = f"{marks.get(line, ' ')}!{number}"
    columns = Columns(look, marks)
    yield from _listings(diff, shape, columns)
    yield from _suspects(diff, shape, suspects)
    if shape.a.path or shape.b.path:
        yield from heading("Patching")
        yield from patching(shape.a, look, "  A  ")
        yield from patching(shape.b, look, "  B  ")
    if len(diff.shapes) > 1:
        yield from heading("Other shapes (--shape)")
    for other in diff.shapes.values():
        if other is not shape:
            yield from hanging(label(other.name), _one_line(other))


def _change(a: object, b: object) -> str:
    return f"{a}" if a == b else f"{a} -> {b}"


def _kind(side: DiffSide) -> str:
    return side.path.kind if side.path else "rejected" if side.rejected is not None else "no site"


def _counts(shape: ShapeDiff, *, with_bytes: bool) -> str:
    paths = [side.path for side in (shape.a, shape.b) if side.path]
    a, b = paths[0], paths[-1]
    if not (a.complete or b.complete):
        return "instruction count unavailable"
    words = f"{_change(count(a.instructions_per_call), count(b.instructions_per_call))} instructions"
    return (
        f"{words}, {_change(count(a.bytes_per_call), count(b.bytes_per_call))} bytes" if with_bytes else words
    )


def _verdict(shape: ShapeDiff) -> Iterator[str]:
    for letter, side in (("A", shape.a), ("B", shape.b)):
        if side.rejected is not None:
            yield from hanging(f"{label('verifier')}{letter}  ", side.rejected, "yellow")
    yield from shown_site(shape.a if shape.a.path else shape.b)
    same_kind = _kind(shape.a) == _kind(shape.b)
    yield from hanging(
        label("site"), _change(_kind(shape.a), _kind(shape.b)) + (" (both)" if same_kind else "")
    )
    if shape.a.path or shape.b.path:
        yield from hanging(label("per call"), _counts(shape, with_bytes=True))
    a, b = shape.a.aspects, shape.b.aspects
    for aspect in a or b:
        if not (a and b):
            yield from hanging(label(aspect), (a or b)[aspect])
        elif a[aspect] == b[aspect]:
            yield from hanging(label(aspect), f"{a[aspect]} (both)", "dim")
        elif shape.alike:
            # One input names what the other does not, or an offset has moved.
            yield from hanging(f"{label(aspect)}A  ", a[aspect], "dim")
            yield from hanging(f"{label('')}B  ", b[aspect], "dim")
        else:
            yield from hanging(f"{label(aspect)}A  ", a[aspect], "red")
            yield from hanging(f"{label('')}B  ", b[aspect], "green")
    if shape.cosmetic:
        yield from hanging(label("cosmetic"), ", ".join(shape.cosmetic), "dim")


def _listings(diff: Diff, shape: ShapeDiff, columns: Columns) -> Iterator[str]:
    path = shape.a.path or shape.b.path
    if path and not (shape.a.image and shape.b.image):
        what = path.listing.program if columns.look.full else "One call, from landing point to landing point,"
        yield from heading(f"{what} on {'A' if shape.a.path else 'B'}")
        image = shape.a.image or shape.b.image
        whole = [line for f in image.functions(path.listing.program) for line in f.lines] if image else []
        yield from columns.single(whole if columns.look.full else [step.line for step in path.steps])
        return
    if path and not columns.look.full:
        yield from heading(f"One call, from {path.listing.program}'s landing point to the next")
        yield from columns.pair(shape.path_rows, diff.a.name, diff.b.name)
    for function in _functions_to_list(shape, columns.look.full):
        names = dict.fromkeys(listing.name for listing in (function.a, function.b) if listing)
        yield from heading(" and ".join(names) + ("" if columns.look.full else " differs off that path"))
        yield from columns.pair(function.rows, diff.a.name, diff.b.name)
    if shape.a.image and not columns.unified:
        yield paint(LEGEND, "dim")
    if not columns.look.full and any(row.status is Status.UNKNOWN for row in shape.path_rows):
        yield paint("? in a stretch that the other input does not show", "dim")


def _functions_to_list(shape: ShapeDiff, full: bool) -> Sequence[FunctionDiff]:
    """With --full, whole functions. Otherwise one, if the path alone would not show what changed."""
    if not full and (shape.alike or any(row.differs for row in shape.path_rows)):
        return []
    functions = shape.functions
    if shape.name not in OWN_PROGRAMS and shape.a.path:
        typical = [f for f in functions if f.a and f.a.program == shape.a.path.listing.program]
        functions = typical if shape.alike or any(f.differs for f in typical) else functions
    return functions if full else [function for function in functions if function.differs][:1]


def _suspects(diff: Diff, shape: ShapeDiff, suspects: Sequence[ListingMark]) -> Iterator[str]:
    if not suspects:
        return
    yield from heading("Suspects, not yet tested")
    for number, suspect in enumerate(suspects, 1):
        yield from hanging(f"  !{number} {suspect.side}  ", f"{suspect.hazard}: {suspect.reason}")
    if not {IMPORTED, LOADED} & {*diff.a.shapes, *diff.b.shapes}:
        saved = Path(diff.a.name).is_file() and Path(diff.b.name).is_file()
        option = {"direct": "", "object": "" if saved else " --object ..."}.get(
            shape.name, f" --shape {shape.name}"
        )
        yield paint(f"  To time each: tcprof explain {shlex.join([diff.a.name, diff.b.name])}{option}", "")


def _sites(shape: ShapeDiff, full: bool) -> Iterator[str]:
    if sum(len(group.calls) for group in shape.site_groups) < 2:
        return
    for group in shape.site_groups:
        yield from hanging(label(counted(len(group.calls), "site")), str(group.change), "bold")
        named = [f"site {number} at {call.name}" for number, call in group.calls.items()]
        if not full and len(named) > _MOST_LISTED:
            named[1:] = [f"and {len(named) - 1} more"]
        for line in named if full else [", ".join(named)]:
            yield from hanging(label(""), line, "dim")
    yield from heading("One of them (--site N shows another, and --full lists all)")


def _one_line(shape: ShapeDiff) -> str:
    reason = shape.a.rejected if shape.a.rejected is not None else shape.b.rejected
    if reason is not None:
        return f"{shape.state}: {reason}"
    bytecode = ", different bytecode" if shape.same_bytecode is False else ""
    counts = f", {_counts(shape, with_bytes=False)}" if shape.a.path or shape.b.path else ""
    return f"{shape.state}: {_change(_kind(shape.a), _kind(shape.b))}{counts}{_where(shape)}{bytecode}"


def _where(shape: ShapeDiff) -> str:
    """Where a shape changed, if neither its kind nor its count shows it."""
    a, b = shape.a.path, shape.b.path
    if shape.alike or not (a and b) or (a.kind, len(a.steps)) != (b.kind, len(b.steps)):
        return ""
    rows = (
        row for row in itertools.chain(shape.path_rows, *(f.rows for f in shape.functions)) if row.differs
    )
    roles = dict.fromkeys(line.role for row in rows for line in (row.a, row.b) if line)
    return f"; differs in: {', '.join(roles)}"
