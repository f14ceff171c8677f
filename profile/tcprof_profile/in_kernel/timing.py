"""Ask the runner to time batches of test runs, and read its replies."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    BatchReply,
    ClockReply,
    PinnedReply,
    RejectedReply,
    Reply,
    TimingReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core.documents.measurement import Batch
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.host import HostMachine
from tcprof_kernels.machine import Machine

#: Long enough to drown the system call, and short enough to fit between two timer ticks.
BATCH_NS = 1_000_000


@dataclass(frozen=True)
class Timing:
    """The batches of one timing command."""

    replies: list[BatchReply]
    #: Batches that were interrupted, thrown away and redone.
    discarded: int

    @property
    def retval(self) -> int:
        """What the last run of the first batch returned."""
        return self.replies[0].retval

    def batches(self, depth: int, *, expect: int | None, what: str) -> list[Batch]:
        """Return the batches if all gave `expect`, or else all the same. `what` names the program."""
        expect = self.retval if expect is None else expect
        for reply in self.replies:
            if reply.retval != expect:
                raise CannotMeasure(
                    f"{what} returned {reply.retval} at depth {depth}, not {expect}, so it was not timed",
                    "A broken chain looks fast. Check its slots, and that it treats a packet the same way "
                    "each time: the kernel does not reset the packet between the runs of a batch.",
                )
            if not reply.ns:
                raise CannotMeasure(
                    f"the kernel's clock stood still through {reply.repeats:,} runs of {what}",
                    "Its clocksource is probably jiffies, as in an emulated guest without ACPI that "
                    "distrusts its TSC. Add @tsc=reliable@tsc_early_khz=3000000, or use `tcprof replay`.",
                )
        return [Batch(depth, reply.repeats, reply.ns, _counters(reply)) for reply in self.replies]


def _counters(reply: BatchReply) -> dict[str, float]:
    stats = {} if reply.run_cnt is None else {"run_cnt": reply.run_cnt, "run_time_ns": reply.run_time_ns}
    return {**reply.counters, **stats}


def time_command(
    handle: str, program: str, packet_file: str, *, batches: int = 3, batch_ns: int = BATCH_NS
) -> RunnerRequest:
    """Calibrate, warm up, and time this many batches that nothing interrupted."""
    return requests.TimeBatches(handle, program, packet_file, batch_ns, batches)


def choose_cpu(machine: Machine, cpu_id: int | None) -> tuple[int, int | None]:
    """Return the CPU that the runner takes, and the CPU to keep awake, which is None off this host."""
    chosen = pinned_cpu(runner.execute(machine, [requests.PinToCpu(cpu_id)], timeout=120))
    return chosen, chosen if isinstance(machine, HostMachine) else None


def pinned_cpu(replies: Iterable[Reply]) -> int:
    return _pinned(of_kind(replies, PinnedReply)[0])


def _pinned(reply: PinnedReply) -> int:
    if reply.cpu is None:
        raise BadInput(
            f"cannot run on CPU {reply.asked}: {os.strerror(reply.errno)}",
            "Give --cpu-id a CPU that is online and allowed, as `taskset -pc $$` lists. A guest has 0.",
        )
    return reply.cpu


def clock_ghz(replies: Iterable[Reply]) -> float | None:
    """Average the core clock over the script's `MeasureClock` requests."""
    return _mean([clock.ghz for clock in of_kind(replies, ClockReply)])


def control_ns(replies: Iterable[Reply]) -> float | None:
    """Average the time that the `MeasureClock` requests took for a fixed piece of work."""
    return _mean([clock.control_ns for clock in of_kind(replies, ClockReply)])


def _mean(values: list[float]) -> float | None:
    return round(sum(values) / len(values), 4) if values else None


def timings(replies: Iterable[Reply]) -> list[Timing]:
    """Group the replies by timing request, in the script's order. Raise if a load or a pin failed."""
    finished: list[Timing] = []
    batches: list[BatchReply] = []
    for reply in replies:
        if isinstance(reply, PinnedReply):
            _pinned(reply)
        elif isinstance(reply, RejectedReply):
            raise CannotMeasure(
                f"the kernel rejected {reply.handle}: {runner.rejection_reason(reply)}",
                runner.rejection_remedy(reply),
                detail=runner.rejection_log(reply),
            )
        elif isinstance(reply, BatchReply):
            batches.append(reply)
        elif isinstance(reply, TimingReply):
            finished.append(Timing(batches, reply.discarded))
            batches = []
    return finished
