"""Estimate means over rounds, for the summaries of `xdp` and `egress`."""

import math
from collections.abc import Sequence

from tcprof_core import estimates
from tcprof_core.estimates import Estimate


def mean(samples: Sequence[float]) -> Estimate:
    """Estimate the mean over rounds. One round, as Ctrl-C may leave, has no bounds: they are null in JSON."""
    if len(samples) == 1:
        return Estimate(samples[0], -math.inf, math.inf)
    return estimates.drifting_mean(samples)


def mean_or_none(samples: Sequence[float]) -> Estimate | None:
    return mean(samples) if samples else None


def is_bounded(estimate: Estimate) -> bool:
    return math.isfinite(estimate.margin)
