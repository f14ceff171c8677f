"""The section on where the samples fell."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from tcprof_analyze.present.blocks import Block, Details, Heading, Picture, Table, Text, Tone
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_flame import annotate, costs, graphs, stacks, units

_MOST_FRAMES = 12


def blocks(profiles: Sequence[Profile]) -> Iterator[Block]:
    yield Text("Click a frame to zoom. The links of the reference chain are merged into one.", Tone.NOTE)
    for profile in profiles:
        yield Picture(functools.partial(graphs.flame_graph, profile, merge_links=True))
        yield Details(f"The frames and instructions of {profile.kernel}", list(_tables(profile)))
        yield from (Text(doubt, Tone.WARNING) for doubt in stacks.doubts(profile))
    for a, b in itertools.pairwise(profiles):
        try:
            units.common_unit(a, b)
        except BadInput as error:
            yield Text(f"No difference is drawn: {error.message}.", Tone.NOTE)
            continue
        if a.method != b.method:
            yield Text(
                f"{a.kernel} and {b.kernel} were profiled in different ways, so only BPF frames compare.",
                Tone.WARNING,
            )
        yield Picture(functools.partial(graphs.difference_graph, a, b, merge_links=True))


def _amount(value: float | None) -> str:
    return "unavailable" if value is None else units.amount(value)


def _tables(profile: Profile) -> Iterator[Block]:
    rows = [
        [
            row.frame.replace(";", " "),
            f"{row.share:.1%}",
            *map(_amount, (row.ns, row.cycles, row.instructions, row.ipc)),
        ]
        for row in costs.frame_table(profile, merge_links=True)[:_MOST_FRAMES]
    ]
    numbers = ["share", "emulated ns" if profile.emulated else "ns", "cycles", "instructions", "IPC"]
    yield Table(["frame, per run" if profile.runs else "frame"], numbers, rows)
    yield Text(
        f"{stacks.sample_count(profile):,} samples: {profile.lost:,} lost, "
        f"{profile.unresolved:,} unresolved, {profile.empty:,} with no call chain.",
        Tone.NOTE,
    )
    yield Text(annotate.SKID_NOTE, Tone.NOTE)
    for listing in annotate.site_listings(profile)[:2]:
        more = f" and {len(listing.frames) - 1} more like it" if listing.frames[1:] else ""
        yield Heading(f"{listing.frames[0]}{more}")
        lines = [
            [f"{x.offset:x}", x.part, x.text, f"{x.share:.1%}" if x.samples else ""] for x in listing.lines
        ]
        yield Table(["offset", "part", "instruction"], ["samples"], lines)
