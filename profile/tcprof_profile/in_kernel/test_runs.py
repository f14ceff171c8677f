"""Take one round inside a kernel: load each workload again, and time its depths in random order."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from tcprof_bpf.flows import supply
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import FedReply, Reply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload, marked
from tcprof_core.documents.measurement import Batch, Round, medians
from tcprof_core.documents.recording import ALTERNATIVES, OBJECT
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine
from tcprof_profile.in_kernel import counters, feeding, methods, timing
from tcprof_profile.in_kernel.methods import TimedDepth
from tcprof_profile.rounds import Instrument, Turn

_TIMEOUT_S = 1800
#: As long as the three batches of a depth that needs no feeder.
_FED_MS = 3


class Bench(Instrument[Round]):
    """Times settled workloads. The machine needs `runner.needs(workloads)`, and the method's tools."""

    def __init__(
        self,
        machine: Machine,
        workloads: Sequence[Workload],
        depths: Mapping[str, Sequence[int]],
        method: str,
        cpu_id: int | None = None,
        events: counters.Events = "hardware",
    ) -> None:
        self.machine = machine
        self.workloads = workloads
        self.depths = depths
        self.rounds: dict[str, list[Round]] = {workload.shape: [] for workload in workloads}
        self.cpu_id, self.awake_cpu = timing.choose_cpu(machine, cpu_id)
        self.method = methods.on(machine, method, events)
        self.method.prepare(self._attempt)
        #: The user's programs, if they need a fresh packet for each run.
        self.fed = next((workload for workload in workloads if workload.route.fresh), None)
        if self.fed:
            machine.put(supply.feeder_files())

    @property
    def kept(self) -> list[list[Round]]:
        return [self.rounds[workload.shape] for workload in self.workloads]

    def take(self, turn: Turn) -> list[Round]:
        return list(self.round().values())

    def headline(self, taken: Round) -> float:
        slope = taken.slope()
        return max(taken.times().values()) if slope is None else slope

    def round(self) -> dict[str, Round]:
        """Take one round of each workload, and return them by shape."""
        steps = [
            TimedDepth(workload, depth)
            for workload in self.workloads
            for depth in self.depths[workload.shape]
        ]
        random.shuffle(steps)
        replies = self._execute(list(self._script(steps)))
        timings, readers = iter(timing.timings(replies)), self.method.readers(replies)
        clock, reference = timing.clock_ghz(replies), timing.control_ns(replies)
        rounds = {shape: Round(batches=[], clock_ghz=clock, control_ns=reference) for shape in self.rounds}
        feeds = iter(of_kind(replies, FedReply))
        loop = next(timings).batches(0, expect=None, what="an empty program") if self.fed else []
        for step in steps:
            result = rounds[step.workload.shape]
            if step.workload is self.fed:
                result.batches.append(_fed_batch(step, next(feeds), loop, result))
                continue
            result.batches += _batches(step, next(timings), result)
            for _ in self._beside(step):
                result.instrumented += map(next(readers), _batches(step, next(timings), result))
        return rounds

    def _execute(self, script: Sequence[RunnerRequest]) -> list[Reply]:
        return runner.execute(self.machine, script, timeout=_TIMEOUT_S)

    def _script(self, steps: Sequence[TimedDepth]) -> Iterator[RunnerRequest]:
        yield requests.PinToCpu(self.cpu_id)
        yield from self.method.opening()
        slots = {workload.shape: _Slots(workload) for workload in self.workloads}
        for workload in random.sample(self.workloads, len(self.workloads)):
            yield from slots[workload.shape].load()
        if fed := self.fed:
            yield feeding.feeder(fed, [self.cpu_id])
            yield requests.OfferFlows(fed.packet_file, 1, 0)
            yield timing.time_command(fed.shape, supply.EMPTY_PROGRAM, fed.packet_file)
        for step in steps:
            yield from slots[step.workload.shape].set_depth(step.depth)
            yield (
                feeding.feed(self.machine, _FED_MS)
                if step.workload is fed
                else timing.time_command(*step.subject)
            )
            yield from self._beside(step)
            yield requests.MeasureClock()

    def _beside(self, step: TimedDepth) -> list[RunnerRequest]:
        return self.method.beside(step, self.depths[step.workload.shape])

    def _attempt(self, command: Callable[[TimedDepth], RunnerRequest]) -> list[Reply]:
        step = TimedDepth(self.workloads[0], 0)
        replies = self._execute([*_Slots(step.workload).load(), command(step)])
        timing.timings(replies)  # Raises if the kernel rejected it.
        return replies


def _batches(step: TimedDepth, timed: timing.Timing, result: Round) -> list[Batch]:
    result.discarded += timed.discarded
    what = f"{step.workload.entry} of the {step.workload.shape} shape"
    return timed.batches(step.depth, expect=step.workload.retvals.get(step.depth), what=what)


def _fed_batch(step: TimedDepth, reply: FedReply, loop: Sequence[Batch], result: Round) -> Batch:
    """Add the kernel's loop to a time behind the feeder, so that it compares with one that needed none."""
    batch, result.fed = feeding.pooled([reply], step.depth)
    expect = step.workload.retvals[step.depth]
    if strays := reply.returned.keys() - {expect}:
        raise CannotMeasure(
            f"{step.workload.entry} returned {min(strays)} at depth {step.depth}, and not only {expect}",
            "A broken chain looks fast. To time programs whose path depends on their maps, use --flows 1.",
        )
    result.discarded += reply.discarded
    batch.ns += medians(loop)[0]
    counted = {name: medians(loop, name) for name in batch.counters}
    batch.counters = {name: batch.counters[name] + count[0] for name, count in counted.items() if count}
    return batch


class _Slots:
    """Tracks the filled slots of one load. Emptying a slot costs an RCU grace period, so it empties few."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.path = workload.slots[: workload.depth]
        self.filled: set[int] = set()

    def load(self) -> Iterator[RunnerRequest]:
        handle = self.workload.shape
        yield from runner.load(self.workload)
        yield from requests.fills(handle, self.workload.slots[self.workload.depth :])

    def set_depth(self, depth: int) -> Iterator[RunnerRequest]:
        if self.workload.shape in ALTERNATIVES:
            yield requests.SetContext(self.workload.shape, marked(depth))
        # The reference chain ends at its first empty slot. A user's program may try a later one.
        last = len(self.path) if self.workload.shape == OBJECT else depth + 1
        for index, slot in enumerate(self.path[:last]):
            if index < depth and index not in self.filled:
                self.filled.add(index)
                yield requests.FillSlot(self.workload.shape, slot.map, slot.index, slot.program)
            elif index >= depth and index in self.filled:
                self.filled.remove(index)
                yield requests.EmptySlot(self.workload.shape, slot.map, slot.index)
