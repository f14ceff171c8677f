"""The CPU's counters, read around each batch with perf_event_open."""

import errno
import os
from typing import Literal

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    CountingReply,
    of_kind,
)
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine

#: "software" takes the same path on a machine that has no counters.
Events = Literal["hardware", "software"]


def available(machine: Machine) -> bool:
    """Whether the machine has hardware counters that count in the kernel. It needs `runner.files()`."""
    return not _probe(machine, "hardware")


def require(machine: Machine, events: Events) -> None:
    if number := _probe(machine, events):
        denied = number in (errno.EACCES, errno.EPERM)
        absent = "they open, but never count" if number == errno.ENODATA else "this machine has none"
        raise CannotMeasure(
            f"cannot count {events} events: {os.strerror(number) if denied else absent}",
            "Run as root, or set kernel.perf_event_paranoid to 1."
            if denied
            else "Virtual machines often hide them. Leave --method out, for cycles estimated from time.",
        )


def _probe(machine: Machine, events: Events) -> int:
    # Each kind of core in a hybrid CPU has its own PMU, so the probe must not move between them.
    replies = runner.execute(machine, [requests.PinToCpu(), requests.CountEvents(events)], timeout=60)
    return of_kind(replies, CountingReply)[0].errno
