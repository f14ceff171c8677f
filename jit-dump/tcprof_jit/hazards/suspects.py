"""The hazards that some code shows."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcprof_jit.hazards import emulation, known
from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.hazard import Hazard
from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.trace import Trace

_STATIC_CALLS = 5


def _known() -> Iterator[Hazard]:
    for module in pkgutil.iter_modules(known.__path__, f"{known.__name__}."):
        members = vars(importlib.import_module(module.name)).values()
        yield from (member for member in members if isinstance(member, Hazard))


HAZARDS = {hazard.name: hazard for hazard in sorted(_known(), key=lambda hazard: hazard.order)}


def find(flow: Dataflow, other: Trace) -> dict[Hazard, list[int]]:
    """Return the steps that each hazard implicates. Both traces must be of two or more calls."""
    return {hazard: steps for hazard in HAZARDS.values() if (steps := hazard.rule(flow, other))}


class Mark(NamedTuple):
    hazard: str
    #: Indexes into the path's steps.
    steps: Sequence[int]
    reason: str


def on_path(path: CallPath, other: CallPath | None = None) -> list[Mark]:
    """Find the suspects in one call without running it. Given `other`, include what this path adds to it."""
    traced = emulation.repeat(path, _STATIC_CALLS)
    return _marks(*traced, emulation.repeat(other, _STATIC_CALLS)[0] if other else traced[0])


def on_both(a: CallPath, b: CallPath) -> tuple[list[Mark], list[Mark]]:
    """Find the suspects in each of two paths, as `on_path` does against the other."""
    left, right = (emulation.repeat(path, _STATIC_CALLS) for path in (a, b))
    return _marks(*left, right[0]), _marks(*right, left[0])


def _marks(trace: Trace, origins: Sequence[int], other: Trace) -> list[Mark]:
    return [
        Mark(hazard.name, sorted({origins[index] for index in steps}), hazard.why)
        for hazard, steps in find(Dataflow(trace), other).items()
    ]
