"""List the profiled instructions, each with its share of the samples."""

import itertools
from collections.abc import Sequence

import msgspec

from tcprof_core.documents.profiles import Attribution, Location, Profile
from tcprof_flame import names, stacks, units

_NOTES = {
    Attribution.RAW: "Samples skid: each is shown where it landed, just after the instruction that was slow.",
    Attribution.PREVIOUS: "Each sample is charged to the instruction that ran before it, which undoes skid.",
    Attribution.PRECISE: "Samples are precise: the CPU named each one's instruction.",
}
#: A longer stretch of a program's own work is shown as its ends and one line between them.
_LONGEST_BODY = 9
_BODY_ENDS = 3


class SampledLine(msgspec.Struct, kw_only=True):
    offset: int
    text: str
    part: str
    samples: int
    #: The line's share of all the samples of the profile's first event.
    share: float


class SampledListing(msgspec.Struct, kw_only=True):
    """Functions that have the same instructions but for operands. The text is the first one's."""

    frames: list[str]
    lines: list[SampledLine]
    share: float


class InstructionChange(msgspec.Struct, kw_only=True):
    """One instruction's cost in two profiles, in their unit. Its copies in all the links are added up."""

    frame: str
    part: str
    text: str
    a: float
    b: float
    change: float


def attribution_note(*profiles: Profile) -> str:
    """Say how samples are attributed to instructions, or nothing if no profile knows its instructions."""
    notes = {profile.kernel: _NOTES[profile.attribution] for profile in profiles if profile.code}
    if len(set(notes.values())) > 1:
        return " ".join(f"{kernel}: {note}" for kernel, note in notes.items())
    return next(iter(notes.values()), "")


def instruction_changes(a: Profile, b: Profile) -> list[InstructionChange]:
    """Compare two profiles by instruction, largest change first. Both must know their instructions.

    What the JIT adds is matched by part and mnemonic, because its operands differ between kernels.
    """
    if not (a.code and b.code):
        return []
    costs: dict[tuple[str, str, str], list[float]] = {}
    texts: dict[tuple[str, str, str], tuple[float, str]] = {}
    for side, profile in enumerate((a, b)):
        event = profile.events[0]
        per_sample = sum(stacks.weights_per_run(profile).values()) / (
            stacks.sample_count(profile, event) or 1
        )
        for location in profile.code:
            if cost := location.samples.get(event, 0) * per_sample:
                frame = names.merge_link(location.frame)
                own = location.part == "body" and frame != names.LINK
                key = frame, location.part, location.text if own else location.text.partition(" ")[0]
                costs.setdefault(key, [0, 0])[side] += cost
                texts[key] = max(texts.get(key, (0, "")), (cost, location.text))
    changes = [
        InstructionChange(frame=key[0], part=key[1], text=texts[key][1], a=x, b=y, change=y - x)
        for key, (x, y) in costs.items()
    ]
    return sorted(changes, key=lambda change: (-abs(change.change), change.frame, change.text))


def largest_change(a: Profile, b: Profile) -> str:
    """Name the instruction that changed most in a sentence. Say nothing if skid would name the wrong one."""
    changes = instruction_changes(a, b)
    if not changes or Attribution.RAW in (a.attribution, b.attribution):
        return ""
    first = changes[0]
    change = f"{units.amount(first.change, signed=True)} {units.common_unit(a, b)}"
    return f"The instruction that changed most is `{first.text}` ({first.frame} {first.part}): {change}."


def site_listings(profile: Profile) -> list[SampledListing]:
    """Make a listing for each kind of function that was sampled, the costliest first."""
    event = profile.events[0]
    total = stacks.sample_count(profile, event) or 1
    alike: dict[tuple[tuple[str, str], ...], list[Sequence[Location]]] = {}
    for function in _functions(profile.code):
        outline = tuple((location.part, location.text.partition(" ")[0]) for location in function)
        alike.setdefault(outline, []).append(function)

    listings = []
    for functions in alike.values():
        lines = []
        for same in zip(*functions, strict=True):
            hits = sum(location.samples.get(event, 0) for location in same)
            first = same[0]
            lines.append(
                SampledLine(
                    offset=first.offset, text=first.text, part=first.part, samples=hits, share=hits / total
                )
            )
        frames = [function[0].frame for function in functions]
        if share := sum(line.samples for line in lines) / total:
            listings.append(SampledListing(frames=frames, lines=_shortened(lines), share=share))
    return sorted(listings, key=lambda listing: -listing.share)


def _functions(code: Sequence[Location]) -> list[Sequence[Location]]:
    starts = [index for index, location in enumerate(code) if location.offset == 0]
    return [code[start:end] for start, end in itertools.pairwise([*starts, len(code)])]


def _shortened(lines: Sequence[SampledLine]) -> list[SampledLine]:
    kept: list[SampledLine] = []
    for part, grouped in itertools.groupby(lines, key=lambda line: line.part):
        stretch = list(grouped)
        if part == "body" and len(stretch) > _LONGEST_BODY:
            middle = stretch[_BODY_ENDS:-_BODY_ENDS]
            summary = SampledLine(
                offset=middle[0].offset,
                text=f"... {len(middle):,} instructions",
                part=part,
                samples=sum(line.samples for line in middle),
                share=sum(line.share for line in middle),
            )
            stretch[_BODY_ENDS:-_BODY_ENDS] = [summary]
        kept += stretch
    return kept
