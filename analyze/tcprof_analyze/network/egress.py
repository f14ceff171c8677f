"""An `egress` result as estimates, tables and warnings."""

import re
from collections.abc import Iterator

import msgspec

from tcprof_analyze.network import traffic
from tcprof_analyze.network.traffic import Cell, Table, cell, mean
from tcprof_core.documents.egress import METRICS, EgressResult, EgressRun, EgressSeries, kept_pace
from tcprof_core.documents.profiles import Profile
from tcprof_core.estimates import Estimate
from tcprof_flame import graphs, stacks

#: The three hooks, and then frames further in, for stacks that lost their outer part.
_FILTER_FRAME = re.compile(
    r"(nf_hook_slow|tc_run|tcf_classify|__cgroup_bpf_run_filter_skb"
    r"|nft_do_chain|ipt_do_table|cls_bpf_classify|bpf:denylist)(\b|_)"
)
#: CPU use, in percent, from which a paced client cannot be sleeping between its packets.
_BUSY = 90


class FilterSummary(msgspec.Struct, kw_only=True):
    """One filter with one list: an entry of `results[]`."""

    kernel: str
    release: str
    emulated: bool
    filter: str
    cidrs: int
    map_size: int | None
    map_fill: float | None
    rounds: int
    #: UDP, as fast as the client can send.
    packets_per_s: Estimate
    bits_per_s: Estimate
    #: The share of those packets that arrived, and that the iperf3 server was too slow to read.
    unread_share: float
    tcp_bits_per_s: Estimate
    #: Of one CPU, at the fixed bandwidth. None if the client could not reach that.
    cpu_percent: Estimate | None
    paced_bits_per_s: Estimate
    round_trip_ns: Estimate
    load_s: Estimate
    #: Addresses that the filter was shown to block.
    blocked: list[str]
    #: With `--flame`: the client's samples, and the share of them that were inside the filter.
    samples: int | None
    filter_share: float | None


class RefusedList(msgspec.Struct, kw_only=True):
    kernel: str
    filter: str
    cidrs: int
    reason: str


def filter_share(profile: Profile) -> tuple[int, float | None]:
    """How many samples a profile has, and the share that were inside the filter."""
    drawn = [stack for stack in profile.stacks if stack.event == profile.events[0]]
    whole = sum(stack.weight for stack in drawn)
    inside = sum(stack.weight for stack in drawn if any(map(_FILTER_FRAME.match, stack.frames)))
    return sum(stack.samples for stack in drawn), inside / whole if whole else None


def summarize_series(result: EgressResult, run: EgressRun, series: EgressSeries) -> FilterSummary:
    """`series` must have a round."""
    rounds = series.rounds
    means = {key: mean([metric.of(each) for each in rounds]) for key, metric in METRICS.items()}
    samples, share = filter_share(series.profile) if series.profile else (None, None)
    return FilterSummary(
        kernel=run.kernel,
        release=run.machine.release,
        emulated=run.emulated,
        filter=series.filter,
        cidrs=series.cidrs,
        map_size=series.map_size,
        map_fill=series.map_fill,
        rounds=len(rounds),
        packets_per_s=means["packets_per_s"],
        bits_per_s=mean([each.udp.bits_per_s for each in rounds]),
        unread_share=sum(each.udp.overflowed for each in rounds) / sum(each.udp.packets for each in rounds),
        tcp_bits_per_s=means["tcp_bits_per_s"],
        cpu_percent=means["cpu_percent"] if kept_pace(series, result.bandwidth) else None,
        paced_bits_per_s=mean([each.paced.bits_per_s for each in rounds]),
        round_trip_ns=means["round_trip_ns"],
        load_s=mean([each.load_ns / 1e9 for each in rounds]),
        blocked=series.blocked,
        samples=samples,
        filter_share=share,
    )


def _summarize_run(result: EgressResult, run: EgressRun) -> list[FilterSummary]:
    return [summarize_series(result, run, series) for series in run.series if series.rounds]


def summarize(result: EgressResult) -> list[FilterSummary]:
    return [each for run in result.runs for each in _summarize_run(result, run)]


def not_loaded(result: EgressResult) -> list[RefusedList]:
    return [
        RefusedList(kernel=run.kernel, filter=series.filter, cidrs=series.cidrs, reason=series.not_loaded)
        for run in result.runs
        for series in run.series
        if series.not_loaded and not series.rounds
    ]


def profiles(result: EgressResult) -> list[tuple[EgressRun, EgressSeries, Profile]]:
    return [(run, series, series.profile) for run in result.runs for series in run.series if series.profile]


def flame_graph(run: EgressRun, series: EgressSeries, profile: Profile) -> str:
    """The SVG of one of `profiles`."""
    _, share = filter_share(profile)
    inside = f": {share:.1%} of the samples are in the filter" if share is not None else ""
    title = f"{traffic.title(run)}, {series.name}, {series.cidrs:,} CIDRs{inside}"
    return graphs.flame_graph(profile, title=title)


def tables(result: EgressResult) -> list[Table]:
    found = []
    for run in result.runs:
        results = _summarize_run(result, run)
        found.append(_timings(result, run, results))
        if sampled := [each for each in results if each.filter_share is not None]:
            rows = [[*_names(each), f"{each.samples:,}", f"{each.filter_share:.1%}"] for each in sampled]
            title = f"{traffic.title(run)}: the client's samples under UDP traffic"
            found.append(Table(title, ["CIDRs", "filter"], ["samples", "in the filter"], rows))
    return found


def _names(each: FilterSummary) -> list[str]:
    fill = f" {100 * each.map_fill:.3g}% full" if each.map_size and each.map_fill else ""
    return [f"{each.cidrs:,}", each.filter + fill]


def _timings(result: EgressResult, run: EgressRun, results: list[FilterSummary]) -> Table:
    rows: list[list[Cell]] = [
        [
            *_names(each),
            cell(each.packets_per_s, 1e-3),
            cell(each.tcp_bits_per_s, 1e-9),
            cell(each.cpu_percent) or "too slow",
            cell(each.round_trip_ns, 1e-3),
            "" if each.filter == "none" else f"{each.load_s.value:.3f}",
        ]
        for each in results
    ]
    notes = [
        f"{series.name} did not load {series.cidrs:,} CIDRs"
        f"{f' in round {len(series.rounds) + 1}' if series.rounds else ''}: {series.not_loaded}."
        for series in run.series
        if series.not_loaded
    ]
    if any(each.blocked for each in results):
        notes.append(f"Before each timing, the filter blocked denied addresses and passed {result.allowed}.")
    slow = ', which "too slow" did not reach' if any(each.cpu_percent is None for each in results) else ""
    notes.append(f"CPU is the client's use of one CPU at {result.bandwidth / 1e6:g} Mbit/s of UDP{slow}.")
    notes.append(traffic.provenance(run, result, max((each.rounds for each in results), default=0)))
    numbers = ["UDP\nkpackets/s", "TCP\nGbit/s", "CPU\n%", "round trip\nµs", "load\ns"]
    title = f"{traffic.title(run)}: egress filters, with the list of {result.denylist}"
    return Table(title, ["CIDRs", "filter"], numbers, rows, notes)


def warnings(result: EgressResult) -> list[str]:
    return [*traffic.result_warnings(result), *(w for run in result.runs for w in _warnings(result, run))]


def _warnings(result: EgressResult, run: EgressRun) -> Iterator[str]:
    results = _summarize_run(result, run)
    flows = [each.udp for series in run.series for each in series.rounds]
    yield from traffic.run_warnings(run, flows, [each.packets_per_s for each in results])
    for series in run.series:
        doubts = stacks.doubts(series.profile) if series.profile else []
        yield from (f"{run.kernel}, {series.name}: {doubt}" for doubt in doubts)
    unfiltered = [each.cpu_percent for each in results if each.filter == "none"]
    if unfiltered and all(cpu is None or cpu.value > _BUSY for cpu in unfiltered):
        yield (
            f"{run.kernel}: even with no filter, the client needs all of its CPU for "
            f"{result.bandwidth / 1e6:g} Mbit/s, so CPU use tells no filter from another. Lower --bandwidth."
        )
