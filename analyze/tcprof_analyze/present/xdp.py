"""The result of `xdp`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tcprof_analyze.network import xdp
from tcprof_analyze.network.xdp import PollTimes, Summary
from tcprof_analyze.present import traffic
from tcprof_analyze.present.blocks import (
    Block,
    Presentation,
    Table,
    Text,
)
from tcprof_analyze.present.numbers import p_value, percent_range, with_margin
from tcprof_analyze.present.traffic import cell
from tcprof_analyze.stats.significance import ALPHA
from tcprof_core.documents.xdp import FIRST_BUCKET_NS, METHODS, XdpResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS = {
    "rules": "the rules, in a test run",
    "calls": "the tail calls, in a test run",
    "in_traffic": "what both cost more under traffic",
    "rest_of_poll": "the rest of veth_poll: copying, GRO, the stack",
    "elsewhere": "all else: iperf3 and the network stack",
}
_BAR_WIDTH = 18


def present(result: XdpResult) -> Presentation:
    summaries = xdp.summarize(result)

    def plot() -> "Figure":
        from tcprof_analyze.present.plots.network import xdp_figure

        return xdp_figure(result)

    return Presentation(
        lambda: {
            "results": [layout for each in summaries for layout in (each.chained, each.merged)],
            "comparisons": [each.comparison for each in summaries],
            **traffic.settings(result),
        },
        lambda: (block for each in summaries for block in _blocks(result, each)),
        _warnings(result, summaries),
        plot=plot,
    )


def _blocks(result: XdpResult, summary: Summary) -> Iterator[Block]:
    yield from _throughput(result, summary)
    yield from _methods(result, summary)
    yield _breakdown(summary)
    chained, merged = summary.chained.veth_poll, summary.merged.veth_poll
    if chained and merged:
        polls = {"chained": chained, "merged": merged}
        yield _polls(result, summary, polls)
        yield _histogram(summary, polls)


def _warnings(result: XdpResult, summaries: Sequence[Summary]) -> list[str]:
    found = list(traffic.result_warnings(result))
    for each in summaries:
        flows = [one.flow for series in each.run.series for one in series.rounds]
        throughputs = [each.chained.packets_per_s, each.merged.packets_per_s]
        found += traffic.run_warnings(each.run, flows, throughputs)
    return found


def verdict(summary: Summary) -> str:
    p = summary.comparison.p
    if p is None:
        return "One round is too few for a t-test."
    share, gap = summary.comparison.change, summary.comparison.packets_per_s
    change = percent_range(share) if share else f"{with_margin(gap, sign=True)} packets/s"
    return (
        f"Chaining changes throughput by {change}, "
        f"which is {'significant' if p < ALPHA else 'not significant'} (paired t-test, {p_value(p)})."
    )


def _throughput(result: XdpResult, summary: Summary) -> Iterator[Block]:
    rows = [
        [
            each.layout,
            cell(each.packets_per_s, 1e-3),
            cell(each.bits_per_s, 1e-9),
            *(f"{count:,}" for count in (each.entered, each.passed, each.dropped)),
        ]
        for each in (summary.chained, summary.merged, summary.comparison.baseline)
    ]
    notes = [verdict(summary)]
    if visited := summary.chained.rulesets_per_packet:
        notes.append(f"In a run that counted them, each packet visited {visited:g} rulesets.")
    notes.append(traffic.provenance(summary.run, result, summary.chained.rounds))
    title = (
        f"{traffic.title(summary.run)}: {result.protocol.upper()} through {result.rulesets} x {result.rules} "
        f"rules, {result.keys} keys"
    )
    yield Table(["layout"], ["kpackets/s", "Gbit/s", "entered", "passed", "dropped"], rows, title)
    yield from map(Text, notes)


def _methods(result: XdpResult, summary: Summary) -> Iterator[Block]:
    comparison = summary.comparison
    rows = [
        [
            name,
            *(
                cell(each.ns_per_packet[key])
                for each in (summary.chained, summary.merged, comparison.baseline)
            ),
            cell(comparison.ns_per_call[key]),
            cell(comparison.overhead_ns[key]) if key in comparison.overhead_ns else "",
        ]
        for key, name in METHODS.items()
        if key not in comparison.unavailable
    ]
    notes = [
        f"Per call is chained less merged, over {result.rulesets - 1} calls. Empty is what the method reads "
        "for a program with no rules. Overhead is what the method adds to each packet.",
        *(f"{METHODS.get(key, key)} is unavailable: {why}." for key, why in comparison.unavailable.items()),
    ]
    numbers = ["chained", "merged", "empty", "per call", "overhead"]
    yield Table(["method"], numbers, rows, f"{traffic.title(summary.run)}: ns per packet, by method")
    yield from map(Text, notes)


def _breakdown(summary: Summary) -> Table:
    parts = summary.comparison.breakdown_ns
    whole = sum(part.value for part in parts.values())
    rows = [
        [_PARTS[name], cell(part), f"{part.value / whole:z.1%}" if whole else ""]
        for name, part in parts.items()
    ]
    return Table(
        ["part"], ["ns", "share"], rows, f"{traffic.title(summary.run)}: where a chained packet's time goes"
    )


def _polls(result: XdpResult, summary: Summary, polls: dict[str, PollTimes]) -> Table:
    threshold = f"{result.threshold_ns / 1000:g} µs"
    rows = [
        [
            layout,
            cell(each.packets_per_poll),
            f"{each.short_polls / each.polls:.1%}",
            *(cell(mean, 1e-3, "no polls") for mean in (each.below_ns, each.above_ns, each.overall_ns)),
        ]
        for layout, each in polls.items()
    ]
    numbers = [
        "packets\nper poll",
        f"share under\n{threshold}",
        "mean\nunder",
        "mean\nfrom there",
        "mean\nof all",
    ]
    return Table(["layout"], numbers, rows, f"{traffic.title(summary.run)}: µs per veth_poll")


def _histogram(summary: Summary, polls: dict[str, PollTimes]) -> Table:
    counts = [{bucket.from_ns: bucket.polls for bucket in each.histogram} for each in polls.values()]
    most = max(count for column in counts for count in column.values())
    rows = []
    for start in sorted({start for column in counts for start in column}):
        row = [f"{start / 1000:,g} - {(2 * start or FIRST_BUCKET_NS) / 1000:,g}"]
        for count in (column.get(start, 0) for column in counts):
            row.append(f"{count:,} {'█' * round(_BAR_WIDTH * count / most):·<{_BAR_WIDTH}}")
        rows.append(row)
    return Table(["µs"], list(polls), rows, f"{traffic.title(summary.run)}: polls by duration")
