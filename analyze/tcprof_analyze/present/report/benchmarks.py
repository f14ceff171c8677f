"""The sections on `rulesets`, `xdp` and `egress`."""

import functools
from collections.abc import Iterable, Iterator

from tcprof_analyze.network import egress, rulesets, traffic, xdp
from tcprof_analyze.present import plotting, traffic_plots, xdp_tables
from tcprof_analyze.present.blocks import Block, Heading, Picture, Section, Table, Text, Tone
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.report.folder import Results
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.xdp import XdpResult


def sections(results: Results) -> Iterator[Section]:
    yield from (
        Section("Rulesets, chained and merged", list(_rulesets(each))) for each in results.all(RulesetsResult)
    )
    yield from (Section("XDP under traffic", list(_xdp(each))) for each in results.all(XdpResult))
    yield from (Section("Egress filters", list(_egress(each))) for each in results.all(EgressResult))


def findings(results: Results) -> Iterator[str]:
    """What a call costs in each case of `rulesets` that makes one, and what a chain does to throughput."""
    for document in results.all(RulesetsResult):
        for each in rulesets.summarize(document):
            if each.ns_per_call:
                unit = "emulated ns" if each.emulated else "ns"
                cost = rulesets.verdict(each) or f"a tail call costs {with_margin(each.ns_per_call)} {unit}"
                yield f"With {each.label} XDP rules and {each.keys} keys inside {each.kernel}, {cost}."
    for result in results.all(XdpResult):
        for summary in xdp.summarize(result):
            yield f"Under traffic inside {traffic.title(summary.run)}: {xdp_tables.verdict(summary)}"


def _rulesets(document: RulesetsResult) -> Iterator[Block]:
    results = rulesets.summarize(document)
    if results:
        yield Picture(lambda: plotting.to_svg(rulesets.plot(results)))
    for kernel in dict.fromkeys(result.kernel for result in results):
        own = [result for result in results if result.kernel == kernel]
        yield Heading(
            f"{kernel}, {own[0].keys} keys: {'emulated ns' if own[0].emulated else 'ns'} per packet"
        )
        yield Table(rulesets.COLUMNS[:1], rulesets.COLUMNS[1:], [rulesets.row(result) for result in own])
        yield Text(" ".join([*rulesets.findings(own), *rulesets.provenance(own[0])]), Tone.NOTE)
    yield from _warnings(warning for result in results for warning in result.warnings)


def _xdp(document: XdpResult) -> Iterator[Block]:
    yield Picture(lambda: plotting.to_svg(traffic_plots.xdp_figure(document)))
    yield from _tables(xdp_tables.tables(document))
    yield from _warnings(xdp.warnings(document))


def _egress(document: EgressResult) -> Iterator[Block]:
    yield Picture(lambda: plotting.to_svg(traffic_plots.egress_figure(document)))
    yield from _tables(egress.tables(document))
    yield from (Picture(functools.partial(egress.flame_graph, *each)) for each in egress.profiles(document))
    yield from _warnings(egress.warnings(document))


def _tables(tables: Iterable[traffic.Table]) -> Iterator[Block]:
    for table in tables:
        yield Heading(table.title)
        rows = [[cell if isinstance(cell, str) else with_margin(cell) for cell in row] for row in table.rows]
        yield Table(table.names, table.numbers, rows)
        yield from (Text(note, Tone.NOTE) for note in table.notes)


def _warnings(warnings: Iterable[str]) -> Iterator[Block]:
    return (Text(warning, Tone.WARNING) for warning in dict.fromkeys(warnings))
