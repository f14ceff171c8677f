"""From anyone's profile to folded stacks."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from tcprof_core import saved
from tcprof_core.documents.profiles import Profile, Stack
from tcprof_core.errors import BadInput
from tcprof_flame import events, folded, names, perf_script, sources

Kind = Literal["perf", "folded", "saved"]
_LINES_TO_JUDGE_BY = 400


def kind_of(start: bytes) -> Kind | None:
    """What sort of profile begins with this text. A title or a prompt above it is outvoted."""
    if saved.may_be_document(start.decode(errors="replace")):
        return "saved"
    lines = [line for line in start.split(b"\n") if line.strip() and not line.startswith(b"#")]
    headers = frames = stacks = 0
    for line in lines[:_LINES_TO_JUDGE_BY]:
        if perf_script.header(line):
            headers += 1
        elif headers and (line.startswith((b" ", b"\t")) or line.rstrip().endswith(b")")):
            frames += 1
        elif folded.parse_line(line):
            stacks += 1
    if headers and headers + frames >= stacks:
        return "perf"
    return "folded" if stacks and 2 * stacks >= len(lines[:_LINES_TO_JUDGE_BY]) - 3 else None


def read_profile(
    source: Path | IO[bytes], name: str, *, event: str | None = None, mark_kernel: bool = False
) -> Profile:
    """The stacks of a perf.data, of `perf script` text, of a folded file or of a saved profile.

    `event` is put first among the profile's events. `name` is what errors and titles call the source.
    """
    name = names.as_text(name)
    with sources.text_blocks(source, name) as blocks:
        start, blocks = _peek(blocks)
        kind = kind_of(start)
        if kind == "perf":
            convert = functools.partial(names.frame_name, mark_kernel=mark_kernel)
            profile = _from_samples(perf_script.read(blocks, convert), name)
        elif kind == "folded":
            profile = _from_folded(blocks, name)
        elif kind == "saved":
            profile = _from_saved(blocks, name)
        elif any(line.strip() and not line.startswith(b"#") for line in start.split(b"\n")[:-1] or [start]):
            raise BadInput(
                f"{name} holds no samples: it is not a perf.data, `perf script` text or folded stacks",
                "Record with `perf record -g`, and name perf.data or the output of plain `perf script`.",
            )
        else:
            profile = None
    if profile is None or not any(stack.weight for stack in profile.stacks):
        raise BadInput(f"{name} holds no samples", "Record for longer, or at a higher frequency.")
    if event is not None:
        chosen = events.choose(profile.events, event, name)
        profile.events.sort(key=lambda each: each != chosen)
    return profile


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the text, past any long header of comments; and all of the text."""
    start = b""
    for block in blocks:
        start += block
        past_comments = start.count(b"\n") - start.count(b"\n#") > 2
        if past_comments or len(start) > perf_script.SAMPLE_LIMIT:
            break
    return start, itertools.chain([start], blocks)


def _from_samples(samples: perf_script.Samples[str], name: str) -> Profile:
    profile = Profile(kernel=name, method="file", events=list(samples.tallies), stacks=[], lost=samples.lost)
    profile.warnings += folded.skipped_warning(samples.skipped, samples.first_skipped)
    if samples.cut_off:
        profile.warnings.append("the text is cut off in its last sample, and others may be missing.")
    for event, tallies in samples.tallies.items():
        while tallies:
            (command, pieces), (weight, count) = tallies.popitem()
            frames = names.stack_names(command, pieces)
            profile.stacks.append(Stack(frames=frames, event=event, samples=count, weight=weight))
            profile.empty += 0 if pieces else count
            profile.unresolved += count if pieces and pieces[0].startswith("[") else 0
    return profile


def _from_folded(blocks: Iterator[bytes], name: str) -> Profile:
    weights, warnings = folded.read(blocks)
    stacks = [
        Stack(frames=stack.split(";"), event="", samples=0, weight=weight)
        for stack, weight in weights.items()
    ]
    return Profile(kernel=name, method="file", events=[""], stacks=stacks, warnings=warnings)


def _from_saved(blocks: Iterator[bytes], name: str) -> Profile:
    text = bytearray()
    for block in blocks:
        text += block
        if len(text) > saved.SIZE_LIMIT:
            raise BadInput(f"{name} is over the limit of {saved.SIZE_LIMIT:,} bytes", "Check the file.")
    return saved.decode(text.decode(errors="replace"), Profile, name)
