"""Timing a packet with some of its cache lines evicted before every run."""

from typing import Any

from tcprof_core.documents.measurement import Batch
from tcprof_profile.replay.interface import Run
from tcprof_profile.replay.packet.layout import TraceMemory
from tcprof_profile.replay.sandbox.process import Sandbox
from tcprof_profile.replay.timers import BriefTimer


class ColdTimer(BriefTimer):
    """Times runs whose prelude evicts lines, less the time that the prelude says it took."""

    #: The first reading of both clocks, from which the length of a tick follows.
    _origin: tuple[int, int] | None = None

    def _batches(
        self, run: Run[Any], box: Sandbox[TraceMemory], setting: int, repeats: int, overhead: float
    ) -> list[Batch]:
        spent, _ = box.memory.prelude_clock()
        report = box.ask(box.memory.request(1, repeats))
        run.check_report(setting, report)
        (before, after), (total, tick) = report.snapshots, box.memory.prelude_clock()
        self._origin = origin_ns, origin_tick = self._origin or (after.ns, tick)
        if before.switches != after.switches or tick <= origin_tick:
            return []
        prelude_ns = (total - spent) * (after.ns - origin_ns) / (tick - origin_tick)
        return [
            Batch(int(setting), repeats, round((after.ns - before.ns - overhead - prelude_ns) / repeats, 3))
        ]
