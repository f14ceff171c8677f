"""How closely a replay agrees with the same code timed in its kernel."""

import msgspec

from tcprof_analyze.stats.significance import difference
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.estimates import Estimate


class Agreement(msgspec.Struct, kw_only=True):
    shape: str
    kernel_ns: Estimate
    replay_ns: Estimate
    #: Replay's excess over the kernel's time per call, as a share of it. None if that time may be zero.
    error: Estimate | None


def agreement(in_kernel: Series, replayed: Series) -> Agreement:
    """Of two series whose rounds were taken turn about."""
    found = difference(in_kernel.slopes(), replayed.slopes(), paired=True)
    return Agreement(shape=replayed.shape, kernel_ns=found.a, replay_ns=found.b, error=found.relative)


def agreements(validated: Measurement) -> list[Agreement]:
    """Of a measurement in which each series from the kernel is followed by its replay."""
    return list(map(agreement, validated.series[::2], validated.series[1::2]))
