"""Which figure stands for a series of `run` or `replay`: its time per call, per packet or per run."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec.structs import replace

from tcprof_analyze.stats.timings import Timings
from tcprof_core import packet_path
from tcprof_core.documents.measurement import REPLAY, Measurement, Round, Series
from tcprof_core.documents.quantities import Quantity
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput

_SYSCTLS = ("net.core.bpf_jit_enable", "net.core.bpf_jit_harden", "kernel.bpf_stats_enabled")
#: Fewer of the packets than this do not count as a path of their own.
NOTABLE = 0.01

Per = Literal["call", "packet", "run"]


def finished(measurement: Measurement) -> list[Series]:
    """The series that have a figure. Those of an interrupted run need two rounds."""
    return [series for series in measurement.series if measurement.complete or len(series.rounds) > 1]


def per(series: Series) -> Per:
    """What the figure of a series is the time of."""
    if series.shape == OBJECT:
        return "packet"
    return "call" if series.rounds[0].slope() is not None else "run"


def whole_run(sample: Round) -> float | None:
    """The time of a round's longest run, which for the user's programs is that of a packet."""
    times = sample.times()
    return times[max(times)] if times else None


def timings(series: Series) -> Timings:
    """The figure of a series in each of its rounds."""
    return Timings.of(series.rounds, Round.slope if per(series) == "call" else whole_run)


def returned_shares(series: Series) -> dict[int, float]:
    """The share of the packets that returned each value, commonest first, if the series was fed any."""
    feeds = [sample.fed for sample in series.rounds if sample.fed]
    counts = sum((Counter(dict(fed.returned)) for fed in feeds), Counter[int]())
    total = counts.total() + sum(fed.untold for fed in feeds)
    return {value: count / total for value, count in counts.most_common()}


def quantities(measurement: Measurement) -> list[Quantity]:
    return [quantity(series) for series in finished(measurement)]


def quantity(series: Series) -> Quantity:
    """The figure of a series, with the conditions that a comparison must check."""
    depths = list(series.curves()[0])
    per_call, samples = per(series) == "call", list(timings(series).values)
    if per_call:
        conditions = [
            ("depths", _ranges([depth for depth in depths if depth] if len(depths) > 2 else depths))
        ]
    else:
        conditions = [] if series.shape == OBJECT else [("depths", str(depths[-1]))]
    if series.path and series.returned is not None:
        ended = packet_path.action(series.returned, series.program_type)
        conditions.append(("the packet's path", f"{' → '.join(series.path)} ({ended})"))
    if series.offer:
        common = sorted(value for value, share in returned_shares(series).items() if share > NOTABLE)
        returned = ", ".join(packet_path.action(value, series.program_type) for value in common)
        conditions += [("what the packets returned", returned), ("the capture", series.offer.capture)]
    if series.ssbd is not None:
        conditions.append(("SSBD", "on" if series.ssbd else "off"))
    if series.method != REPLAY:
        conditions += [(name, value) for name, value in series.machine.sysctls.items() if name in _SYSCTLS]
    reference = [sample.control_ns for sample in series.rounds if sample.control_ns]
    return Quantity(
        traced=series.traced is not None,
        kernel=series.kernel,
        label=series.offer.label if series.offer else f"{series.shape}, per {'call' if per_call else 'run'}",
        unit="ns",
        shape=series.shape,
        per_call=per_call,
        fed=series.offer is not None,
        samples=samples,
        machine=series.machine,
        method=series.method,
        conditions=tuple(conditions),
        reference_ns=reference if len(reference) == len(samples) else None,
    )


def common_depths(series: Sequence[Series], among: Collection[int] | None = None) -> list[int]:
    """The depths that all series timed. The curve is no line, so slopes over others do not compare."""
    timed = [set(one.curves()[0]) for one in series] + ([set(among)] if among else [])
    return sorted(set.intersection(*timed)) if timed else []


def at_depths(series: Series, depths: Collection[int]) -> Series:
    """The series as if only these depths had been timed."""
    if not any(depth in depths for depth in series.curves()[0]):
        raise BadInput(
            f"the {series.shape} series of {series.kernel} holds none of the depths to compare",
            "Time both sides at the same --depths.",
        )
    rounds = [
        replace(sample, batches=[batch for batch in sample.batches if batch.depth in depths])
        for sample in series.rounds
    ]
    return replace(series, rounds=rounds)


def _ranges(depths: list[int]) -> str:
    whole = len(depths) > 2 and depths[-1] - depths[0] == len(depths) - 1
    return f"{depths[0]}-{depths[-1]}" if whole else ",".join(map(str, depths))
