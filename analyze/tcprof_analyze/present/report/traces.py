"""The sections on traces: their paths and counts, and their exact flame graphs."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from tcprof_analyze.present import trace
from tcprof_analyze.present.blocks import Block, Details, Picture, Section, Table, Text, Tone, warned
from tcprof_analyze.traces import counts, graph
from tcprof_core.documents.trace import Trace
from tcprof_flame import graphs


def sections(traces: Sequence[Trace]) -> list[Section]:
    if not traces:
        return []
    results = [counts.count(traced) for traced in traces]
    every_row = [block for block in trace.blocks(results, full=True) if isinstance(block, Table)]
    shown = [*trace.blocks(results), *warned(trace.warnings(traces)), Details("Every row", every_row)]
    return [
        Section("Instructions per packet", shown),
        Section("Flame graphs of instructions", list(_graphs(traces)), in_summary=False),
    ]


def findings(traces: Sequence[Trace]) -> list[str]:
    results = [counts.count(traced) for traced in traces]
    return trace.headlines(results) or [
        f"A packet takes {trace.number(result.instructions)} instructions in {result.kernel}."
        for result in results
    ]


def _graphs(traces: Sequence[Trace]) -> Iterator[Block]:
    profiles = [graph.profile(traced) for traced in traces]
    yield Text("Click a frame to zoom. Every width is an exact count.", Tone.NOTE)
    for a, b in itertools.pairwise(profiles):
        yield Picture(functools.partial(graphs.difference_graph, a, b))
    yield from (Picture(functools.partial(graphs.flame_graph, profile)) for profile in profiles)
