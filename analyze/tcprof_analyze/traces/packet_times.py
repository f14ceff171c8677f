"""From the replay of traces to the time of a packet, and to its change from one trace to the next."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.stats.significance import difference
from tcprof_core.documents.measurement import MERGED, Measurement, Series
from tcprof_core.documents.trace_timing import StandIn, TimedPath
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate, drifting_mean


class PathTime(msgspec.Struct, kw_only=True):
    #: The number of its packet in the capture, and its part of the packets.
    packet: int
    share: float
    path: list[str]
    returned: int
    instructions: int
    ns: Estimate
    #: What putting memory back and starting a run took. It is not in `ns`.
    preparing_ns: Estimate
    restored_bytes: int
    stand_ins: list[StandIn]


class PacketTime(msgspec.Struct, kw_only=True):
    """What a trace adds to an entry of `results[]`. All is per packet."""

    guest_cpu: str
    instructions: int | float
    cycles: Estimate | None
    #: Whether the cycles were counted, and not estimated from the time and the core clock.
    cycles_counted: bool
    ipc: float | None
    paths: list[PathTime]


class TimeChange(msgspec.Struct, kw_only=True):
    """From `a` to `b`, which were timed in the same rounds."""

    a: str
    b: str
    ns: Estimate
    relative: Estimate | None
    instructions: int | float


def ns_by_round(series: Series) -> list[float]:
    return [curve[max(curve)] for curve in series.curves()]


def _path(timed: TimedPath, kernel: str) -> PathTime:
    if min(len(timed.ns), len(timed.preparing_ns)) < 2:
        raise BadInput(f"a path of {kernel} does not hold two rounds", "Measure it again.")
    return PathTime(
        packet=timed.number,
        share=timed.share,
        path=timed.path,
        returned=timed.returned,
        instructions=timed.instructions,
        ns=drifting_mean(timed.ns),
        preparing_ns=drifting_mean(timed.preparing_ns),
        restored_bytes=timed.restored_bytes,
        stand_ins=timed.stand_ins,
    )


def packet_time(series: Series, counted_cycles: Estimate | None) -> PacketTime:
    assert series.traced
    cycles = counted_cycles
    clocks = [each.clock_ghz for each in series.rounds if each.clock_ghz]
    if cycles is None and clocks and not series.emulated:
        cycles = drifting_mean(ns_by_round(series)).scaled(statistics.median(clocks))
    return PacketTime(
        guest_cpu=series.traced.guest_cpu,
        instructions=series.traced.instructions,
        cycles=cycles,
        cycles_counted=counted_cycles is not None,
        ipc=series.traced.instructions / cycles.value if cycles and cycles.low > 0 else None,
        paths=[_path(each, series.kernel) for each in series.traced.paths],
    )


def changes(measurement: Measurement, series: Sequence[Series]) -> Iterator[TimeChange]:
    """None for results that were merged, whose rounds were not taken together."""
    for a, b in itertools.pairwise(() if MERGED in measurement.request else series):
        if a.traced and b.traced and len(a.rounds) == len(b.rounds):
            found = difference(ns_by_round(a), ns_by_round(b), paired=True)
            grown = b.traced.instructions - a.traced.instructions
            yield TimeChange(
                a=a.kernel, b=b.kernel, ns=found.absolute, relative=found.relative, instructions=grown
            )
