"""Timing versions of a packet that differ by a hundredth of its time.

A machine's speed moves by more than that from one process's start to the next. So all versions are
started at once, and take turns of a fraction of a millisecond.
"""

import random
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

from tcprof_core.documents.measurement import Batch, Round
from tcprof_profile.replay import subjects
from tcprof_profile.replay.packet.layout import IDLE, PACKET, TraceMemory
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.sandbox import placement
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.process import Sandbox
from tcprof_profile.rounds import Instrument, Turn

_TURNS = 8


class SideBySideRuns(Instrument[Round]):
    """A round's slope is a packet's time. It has no headline, so it takes its whole budget."""

    def __init__(self, natives: Sequence[NativeRun], conditions: Conditions) -> None:
        self.natives, self.conditions, self.awake_cpu = natives, conditions, conditions.cpu_id
        self._stopwatches = [subjects.Stopwatch(conditions, each.check_report) for each in natives]
        self._rounds: list[list[Round]] = [[] for _ in natives]
        # Edits of one run share their prelude, which is timed for the first of them.
        self._visits = [(index, PACKET) for index in range(len(natives))]
        self._visits += [(index, IDLE) for index in {self._first_like(each) for each in natives}]

    def _first_like(self, native: NativeRun) -> int:
        return next(index for index, each in enumerate(self.natives) if each.relocated is native.relocated)

    @property
    def kept(self) -> list[list[Round]]:
        return self._rounds

    def take(self, turn: Turn) -> list[Round]:
        taken: dict[tuple[int, int], list[Round]] = {visit: [] for visit in self._visits}
        with ExitStack() as stack:
            boxes: list[Sandbox[TraceMemory]] = []
            for native in self.natives:
                where = placement.shuffled(native.chain, random.Random(turn.seed))
                boxes.append(stack.enter_context(native.start(self.conditions, where)))
            overhead = statistics.median([subjects.batch_overhead(box) for box in boxes])
            for _ in range(_TURNS):
                for index, depth in random.sample(self._visits, len(self._visits)):
                    taken[index, depth].append(one := Round(batches=[]))
                    self._stopwatches[index].time_depth(boxes[index], depth, overhead, one)
        return [
            Round(
                batches=[_mean(taken[self._first_like(native), IDLE]), _mean(taken[index, PACKET])],
                placement=placement.RANDOM,
                discarded=sum(each.discarded for each in taken[index, PACKET]),
            )
            for index, native in enumerate(self.natives)
        ]


def _mean(turns: Sequence[Round]) -> Batch:
    """Of the middle half of the turns, since a hypervisor's interruptions go unseen."""
    depth, repeats = turns[0].batches[0].depth, turns[0].batches[0].repeats
    times, outer = sorted(each.times()[depth] for each in turns), len(turns) // 4
    return Batch(depth, repeats, round(statistics.fmean(times[outer : len(times) - outer]), 3))
