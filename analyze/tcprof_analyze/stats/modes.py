"""Whether rounds fall into separate groups, as they do where a cost depends on the placement."""

import itertools
import statistics
from collections.abc import Sequence

import msgspec
import numpy as np

#: A smaller group is a few stray rounds.
LEAST_ROUNDS, LEAST_SHARE = 3, 0.03
#: Two modes are this many of the wider one's standard deviations apart. Halves of one hump are about 3.
APART = 5
#: They also differ by this share of the larger.
MATERIAL = 0.1
_MOST_SPLITS = 3

Group = Sequence[float]


class Mode(msgspec.Struct, frozen=True):
    """The mean of a group of rounds, and how many of all rounds it holds."""

    ns: float
    rounds: int
    share: float


def find(values: Sequence[float]) -> list[Mode]:
    """Find the modes of some rounds, the lowest first. Empty unless there are two or more."""
    groups = _split(sorted(values), _MOST_SPLITS)
    while len(groups) > 1:
        least, index = min((_separation(*pair), n) for n, pair in enumerate(itertools.pairwise(groups)))
        if least >= 1:
            break
        groups[index : index + 2] = [[*groups[index], *groups[index + 1]]]
    groups = [group for group in groups if len(group) >= max(LEAST_ROUNDS, LEAST_SHARE * len(values))]
    modes = [Mode(statistics.fmean(group), len(group), len(group) / len(values)) for group in groups]
    return modes if len(modes) > 1 else []


def _split(ordered: Group, times: int) -> list[Group]:
    """Cut where the variance between the two parts is greatest (Otsu's method), and so again in each."""
    if not times or len(ordered) < 2:
        return [ordered]
    below = np.arange(1, len(ordered))
    excess = np.cumsum(np.array(ordered) - statistics.fmean(ordered))[:-1]
    cut = 1 + int(np.argmax(excess**2 / (below * (len(ordered) - below))))
    return [*_split(ordered[:cut], times - 1), *_split(ordered[cut:], times - 1)]


def _separation(low: Group, high: Group) -> float:
    """How far apart two groups are. From 1 on, they are two modes."""
    means = statistics.fmean(low), statistics.fmean(high)
    spread = max(float(np.std(low)), float(np.std(high)))
    needed = max(APART * spread, MATERIAL * max(map(abs, means)))
    return (means[1] - means[0]) / needed if needed else 0
