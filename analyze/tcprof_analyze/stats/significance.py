"""Whether two sets of rounds differ."""

import math
import statistics
from collections.abc import Sequence

import msgspec

from tcprof_core import estimates
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

ALPHA = 0.05


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    a: Estimate
    b: Estimate
    #: b - a, with Welch's interval.
    absolute: Estimate
    #: The same as a share of a. None where a cannot be told from zero.
    relative: Estimate | None
    welch_p: float
    #: None where there are so few rounds that no order of them could be significant.
    mann_whitney_p: float | None

    @property
    def significant(self) -> bool:
        """Whether the interval excludes zero, and the rank test, if it could run, agrees."""
        return self.welch_p < ALPHA and (self.mann_whitney_p is None or self.mann_whitney_p < ALPHA)


def difference(a: Sequence[float], b: Sequence[float]) -> Difference:
    """How `b` differs from `a`. Each holds one value a round, in time order.

    Both tests take blocks of neighbouring rounds for their samples, as the intervals do.
    """
    from scipy.special import stdtr

    if min(len(a), len(b)) < 2:
        raise BadInput(
            f"{len(a)} rounds against {len(b)} cannot be tested: each side needs at least 2",
            "Measure for longer.",
        )
    mean_a, mean_b = estimates.drifting_mean(a), estimates.drifting_mean(b)
    blocks_a, blocks_b = estimates.blocks(a), estimates.blocks(b)
    gap = mean_b.value - mean_a.value
    error, freedom = _welch(blocks_a, blocks_b)
    relative = None
    if not mean_a.includes_zero:
        # The error of b - ratio * a, over a, is that of the ratio, to first order.
        ratio = mean_b.value / mean_a.value
        scaled = _interval(gap, *_welch([value * ratio for value in blocks_a], blocks_b))
        relative = scaled.scaled(1 / abs(mean_a.value))
    return Difference(
        a=mean_a,
        b=mean_b,
        absolute=_interval(gap, error, freedom),
        relative=relative,
        welch_p=2 * float(stdtr(freedom, -abs(gap) / error)) if error else float(gap == 0),
        mann_whitney_p=_mann_whitney(blocks_a, blocks_b),
    )


def paired_change(a: Sequence[float], b: Sequence[float]) -> Estimate:
    """b - a as a share of a, which is not zero, where each round of `b` was taken beside that of `a`."""
    mean = statistics.fmean(a)
    ratio = statistics.fmean(b) / mean
    margin = estimates.drifting_mean([two - ratio * one for one, two in zip(a, b, strict=True)]).margin
    gap = (ratio - 1) * mean
    return Estimate(gap, gap - margin, gap + margin).scaled(1 / abs(mean))


def _welch(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """The standard error of the difference of two means, and its degrees of freedom."""
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in (a, b)]
    total = sum(variance for variance, _ in parts)
    if not total:
        return 0.0, 1.0
    return math.sqrt(total), 1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts)


def _interval(value: float, error: float, freedom: float) -> Estimate:
    margin = estimates.t_quantile(freedom) * error
    return Estimate(value, value - margin, value + margin)


def _mann_whitney(a: Sequence[float], b: Sequence[float]) -> float | None:
    from scipy.stats import mannwhitneyu

    if 2 / math.comb(len(a) + len(b), len(a)) >= ALPHA:
        return None
    return 1.0 if len({*a, *b}) == 1 else float(mannwhitneyu(a, b).pvalue)
