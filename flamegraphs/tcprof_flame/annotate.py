"""The profiled instructions, each with its share of the samples."""

import itertools
from collections.abc import Sequence

import msgspec

from tcprof_core.documents.profiles import Location, Profile
from tcprof_flame import stacks

SKID_NOTE = (
    "Samples skid: an interrupt is taken after the instruction that was slow, so its cost shows on "
    "one of the next, which after a jump is in the next program. Read shares by neighbourhood."
)
SHORT_SKID_NOTE = "Samples skid, so a slow instruction can show in the part after its own."
#: A longer stretch of a program's own work is shown as its ends and one line between them.
_LONGEST_BODY = 9
_BODY_ENDS = 3


class SampledLine(msgspec.Struct, kw_only=True):
    offset: int
    text: str
    part: str
    samples: int
    #: Of all the profile's samples of its first event.
    share: float


class SampledListing(msgspec.Struct, kw_only=True):
    """Functions that have the same instructions but for operands. The text is the first one's."""

    frames: list[str]
    lines: list[SampledLine]
    share: float


def site_listings(profile: Profile) -> list[SampledListing]:
    """A listing for each kind of function that was hit, the costliest first."""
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
