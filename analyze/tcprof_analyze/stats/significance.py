"""Whether two sets of rounds differ. Every comparison of two timings rests on `difference`.

The samples of each test and interval are blocks of neighbouring rounds, and each variance is raised to
what `estimates.margin_of_mean` allows for.
"""

import math
import statistics
from collections.abc import Sequence

import msgspec

from tcprof_core import estimates
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

ALPHA = 0.05


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """The two intervals and `p` are one test: both exclude zero exactly when `p` is under `ALPHA`."""

    a: Estimate
    b: Estimate
    #: b - a.
    absolute: Estimate
    #: The same as a share of the size of a. None where a cannot be told from zero.
    relative: Estimate | None
    p: float

    @property
    def significant(self) -> bool:
        return not self.absolute.includes_zero


def minus(left: Sequence[float], right: Sequence[float]) -> list[float]:
    return [one - other for one, other in zip(left, right, strict=True)]


def difference(a: Sequence[float], b: Sequence[float], *, paired: bool = False) -> Difference:
    """How `b` differs from `a`, by Welch's test. Each holds one value a round, in time order.

    If each round of `b` was taken beside that of `a`, they are `paired`, and it is Student's paired test.
    """
    from scipy.special import stdtr

    if min(len(a), len(b)) < 2:
        raise BadInput(
            f"{len(a)} rounds against {len(b)} cannot be tested: each side needs at least 2",
            "Measure for longer.",
        )
    mean_a, mean_b = estimates.drifting_mean(a), estimates.drifting_mean(b)
    gap, of_a = mean_b.value - mean_a.value, _variance(a)
    freedom: float = _freedom(a)
    if paired:
        gaps = minus(b, a)
        variance = _variance(gaps)
        shared = _correlation(gaps, a) * math.sqrt(variance * of_a)
    else:
        of_b = _variance(b)
        variance, shared = of_a + of_b, -of_a
        if variance:
            freedom = 1 / ((of_a / variance) ** 2 / _freedom(a) + (of_b / variance) ** 2 / _freedom(b))
    error, t = math.sqrt(variance), estimates.t_quantile(freedom)
    share = None if mean_a.includes_zero else _fieller(gap, mean_a.value, (variance, shared, of_a), t)
    return Difference(
        a=mean_a,
        b=mean_b,
        absolute=Estimate(gap, gap - t * error, gap + t * error),
        relative=share and share.scaled(math.copysign(1, mean_a.value)),
        p=2 * float(stdtr(freedom, -abs(gap) / error)) if error else float(gap == 0),
    )


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate | None:
    """The ratio of the means of paired rounds. None if the lower mean may be zero."""
    top, bottom = statistics.fmean(above), statistics.fmean(below)
    if not bottom:
        return None
    # What the ratio leaves of each round holds its uncertainty, even where the two vary together.
    value = top / bottom
    left = [one - value * other for one, other in zip(above, below, strict=True)]
    of_left, of_bottom = _variance(left), _variance(below)
    spread = of_left, _correlation(left, below) * math.sqrt(of_left * of_bottom), of_bottom
    around = _fieller(0, bottom, spread, estimates.t_quantile(_freedom(below)))
    return around and Estimate(value, value + around.low, value + around.high)


def mann_whitney(a: Sequence[float], b: Sequence[float]) -> float | None:
    """The rank test's p. None where there are so few rounds that no order of them could be significant."""
    from scipy.stats import mannwhitneyu

    a, b = estimates.blocks(a), estimates.blocks(b)
    if 2 / math.comb(len(a) + len(b), len(a)) >= ALPHA:
        return None
    return 1.0 if len({*a, *b}) == 1 else float(mannwhitneyu(a, b).pvalue)


def _freedom(rounds: Sequence[float]) -> int:
    return len(estimates.blocks(rounds)) - 1


def _variance(rounds: Sequence[float]) -> float:
    """The variance of the mean of some rounds."""
    return (estimates.margin_of_mean(rounds) / estimates.t_quantile(_freedom(rounds))) ** 2


def _correlation(a: Sequence[float], b: Sequence[float]) -> float:
    try:
        return statistics.correlation(estimates.blocks(a), estimates.blocks(b))
    except statistics.StatisticsError:  # One of them is constant.
        return 0


def _fieller(top: float, bottom: float, spread: tuple[float, float, float], t: float) -> Estimate | None:
    """Fieller's interval of a ratio. `spread` is the top's variance, the covariance, and the bottom's."""
    of_top, shared, of_bottom = (t**2 * variance for variance in spread)
    # The interval holds each r for which top - r * bottom cannot be told from zero: a quadratic in r.
    square, half = bottom**2 - of_bottom, top * bottom - shared
    if square <= 0:
        return None
    root = math.sqrt(max(half**2 - square * (top**2 - of_top), 0))
    value = top / bottom
    return Estimate(value, min((half - root) / square, value), max((half + root) / square, value))
