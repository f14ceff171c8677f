"""Read a profile from any supported tool, and fold its stacks."""

import functools
import gc
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple

from tcprof_core import saved
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_flame import events, folded, forked, names, perf_lines, perf_script, sources, stacks, tracers
from tcprof_flame.perf_script import Samples

_LINES_TO_JUDGE_BY = 400


class ProfileKind(Enum):
    PERF = auto()
    #: `perf script` with no time, and with too little else to know a sample's first line by.
    SPARSE_PERF = auto()
    BPFTRACE = auto()
    BCC = auto()
    FOLDED = auto()
    SAVED = auto()


def kind_of(start: bytes) -> ProfileKind | None:
    """Tell what kind of profile begins with this text. A title or a prompt above it is outvoted."""
    if tracers.BPFTRACE.search(start):
        return ProfileKind.BPFTRACE
    if saved.may_be_document(start.decode(errors="replace")):
        return ProfileKind.SAVED
    lines = [line for line in start.split(b"\n") if line.strip() and not line.startswith(b"#")]
    lines = lines[:_LINES_TO_JUDGE_BY]
    sure = unsure = frames = stacks = 0
    for line in lines:
        header = perf_lines.header(line)
        if header and header.sure:
            sure += 1
        elif header and header.frame:
            unsure += 1
        elif perf_lines.parse_frame(line):
            frames += 1
        elif not line[:1].isspace() and folded.is_stack(line):
            stacks += 1
    if sure and sure + frames >= stacks and sure >= unsure / 2:
        return ProfileKind.PERF
    if b"\n\t" not in start and not unsure and tracers.BCC.search(start):
        return ProfileKind.BCC
    if unsure + frames and 4 * (unsure + frames) >= len(lines) and unsure + frames >= stacks:
        return ProfileKind.SPARSE_PERF
    stacks = sum(map(folded.is_stack, lines))
    return ProfileKind.FOLDED if stacks and 2 * stacks >= len(lines) - 3 else None


def read_profile(
    source: Path | IO[bytes],
    name: str,
    *,
    event: str | None = None,
    mark_kernel: bool = False,
    rename: folded.Rename = str,
) -> Profile:
    """Read a perf.data, the text of perf, bpftrace or bcc, a folded file, or a saved profile.

    `event` is put first among the profile's events. `name` is what errors and titles call the source.
    `rename` is applied while reading, which costs far less than a pass over the stacks.
    """
    name = names.as_text(name)

    def convert(frame: perf_lines.Frame) -> str:
        return rename(names.frame_name(frame, mark_kernel=mark_kernel))

    with _not_collecting(), sources.text_blocks(source, name) as blocks:
        start, blocks = _peek(blocks)
        profile = None
        match kind := kind_of(start):
            case ProfileKind.PERF | ProfileKind.SPARSE_PERF:
                parts = sources.parts(source, forked.cores(), perf_script.last_sample_start) or [blocks]
                count = functools.partial(_count, convert, rename, kind is ProfileKind.SPARSE_PERF)
                counted = forked.results([functools.partial(count, part) for part in parts])
                profile = _from_samples(counted, name, event)
            case ProfileKind.BPFTRACE | ProfileKind.BCC:
                profile = _from_tracer(kind, blocks, name, rename, mark_kernel=mark_kernel)
            case ProfileKind.FOLDED:
                weights, skipped = folded.read(blocks, name, rename)
                profile = _from_columns(name, stacks.FoldedStacks({"": weights}, {}), skipped)
            case ProfileKind.SAVED:
                profile = stacks.renamed(_from_saved(blocks, name), rename)
            case None if any(line.strip() and line[:1] != b"#" for line in start.split(b"\n")):
                raise BadInput(
                    f"{name} holds no samples: it is not a perf.data, `perf script` text, folded stacks, "
                    "or stacks that bpftrace or bcc counted",
                    "Record with `perf record -g`, and name perf.data or the output of plain `perf script`.",
                )
    if profile is None or not any(stacks.total(profile, held) for held in profile.events):
        raise BadInput(
            f"{name} holds no samples",
            "Give each stack one whole number, as count() and sum() do, and hist() and stats() do not."
            if kind is ProfileKind.BPFTRACE and profile and profile.warnings
            else "Record for longer, or at a higher frequency.",
            detail="\n".join(profile.warnings if profile else ()),
        )
    if event is not None:
        chosen = events.choose(profile.events, event, name)
        profile.events.sort(key=lambda other: other != chosen)
    return profile


@contextmanager
def _not_collecting() -> Iterator[None]:
    """Pause the garbage collector: counting makes no cycles, and seeking them takes a fifth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the start of the text, reaching past any long header of comments, and then the whole text."""
    start = b""
    for block in blocks:
        start += block
        past_comments = start.count(b"\n") - start.count(b"\n#") > _LINES_TO_JUDGE_BY
        if past_comments or len(start) > sources.LINE_LIMIT:
            break
    return start, itertools.chain([start], blocks)


class _CountedPart(NamedTuple):
    #: By event: the folded stacks' weights, and their samples.
    columns: dict[str, list[folded.SortedWeights]]
    empty: int
    unresolved: int
    #: What else the reader found.
    rest: Samples[str]


def _count(
    convert: tracers.Convert, rename: folded.Rename, sparse: bool, blocks: Iterable[bytes]
) -> _CountedPart:
    rename = functools.lru_cache(4096)(rename)
    samples = perf_script.read(blocks, convert, sparse=sparse)
    columns = {}
    empty = unresolved = 0
    for event, tallies in samples.tallies.items():
        joined: list[str] = []
        weights: list[float] = []
        counts: list[float] = []
        while tallies:
            (command, pieces), (weight, count) = tallies.popitem()
            joined.append(names.joined(rename(command), pieces))
            weights.append(weight)
            counts.append(count)
            if not pieces:
                empty += count
            elif pieces[0].startswith("["):
                unresolved += count
        columns[event] = folded.added_up(joined, weights, counts)
    return _CountedPart(columns, empty, unresolved, samples)


def _from_samples(parts: list[_CountedPart], name: str, wanted: str | None) -> Profile:
    summed = events.summed_names([event for part in parts for event in part.columns], wanted)
    weights, samples = {}, {}
    for event in dict.fromkeys(summed.values()):
        pairs = [pair for part in parts for source, pair in part.columns.items() if summed[source] == event]
        weights[event], samples[event] = folded.added_up(
            [stack for pair in pairs for stack in pair[0].stacks],
            *([amount for pair in pairs for amount in pair[side].weights] for side in (0, 1)),
        )
    skipped = sources.Skipped()
    for part in parts:
        skipped.merge(part.rest.skipped)
    profile = _from_columns(name, stacks.FoldedStacks(weights, samples), skipped)
    profile.lost = sum(part.rest.lost for part in parts)
    profile.empty = sum(part.empty for part in parts)
    profile.unresolved = sum(part.unresolved for part in parts)
    if parts[-1].rest.cut_off:
        profile.warnings.append("the text is cut off in its last sample, and others may be missing.")
    return profile


def _from_tracer(
    kind: ProfileKind, blocks: Iterable[bytes], name: str, rename: folded.Rename, *, mark_kernel: bool
) -> Profile:
    skipped = sources.Skipped()
    convert = functools.lru_cache(1 << 16)(functools.partial(names.frame_name, mark_kernel=mark_kernel))
    read = tracers.bcc if kind is ProfileKind.BCC else tracers.bpftrace
    lines = (line for text in sources.whole_lines(blocks) for line in text.split(b"\n"))
    maps: dict[str, tuple[list[str], list[float]]] = {}
    for event, stack, value in read(lines, convert, skipped):
        keys, values = maps.setdefault(event, ([], []))
        keys.append(rename(stack))
        values.append(value)
    weights = {event: folded.added_up(*both)[0] for event, both in maps.items()}
    profile = _from_columns(name, stacks.FoldedStacks(weights, {}), skipped)
    if mark_kernel and not any(names.KERNEL_MARK in stack for column in weights.values() for stack in column):
        profile.warnings.append("no frame is marked as the kernel's. This text tells them only by address.")
    return profile


def _from_columns(name: str, columns: stacks.FoldedStacks, skipped: sources.Skipped) -> Profile:
    return Profile(
        kernel=name, method="file", events=[*columns.weights], stacks=columns, warnings=skipped.warnings()
    )


def _from_saved(blocks: Iterator[bytes], name: str) -> Profile:
    text = bytearray()
    for block in blocks:
        text += block
        if len(text) > saved.SIZE_LIMIT:
            raise BadInput(f"{name} is over the limit of {saved.SIZE_LIMIT:,} bytes", "Check the file.")
    return saved.decode(text.decode(errors="replace"), Profile, name)
