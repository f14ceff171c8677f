"""Present one recording for `dump-jit`: the path of a call, and its sites."""

import collections
from collections.abc import Iterable, Iterator

from tcprof_analyze.present import listings
from tcprof_analyze.present.blocks import Block, Gap, Heading, Preformatted, Presentation, Text, Tone
from tcprof_analyze.present.listings import Look
from tcprof_analyze.present.numbers import count
from tcprof_core.documents.recording import OWN_PROGRAMS, Recording
from tcprof_jit.diff import calls, summary
from tcprof_jit.diff.side import DiffSide, side_of
from tcprof_jit.image.listing import Image
from tcprof_jit.image.patching import patch_points
from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.text import text

LABEL_WIDTH = 12


def present(recording: Recording, shape: str | None, look: Look) -> Presentation:
    return Presentation(
        json=lambda: summary.dump_document(
            recording, only=shape, syntax=look.syntax, full=look.full, long=iter
        ),
        blocks=lambda: _screen(recording, shape or next(iter(recording.shapes)), look),
        warnings=[note for held in recording.shapes.values() for note in held.notes],
    )


def header(recording: Recording, letter: str = "") -> Iterator[Block]:
    indent = f"{letter}  " if letter else ""
    yield Text(f"{recording.name}: {summary.origin(recording)}", Tone.STRONG, indent)
    for state in summary.mitigations(recording):
        yield Text(state, label="   ")


def label(words: str) -> str:
    return f"  {words:<{LABEL_WIDTH - 2}}"


def shape_label(name: str, among: Iterable[str]) -> str:
    return label(name.ljust(max(map(len, among)) + 1))


def per(*sides: DiffSide) -> str:
    return label("per stage" if any(side.staged for side in sides) else "per call")


def path_title(side: DiffSide, path: CallPath) -> str:
    if side.staged:
        return "One stage, from the start of stage 1 to that of the next"
    return f"One call, from {path.listing.program}'s landing point to the next"


def shown_site(side: DiffSide) -> Iterator[Block]:
    """Say which of the user's calls the path goes through."""
    if side.image and side.image.name in OWN_PROGRAMS and (call := side.call):
        leads = " -> ".join(filter(None, (call.slot, call.target)))
        yield Text(f"{call.name}: {leads}" if leads else call.name, label=label("shown"))


def patching(side: DiffSide, look: Look, prefix: str) -> Iterator[Block]:
    if not (side.image and side.path) or side.staged:
        return
    points = patch_points(side.image, side.path)
    if not points:
        yield Text("none: the site loads its slot on every call", label=prefix)
    for index, point in enumerate(points):
        empty, filled = (
            text(line, look.syntax) if line else "(not seen)" for line in (point.empty, point.filled)
        )
        start = " " * len(prefix) if index else prefix
        yield Text(f"at {point.offset:<4x} empty: {empty:<11} filled: {filled}", label=start)


def _screen(recording: Recording, shape: str, look: Look) -> Iterator[Block]:
    yield from header(recording)
    side = side_of(recording, shape)
    yield Heading(f"{shape}: {_one_line(side)}")
    if side.image:
        if shape in OWN_PROGRAMS:
            for reason in calls.not_loaded_reasons(side.not_loaded):
                yield Text(reason, Tone.DOUBT, label("unseen"))
        if side.path:
            yield from _call(side, side.path, look)
        if shape in OWN_PROGRAMS:
            sites = list(_sites(side.image))
            yield from (Gap(), Preformatted(lambda width: sites))
        for name in _programs_to_list(side, side.image, look.full):
            for listing in side.image.functions(name):
                plain = ", plain disassembly" if name in side.not_understood else ""
                yield Heading(f"{listing.name}, {listing.size} bytes{plain}")
                yield listings.single(listing.lines, look)
        if not side.path:
            yield from (Text(note, Tone.DOUBT, "note: ") for note in side.caveats)
    others = [name for name in (*recording.shapes, *recording.rejected) if name != shape]
    if others:
        yield Heading("Other shapes (--shape)")
    for name in others:
        yield Text(_one_line(side_of(recording, name)), label=shape_label(name, others))


def _programs_to_list(side: DiffSide, image: Image, full: bool) -> Iterable[str]:
    if image.name in OWN_PROGRAMS:
        return image.programs if full else side.not_understood
    return [stand_in(side, image)] if full or side.not_understood else []


def stand_in(side: DiffSide, image: Image) -> str:
    """Choose the one program that is listed for the whole reference chain."""
    return side.path.listing.program if side.path else [*image.programs][:2][-1]


def _one_line(side: DiffSide) -> str:
    if not side.image:
        return f"rejected: {side.rejected}"
    kinds = collections.Counter(site.kind for _, site in side.image.sites())
    missing = f"; {calls.not_loaded_summary(side.not_loaded)}" if side.not_loaded else ""
    if unknown := sum(side.not_understood.values()):
        words = f"{calls.counted(unknown, side.unit)} whose code is not understood"
        if not side.path:
            return words + missing
        missing = f"; {words}{missing}"
    if not side.path:
        return f"no tail-call site{missing or ': these programs make no tail call'}"
    if side.staged:
        return f"{side.path.kind}, {count(side.path.instructions_per_call)} instructions a stage"
    sites = ", ".join(f"{number} {kind}" for kind, number in kinds.items())
    plural = "s" if kinds.total() > 1 else ""
    if side.image.name in OWN_PROGRAMS:
        return f"{sites} site{plural}{missing}"
    return f"{sites} site{plural}, {count(side.path.instructions_per_call)} instructions a call"


def _sites(image: Image) -> Iterator[str]:
    for number, call in enumerate(calls.of_image(image), 1):
        line = f", {call.place}" if call.place else ""
        where = f"{call.listing.name} at {call.site.offset:x}{line}"
        yield f"{label(f'site {number}')}{call.site.kind:<17} {where}"
    for slot in image.shape.slots:
        yield f"{label('slot')}{slot.map}[{slot.index}] = {slot.program}"


def _call(side: DiffSide, path: CallPath, look: Look) -> Iterator[Block]:
    yield Heading(path_title(side, path))
    counts = f"{path.instructions_per_call} instructions, {path.bytes_per_call} bytes"
    yield from shown_site(side)
    yield Text(counts if path.complete else "unavailable", label=per(side))
    for aspect, phrase in side.aspects.items():
        yield Text(phrase, label=label(aspect))
    yield from patching(side, look, label("patching"))
    if not look.full:
        yield Gap()
        yield listings.single((step.line for step in path.steps), look)
    for note in side.caveats:
        yield Text(note, Tone.DOUBT, "note: ")
