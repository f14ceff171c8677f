"""All that is shown of traces: scenario by scenario, their counts, and the packets' stories."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

from msgspec.structs import asdict

from tcprof_analyze.present import story as story_text
from tcprof_analyze.present import trace
from tcprof_analyze.present.blocks import Block, Gap, Heading, Presentation, Text, Tone
from tcprof_analyze.traces import scenarios, story
from tcprof_analyze.traces.story import Parting, Story
from tcprof_core.documents.trace import Trace


def present(traces: Sequence[Trace], *, full: bool = False, calls: bool = False) -> Presentation:
    """Show traces. Only those of one scenario are held against each other. `calls` adds the stories."""
    groups = scenarios.grouped(traces)
    counted = {name: trace.present(group, full=full) for name, group in groups.items()}
    told = {name: list(map(story.stories, group)) for name, group in groups.items() if calls}
    warnings = scenarios.merge_warnings({name: shown.warnings for name, shown in counted.items()})

    def document() -> dict[str, object]:
        merged: dict[str, list[Any]] = {"results": [], "changes": [], **({"partings": []} if calls else {})}
        for name, shown in counted.items():
            own, label = cast(dict[str, Any], shown.json()), {"scenario": name} if name else {}
            stories = map(_of_stories, groups[name], told[name]) if calls else itertools.repeat({})
            merged["results"] += (
                label | asdict(one) | more for one, more in zip(own["results"], stories, strict=False)
            )
            merged["changes"] += (label | asdict(change) for change in own["changes"])
            if calls:
                merged["partings"] += (label | asdict(one) for one in partings(groups[name], told[name]))
        return {**merged, "warnings": warnings}

    def blocks() -> Iterator[Block]:
        for name, shown in counted.items():
            if name:
                yield Heading(f"Scenario {name}")
            yield from shown.blocks()
            if calls:
                yield from story_blocks(groups[name], told[name], full=full)

    return Presentation(document, blocks, warnings)


def _of_stories(traced: Trace, stories: Sequence[Story]) -> dict[str, object]:
    first = stories[0]
    return {
        "calls": first.calls,
        "packet_out": first.packet_out,
        "packet_changes": first.packet_changes,
        "stories": stories,
        "story_notes": list(story.limits(traced)),
    }


def partings(traces: Sequence[Trace], told: Sequence[Sequence[Story]]) -> list[Parting]:
    """Find where each side parts from the one before it."""
    sides = itertools.pairwise(zip(traces, told, strict=True))
    return [parted for (a, x), (b, y) in sides if (parted := story.parting(a, b, x, y))]


def story_blocks(
    traces: Sequence[Trace], told: Sequence[Sequence[Story]], *, full: bool = False
) -> Iterator[Block]:
    for traced, stories in zip(traces, told, strict=True):
        yield from story_text.blocks(traced, stories, full=full)
    for parted in partings(traces, told):
        yield from (Gap(), Text(story_text.parting_sentence(parted), Tone.STRONG))
