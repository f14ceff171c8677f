"""Values with 95% intervals."""

import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

import msgspec

#: How many blocks of neighbouring rounds an interval rests on.
BLOCKS = 8
#: The relative half-width of an interval beyond which more rounds are not worth their time.
PRECISION = 0.005
#: No question counts as answered before so many rounds. They miss a mode that takes one round in ten
#: only 3% of the time.
FIRST_LOOK = 32
#: Each later look comes after this many times the rounds of the one before.
LOOK_GROWTH = 1.4
#: Sampling ends early only on an answer that holds with its interval so much wider, which is about 99.5%.
#: Ending once the 95% interval itself looks good would favour the runs in which it is off by chance.
CERTAINTY = 1.6

#: Blocks whose variance is this many times what their rounds account for show that the machine drifted.
_DRIFTING = 2
#: The Edgeworth expansion of Student's statistic gives about 1. Simulation shows half to be enough, since
#: the samples that miss a long tail are the ones that look most skewed.
_SKEW_WEIGHT = 0.5


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float

    @property
    def includes_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def margin(self) -> float:
        """Half of the interval's width."""
        return (self.high - self.low) / 2

    def scaled(self, factor: float) -> "Estimate":
        low, high = sorted((self.low * factor, self.high * factor))
        return Estimate(self.value * factor, low, high)

    def spanning(self, other: "Estimate") -> "Estimate":
        """The same value, with an interval that holds the other's too."""
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))

    def widened(self, factor: float) -> "Estimate":
        if factor == 1:
            return self
        low, high = (self.value + (end - self.value) * factor for end in (self.low, self.high))
        return Estimate(self.value, low, high)


@functools.lru_cache
def t_quantile(degrees_of_freedom: float) -> float:
    """The multiple of a standard error that makes a two-sided 95% interval."""
    from scipy.special import stdtrit  # Slow to import, and diff-jit never needs it.

    return float(stdtrit(degrees_of_freedom, 0.975))


def _moment(samples: Sequence[float], power: int) -> float:
    mean = statistics.fmean(samples)
    return statistics.fmean([(sample - mean) ** power for sample in samples])


def _variance_of_mean(samples: Sequence[float]) -> float:
    return _moment(samples, 2) / (len(samples) - 1)


def _student_margin(samples: Sequence[float]) -> float:
    return t_quantile(len(samples) - 1) * math.sqrt(_variance_of_mean(samples))


def blocks(samples: Sequence[float], most: int = BLOCKS) -> list[float]:
    """The means of runs of neighbouring samples, which a machine's slow drift leaves less correlated."""
    count = min(len(samples), most)
    edges = [len(samples) * index // count for index in range(count + 1)] if count else []
    return [statistics.fmean(samples[start:end]) for start, end in itertools.pairwise(edges)]


def _lingering_margin(samples: Sequence[float]) -> float:
    """The margin for rounds that each keep a share of the last one's luck, and so count as fewer."""
    count, mean, variance = len(samples), statistics.fmean(samples), _moment(samples, 2)
    if count < 2 * BLOCKS or not variance:
        return 0
    kept = sum((one - mean) * (other - mean) for one, other in itertools.pairwise(samples)) / (
        count * variance
    )
    # A short series understates that share, by Kendall's (1 + 3 * kept) / count.
    kept = min(max(kept + (1 + 3 * kept) / count, 0), 1)
    independent = max(count * (1 - kept) / (1 + kept), 2)
    return t_quantile(max(independent - 1, 2)) * math.sqrt(variance / (independent - 1))


def margin_of_mean(samples: Sequence[float]) -> float:
    """The half-width of every interval, for two or more rounds in time order.

    It is Student's over blocks, but never less than over the rounds themselves: a few blocks can agree by
    luck. Where the blocks show drift, it is no less than over blocks of twice the length, and it allows for
    the correlation of neighbouring rounds. Skew beyond that of chance widens it, because such rounds have
    a tail or a mode of which they hold too few.
    """
    count, coarse = len(samples), blocks(samples)
    levels = [samples, coarse]
    if _variance_of_mean(coarse) > _DRIFTING * _variance_of_mean(samples):
        levels.append(blocks(samples, BLOCKS // 2))
    cubed_variance = _moment(samples, 2) ** 3
    skew_squared = _moment(samples, 3) ** 2 / cubed_variance if cubed_variance else 0
    widening = 1 + _SKEW_WEIGHT * max(skew_squared - 6 / count, 0) / count
    return widening * max(_lingering_margin(samples), *map(_student_margin, levels))


def drifting_mean(samples: Sequence[float]) -> Estimate:
    """The mean of two or more rounds in time order. With several modes, it weighs each by its frequency."""
    mean, margin = statistics.fmean(samples), margin_of_mean(samples)
    return Estimate(mean, mean - margin, mean + margin)


def is_precise(samples: Sequence[float]) -> bool:
    """Whether more rounds are not worth their time."""
    return len(samples) > 1 and CERTAINTY * margin_of_mean(samples) <= PRECISION * abs(
        statistics.fmean(samples)
    )


def slope(values: Mapping[int, float]) -> float | None:
    """What one more call adds, by least squares, given a value for each of two or more depths.

    Depth 0 counts only if there is no other way: a run that takes no call leaves by another path.
    """
    depths = [depth for depth in values if depth > 0]
    depths = depths if len(depths) > 1 else list(values)
    if len(depths) < 2:
        return None
    return statistics.linear_regression(depths, [values[depth] for depth in depths]).slope


def plan_rounds(
    pilot: Sequence[float], seconds_per_round: float, seconds_left: float, *, least: int = 5, most: int = 200
) -> int:
    """How many rounds to take: enough for `PRECISION`, going by a pilot's values, if there is time.

    The number is fixed before the first of them, so that an interrupted run can be resumed.
    """
    wanted: float = most
    if len(pilot) > 1 and (mean := statistics.fmean(pilot)):
        wanted = (t_quantile(len(pilot) - 1) * statistics.stdev(pilot) / (PRECISION * mean)) ** 2
    affordable = seconds_left / max(seconds_per_round, 1e-6)
    return max(least, int(min(max(wanted, 2 * BLOCKS), affordable, most)))
