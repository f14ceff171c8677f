"""What is counted besides time inside a kernel: one class for each `--method`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Final, Literal

from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import ProfileReply, Reply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.machine import Machine
from tcprof_profile.in_kernel import bpftool, counters, timing

AUTO: Final = "auto"


@dataclass(frozen=True)
class TimedDepth:
    workload: Workload
    depth: int

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.workload.shape, self.workload.entry, self.workload.packet_file


#: Runs one command on a fresh load at depth 0, and gives the replies.
Attempt = Callable[[Callable[[TimedDepth], RunnerRequest]], list[Reply]]


class Method:
    """Plain batches, timed by the clock. Every other method adds to these."""

    name: ClassVar[str] = "time"
    #: The programs that the machine needs for it.
    tools: ClassVar[Sequence[str]] = ()
    #: Whether it can time a loaded program under that program's own traffic.
    watches: ClassVar[bool] = False

    def __init__(self, machine: Machine, events: counters.Events = "hardware") -> None:
        self.machine = machine
        self.events = events
        self.notes: list[str] = []

    @staticmethod
    def require() -> None:
        """Raise if this host lacks something, before any kernel starts."""

    def prepare(self, attempt: Attempt) -> None:
        """Find out what the machine can count. Raise if that is nothing."""

    def opening(self) -> list[RunnerRequest]:
        """What a round's script begins with."""
        return []

    def beside(self, step: TimedDepth, depths: Sequence[int]) -> list[RunnerRequest]:
        """Timing commands to follow the plain batches of a step, which is at one of `depths`."""
        return []

    def readers(self, replies: Sequence[Reply]) -> Iterator[Callable[[Batch], Batch]]:
        """For each of those commands in a script, what gives one of its batches the counts of a run."""
        return iter(())

    def after_watching(self, program_id: int, rounds: Sequence[Round]) -> None:
        """Add its counts to the rounds of a program that was watched."""


class PerfMethod(Method):
    """The CPU's counters, read around the plain batches."""

    name = "perf"

    def prepare(self, attempt: Attempt) -> None:
        counters.require(self.machine, self.events)

    def opening(self) -> list[RunnerRequest]:
        return [requests.CountEvents(self.events)]


class StatsMethod(Method):
    """The kernel's own statistics of a program's runs."""

    name = "stats"
    watches = True

    def beside(self, step: TimedDepth, depths: Sequence[int]) -> list[RunnerRequest]:
        return [requests.TimeWithStats(*step.subject, timing.BATCH_NS, 3, stats_fallback(self.machine))]

    def readers(self, replies: Sequence[Reply]) -> Iterator[Callable[[Batch], Batch]]:
        while True:
            yield self._read

    @staticmethod
    def _read(batch: Batch) -> Batch:
        runs = batch.counters["run_cnt"]
        # The statistics also hold any attempt that was interrupted.
        if runs < batch.repeats:
            raise _miscounted("the kernel", runs, batch)
        per_run = {"run_time_ns": batch.counters["run_time_ns"] / runs}
        return Batch(batch.depth, batch.repeats, batch.ns, per_run)


class BpftoolMethod(Method):
    """`bpftool prog profile`. It takes far longer to attach than a batch to run, so it sees only a few."""

    name = "bpftool"
    tools = ("bpftool",)
    watches = True
    require = staticmethod(bpftool.require)
    DEPTHS = 4
    #: How often it attaches to a watched program for each group of metrics, for a second at a time.
    WINDOWS = 3

    def prepare(self, attempt: Attempt) -> None:
        self.passes = bpftool.passes(lambda group: next(_readings(attempt(lambda at: _profile(at, group)))))
        counted = {metric for group in self.passes for metric in group}
        if missing := [metric for metric in bpftool.METRICS if metric not in counted]:
            self.notes.append(f"{', '.join(missing)}: unavailable, as this CPU has no such counter.")

    def beside(self, step: TimedDepth, depths: Sequence[int]) -> list[RunnerRequest]:
        # Evenly spaced among the depths that the slope is taken over.
        calls = [depth for depth in depths if depth] if len(depths) > 2 else depths
        chosen = {calls[round(n * (len(calls) - 1) / (self.DEPTHS - 1))] for n in range(self.DEPTHS)}
        return [_profile(step, group) for group in self.passes if step.depth in chosen]

    def readers(self, replies: Sequence[Reply]) -> Iterator[Callable[[Batch], Batch]]:
        return (partial(self._read, readings) for readings in _readings(replies))

    @staticmethod
    def _read(readings: bpftool.Readings, batch: Batch) -> Batch:
        if readings.runs != batch.repeats:
            raise _miscounted("bpftool", readings.runs, batch)
        return Batch(batch.depth, batch.repeats, batch.ns, readings.per_run)

    def after_watching(self, program_id: int, rounds: Sequence[Round]) -> None:
        """The first rounds get counts, which are taken afterwards and not in the same windows."""

        def profile(metrics: Sequence[str]) -> bpftool.Readings:
            argv = ["bpftool", "-j", "prog", "profile", "id", str(program_id), "duration", "1", *metrics]
            return bpftool.parse(self.machine.run(argv, timeout=300).text)

        for group in bpftool.passes(profile):
            for each in rounds[: self.WINDOWS]:
                each.batches[0].counters = each.batches[0].counters | profile(group).per_run


METHODS = {each.name: each for each in (Method, PerfMethod, StatsMethod, BpftoolMethod)}
#: What `--method` takes.
MethodName = Literal["auto", "perf", "bpftool", "stats", "time"]


def named(name: str) -> type[Method]:
    """Raises unless this host has what the method takes. `AUTO` takes no more than plain timing."""
    if name != AUTO and name not in METHODS:
        raise BadInput(f"there is no method {name!r}", f"Choose from {', '.join([AUTO, *METHODS])}.")
    kind = METHODS.get(name, Method)
    kind.require()
    return kind


def on(machine: Machine, name: str, events: counters.Events = "hardware") -> Method:
    """`AUTO` is perf where there are counters."""
    if name == AUTO:
        return (PerfMethod if counters.available(machine) else Method)(machine, events)
    return METHODS[name](machine, events)


def stats_fallback(machine: Machine) -> str:
    """What may switch statistics on before Linux 5.8. A sysctl could outlive a run, except in a guest."""
    return "sysctl" if machine.facts.accelerator else "none"


def _profile(step: TimedDepth, metrics: Sequence[str]) -> RunnerRequest:
    return requests.TimeWithBpftool(*step.subject, 2 * timing.BATCH_NS, metrics)


def _readings(replies: Sequence[Reply]) -> Iterator[bpftool.Readings]:
    return (bpftool.parse(reply.output) for reply in of_kind(replies, ProfileReply))


def _miscounted(counter: str, runs: float, batch: Batch) -> CannotMeasure:
    return CannotMeasure(
        f"{counter} counted {runs} runs of {batch.repeats}",
        "Its figures would not be of this batch. Try another --method.",
    )
