"""The sections on `rulesets`, `xdp` and `egress`."""

import functools
from collections.abc import Iterator

from tcprof_analyze.network import rulesets as rulesets_analysis
from tcprof_analyze.network import xdp as xdp_analysis
from tcprof_analyze.present import egress, rulesets, traffic, xdp
from tcprof_analyze.present.blocks import Block, Picture, Presentation, Section
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.plots import plotting
from tcprof_analyze.present.report.folder import Results
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.xdp import XdpResult


def sections(results: Results) -> Iterator[Section]:
    for document in results.all(RulesetsResult):
        yield Section("Rulesets, chained and merged", _with_plot(rulesets.present(document)))
    for traffic_run in results.all(XdpResult):
        yield Section("XDP under traffic", _with_plot(xdp.present(traffic_run)))
    for filters in results.all(EgressResult):
        flames = [
            Picture(functools.partial(egress.flame_graph, *sampled)) for sampled in egress.profiles(filters)
        ]
        yield Section("Egress filters", [*_with_plot(egress.present(filters)), *flames])


def _with_plot(shown: Presentation) -> list[Block]:
    plot = shown.plot
    return [*([Picture(lambda: plotting.to_svg(plot()))] if plot else []), *shown.on_page()]


def findings(results: Results) -> Iterator[str]:
    """What a call costs in each case of `rulesets` that makes one, and what a chain does to throughput."""
    for document in results.all(RulesetsResult):
        for case in rulesets_analysis.summarize(document):
            if case.ns_per_call:
                unit = "emulated ns" if case.emulated else "ns"
                cost = rulesets.verdict(case) or f"a tail call costs {with_margin(case.ns_per_call)} {unit}"
                yield f"With {case.label} XDP rules and {case.keys} keys inside {case.kernel}, {cost}."
    for result in results.all(XdpResult):
        for summary in xdp_analysis.summarize(result):
            yield f"Under traffic inside {traffic.title(summary.run)}: {xdp.verdict(summary)}"
