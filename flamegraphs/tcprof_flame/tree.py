"""Stacks merged into a tree, and laid out as boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

#: A narrower frame is left out. Zoomed in on a tenth of the graph, it would be about a pixel wide.
NARROWEST = 1e-4


@dataclass(slots=True)
class Node:
    """A frame at one place in the stacks. Its amounts include all that it calls."""

    name: str
    width: float = 0
    #: By whatever key the graph uses: an event, or a side of a difference.
    weights: dict[str, float] = field(default_factory=dict)
    samples: Counter[str] = field(default_factory=Counter)
    children: dict[str, "Node"] = field(default_factory=dict)

    def add(self, frames: Sequence[str], key: str, *, weight: float, samples: int, width: float) -> None:
        path = [self]
        for name in frames:
            children = path[-1].children
            path.append(children.get(name) or children.setdefault(name, Node(name)))
        for node in path:
            node.width += width
            node.weights[key] = node.weights.get(key, 0) + weight
            node.samples[key] += samples


@dataclass(frozen=True)
class NodePosition:
    node: Node
    parent: Node | None
    level: int
    #: As shares of the root's width.
    left: float
    width: float


def lay_out(root: Node, order: Sequence[str] = ()) -> Iterator[NodePosition]:
    """Parents before their children. Those named in `order` come first, and the rest by name."""
    rank = {name: index for index, name in enumerate(order)}
    waiting = [NodePosition(root, None, 0, 0, 1)]
    while waiting:
        place = waiting.pop()
        yield place
        left = place.left
        for name in sorted(place.node.children, key=lambda name: (rank.get(name, len(rank)), name)):
            child = place.node.children[name]
            width = child.width / root.width if root.width else 0
            if width >= NARROWEST:
                waiting.append(NodePosition(child, place.node, place.level + 1, left, width))
            left += width
