"""The sections on traces: their paths and counts, and their exact flame graphs."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from tcprof_analyze.present import packets, trace
from tcprof_analyze.present.blocks import Block, Details, Picture, Section, Table, Text, Tone, warned
from tcprof_analyze.present.plots import plotting
from tcprof_analyze.present.plots.packets import histogram
from tcprof_analyze.present.story import parting_sentence
from tcprof_analyze.traces import changes, counts, graph, scenarios, story
from tcprof_core import packet_path
from tcprof_core.documents.trace import Trace
from tcprof_flame import graphs


def sections(traces: Sequence[Trace]) -> list[Section]:
    groups = scenarios.grouped(traces)
    return [
        section for name, group in groups.items() for section in _sections(name, changes.named_apart(group))
    ]


def _sections(scenario: str, traces: Sequence[Trace]) -> list[Section]:
    results = [counts.count(traced) for traced in traces]
    every_row = [block for block in trace.blocks(results, full=True) if isinstance(block, Table)]
    shown = [*trace.blocks(results), *warned(trace.warnings(traces)), Details("Every row", every_row)]
    if any(traced.spread.min < traced.spread.max for traced in traces):
        shown.insert(0, Picture(lambda: plotting.to_svg(histogram(traces))))
    told = list(map(story.stories, traces))
    shown += (Text(parting_sentence(parted)) for parted in packets.partings(traces, told))
    unit = packet_path.unit(traces[0].program_type)
    calls = list(packets.story_blocks(traces, told))
    return [
        Section(scenarios.labelled(f"Instructions per {unit}", scenario), shown),
        Section(scenarios.labelled(f"What the {unit}s did", scenario), calls, in_summary=False),
        Section(
            scenarios.labelled("Flame graphs of instructions", scenario),
            list(_graphs(traces)),
            in_summary=False,
        ),
    ]


def findings(traces: Sequence[Trace]) -> list[str]:
    return [
        f"Scenario {name}: {finding}" if name else finding
        for name, group in scenarios.grouped(traces).items()
        for finding in _findings(changes.named_apart(group))
    ]


def _findings(traces: Sequence[Trace]) -> list[str]:
    results = [counts.count(traced) for traced in traces]
    one = packet_path.a_run(packet_path.unit(traces[0].program_type)).capitalize()
    return trace.headlines(results) or [
        f"{one} takes {trace.number(result.instructions)} instructions in {result.kernel}."
        for result in results
    ]


def _graphs(traces: Sequence[Trace]) -> Iterator[Block]:
    profiles = [graph.profile(traced) for traced in traces]
    yield Text("Click a frame to zoom. Every width is an exact count.", Tone.NOTE)
    for a, b in itertools.pairwise(profiles):
        yield Picture(functools.partial(graphs.difference_graph, a, b))
    yield from (Picture(functools.partial(graphs.flame_graph, profile)) for profile in profiles)
