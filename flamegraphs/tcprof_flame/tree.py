"""Lay folded stacks out as boxes.

Once sorted, the stacks under a frame stand together. So no tree is built, and the work is in proportion
to the frames that are wide enough to draw.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tcprof_flame.folded import INNER_SEMICOLON, Weights, aligned

#: A narrower frame is left out. Zoomed in on a tenth of the graph, it would be about a pixel wide.
NARROWEST = 1e-4
_AFTER_SEMICOLON = chr(ord(";") + 1)


class NodePosition(NamedTuple):
    """A frame at one place in the stacks."""

    name: str
    #: Its caller's name. None for the root.
    parent: str | None
    level: int
    #: The frame's left edge and width, as shares of the root's width.
    left: float
    width: float
    #: Each column's sum over the frame and all that it calls.
    amounts: dict[str, float]


class _Frame(NamedTuple):
    name: str
    #: Its stack and a semicolon, which is how the stacks of its callees begin.
    prefix: str
    #: Where the stack that ends in it stands, if there is one, and where its callees' do.
    own: slice
    callees: slice


def _between(sums: Sequence[float], frame: _Frame) -> float:
    own, callees = frame.own, frame.callees
    amount: float = sums[own.stop] - sums[own.start] + sums[callees.stop] - sums[callees.start]
    return amount


class _SortedStacks:
    def __init__(self, columns: Mapping[str, Weights]) -> None:
        self.stacks, weights = aligned(list(columns.values()))
        self.columns = dict(zip(columns, weights, strict=True))
        self.sums = {key: [0, *itertools.accumulate(column)] for key, column in self.columns.items()}
        self.before = next(iter(self.sums.values()))

    def share(self, frame: _Frame) -> float:
        return _between(self.before, frame) / self.before[-1] if self.before[-1] else 0

    def amounts(self, frame: _Frame) -> dict[str, float]:
        """Sum each column over a frame. Running sums are used only for whole numbers, being exact there."""
        return {
            key: _between(sums, frame)
            if isinstance(sums[-1], int)
            else sum(self.columns[key][frame.own]) + sum(self.columns[key][frame.callees])
            for key, sums in self.sums.items()
        }

    def callees(self, frame: _Frame) -> Iterator[_Frame]:
        """Yield every callee wide enough to draw. Its own stack or its callees' are wider than one step."""
        stacks, before, (low, high) = self.stacks, self.before, (frame.callees.start, frame.callees.stop)
        step, at, skip = before[-1] * NARROWEST / 2.01, low, len(frame.prefix)
        seen = set()
        while at < high and (at := max(at, bisect_right(before, before[at] + step, at, high + 1) - 1)) < high:
            name, has_callees, _ = stacks[at][skip:].partition(";")
            path = frame.prefix + name
            own = bisect_left(stacks, path, low, high)
            first = bisect_left(stacks, path + ";", own, high)
            end = bisect_left(stacks, path + _AFTER_SEMICOLON, first, high)
            if name not in seen:
                seen.add(name)
                shown = name.replace(INNER_SEMICOLON, ";")
                yield _Frame(shown, path + ";", slice(own, own + (stacks[own] == path)), slice(first, end))
            at = end if has_callees else at + 1


def lay_out(columns: Mapping[str, Weights], order: Sequence[str] = ()) -> Iterator[NodePosition]:
    """Yield parents before their children. Siblings named in `order` come first, and the rest by name.

    The first column gives the widths.
    """
    rank = {name: index for index, name in enumerate(order)}
    stacks = _SortedStacks(columns)
    root = _Frame("all", "", slice(0, 0), slice(0, len(stacks.stacks)))
    waiting = [(root, NodePosition(root.name, None, 0, 0, 1, stacks.amounts(root)))]
    while waiting:
        frame, place = waiting.pop()
        yield place
        left = place.left
        for callee in sorted(
            stacks.callees(frame), key=lambda callee: (rank.get(callee.name, len(rank)), callee.name)
        ):
            if (width := stacks.share(callee)) >= NARROWEST:
                amounts = stacks.amounts(callee)
                waiting.append(
                    (callee, NodePosition(callee.name, frame.name, place.level + 1, left, width, amounts))
                )
                left += width
