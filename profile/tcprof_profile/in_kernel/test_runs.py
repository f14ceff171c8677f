"""One round inside a kernel: load each workload again, and time its depths in random order."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    ProfileReply,
    Reply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine
from tcprof_profile.in_kernel import bpftool, counters, timing

Method = Literal["time", "perf", "bpftool", "stats"]

#: bpftool takes far longer to attach than a batch takes to run, so it sees only so many depths.
PROFILED_DEPTHS = 4
_PROFILED_BATCH_NS = 2 * timing.BATCH_NS
_TIMEOUT_S = 1800


@dataclass(frozen=True)
class _TimedDepth:
    workload: Workload
    depth: int

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.workload.shape, self.workload.entry, self.workload.packet_file

    def profile(self, metrics: Sequence[str]) -> RunnerRequest:
        return requests.TimeWithBpftool(*self.subject, _PROFILED_BATCH_NS, metrics)


def stats_fallback(machine: Machine) -> str:
    """What may switch statistics on before Linux 5.8. A sysctl could outlive a run, except in a guest."""
    return "sysctl" if machine.facts.accelerator else "none"


class Bench:
    """Times settled workloads. The machine needs `runner.needs(workloads)`, and any tool of the method."""

    def __init__(
        self,
        machine: Machine,
        workloads: Sequence[Workload],
        depths: Mapping[str, Sequence[int]],
        method: Method,
        cpu_id: int | None = None,
        events: counters.Events = "hardware",
    ) -> None:
        self.machine = machine
        self.workloads = workloads
        self.depths = depths
        self.method = method
        self.events = events
        self.cpu_id = timing.pinned_cpu(self._execute([requests.PinToCpu(cpu_id)]))
        if method == "perf":
            counters.require(machine, events)
        self.passes = bpftool.passes(self._try_metrics) if method == "bpftool" else []

    def round(self) -> dict[str, Round]:
        """A round of each workload, by shape."""
        steps = [_TimedDepth(each, depth) for each in self.workloads for depth in self.depths[each.shape]]
        random.shuffle(steps)
        replies = self._execute(list(self._script(steps)))
        timings = iter(timing.timings(replies))
        outputs = (reply.output for reply in of_kind(replies, ProfileReply))
        clock, control = timing.clock_ghz(replies), timing.control_ns(replies)
        rounds = {shape: Round(batches=[], clock_ghz=clock, control_ns=control) for shape in self.depths}
        for step in steps:
            result = rounds[step.workload.shape]
            for command in self._timing_commands(step):
                found = next(timings)
                readings = (
                    bpftool.parse(next(outputs)) if isinstance(command, requests.TimeWithBpftool) else None
                )
                what = f"{step.workload.entry} of the {step.workload.shape} shape"
                batches = found.batches(step.depth, expect=step.workload.retvals.get(step.depth), what=what)
                result.discarded += found.discarded
                if isinstance(command, requests.TimeBatches):
                    result.batches += batches
                else:
                    result.instrumented += [_with_counts(batch, readings) for batch in batches]
        return rounds

    def _execute(self, script: Sequence[RunnerRequest]) -> list[Reply]:
        return runner.execute(self.machine, script, timeout=_TIMEOUT_S)

    def _script(self, steps: Sequence[_TimedDepth]) -> Iterator[RunnerRequest]:
        yield requests.PinToCpu(self.cpu_id)
        if self.method == "perf":
            yield requests.CountEvents(self.events)
        slots = {each.shape: _Slots(each) for each in self.workloads}
        for each in random.sample(self.workloads, len(self.workloads)):
            yield from slots[each.shape].load()
        for step in steps:
            yield from slots[step.workload.shape].set_depth(step.depth)
            yield from self._timing_commands(step)
            yield requests.MeasureClock()

    def _timing_commands(self, step: _TimedDepth) -> Iterator[RunnerRequest]:
        yield timing.time_command(*step.subject)
        if self.method == "stats":
            yield requests.TimeWithStats(*step.subject, timing.BATCH_NS, 3, stats_fallback(self.machine))
        if step.depth in _spread(self.depths[step.workload.shape]):
            yield from (step.profile(group) for group in self.passes)

    def _try_metrics(self, metrics: Sequence[str]) -> bpftool.Readings:
        step = _TimedDepth(self.workloads[0], 0)
        replies = self._execute([*_Slots(step.workload).load(), step.profile(metrics)])
        timing.timings(replies)
        return bpftool.parse(of_kind(replies, ProfileReply)[0].output)


def _spread(depths: Sequence[int]) -> set[int]:
    """A few of the depths that the slope is taken over, evenly spaced."""
    calls = [depth for depth in depths if depth] if len(depths) > 2 else depths
    return {calls[round(n * (len(calls) - 1) / (PROFILED_DEPTHS - 1))] for n in range(PROFILED_DEPTHS)}


def _with_counts(batch: Batch, readings: bpftool.Readings | None) -> Batch:
    """The batch with what bpftool counted in a run, or with None, what the kernel's statistics did."""
    runs = readings.runs if readings else batch.counters["run_cnt"]
    # The statistics also hold any attempt that was interrupted.
    if runs < batch.repeats or (readings and runs != batch.repeats):
        raise CannotMeasure(
            f"{'bpftool' if readings else 'the kernel'} counted {runs} runs of {batch.repeats}",
            "Its figures would not be of this batch. Try another --method.",
        )
    counts = readings.per_run if readings else {"run_time_ns": batch.counters["run_time_ns"] / runs}
    return Batch(batch.depth, batch.repeats, batch.ns, counts)


class _Slots:
    """Which slots of one load are filled. Emptying a slot costs an RCU grace period, so this empties few."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.path = workload.slots[: workload.depth]
        self.filled: set[int] = set()

    def load(self) -> Iterator[RunnerRequest]:
        handle = self.workload.shape
        yield from runner.load(self.workload)
        yield from requests.fills(handle, self.workload.slots[self.workload.depth :])

    def set_depth(self, depth: int) -> Iterator[RunnerRequest]:
        # The reference chain ends at its first empty slot. A user's program may try a later one.
        last = len(self.path) if self.workload.shape == OBJECT else depth + 1
        for index, slot in enumerate(self.path[:last]):
            if index < depth and index not in self.filled:
                self.filled.add(index)
                yield requests.FillSlot(self.workload.shape, slot.map, slot.index, slot.program)
            elif index >= depth and index in self.filled:
                self.filled.remove(index)
                yield requests.EmptySlot(self.workload.shape, slot.map, slot.index)
