"""Whether 95% intervals hold the truth on awkward rounds, also when sampling ends on a look at them."""

import math
import statistics

import numpy as np
import pytest

from tcprof_analyze.stats import modes
from tcprof_analyze.stats.significance import difference, ratio
from tcprof_core import estimates

RUNS = 500


def drifting(random, count, memory=None):
    """By default, the machine's speed lingers for about an eighth of the rounds."""
    memory = memory or math.exp(-8 / count)
    steps = random.normal(0, (1 - memory**2) ** 0.5, count)
    steps[0] = random.normal()
    for index in range(1, count):
        steps[index] += memory * steps[index - 1]
    return 1 + 0.1 * steps


def mixture(costs, shares):
    def draw(random, count):
        return random.choice(costs, count, p=shares) * random.normal(1, 0.03, count) / np.dot(costs, shares)

    return draw


#: Each has a mean of 1. The three modes span what placement does to 6.12's direct call on Zen 1.
KINDS = {
    "skewed": lambda random, count: random.lognormal(-0.18, 0.6, count),
    "drifting": drifting,
    "three modes": mixture([5.7, 11, 26], [0.6, 0.28, 0.12]),
    "a rare mode": mixture([6, 26], [0.9, 0.1]),
}


def coverage(make, truth):
    random = np.random.default_rng(15)
    found = [make(random) for _ in range(RUNS)]
    # A ratio that is unbounded claims nothing.
    return statistics.fmean(each is None or each.low <= truth <= each.high for each in found)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [estimates.FIRST_LOOK, 200])
def test_a_mean(kind, count):
    assert (
        0.93
        <= coverage(lambda random: estimates.drifting_mean(KINDS[kind](random, count).tolist()), 1)
        < 0.995
    )


def sides(random, kind, count, costs=(3, 10)):
    """The machine's drift falls on both, and each has the luck of its own placement."""
    speed = drifting(random, count, 0.97)
    return [
        (
            cost
            * speed
            * (KINDS[kind](random, count) if kind != "drifting" else random.normal(1, 0.02, count))
        ).tolist()
        for cost in costs
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_share_of_the_gap(kind):
    def share(random):
        a, b, edited = map(np.array, sides(random, kind, 48, (3, 10, 4.4)))
        return ratio((b - edited).tolist(), (b - a).tolist())

    assert coverage(share, 0.8) >= 0.93


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", [0.05, 0.4])
def test_a_change_when_sampling_ends_at_the_first_verdict(kind, change):
    """The limit is 5%. A true change right on it is the worst case for looking more than once."""

    def sampled(random):
        a, b = sides(random, kind, 124, (10, 10 * (1 + change)))
        count = estimates.FIRST_LOOK
        while True:
            found = difference(a[:count], b[:count], paired=True).relative
            wide = found and found.widened(estimates.CERTAINTY)
            if count >= len(a) or (wide and not wide.low <= 0.05 <= wide.high):
                return found
            count = math.ceil(count * estimates.LOOK_GROWTH)

    assert coverage(sampled, change) >= 0.93


def test_modes_are_found_where_they_are_and_nowhere_else():
    random = np.random.default_rng(2)
    found = modes.find((KINDS["three modes"](random, 300) * 9.62).tolist())
    assert [each.ns for each in found] == pytest.approx([5.7, 11, 26], rel=0.02)
    assert [each.share for each in found] == pytest.approx([0.6, 0.28, 0.12], abs=0.06)
    for kind in "skewed", "drifting":
        assert (
            statistics.fmean(bool(modes.find(KINDS[kind](random, 100).tolist())) for _ in range(100)) < 0.05
        )
    assert modes.find([7.0] * 20) == modes.find([7.0] * 20 + [70]) == modes.find([]) == []
