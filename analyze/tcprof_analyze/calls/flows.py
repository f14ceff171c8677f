"""The figures of a series that was fed many flows, and what is doubtful about them."""

from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.calls import advice, figures
from tcprof_analyze.stats.timings import Timings, change
from tcprof_core import packet_path
from tcprof_core.documents.flows import FullMap, Offer
from tcprof_core.documents.measurement import Series
from tcprof_core.estimates import Estimate

#: An empty program may measure this many ns, or this share of the figure, before it gets a warning.
_EMPTY_NS, _EMPTY_SHARE = 2, 0.03


class Contention(msgspec.Struct, frozen=True):
    """What a packet takes on several CPUs, minus what it takes on one."""

    ns: Estimate
    relative: Estimate | None


class Feeding(msgspec.Struct, kw_only=True):
    """What a result of many flows has beside its time."""

    #: The traffic in words, which `compare` pairs results by.
    label: str
    cpu_ids: list[int]
    shared: bool
    zipf: float
    new_share: float
    sources: str
    #: For a stream, its capture and the number of its packets.
    capture: str
    packets: int
    #: None under emulation, and where the time cannot be told from zero.
    mpps_per_core: Estimate | None
    mpps: Estimate | None
    contention: Contention | None
    feeder_ns: Estimate
    empty_ns: Estimate
    singly: bool
    #: The share of the packets that returned each value, by its name.
    returned: dict[str, float]
    full_maps: list[FullMap]


def summarize(series: Series, offer: Offer, beside: Sequence[Series]) -> Feeding:
    ns = figures.timings(series).estimate()
    rate = (
        Estimate(1000 / ns.value, 1000 / ns.high, 1000 / ns.low)
        if ns.low > 0 and not series.emulated
        else None
    )
    return Feeding(
        label=offer.label,
        cpu_ids=offer.cpu_ids,
        shared=offer.shared,
        zipf=offer.zipf,
        new_share=offer.new_share,
        sources=offer.sources,
        capture=offer.capture,
        packets=offer.packets,
        mpps_per_core=rate,
        mpps=rate and rate.scaled(offer.cpus),
        contention=_contention(series, offer, beside),
        feeder_ns=Timings.of(
            series.rounds, lambda sample: sample.fed.feeder_ns if sample.fed else None
        ).estimate(),
        empty_ns=_empty_ns(series),
        singly=_ran_singly(series),
        returned={
            packet_path.action(value, series.program_type): share
            for value, share in figures.returned_shares(series).items()
        },
        full_maps=offer.full_maps,
    )


def _contention(series: Series, offer: Offer, beside: Sequence[Series]) -> Contention | None:
    for other in beside if offer.cpus > 1 else ():
        if (
            other.kernel == series.kernel
            and other.offer
            and (other.offer.flows, other.offer.cpus) == (offer.flows, 1)
        ):
            gap = change(figures.timings(other), figures.timings(series), paired=True)
            return Contention(gap.absolute, gap.relative)
    return None


def _empty_ns(series: Series) -> Estimate:
    return Timings.of(series.rounds, lambda sample: sample.fed.empty_ns if sample.fed else None).estimate()


def _ran_singly(series: Series) -> bool:
    return any(sample.fed and sample.fed.singly for sample in series.rounds)


def warnings(series: Series) -> Iterator[str]:
    if _ran_singly(series):
        yield (
            f"{series.kernel}: each packet got a test run of its own, since the feeder cannot restore it for "
            "these programs on this kernel. So packets do not overlap, and CPUs contend less than under load."
        )
    if (offer := series.offer) is None:
        return
    yield from offer.map_warnings()
    feeds = [sample.fed for sample in series.rounds if sample.fed]
    cold = sum(fed.cold_batches for fed in feeds) > advice.INTERRUPTED * sum(fed.batches for fed in feeds)
    if cold and offer.flows > 1 and not series.emulated:
        yield (
            f"{series.kernel}: other work kept taking the CPU and its caches, so the times of many flows are "
            "too high, perhaps twice what they should be. Use a quieter machine."
        )
    shares = figures.returned_shares(series)
    if series.returned is not None and shares.get(series.returned, 0) < 1 - figures.NOTABLE:
        yield (
            f"With {offer.flows_label}, not every packet returned "
            f"{packet_path.action(series.returned, series.program_type)}, as the chosen one does, so the "
            "time is of a mix of paths. --sources keeps the flows to one network."
        )
    empty, ns = _empty_ns(series), figures.timings(series).estimate()
    off = 0 if empty.includes_zero else min(abs(empty.low), abs(empty.high))
    if not series.emulated and off > max(_EMPTY_NS, _EMPTY_SHARE * ns.value):
        yield (
            f"{series.kernel}, {offer.label}: an empty program measures {empty.value:.1f} ns, and not 0, so "
            "the time may be off by as much. Use a quieter machine."
        )
