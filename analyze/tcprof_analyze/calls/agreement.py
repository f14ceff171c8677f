"""How closely a replay agrees with the same code timed in its kernel."""

import msgspec

from tcprof_analyze.stats.timings import Timings, change
from tcprof_core.documents.measurement import Measurement, Round, Series
from tcprof_core.estimates import Estimate


class Agreement(msgspec.Struct, kw_only=True):
    shape: str
    kernel_ns: Estimate
    replay_ns: Estimate
    #: Replay's excess over the kernel's time per call, as a share of it. None if that time may be zero.
    error: Estimate | None


def agreement(in_kernel: Series, replayed: Series) -> Agreement:
    """Compare two series whose rounds were taken turn about."""
    compared = change(*(Timings.of(side.rounds, Round.slope) for side in (in_kernel, replayed)), paired=True)
    return Agreement(
        shape=replayed.shape, kernel_ns=compared.a, replay_ns=compared.b, error=compared.relative
    )


def agreements(validated: Measurement) -> list[Agreement]:
    """Compare each series from the kernel with its replay, which follows it in the measurement."""
    return list(map(agreement, validated.series[::2], validated.series[1::2]))
