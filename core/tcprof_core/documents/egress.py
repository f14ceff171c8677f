"""The raw result of `egress`: one denylist, enforced by each of several filters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.quantities import Quantity
from tcprof_core.documents.traffic import Count, Flow, Positive, RigResult, RigRun

FILTERS = ("none", "iptables", "ipset", "tc-lpm", "tc-hash", "cgroup")
#: The filters that keep a hash map for each prefix length.
HASH_FILTERS = ("tc-hash", "cgroup")


class EgressRound(msgspec.Struct, kw_only=True):
    """One load of the denylist into a fresh rig, which is checked and then timed."""

    #: The time from the list as text to the filter in force.
    load_ns: Count
    udp: Flow
    tcp: Flow
    #: UDP at the fixed bandwidth.
    paced: Flow
    #: The mean of `round_trips` ICMP echoes.
    round_trip_ns: float
    round_trips: Positive


class EgressSeries(msgspec.Struct, kw_only=True):
    """The rounds of one filter with one denylist."""

    filter: str
    cidrs: Positive
    #: `--map-size`, for a filter with hash maps.
    map_size: Positive | None = None
    #: The share of its fullest hash map that is in use.
    map_fill: float | None = None
    #: Addresses that answered without the filter and not with it, in every round.
    blocked: list[str] = []
    rounds: list[EgressRound] = []
    #: Why the list could not be loaded, if so.
    not_loaded: str = ""
    #: The client's stacks under UDP traffic, from a run of its own.
    profile: Profile | None = None

    @property
    def name(self) -> str:
        return self.filter if self.map_size is None else f"{self.filter} (maps of {self.map_size:,})"


class EgressRun(RigRun, kw_only=True):
    series: list[EgressSeries] = []
    #: Whether iperf3 was found to spin between paced packets.
    iperf3_spins: bool = False


class EgressResult(RigResult, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-egress"

    #: Where the list came from, as "seed 1" or a file's name, and the SHA-256 of all of it.
    denylist: str
    denylist_sha256: str
    #: The address that the timed traffic went to.
    allowed: str
    #: Bits per second of the paced flows.
    bandwidth: Positive
    runs: list[EgressRun] = []


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    of: Callable[[EgressRound], float]
    higher_is_better: bool = False


#: What is measured in each round, by its key in `--json`.
METRICS = {
    "packets_per_s": Metric("UDP", "packets/s", lambda round_: round_.udp.packets_per_s, True),
    "tcp_bits_per_s": Metric("TCP", "bit/s", lambda round_: round_.tcp.bits_per_s, True),
    "cpu_percent": Metric("CPU", "% of a CPU", lambda round_: round_.paced.cpu_percent),
    "round_trip_ns": Metric("round trip", "ns", lambda round_: round_.round_trip_ns),
}
#: A paced flow that falls below this share of the bandwidth did less work than the others.
KEPT_PACE = 0.9


def cpu_is_known(run: EgressRun, series: EgressSeries, bandwidth: int) -> bool:
    """Return whether the series' CPU use is really that of sending at the fixed bandwidth."""
    reached = sum(round_.paced.bits_per_s for round_ in series.rounds)
    return not run.iperf3_spins and reached >= KEPT_PACE * bandwidth * len(series.rounds)


def quantities(result: EgressResult) -> list[Quantity]:
    conditions = (
        ("denylist", result.denylist),
        ("--length", str(result.length)),
        ("--bandwidth", str(result.bandwidth)),
    )
    return [
        Quantity(
            kernel=run.kernel,
            label=f"{series.name}, {series.cidrs:,} CIDRs, {metric.label}",
            unit=metric.unit,
            samples=[metric.of(round_) for round_ in series.rounds],
            machine=run.machine,
            method="traffic",
            higher_is_better=metric.higher_is_better,
            conditions=conditions,
        )
        for run in result.runs
        for series in run.series
        for key, metric in METRICS.items()
        if series.rounds and (key != "cpu_percent" or cpu_is_known(run, series, result.bandwidth))
    ]
