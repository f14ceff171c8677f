"""The interval of a timed figure. Every screen, file and plot gets it from `Timings.estimate`.

A figure depends on how much of the time the SMT sibling was busy. That share belongs to the seconds of a
run and not to the code, so the next run has another, and the interval must hold for any share.
"""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tcprof_analyze.stats.significance import Difference, difference, minus, ratio
from tcprof_core.documents.measurement import Round
from tcprof_core.estimates import Estimate, drifting_mean

#: A round had the core to itself if the reference loop took at most this multiple of its least.
_ALONE = 1.1
#: It shared the core from this multiple on. A busy thread makes it about 1.5.
_SHARED = 1.3
_LEAST_ROUNDS = 4

#: The time of the reference loop in each round, which tells what the sibling was doing.
Loop = Sequence[float | None]


@dataclass(frozen=True)
class Timings:
    """A figure's value in each round, in time order."""

    values: Sequence[float]
    #: One for each series that went into the figure. A difference has two.
    loops: Sequence[Loop]

    @classmethod
    def of(cls, rounds: Iterable[Round], figure: Callable[[Round], float | None]) -> "Timings":
        """Take a figure from each round that has it."""
        known = [(value, sample.control_ns) for sample in rounds if (value := figure(sample)) is not None]
        return cls([value for value, _ in known], [[loop for _, loop in known]])

    def __len__(self) -> int:
        return len(self.values)

    def __sub__(self, other: "Timings") -> "Timings":
        """Subtract round by round, over the rounds that both took."""
        left, right = self.first(len(other)), other.first(len(self))
        return Timings(minus(left.values, right.values), [*left.loops, *right.loops])

    def first(self, count: int) -> "Timings":
        return Timings(self.values[:count], [loop[:count] for loop in self.loops])

    def beside(self, values: Sequence[float]) -> "Timings":
        """Another figure of the same rounds, or of the first of them, which met the same sibling."""
        return Timings(values, self.first(len(values)).loops)

    def scaled(self, factor: float) -> "Timings":
        return Timings([value * factor for value in self.values], self.loops)

    def drift_since(self, count: int) -> float:
        """The mean of all rounds over that of the first `count`. It scales what was timed in those alone."""
        earlier = statistics.fmean(self.values[:count])
        return statistics.fmean(self.values) / earlier if earlier > 0 else 1

    def estimate(self, certainty: float = 1) -> Estimate:
        """The mean, with an interval that holds the mean with the sibling idle and that with it busy.

        `certainty` widens only the part of the interval that more rounds would narrow.
        """
        mean = drifting_mean(self.values).widened(certainty)
        kinds = self.by_sibling()
        if not kinds or not difference(*kinds).significant:
            return mean
        ends = [mean.low, mean.high, *map(statistics.fmean, kinds)]
        margin = max(abs(end - mean.value) for end in ends)
        even = Estimate(mean.value, mean.value - margin, mean.value + margin)
        uneven = Estimate(mean.value, min(ends), max(ends))
        # Evenness must not cost a sign that both kinds of round agree on.
        return even if even.includes_zero == uneven.includes_zero else uneven

    def share_of(self, whole: "Timings") -> Estimate | None:
        """The ratio to `whole`, over the rounds that both took. The sibling slows both about alike."""
        return ratio(self.values[: len(whole)], whole.values[: len(self)])

    def by_sibling(self) -> tuple[list[float], list[float]] | None:
        """The values with the sibling idle, and those with it busy. None unless there are enough of both."""
        known = self.loops and all(len(loop) == len(self) and all(loop) for loop in self.loops)
        if not known or len(self) < 2 * _LEAST_ROUNDS:
            return None
        readings = [[ns or 0 for ns in of_round] for of_round in zip(*self.loops, strict=True)]
        # Not the very least, which one bad reading could set.
        least = sorted(map(min, readings))[1]
        rounds = list(zip(self.values, readings, strict=True))
        alone = [value for value, loops in rounds if max(loops) <= _ALONE * least]
        shared = [value for value, loops in rounds if min(loops) >= _SHARED * least]
        return (alone, shared) if min(len(alone), len(shared)) >= _LEAST_ROUNDS else None


def change(a: Timings, b: Timings, *, paired: bool) -> Difference:
    """Compare two figures, as b minus a. They are `paired` if their rounds were taken side by side.

    `p` is of the rounds as they ran. The intervals also allow for the sibling, and so decide.
    """
    if not paired:
        return replace(difference(a.values, b.values), a=a.estimate(), b=b.estimate())
    tested = difference(a.values[: len(b)], b.values[: len(a)], paired=True)
    absolute, relative = (b - a).estimate(), tested.relative
    if relative and absolute.includes_zero and not relative.includes_zero:
        relative = relative.spanning(absolute.scaled(1 / abs(tested.a.value)))
    return Difference(a=a.estimate(), b=b.estimate(), absolute=absolute, relative=relative, p=tested.p)
