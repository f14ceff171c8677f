"""Timing batches of test runs with the runner: its commands, and what they reply."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from tcprof_bpf.runner import client as runner
from tcprof_core.documents.measurement import Batch
from tcprof_core.errors import BadInput, CannotMeasure

#: Long enough to drown the system call, and short enough to fit between two timer ticks.
BATCH_NS = 1_000_000
CLOCK: runner.Command = ("clock",)

_NOT_COUNTERS = ("reply", "repeats", "retval", "ns")


@dataclass(frozen=True)
class Timing:
    """The batches of one timing command."""

    replies: list[runner.Reply]
    #: Batches that were interrupted, thrown away and redone.
    discarded: int

    @property
    def retval(self) -> int:
        """What the last run of the first batch returned."""
        return int(self.replies[0]["retval"])

    def batches(self, depth: int, *, expect: int | None, what: str) -> list[Batch]:
        """The batches, if each returned `expect`, or else all the same. `what` names the program."""
        expect = self.retval if expect is None else expect
        for reply in self.replies:
            if reply["retval"] != expect:
                raise CannotMeasure(
                    f"{what} returned {reply['retval']} at depth {depth}, not {expect}, so it was not timed",
                    "A broken chain looks fast. Check its slots, and that it treats a packet the same way "
                    "each time: the kernel does not reset the packet between the runs of a batch.",
                )
        return [Batch(depth, reply["repeats"], reply["ns"], _counters(reply)) for reply in self.replies]


def _counters(reply: runner.Reply) -> dict[str, float]:
    return {name: value for name, value in reply.items() if name not in _NOT_COUNTERS}


def pin(cpu_id: int | None) -> runner.Command:
    """The first command of a script. With no `cpu_id`, the runner takes the second CPU that it may use."""
    return ("pin",) if cpu_id is None else ("pin", cpu_id)


def time_command(
    handle: str, program: str, packet_file: str, *, batches: int = 3, batch_ns: int = BATCH_NS
) -> runner.Command:
    """Calibrate, warm up, and time this many batches that nothing interrupted."""
    return "time", handle, program, packet_file, batch_ns, batches


def pinned_cpu(replies: Iterable[runner.Reply]) -> int:
    return _pinned(next(reply for reply in replies if reply["reply"] == "pinned"))


def _pinned(reply: runner.Reply) -> int:
    if "errno" in reply:
        raise BadInput(
            f"cannot run on CPU {reply['asked']}: {os.strerror(reply['errno'])}",
            "Give --cpu-id a CPU that is online and allowed, as `taskset -pc $$` lists. A guest has 0.",
        )
    return int(reply["cpu"])


def clock_ghz(replies: Iterable[runner.Reply]) -> float | None:
    """The mean core clock that the script's `CLOCK` commands measured."""
    return _mean_of_clocks(replies, "ghz")


def control_ns(replies: Iterable[runner.Reply]) -> float | None:
    """The mean time that they took over a fixed piece of work."""
    return _mean_of_clocks(replies, "control_ns")


def _mean_of_clocks(replies: Iterable[runner.Reply], key: str) -> float | None:
    values: list[float] = [reply[key] for reply in replies if reply["reply"] == "clock"]
    return round(sum(values) / len(values), 4) if values else None


def timings(replies: Iterable[runner.Reply]) -> list[Timing]:
    """One for each timing command, in the script's order."""
    found: list[Timing] = []
    batches: list[runner.Reply] = []
    for reply in replies:
        if reply["reply"] == "pinned":
            _pinned(reply)
        elif reply["reply"] == "rejected":
            raise CannotMeasure(
                f"the kernel rejected {reply['handle']}: {runner.rejection_reason(reply)}",
                runner.rejection_remedy(reply),
                detail=runner.rejection_log(reply),
            )
        elif reply["reply"] == "batch":
            batches.append(reply)
        elif reply["reply"] == "timing":
            found.append(Timing(batches, reply["discarded"]))
            batches = []
    return found
