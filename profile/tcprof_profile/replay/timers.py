"""Timing replays: each round starts fresh processes, at a new placement, and visits them in random order."""

import itertools
import random
import statistics
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.errors import CannotMeasure
from tcprof_profile.replay import host
from tcprof_profile.replay.interface import Replay, Run
from tcprof_profile.replay.sandbox import harness, placement
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply, Snapshot
from tcprof_profile.replay.sandbox.memory import SharedMemory
from tcprof_profile.replay.sandbox.placement import Placement
from tcprof_profile.replay.sandbox.process import Sandbox
from tcprof_profile.rounds import Instrument, Turn

#: Far shorter than a timer tick, so that most batches see no interrupt.
BATCH_NS = 50_000
LEAST_ROUNDS = 8
_WARM_UP_BATCHES, _KEPT_BATCHES = 1, 3
#: After this many redos, each waits for a busy neighbour to have its turn, until the timeout.
_QUICK_REDOS, _PAUSE_S, _BUSY_TIMEOUT_S = 50, 0.02, 20
#: How often a round visits each setting of runs that are side by side.
_SIDE_BY_SIDE_SWEEPS = 8
#: The rounds that end with `Run.recheck`, which in a VM can take as long as many rounds.
_RECHECKED_ROUNDS = (4, 32, 256)
_RECORDED_EVERY = 4


class Timer(Instrument[Round]):
    """Times one run, or several side by side.

    A machine's speed moves by over a hundredth from one process's start to the next. So runs that differ
    by less are all started at once, and take turns of a fraction of a millisecond.
    """

    def __init__(self, settings: Sequence[int], conditions: Conditions, sweeps: int = 1) -> None:
        self.settings, self.conditions, self.sweeps = settings, conditions, sweeps
        self.awake_cpu = conditions.cpu_id
        #: The runs that are still being timed, and their rounds so far.
        self.rounds: dict[Run[Any], list[Round]] = {}
        self._repeats: dict[Hashable, int] = {}

    def add(self, run: Run[Any]) -> list[Round]:
        """Give the list that will hold the run's rounds."""
        return self.rounds.setdefault(run, [])

    @property
    def kept(self) -> list[list[Round]]:
        return list(self.rounds.values())

    def wanted(self) -> bool:
        return bool(self.rounds)

    def headline(self, taken: Round) -> float | None:
        return taken.slope()

    def _place(self, run: Run[Any], turn: Turn) -> Placement | None:
        """Place a run by the turn's seed, so that like chains get like placements. None skips the turn."""
        return placement.shuffled(run.chain, random.Random(turn.seed))

    def take(self, turn: Turn) -> list[Round]:
        with ExitStack() as stack:
            boxes = {}
            for run in self.rounds:
                if (where := self._place(run, turn)) is None:
                    return []
                boxes[run] = stack.enter_context(run.start(self.conditions, where))
            taken = self._time_round(boxes)
            if turn.number in _RECHECKED_ROUNDS:
                for run, box in boxes.items():
                    run.recheck(box)
        return taken

    def _time_round(self, boxes: dict[Run[Any], Sandbox[Any]]) -> list[Round]:
        first_box = next(iter(boxes.values()))
        overhead = statistics.median(map(batch_overhead, boxes.values()))
        visits = {run.work(setting): (run, setting) for run in boxes for setting in self.settings}
        by_work = {work: Round(batches=[]) for work in visits}
        references = [_routine_ns(first_box, "reference_loop", overhead)]
        for _ in range(self.sweeps):
            for work, (run, setting) in random.sample(list(visits.items()), len(visits)):
                self._time_setting(run, boxes[run], setting, overhead, by_work[work])
            references.append(_routine_ns(first_box, "reference_loop", overhead))
        clock = clock_ghz(first_box, overhead)
        return [
            Round(
                batches=[batch for setting in self.settings for batch in by_work[run.work(setting)].batches],
                discarded=sum(by_work[run.work(setting)].discarded for setting in self.settings),
                placement=box.memory.placement.kind,
                control_ns=round(statistics.fmean(references) / harness.REFERENCE_TURNS, 4),
                clock_ghz=clock,
            )
            for run, box in boxes.items()
        ]

    def _time_setting(
        self, run: Run[Any], box: Sandbox[SharedMemory], setting: int, overhead: float, result: Round
    ) -> None:
        """Add a few batches to the result. This is the one place where replayed code is timed."""
        box.memory.select(setting)
        if (repeats := self._repeats.get(run.work(setting))) is None:
            repeats = max(1, round(BATCH_NS / rough_ns(run, box, setting)))
            self._repeats[run.work(setting)] = repeats
        for redo in range(_QUICK_REDOS + round(_BUSY_TIMEOUT_S / _PAUSE_S)):
            if batches := self._batches(run, box, setting, repeats, overhead):
                result.batches += batches
                return
            result.discarded += _KEPT_BATCHES
            if redo >= _QUICK_REDOS:
                time.sleep(_PAUSE_S)
        raise CannotMeasure(
            f"every batch was interrupted on CPU {self.conditions.cpu_id} for {_BUSY_TIMEOUT_S} s",
            "Try again when the machine is less busy, or choose another CPU with --cpu-id.",
        )

    def _batches(
        self, run: Run[Any], box: Sandbox[Any], setting: int, repeats: int, overhead: float
    ) -> list[Batch]:
        """Time a few batches. Give none if another process ran in between, which undoes the warming up."""
        report = box.ask(box.memory.request(_WARM_UP_BATCHES + _KEPT_BATCHES, repeats))
        run.check_report(setting, report)
        if report.snapshots[0].switches != report.snapshots[-1].switches:
            return []
        return [
            Batch(
                int(setting),
                repeats,
                round((after.ns - before.ns - overhead) / repeats, 3),
                self._counted(before, after, repeats),
            )
            for before, after in itertools.pairwise(report.snapshots[_WARM_UP_BATCHES:])
        ]

    def _counted(self, before: Snapshot, after: Snapshot, repeats: int) -> dict[str, float]:
        """Give the counts per run, or none unless the events were on the hardware for the whole batch."""
        if not 0 < after.running - before.running == after.enabled - before.enabled:
            return {}
        changes = zip(self.conditions.events, before.counts, after.counts, strict=False)
        return {event.name: (end - start) / repeats for event, start, end in changes}


class AsRecorded(Timer):
    """Times a chain at the addresses that its kernel gave it, if they are known, in one round of four.

    That is one draw of the kernel's many, so it is shown beside the estimate and is no part of it.
    """

    decides = False

    def _place(self, run: Run[Any], turn: Turn) -> Placement | None:
        due = turn.number % _RECORDED_EVERY == 0
        return placement.recorded(run.chain, random.Random(turn.seed)) if due else None


class WithSsbd(Timer):
    """Times a few rounds with speculative store bypass disabled. They decide no verdict."""

    decides = False

    def __init__(self, settings: Sequence[int], conditions: Conditions, sweeps: int = 1) -> None:
        super().__init__(settings, replace(conditions, ssbd=True), sweeps)

    def wanted(self) -> bool:
        return len(self.kept[0]) < LEAST_ROUNDS


class BriefTimer(Timer):
    """Times a few short rounds of a figure that stands beside the main one, and decides no verdict."""

    decides = False

    def __init__(self, settings: Sequence[int], conditions: Conditions, sweeps: int = 1) -> None:
        super().__init__(settings, conditions, min(sweeps, 3))

    def wanted(self) -> bool:
        return len(self.kept[0]) < 2 * LEAST_ROUNDS


class Timers:
    """All that one job times. A run that several results need is timed once, and they share its rounds."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self._machine: KernelFacts | None = None
        self._timers: dict[Hashable, Timer] = {}

    def machine(self, replay: Replay[Any]) -> KernelFacts:
        """Describe this machine. The first call runs the replay to find which conditions can be met."""
        if self._machine is None:
            self._machine, self.conditions = host.prepare(replay.runs[0], self.conditions)
        return self._machine

    def __iter__(self) -> Iterator[Timer]:
        return iter(self._timers.values())

    def add(
        self, replay: Replay[Any], run: Run[Any], kind: type[Timer] = Timer, *, path: int = 0
    ) -> list[Round]:
        """Give the list that will hold the rounds of one of a replay's paths, or of an edit of it."""
        self.machine(replay)
        group, sweeps = (path, _SIDE_BY_SIDE_SWEEPS) if replay.side_by_side else (run, 1)
        return self._timers.setdefault((kind, group), kind(replay.settings, self.conditions, sweeps)).add(run)

    def retire_all_but(self, needed: Sequence[list[Round]]) -> None:
        """Stop timing the runs that fill none of these lists. One that came back would not be paired."""
        wanted = set(map(id, needed))
        for timer in self:
            if timer.decides:
                timer.rounds = {run: kept for run, kept in timer.rounds.items() if id(kept) in wanted}


def _durations(report: HarnessReply) -> list[int]:
    return [after.ns - before.ns for before, after in itertools.pairwise(report.snapshots)]


def batch_overhead(box: Sandbox[SharedMemory]) -> float:
    """Time a batch of no runs."""
    return statistics.median(_durations(box.ask(box.memory.request(harness.MOST_BATCHES))))


def _routine_ns(box: Sandbox[SharedMemory], label: str, overhead: float) -> float:
    """Time one of the harness's own routines."""
    request = box.memory.request(harness.MOST_BATCHES, 1)._replace(entry=harness.program()[1][label])
    return max(statistics.median(_durations(box.ask(request))) - overhead, 1)


def clock_ghz(box: Sandbox[SharedMemory], overhead: float) -> float:
    return round(harness.SPIN_CYCLES / _routine_ns(box, "spin", overhead), 4)


def rough_ns(run: Run[Any], box: Sandbox[SharedMemory], setting: int, repeats: int = 64) -> float:
    """Time a run roughly, at the setting that its memory has selected."""
    report = box.ask(box.memory.request(_KEPT_BATCHES, repeats))
    run.check_report(setting, report)
    return max(min(_durations(report)) / repeats, 1)
