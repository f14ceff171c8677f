"""Timing a proven chain: a fresh process and placement for each round, and its depths in random order."""

import itertools
import os
import random
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from tcprof_core import topology
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.sandbox import confinement, harness, placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions, Event
from tcprof_profile.replay.sandbox.harness import HarnessReply, Snapshot
from tcprof_profile.replay.sandbox.memory import Memory, SharedMemory
from tcprof_profile.replay.sandbox.placement import Placement
from tcprof_profile.replay.sandbox.process import Sandbox, SetupFailed
from tcprof_profile.rounds import Instrument, Turn

HARDWARE_EVENTS = (
    Event("cycles", 0, 0),
    Event("instructions", 0, 1),
    Event("branches", 0, 4),
    Event("branch_misses", 0, 5),
)
#: Far shorter than a timer tick, so that most batches see no interrupt.
BATCH_NS = 50_000
LEAST_ROUNDS = 8
_WARM_UP, _KEPT = 1, 3
_MOST_REDOS = 50
_RECORDED_EVERY = 4


#: Raises unless a request at this depth ended well.
ReportCheck = Callable[[int, HarnessReply], None]


class Startable(Protocol):
    def start(self, conditions: Conditions) -> AbstractContextManager[Sandbox[SharedMemory]]: ...


@dataclass
class Subject(Instrument[Round]):
    """One chain to be timed, and its rounds so far."""

    proven: Proven
    depths: Sequence[int]
    conditions: Conditions
    rounds: list[Round] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.awake_cpu = self.conditions.cpu_id
        self._stopwatch = Stopwatch(self.conditions, partial(proof.check_report, self.proven.chain))

    @property
    def kept(self) -> list[list[Round]]:
        return [self.rounds]

    def headline(self, taken: Round) -> float | None:
        return taken.slope()

    def _place(self, turn: Turn) -> Placement | None:
        """By the turn's seed, so that like chains get like placements."""
        return placement.shuffled(self.proven.chain, random.Random(turn.seed))

    def take(self, turn: Turn) -> list[Round]:
        if (where := self._place(turn)) is None:
            return []
        with process.start(self.proven.chain, self.proven.surroundings, where, self.conditions) as box:
            return [self._stopwatch.round(box, self.depths, where.kind)]


class AsRecorded(Subject):
    """The chain at the addresses that its kernel gave it, if they are known, in one round of four.

    That is one draw of the kernel's many, so it is shown beside the estimate and is no part of it.
    """

    decides = False

    def _place(self, turn: Turn) -> Placement | None:
        due = turn.number % _RECORDED_EVERY == 0
        return placement.recorded(self.proven.chain, random.Random(turn.seed)) if due else None


@dataclass
class Stopwatch:
    """Times the same code in one process after another."""

    conditions: Conditions
    check: ReportCheck
    _repeats: dict[int, int] = field(default_factory=dict)

    def round(self, box: Sandbox[SharedMemory], depths: Sequence[int], placed: str) -> Round:
        overhead = batch_overhead(box)
        result = Round(batches=[], placement=placed)
        reference = _own_work_ns(box, "reference_loop", overhead)
        for depth in random.sample(depths, len(depths)):
            self.time_depth(box, depth, overhead, result)
        reference += _own_work_ns(box, "reference_loop", overhead)
        result.control_ns = round(reference / 2 / harness.REFERENCE_TURNS, 4)
        result.clock_ghz = round(harness.SPIN_CYCLES / _own_work_ns(box, "spin", overhead), 4)
        return result

    def time_depth(self, box: Sandbox[SharedMemory], depth: int, overhead: float, result: Round) -> None:
        box.memory.set_depth(depth)
        if depth not in self._repeats:
            self._repeats[depth] = max(1, round(BATCH_NS / rough_ns(box, partial(self.check, depth))))
        repeats = self._repeats[depth]
        for _ in range(_MOST_REDOS):
            report = box.ask(box.memory.request(_WARM_UP + _KEPT, repeats))
            self.check(depth, report)
            # Whatever ran in between has also undone the warming up.
            if report.snapshots[0].switches == report.snapshots[-1].switches:
                for before, after in itertools.pairwise(report.snapshots[_WARM_UP:]):
                    ns = round((after.ns - before.ns - overhead) / repeats, 3)
                    result.batches.append(Batch(depth, repeats, ns, self._counted(before, after, repeats)))
                return
            result.discarded += _KEPT
        raise CannotMeasure(
            f"{_MOST_REDOS} batches in a row were interrupted on CPU {self.conditions.cpu_id}",
            "Try again when the machine is less busy, or choose another CPU with --cpu-id.",
        )

    def _counted(self, before: Snapshot, after: Snapshot, repeats: int) -> dict[str, float]:
        """Nothing, unless the group was on the hardware for the whole batch."""
        if not 0 < after.running - before.running == after.enabled - before.enabled:
            return {}
        changes = zip(self.conditions.events, before.counts, after.counts, strict=False)
        return {event.name: (end - start) / repeats for event, start, end in changes}


def _durations(report: HarnessReply) -> list[int]:
    return [after.ns - before.ns for before, after in itertools.pairwise(report.snapshots)]


def batch_overhead(box: Sandbox[SharedMemory]) -> float:
    """The time of a batch of no runs."""
    return statistics.median(_durations(box.ask(box.memory.request(harness.MOST_BATCHES))))


def _own_work_ns(box: Sandbox[SharedMemory], label: str, overhead: float) -> float:
    """The time of one of the harness's own routines."""
    request = box.memory.request(harness.MOST_BATCHES, 1)._replace(entry=harness.program()[1][label])
    return max(statistics.median(_durations(box.ask(request))) - overhead, 1)


def run_ns(box: Sandbox[Memory], depth: int, repeats: int = 64) -> float:
    return rough_ns(box, partial(proof.check_report, box.memory.chain, depth), repeats)


def rough_ns(box: Sandbox[SharedMemory], check: Callable[[HarnessReply], None], repeats: int = 64) -> float:
    """Roughly how long a run takes, at the depth that is set."""
    report = box.ask(box.memory.request(_KEPT, repeats))
    check(report)
    return max(min(_durations(report)) / repeats, 1)


def choose_cpu(cpu_id: int | None) -> int:
    """The one asked for, or else the best that is allowed."""
    process.check_platform()
    allowed = sorted(os.sched_getaffinity(0))
    if cpu_id is not None and cpu_id not in allowed:
        raise BadInput(f"tcprof may not run on CPU {cpu_id}", f"Choose from {', '.join(map(str, allowed))}.")
    return topology.best_cpu(allowed) if cpu_id is None else cpu_id


def store_bypass(proven: Startable, conditions: Conditions) -> str:
    """The state that a replay under these conditions runs in. Raises SetupFailed if they cannot be had."""
    with proven.start(conditions) as box:
        box.ask(box.memory.request(batches=1))
        return box.store_bypass()


def with_counters(
    proven: Startable, conditions: Conditions, events: Sequence[Event] = HARDWARE_EVENTS
) -> Conditions:
    """The same conditions, with as many of the events as this machine counts."""
    pmu = topology.pmu_bits(conditions.cpu_id)
    events = [each._replace(config=each.config | pmu) if each in HARDWARE_EVENTS else each for each in events]
    for count in range(len(events), 0, -1):
        counting = replace(conditions, events=events[:count])
        try:
            store_bypass(proven, counting)
        except SetupFailed as failure:
            if failure.purpose != confinement.COUNT:
                raise
        else:
            return counting
    return conditions
