"""Present two recordings side by side, for `diff-jit`."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcprof_analyze.present import listings
from tcprof_analyze.present.blocks import Block, Heading, Preformatted, Presentation, Text, Tone
from tcprof_analyze.present.dump_jit import (
    header,
    label,
    patching,
    path_title,
    per,
    shape_label,
    shown_site,
    stand_in,
)
from tcprof_analyze.present.listings import Look
from tcprof_analyze.present.numbers import count
from tcprof_core.documents.recording import ALTERNATIVES, IMPORTED, LOADED, OWN_PROGRAMS
from tcprof_jit.diff import summary
from tcprof_jit.diff.align import Status
from tcprof_jit.diff.calls import counted
from tcprof_jit.diff.changes import Diff, FunctionDiff, ShapeDiff
from tcprof_jit.diff.side import DiffSide
from tcprof_jit.hazards.marks import ListingMark, in_diff

#: The most sites of one group that are listed. `--full` lists all.
_MOST_LISTED = 2


def present(diff: Diff, shape: str | None, look: Look) -> Presentation:
    return Presentation(
        json=lambda: summary.diff_document(diff, only=shape, syntax=look.syntax, full=look.full, long=iter),
        blocks=lambda: _screen(diff, diff.shapes[shape or next(iter(diff.shapes))], look),
    )


def _screen(diff: Diff, shape: ShapeDiff, look: Look) -> Iterator[Block]:
    yield from header(diff.a, "A")
    yield from header(diff.b, "B")
    yield Heading(f"{shape.name}: {shape.state}")
    if groups := list(site_groups(shape, full=look.full)):
        yield from (*groups, Heading("One of them (--site N shows another, and --full lists all)"))
    yield from facts(diff, shape)
    suspects, unsearched = in_diff(shape)
    yield from code(diff, shape, look, suspects)
    if shape.a.image and shape.b.image:
        yield listings.legend(look)
    if not look.full and any(row.status is Status.UNKNOWN for row in shape.path_rows):
        yield Text("? in a stretch that the other input does not show", Tone.NOTE)
    yield from _suspects(diff, shape, suspects)
    if unsearched:
        yield Text(unsearched, Tone.NOTE)
    yield from patch_points(shape, look)
    if len(diff.shapes) > 1:
        yield Heading("Other shapes (--shape)")
    for other in diff.shapes.values():
        if other is not shape:
            yield Text(_one_line(other), label=shape_label(other.name, diff.shapes))


def patch_points(shape: ShapeDiff, look: Look) -> Iterator[Block]:
    if (shape.a.path or shape.b.path) and shape.name not in ALTERNATIVES:
        yield Heading("Patching")
        yield from patching(shape.a, look, "  A  ")
        yield from patching(shape.b, look, "  B  ")


def _change(a: object, b: object) -> str:
    return f"{a}" if a == b else f"{a} -> {b}"


def _kind(side: DiffSide) -> str:
    if side.path:
        return side.path.kind
    return "rejected" if side.rejected is not None else "not understood" if side.not_understood else "no site"


def _counts(shape: ShapeDiff, *, with_bytes: bool) -> str:
    paths = [side.path for side in (shape.a, shape.b) if side.path]
    a, b = paths[0], paths[-1]
    if not (a.complete or b.complete) or (len(paths) == 1 and shape.not_understood):
        return "instruction count unavailable"
    words = f"{_change(count(a.instructions_per_call), count(b.instructions_per_call))} instructions"
    return (
        f"{words}, {_change(count(a.bytes_per_call), count(b.bytes_per_call))} bytes" if with_bytes else words
    )


def facts(diff: Diff, shape: ShapeDiff) -> Iterator[Block]:
    for letter, side in (("A", shape.a), ("B", shape.b)):
        if side.rejected is not None:
            yield Text(side.rejected, Tone.DOUBT, f"{label('verifier')}{letter}  ")
    yield from shown_site(shape.a if shape.a.path else shape.b)
    same_kind = _kind(shape.a) == _kind(shape.b)
    yield Text(
        _change(_kind(shape.a), _kind(shape.b)) + (" (both)" if same_kind else ""), label=label("site")
    )
    if shape.a.path or shape.b.path:
        yield Text(_counts(shape, with_bytes=True), label=per(shape.a, shape.b))
    a, b = shape.a.aspects, shape.b.aspects
    for aspect in a or b:
        if not (a and b):
            whose = ("A  " if a else "B  ") if shape.not_understood else ""
            yield Text((a or b)[aspect], label=label(aspect) + whose)
        elif a[aspect] == b[aspect]:
            yield Text(f"{a[aspect]} (both)", Tone.NOTE, label(aspect))
        elif shape.alike:
            # One input names what the other does not, or an offset has moved.
            yield Text(a[aspect], Tone.NOTE, f"{label(aspect)}A  ")
            yield Text(b[aspect], Tone.NOTE, f"{label('')}B  ")
        else:
            yield Text(a[aspect], Tone.BAD, f"{label(aspect)}A  ")
            yield Text(b[aspect], Tone.GOOD, f"{label('')}B  ")
    if shape.cosmetic:
        yield Text(", ".join(shape.cosmetic), Tone.NOTE, label("cosmetic"))
    for note in (*diff.notes, *shape.notes):
        yield Text(note, Tone.DOUBT, label("note"))


def code(diff: Diff, shape: ShapeDiff, look: Look, suspects: Sequence[ListingMark]) -> Iterator[Block]:
    path = shape.a.path or shape.b.path
    if path and not (shape.a.image and shape.b.image):
        one = "One stage" if shape.name in ALTERNATIVES else "One call, from landing point to landing point,"
        what = path.listing.program if look.full else one
        yield Heading(f"{what} on {'A' if shape.a.path else 'B'}")
        image = shape.a.image or shape.b.image
        whole = [line for f in image.functions(path.listing.program) for line in f.lines] if image else []
        yield listings.single(whole if look.full else [step.line for step in path.steps], look)
        return
    if path and shape.path_rows and not look.full:
        yield Heading(path_title(shape.a, path))
        yield listings.pair(diff.a.name, diff.b.name, shape.path_rows, look, suspects)
    for function in _functions_to_list(shape, look.full):
        names = dict.fromkeys(listing.name for listing in (function.a, function.b) if listing)
        why = ", plain disassembly" if shape.not_understood else "" if look.full else " differs off that path"
        yield Heading(" and ".join(names) + why)
        yield listings.pair(diff.a.name, diff.b.name, function.rows, look, suspects)


def _functions_to_list(shape: ShapeDiff, full: bool) -> Sequence[FunctionDiff]:
    """Choose the functions to list: all with --full, and else one if the path would not show the change."""
    full = full or (shape.not_understood and not shape.path_rows)
    if not full and (shape.alike or any(row.differs for row in shape.path_rows)):
        return []
    functions = shape.functions
    if shape.name not in OWN_PROGRAMS and shape.a.image:
        program = stand_in(shape.a, shape.a.image)
        typical = [f for f in functions if f.a and f.a.program == program]
        functions = typical if shape.alike or any(f.differs for f in typical) else functions
    return functions if full else [function for function in functions if function.differs][:1]


def _suspects(diff: Diff, shape: ShapeDiff, suspects: Sequence[ListingMark]) -> Iterator[Block]:
    if not suspects:
        return
    yield Heading("Suspects, not yet tested")
    for number, suspect in enumerate(suspects, 1):
        yield Text(f"{suspect.hazard}: {suspect.reason}", label=f"  !{number} {suspect.side}  ")
    if not {IMPORTED, LOADED} & {*diff.a.shapes, *diff.b.shapes}:
        saved = Path(diff.a.name).is_file() and Path(diff.b.name).is_file()
        option = {"direct": "", "object": "" if saved else " --object ..."}.get(
            shape.name, f" --shape {shape.name}"
        )
        command = f"tcprof explain {shlex.join([diff.a.name, diff.b.name])}{option}"
        yield Preformatted(lambda width: [f"  To time each: {command}"])


def site_groups(shape: ShapeDiff, *, full: bool) -> Iterator[Block]:
    if shape.name not in OWN_PROGRAMS or sum(len(group.calls) for group in shape.site_groups) < 2:
        return
    for group in shape.site_groups:
        yield Text(str(group.change), Tone.STRONG, label(counted(len(group.calls), "site")))
        named = [f"site {number} at {call.name}" for number, call in group.calls.items()]
        if not full and len(named) > _MOST_LISTED:
            named[1:] = [f"and {len(named) - 1} more"]
        for line in named if full else [", ".join(named)]:
            yield Text(line, Tone.NOTE, label(""))


def _one_line(shape: ShapeDiff) -> str:
    reason = shape.a.rejected if shape.a.rejected is not None else shape.b.rejected
    if reason is not None:
        return f"{shape.state}: {reason}"
    bytecode = ", different bytecode" if shape.same_bytecode is False else ""
    counts = f", {_counts(shape, with_bytes=False)}" if shape.a.path or shape.b.path else ""
    return f"{shape.state}: {_change(_kind(shape.a), _kind(shape.b))}{counts}{_where(shape)}{bytecode}"


def _where(shape: ShapeDiff) -> str:
    """Say where a shape changed, if neither its kind nor its count shows that."""
    a, b = shape.a.path, shape.b.path
    if shape.alike or not (a and b) or (a.kind, len(a.steps)) != (b.kind, len(b.steps)):
        return ""
    rows = (
        row for row in itertools.chain(shape.path_rows, *(f.rows for f in shape.functions)) if row.differs
    )
    roles = dict.fromkeys(line.role for row in rows for line in (row.a, row.b) if line)
    return f"; differs in: {', '.join(roles)}"
