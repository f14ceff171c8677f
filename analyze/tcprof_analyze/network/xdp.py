"""Summarize an `xdp` result as estimates."""

from collections.abc import Sequence
from itertools import zip_longest

import msgspec

from tcprof_analyze.network.traffic import mean, mean_or_none
from tcprof_analyze.stats.significance import difference, minus
from tcprof_core.documents.xdp import FIRST_BUCKET_NS, LAYOUTS, METHODS, XdpResult, XdpRun, XdpSeries
from tcprof_core.estimates import Estimate

#: The methods that watch the traffic, and so slow it down.
_INSTRUMENTS = ("timestamps", "stats", "kprobes")


class Bucket(msgspec.Struct):
    #: The next bucket starts where this one ends.
    from_ns: int
    polls: int


class PollTimes(msgspec.Struct, kw_only=True):
    """The durations of veth_poll's calls. A mean is None if no poll fell on its side of the threshold."""

    polls: int
    short_polls: int
    packets_per_poll: Estimate
    below_ns: Estimate | None
    above_ns: Estimate | None
    overall_ns: Estimate
    histogram: list[Bucket]


class LayoutSummary(msgspec.Struct, kw_only=True):
    """One layout: an entry of `results[]`."""

    kernel: str
    release: str
    emulated: bool
    layout: str
    rounds: int
    packets_per_s: Estimate
    bits_per_s: Estimate
    #: The time of a packet by method, or None for a method that was unavailable.
    ns_per_packet: dict[str, Estimate | None]
    veth_poll: PollTimes | None
    #: Packets as the programs' own counters saw them, over all of the timed runs.
    entered: int
    passed: int
    dropped: int
    rulesets_per_packet: float | None


class LayoutComparison(msgspec.Struct, kw_only=True):
    """The layouts on one kernel, round by round: an entry of `comparisons[]`."""

    kernel: str
    emulated: bool
    #: Chained throughput less merged, and the p of a paired t-test.
    packets_per_s: Estimate
    p: float | None
    #: That difference as a share of merged. None if merged cannot be told from zero.
    change: Estimate | None
    #: By method: chained less merged, over the calls in the chain.
    ns_per_call: dict[str, Estimate | None]
    #: By method: how much longer each packet of the traffic took while the method was watching.
    slowdown_ns: dict[str, Estimate | None]
    #: By method: what it adds to a test run, which is far more precise. For kprobes, `slowdown_ns`.
    overhead_ns: dict[str, Estimate | None]
    #: Where the time of a chained packet goes. The parts add up to 1 / throughput.
    breakdown_ns: dict[str, Estimate]
    #: The empty program.
    baseline: LayoutSummary
    unavailable: dict[str, str]


def _layouts(run: XdpRun) -> dict[str, XdpSeries] | None:
    """Index a run's series by layout. Return None for a run that finished no round."""
    by_name = {series.layout: series for series in run.series}
    counts = {len(series.rounds) for series in by_name.values()}
    return by_name if set(by_name) == set(LAYOUTS) and len(counts) == 1 and counts != {0} else None


def _summarize_series(run: XdpRun, series: XdpSeries) -> LayoutSummary:
    trials = [trial for taken in series.rounds for trial in taken.trials.values()]
    return LayoutSummary(
        kernel=run.kernel,
        release=run.machine.release,
        emulated=run.emulated,
        layout=series.layout,
        rounds=len(series.rounds),
        packets_per_s=mean([taken.flow.packets_per_s for taken in series.rounds]),
        bits_per_s=mean([taken.flow.bits_per_s for taken in series.rounds]),
        ns_per_packet={method: mean_or_none(series.ns_per_packet(method)) for method in METHODS},
        veth_poll=_poll_times(series),
        entered=sum(trial.entered for trial in trials),
        passed=sum(trial.passed for trial in trials),
        dropped=sum(trial.dropped for trial in trials),
        rulesets_per_packet=series.proof_rulesets / series.proof_packets if series.proof_packets else None,
    )


def _poll_times(series: XdpSeries) -> PollTimes | None:
    trials = [taken.trials["kprobes"] for taken in series.rounds if "kprobes" in taken.trials]
    seen = [(trial, polls, n) for trial in trials if (polls := trial.polls) and (n := sum(polls.histogram))]
    if not seen:
        return None
    totals = [sum(column) for column in zip_longest(*(polls.histogram for _, polls, _ in seen), fillvalue=0)]
    used = [index for index, count in enumerate(totals) if count]
    return PollTimes(
        polls=sum(totals),
        short_polls=sum(polls.short for _, polls, _ in seen),
        packets_per_poll=mean([trial.timed_packets / count for trial, _, count in seen]),
        below_ns=mean_or_none([polls.short_ns / polls.short for _, polls, _ in seen if polls.short]),
        above_ns=mean_or_none(
            [(t.timed_ns - p.short_ns) / (count - p.short) for t, p, count in seen if count > p.short]
        ),
        overall_ns=mean([trial.timed_ns / count for trial, _, count in seen]),
        histogram=[
            Bucket(index and FIRST_BUCKET_NS << index - 1, totals[index])
            for index in range(used[0], used[-1] + 1)
        ],
    )


def _less(a: Sequence[float], b: Sequence[float]) -> list[float]:
    """Subtract round by round. Return nothing if a method missed a round on one side."""
    return minus(a, b) if len(a) == len(b) else []


def _slowdown(series: Sequence[XdpSeries], method: str) -> Estimate | None:
    """Estimate what an instrument adds to a packet. That is alike for all layouts, so average the three."""
    added = []
    for rounds in zip(*(layout.rounds for layout in series), strict=True):
        if all(method in taken.trials for taken in rounds):
            gaps = [1e9 / r.trials[method].flow.packets_per_s - 1e9 / r.flow.packets_per_s for r in rounds]
            added.append(sum(gaps) / len(gaps))
    return mean_or_none(added)


def _breakdown(chained: XdpSeries, merged: XdpSeries, empty: XdpSeries) -> dict[str, Estimate]:
    def gap(a: XdpSeries, b: XdpSeries, method: str) -> list[float]:
        return _less(a.ns_per_packet(method), b.ns_per_packet(method))

    under_traffic = gap(chained, empty, "timestamps")
    polled = chained.ns_per_packet("kprobes")
    parts = {
        "rules": gap(merged, empty, "test_run"),
        "calls": gap(chained, merged, "test_run"),
        "in_traffic": _less(under_traffic, gap(chained, empty, "test_run")),
        "rest_of_poll": _less(polled, under_traffic),
        "elsewhere": _less(chained.ns_per_packet("throughput"), polled or under_traffic),
    }
    return {name: mean(samples) for name, samples in parts.items() if samples}


def _compare_layouts(result: XdpResult, run: XdpRun, series: dict[str, XdpSeries]) -> LayoutComparison:
    chained, merged, empty = series["chained"], series["merged"], series["empty"]
    rates = [[taken.flow.packets_per_s for taken in side.rounds] for side in (merged, chained)]
    gain = difference(*rates, paired=True) if len(chained.rounds) > 1 else None
    calls = result.rulesets - 1
    slowdown = {method: _slowdown([chained, merged, empty], method) for method in _INSTRUMENTS}
    added = {
        method: mean(samples)
        for method in _INSTRUMENTS
        if (samples := [taken.added_ns(method) for taken in empty.rounds if method in taken.instrumented])
    }
    return LayoutComparison(
        kernel=run.kernel,
        emulated=run.emulated,
        packets_per_s=gain.absolute if gain else mean(minus(rates[1], rates[0])),
        p=gain.p if gain else None,
        change=gain.relative if gain else None,
        ns_per_call={
            method: mean_or_none(
                [gap / calls for gap in _less(chained.ns_per_packet(method), merged.ns_per_packet(method))]
            )
            for method in METHODS
        },
        slowdown_ns=slowdown,
        overhead_ns={**slowdown, **added},
        breakdown_ns=_breakdown(chained, merged, empty),
        baseline=_summarize_series(run, empty),
        unavailable=run.unavailable,
    )


class Summary(msgspec.Struct):
    """The summaries of one kernel's run."""

    run: XdpRun
    chained: LayoutSummary
    merged: LayoutSummary
    comparison: LayoutComparison


def summarize(result: XdpResult) -> list[Summary]:
    """Summarize each kernel that finished a round."""
    return [
        Summary(
            run,
            _summarize_series(run, series["chained"]),
            _summarize_series(run, series["merged"]),
            _compare_layouts(result, run, series),
        )
        for run in result.runs
        if (series := _layouts(run))
    ]
