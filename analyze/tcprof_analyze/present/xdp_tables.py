"""An `xdp` result as tables."""

from tcprof_analyze.network import traffic, xdp
from tcprof_analyze.network.traffic import Cell, Table, cell
from tcprof_analyze.network.xdp import PollTimes, Summary
from tcprof_analyze.present.numbers import p_value, percent_range
from tcprof_analyze.stats.significance import ALPHA
from tcprof_core.documents.xdp import FIRST_BUCKET_NS, METHODS, XdpResult

_PARTS = {
    "rules": "the rules, in a test run",
    "calls": "the tail calls, in a test run",
    "in_traffic": "what both cost more under traffic",
    "rest_of_poll": "the rest of veth_poll: copying, GRO, the stack",
    "elsewhere": "all else: iperf3 and the network stack",
}
_BAR_WIDTH = 18


def tables(result: XdpResult) -> list[Table]:
    found = []
    for each in xdp.summarize(result):
        found += [_throughput(result, each), _methods(result, each), _breakdown(each)]
        chained, merged = each.chained.veth_poll, each.merged.veth_poll
        if chained and merged:
            polls = {"chained": chained, "merged": merged}
            found += [_polls(result, each, polls), _histogram(each, polls)]
    return found


def verdict(summary: Summary) -> str:
    p = summary.comparison.p
    if p is None:
        return "One round is too few for a t-test."
    change = summary.comparison.packets_per_s.scaled(1 / summary.merged.packets_per_s.value)
    return (
        f"Chaining changes throughput by {percent_range(change)}, "
        f"which is {'significant' if p < ALPHA else 'not significant'} (paired t-test, {p_value(p)})."
    )


def _throughput(result: XdpResult, summary: Summary) -> Table:
    rows: list[list[Cell]] = [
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
    return Table(title, ["layout"], ["kpackets/s", "Gbit/s", "entered", "passed", "dropped"], rows, notes)


def _methods(result: XdpResult, summary: Summary) -> Table:
    comparison = summary.comparison
    rows: list[list[Cell]] = [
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
    return Table(f"{traffic.title(summary.run)}: ns per packet, by method", ["method"], numbers, rows, notes)


def _breakdown(summary: Summary) -> Table:
    parts = summary.comparison.breakdown_ns
    whole = sum(part.value for part in parts.values())
    rows: list[list[Cell]] = [
        [_PARTS[name], cell(part), f"{part.value / whole:.1%}" if whole else ""]
        for name, part in parts.items()
    ]
    return Table(
        f"{traffic.title(summary.run)}: where a chained packet's time goes", ["part"], ["ns", "share"], rows
    )


def _polls(result: XdpResult, summary: Summary, polls: dict[str, PollTimes]) -> Table:
    threshold = f"{result.threshold_ns / 1000:g} µs"
    rows: list[list[Cell]] = [
        [
            layout,
            cell(each.packets_per_poll),
            f"{each.short_polls / each.polls:.1%}",
            *(cell(mean, 1e-3) or "no polls" for mean in (each.below_ns, each.above_ns, each.overall_ns)),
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
    return Table(f"{traffic.title(summary.run)}: µs per veth_poll", ["layout"], numbers, rows)


def _histogram(summary: Summary, polls: dict[str, PollTimes]) -> Table:
    counts = [{bucket.from_ns: bucket.polls for bucket in each.histogram} for each in polls.values()]
    most = max(count for column in counts for count in column.values())
    rows = []
    for start in sorted({start for column in counts for start in column}):
        row = [f"{start / 1000:,g} - {(2 * start or FIRST_BUCKET_NS) / 1000:,g}"]
        for count in (column.get(start, 0) for column in counts):
            row.append(f"{count:,} {'█' * round(_BAR_WIDTH * count / most):·<{_BAR_WIDTH}}")
        rows.append(row)
    return Table(f"{traffic.title(summary.run)}: polls by duration", ["µs"], list(polls), rows)
