"""Which packets to step, and which other packets each of them then stands for.

Packets that have one count and one return value are of one kind. A stepped packet stands for its kind, and
for packets that return the same and take slightly more, as far as its own instructions go.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tcprof_core.documents.trace import INSTRUCTION_LIMIT, RUN_LIMIT
from tcprof_profile.trace.counting import Column

#: How many times a stepped packet's count another may take, for that one to stand for it.
REACH = 1.05
#: The steps that may go to packets that none stands for yet, and the steps that may go to the rest.
_NEEDED_STEPS, _SPARE_STEPS = 300_000, 40_000
#: The share of all instructions that a packet must explain to be needed.
_LEAST_GAIN = 0.01


def _within_reach(ticks: Column, returned: Column, stepped_ticks: int, value: int) -> NDArray[np.bool_]:
    is_within: NDArray[np.bool_] = (
        (returned == value) & (stepped_ticks <= ticks) & (ticks <= int(stepped_ticks * REACH))
    )
    return is_within


def choose(ticks: Column, returned: Column, limit: int) -> list[int]:
    """Give the positions of the packets to step, in order. None has more than `limit` ticks.

    First comes the kind that explains most, then the longest, and then again and again the one that
    explains most of the rest. Steps that are left over go to the commonest kinds that are not stepped,
    where a gate may find a lock. Under a replay's lower limit that stops once little is unexplained, since
    each run adds to the time of every round.
    """
    keys, firsts, sizes = np.unique(returned << 31 | ticks, return_index=True, return_counts=True)
    ticks, returned = ticks[firsts], returned[firsts]
    reach_ends = np.searchsorted(keys, returned << 31 | (ticks * REACH).astype(np.int64), side="right")
    unexplained, chosen = sizes.copy(), list[int]()
    while len(chosen) < RUN_LIMIT:
        before = np.concatenate([[0], unexplained.cumsum()])
        gains = (before[reach_ends] - before[:-1]) * np.maximum(ticks, 1) * (ticks <= limit)
        if len(chosen) == 1 and unexplained[longest := np.argmax(ticks * (ticks <= limit))]:
            gains *= (np.arange(len(keys)) <= longest) & (longest < reach_ends)
        elif chosen:
            gains *= (ticks <= _NEEDED_STEPS - ticks[chosen].sum()) & (gains >= _LEAST_GAIN * (sizes @ ticks))
        if not gains.any():
            break
        chosen.append(kind := int(gains.argmax()))
        unexplained[kind : reach_ends[kind]] = 0
    spare = _SPARE_STEPS
    for kind in np.argsort(-sizes, kind="stable")[: 2 * RUN_LIMIT].tolist():
        standing = stand_ins(ticks, returned, chosen)
        explained = sizes @ np.where(standing < 0, 0, ticks[chosen][standing]) if chosen else 0
        if limit < INSTRUCTION_LIMIT and explained >= (1 - _LEAST_GAIN) * (sizes @ ticks):
            break
        if kind not in chosen and len(chosen) < RUN_LIMIT and ticks[kind] <= min(spare, limit):
            chosen.append(kind)
            spare -= ticks[kind]
    return sorted(firsts[chosen].tolist())


def stand_ins(ticks: Column, returned: Column, stepped: Sequence[int]) -> Column:
    """For each packet, say which of the stepped positions stands for it, by its index there, or else -1."""
    standing = np.full(len(ticks), -1)
    for index in sorted(range(len(stepped)), key=lambda index: ticks[stepped[index]]):
        at = stepped[index]
        standing[_within_reach(ticks, returned, ticks[at], returned[at])] = index
    standing[list(stepped)] = range(len(stepped))
    return standing
