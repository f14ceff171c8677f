"""How the time of a packet, and its change from one side to the other, divides among functions or maps."""

import math
from collections.abc import Sequence

import msgspec

from tcprof_core.documents.experiment import FunctionWork
from tcprof_core.estimates import Estimate

_NORMAL_95 = 1.96


class Part(msgspec.Struct, kw_only=True):
    """A function's or a map's own part of a packet on each side. Times are sampled, and None without perf."""

    name: str
    instructions: list[int]
    ns: list[float] | None = None
    #: B minus a. Its interval is that of the sampling alone, on one placement.
    change_ns: Estimate | None = None


def divide(sides: Sequence[Sequence[FunctionWork]], packet_ns: Sequence[float]) -> list[Part]:
    """Divide each side's time as its samples are. The largest change comes first, or the largest part."""
    tables = [{work.name: work for work in side} for side in sides]
    totals = [sum(work.samples for work in side) for side in sides]
    parts = []
    for name in dict.fromkeys(name for table in tables for name in table):
        works = [table.get(name) or FunctionWork(name, 0) for table in tables]
        part = Part(name=name, instructions=[work.instructions for work in works])
        if all(totals):
            sample_ns = [ns / total for ns, total in zip(packet_ns, totals, strict=True)]
            part.ns = [work.samples * ns for work, ns in zip(works, sample_ns, strict=True)]
            # A count of samples varies by its square root.
            margin = _NORMAL_95 * math.sqrt(sum(own * ns for own, ns in zip(part.ns, sample_ns, strict=True)))
            change = part.ns[-1] - part.ns[0]
            part.change_ns = Estimate(change, change - margin, change + margin) if len(sides) > 1 else None
        parts.append(part)

    def size(part: Part) -> float:
        values = part.ns or part.instructions
        return abs(values[-1] - values[0]) if len(values) > 1 else values[0]

    return sorted(parts, key=lambda part: (-size(part), part.name))
