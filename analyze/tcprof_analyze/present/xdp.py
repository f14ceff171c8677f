"""Present the result of `xdp`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tcprof_analyze.network import xdp
from tcprof_analyze.network.xdp import PollTimes, Summary
from tcprof_analyze.present import traffic
from tcprof_analyze.present.blocks import Block, Presentation, Table, Text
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
        from tcprof_analyze.present.plots.network import xdp_figure  # matplotlib is slow to import.

        return xdp_figure(result)

    return Presentation(
        lambda: {
            "results": [layout for summary in summaries for layout in (summary.chained, summary.merged)],
            "comparisons": [summary.comparison for summary in summaries],
            **traffic.settings(result),
        },
        lambda: (block for summary in summaries for block in _blocks(result, summary)),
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
    warnings = list(traffic.result_warnings(result))
    for summary in summaries:
        flows = [taken.flow for series in summary.run.series for taken in series.rounds]
        throughputs = [summary.chained.packets_per_s, summary.merged.packets_per_s]
        warnings += traffic.run_warnings(summary.run, flows, throughputs)
    return warnings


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
            layout.layout,
            cell(layout.packets_per_s, 1e-3),
            cell(layout.bits_per_s, 1e-9),
            *(f"{count:,}" for count in (layout.entered, layout.passed, layout.dropped)),
        ]
        for layout in (summary.chained, summary.merged, summary.comparison.baseline)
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
                cell(layout.ns_per_packet[key])
                for layout in (summary.chained, summary.merged, comparison.baseline)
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
            cell(times.packets_per_poll),
            f"{times.short_polls / times.polls:.1%}",
            *(cell(mean, 1e-3, "no polls") for mean in (times.below_ns, times.above_ns, times.overall_ns)),
        ]
        for layout, times in polls.items()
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
    counts = [{bucket.from_ns: bucket.polls for bucket in times.histogram} for times in polls.values()]
    most = max(count for column in counts for count in column.values())
    rows = []
    for start in sorted({start for column in counts for start in column}):
        row = [f"{start / 1000:,g} - {(2 * start or FIRST_BUCKET_NS) / 1000:,g}"]
        for count in (column.get(start, 0) for column in counts):
            row.append(f"{count:,} {'█' * round(_BAR_WIDTH * count / most):·<{_BAR_WIDTH}}")
        rows.append(row)
    return Table(["µs"], list(polls), rows, f"{traffic.title(summary.run)}: polls by duration")
