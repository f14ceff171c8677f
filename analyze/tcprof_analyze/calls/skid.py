"""Undoing skid on a known path.

An interrupt waits for the oldest instruction to retire, and saves the address of the next one. So the
time that a sample stands for was spent on the instruction that ran before its address.
"""

import itertools
from collections import Counter
from collections.abc import Sequence


class Predecessors:
    """What runs just before each instruction of a path, which is the addresses of one run in order."""

    def __init__(self, path: Sequence[int]) -> None:
        self._before: dict[int, Counter[int]] = {}
        for (before, address), count in Counter(itertools.pairwise(path)).items():
            self._before.setdefault(address, Counter())[before] = count

    def charge(self, address: int, samples: int) -> dict[int, int]:
        """Charge the samples at an address to what ran before it. Off the path they stay where they are.

        Where paths join, they are divided by how often each way is taken, and none is lost to rounding.
        """
        ways = self._before.get(address, {address: 1})
        total = sum(ways.values())
        edges = [0, *(round(samples * so_far / total) for so_far in itertools.accumulate(ways.values()))]
        shares = zip(ways, itertools.pairwise(edges), strict=True)
        return {before: end - start for before, (start, end) in shares if end > start}
