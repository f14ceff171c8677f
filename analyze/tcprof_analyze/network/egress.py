"""Summarize an `egress` result as estimates."""

import re

import msgspec

from tcprof_analyze.network.traffic import mean
from tcprof_core.documents.egress import METRICS, EgressResult, EgressRun, EgressSeries, cpu_is_known
from tcprof_core.documents.profiles import Profile
from tcprof_core.estimates import Estimate

#: The frames of a filter: the three hooks, and then inner frames for stacks that lost their outer part.
_FILTER_FRAME = re.compile(
    r"(nf_hook_slow|tc_run|tcf_classify|__cgroup_bpf_run_filter_skb"
    r"|nft_do_chain|ipt_do_table|cls_bpf_classify|bpf:denylist)(\b|_)"
)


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
    #: The rate of UDP packets, sent as fast as the client can.
    packets_per_s: Estimate
    bits_per_s: Estimate
    #: The share of those packets that arrived, and that the iperf3 server was too slow to read.
    unread_share: float
    tcp_bits_per_s: Estimate
    #: The client's use of one CPU at the fixed bandwidth. None if it could not reach that, or spins.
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
    """Return how many samples a profile has, and the share of them that were inside the filter."""
    drawn = [stack for stack in profile.stacks if stack.event == profile.events[0]]
    whole = sum(stack.weight for stack in drawn)
    inside = sum(stack.weight for stack in drawn if any(map(_FILTER_FRAME.match, stack.frames)))
    return sum(stack.samples for stack in drawn), inside / whole if whole else None


def summarize_series(result: EgressResult, run: EgressRun, series: EgressSeries) -> FilterSummary:
    """Summarize one filter with one list. `series` must have at least one round."""
    rounds = series.rounds
    means = {key: mean([metric.of(taken) for taken in rounds]) for key, metric in METRICS.items()}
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
        bits_per_s=mean([taken.udp.bits_per_s for taken in rounds]),
        unread_share=sum(taken.udp.overflowed for taken in rounds)
        / sum(taken.udp.packets for taken in rounds),
        tcp_bits_per_s=means["tcp_bits_per_s"],
        cpu_percent=means["cpu_percent"] if cpu_is_known(run, series, result.bandwidth) else None,
        paced_bits_per_s=mean([taken.paced.bits_per_s for taken in rounds]),
        round_trip_ns=means["round_trip_ns"],
        load_s=mean([taken.load_ns / 1e9 for taken in rounds]),
        blocked=series.blocked,
        samples=samples,
        filter_share=share,
    )


def summarize_run(result: EgressResult, run: EgressRun) -> list[FilterSummary]:
    return [summarize_series(result, run, series) for series in run.series if series.rounds]


def summarize(result: EgressResult) -> list[FilterSummary]:
    return [summary for run in result.runs for summary in summarize_run(result, run)]


def not_loaded(result: EgressResult) -> list[RefusedList]:
    return [
        RefusedList(kernel=run.kernel, filter=series.filter, cidrs=series.cidrs, reason=series.not_loaded)
        for run in result.runs
        for series in run.series
        if series.not_loaded and not series.rounds
    ]
