"""Rounds by what the SMT sibling was doing, going by how long the reference loop took."""

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from tcprof_analyze.stats.significance import Difference, difference, minus
from tcprof_core.estimates import Estimate

#: A round had the core to itself if the reference loop took at most this multiple of its least.
_ALONE = 1.1
#: It shared the core from this multiple on. A busy thread makes it about 1.5.
_SHARED = 1.3
_LEAST_ROUNDS = 4

#: The reference loop in each round. A difference of two series has one of these for each.
Loop = Sequence[float | None]


def sort(samples: Sequence[float], *loops: Loop) -> tuple[list[float], list[float]] | None:
    """The samples with the sibling idle, and with it busy. None unless there are enough of both."""
    if any(len(loop) < len(samples) or not all(loop) for loop in loops) or len(samples) < 2 * _LEAST_ROUNDS:
        return None
    rounds = [[each or 0 for each in readings] for readings in zip(*loops, strict=False)]
    # Not the very least, which one bad reading could set.
    least = sorted(map(min, rounds))[1]
    alone = [value for value, each in zip(samples, rounds, strict=False) if max(each) <= _ALONE * least]
    shared = [value for value, each in zip(samples, rounds, strict=False) if min(each) >= _SHARED * least]
    return (alone, shared) if min(len(alone), len(shared)) >= _LEAST_ROUNDS else None


def for_any_mix(mean: Estimate, samples: Sequence[float], *loops: Loop) -> Estimate:
    """The mean of `samples`, with an interval that holds however much of the time the sibling is busy.

    That share belongs to the seconds of a run and not to the code, so the next run has another.
    """
    kinds = sort(samples, *loops)
    if not kinds or not difference(*kinds).significant:
        return mean
    ends = [mean.low, mean.high, *map(statistics.fmean, kinds)]
    margin = max(abs(end - mean.value) for end in ends)
    even = Estimate(mean.value, mean.value - margin, mean.value + margin)
    # Evenness must not cost a sign that both kinds of round agree on.
    return Estimate(mean.value, min(ends), max(ends)) if even.includes_zero else even


def paired_for_any_mix(
    found: Difference, a: Sequence[float], b: Sequence[float], loop_a: Loop, loop_b: Loop
) -> Difference:
    """The same for two sides and their difference. The test, and so the verdict, is of the mix that ran."""
    return replace(
        found,
        a=for_any_mix(found.a, a, loop_a),
        b=for_any_mix(found.b, b, loop_b),
        absolute=for_any_mix(found.absolute, minus(b, a), loop_a, loop_b),
    )
