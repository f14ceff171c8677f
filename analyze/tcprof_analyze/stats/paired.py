"""Estimates from samples that were taken side by side, one of each in every round."""

import math
import statistics
from collections.abc import Sequence

from tcprof_core import estimates
from tcprof_core.estimates import Estimate


def minus(left: Sequence[float], right: Sequence[float]) -> list[float]:
    return [one - other for one, other in zip(left, right, strict=True)]


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate | None:
    """The ratio of two means, with Fieller's interval. None if the lower mean may be zero."""
    tops, bottoms = estimates.blocks(above), estimates.blocks(below)
    top, bottom = statistics.fmean(above), statistics.fmean(below)
    scale = estimates.t_quantile(len(tops) - 1) ** 2 / len(tops)
    # The interval holds each r for which top - r * bottom cannot be told from zero: a quadratic in r.
    square = bottom**2 - scale * statistics.variance(bottoms)
    if square <= 0:
        return None
    half = top * bottom - scale * statistics.covariance(tops, bottoms)
    root = math.sqrt(max(half**2 - square * (top**2 - scale * statistics.variance(tops)), 0))
    value = top / bottom
    return Estimate(value, min((half - root) / square, value), max((half + root) / square, value))
