"""Count more than time inside a kernel. There is one class for each `--method`."""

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


#: A function that runs one request on a fresh load at depth 0, and returns the replies.
Attempt = Callable[[Callable[[TimedDepth], RunnerRequest]], list[Reply]]


class Method:
    """Times plain batches by the clock. Every other method adds its counts to these."""

    name: ClassVar[str] = "time"
    #: The programs that the machine needs for this method.
    tools: ClassVar[Sequence[str]] = ()
    #: Whether this method can time a loaded program under that program's own traffic.
    watches: ClassVar[bool] = False
    #: Whether it works behind the feeder. The kernel bills a whole chain to its first program.
    feeds: ClassVar[bool] = True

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
        """Return the requests that begin a round's script."""
        return []

    def beside(self, step: TimedDepth, depths: Sequence[int]) -> list[RunnerRequest]:
        """Return the timing requests that follow a step's plain batches. The step is at one of `depths`."""
        return []

    def readers(self, replies: Sequence[Reply]) -> Iterator[Callable[[Batch], Batch]]:
        """For each request of `beside`, yield a function that adds the counts per run to its batches."""
        return iter(())

    def after_watching(self, program_id: int, rounds: Sequence[Round]) -> None:
        """Add this method's counts to the rounds of a program that was watched."""


class PerfMethod(Method):
    """Reads the CPU's counters around the plain batches."""

    name = "perf"

    def prepare(self, attempt: Attempt) -> None:
        counters.require(self.machine, self.events)

    def opening(self) -> list[RunnerRequest]:
        return [requests.CountEvents(self.events)]


class StatsMethod(Method):
    """Reads the kernel's own statistics of a program's runs."""

    name = "stats"
    feeds = False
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
    """Runs `bpftool prog profile`. Attaching takes far longer than a batch, so it sees only a few depths."""

    name = "bpftool"
    feeds = False
    tools = ("bpftool",)
    watches = True
    require = staticmethod(bpftool.require)
    DEPTHS = 4
    #: How often bpftool attaches to a watched program for each group of metrics, for a second at a time.
    WINDOWS = 3

    def prepare(self, attempt: Attempt) -> None:
        self.passes = bpftool.passes(lambda group: next(_readings(attempt(lambda at: _profile(at, group)))))
        counted = {metric for group in self.passes for metric in group}
        if missing := [metric for metric in bpftool.METRICS if metric not in counted]:
            self.notes.append(f"{', '.join(missing)}: unavailable, as this CPU has no such counter.")

    def beside(self, step: TimedDepth, depths: Sequence[int]) -> list[RunnerRequest]:
        # Choose depths that are evenly spaced among those that the slope is taken over.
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
        """Add counts to the first rounds. They are taken afterwards, and not in those rounds' windows."""

        def profile(metrics: Sequence[str]) -> bpftool.Readings:
            argv = ["bpftool", "-j", "prog", "profile", "id", str(program_id), "duration", "1", *metrics]
            return bpftool.parse(self.machine.run(argv, timeout=300).text)

        for group in bpftool.passes(profile):
            for timed_round in rounds[: self.WINDOWS]:
                timed_round.batches[0].counters = timed_round.batches[0].counters | profile(group).per_run


METHODS = {method.name: method for method in (Method, PerfMethod, StatsMethod, BpftoolMethod)}
#: What `--method` takes.
MethodName = Literal["auto", "perf", "bpftool", "stats", "time"]


def named(name: str) -> type[Method]:
    """Look up a method, and raise unless this host has what it needs. `AUTO` needs only plain timing."""
    if name != AUTO and name not in METHODS:
        raise BadInput(f"there is no method {name!r}", f"Choose from {', '.join([AUTO, *METHODS])}.")
    kind = METHODS.get(name, Method)
    kind.require()
    return kind


def on(machine: Machine, name: str, events: counters.Events = "hardware") -> Method:
    """Make the named method for a machine. `AUTO` means perf where there are counters, and else time."""
    if name == AUTO:
        return (PerfMethod if counters.available(machine) else Method)(machine, events)
    return METHODS[name](machine, events)


def stats_fallback(machine: Machine) -> str:
    """Choose how to enable statistics before Linux 5.8. Only in a guest can the sysctl not outlive a run."""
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
