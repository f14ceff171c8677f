"""Check for the CPU's counters, which the runner reads around each batch with perf_event_open."""

import errno
import os
from typing import Literal

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CountingReply, of_kind
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine

#: "software" exercises the same code on a machine that has no hardware counters.
Events = Literal["hardware", "software"]


def available(machine: Machine) -> bool:
    """Tell whether hardware counters count in this machine's kernel. The machine needs `runner.files()`."""
    return not _open_errno(machine, "hardware")


def require(machine: Machine, events: Events) -> None:
    if error_number := _open_errno(machine, events):
        denied = error_number in (errno.EACCES, errno.EPERM)
        absent = "they open, but never count" if error_number == errno.ENODATA else "this machine has none"
        raise CannotMeasure(
            f"cannot count {events} events: {os.strerror(error_number) if denied else absent}",
            "Run as root, or set kernel.perf_event_paranoid to 1."
            if denied
            else "Virtual machines often hide them. Leave --method out, for cycles estimated from time.",
        )


def _open_errno(machine: Machine, events: Events) -> int:
    # Each kind of core in a hybrid CPU has its own PMU, so the probe must not move between them.
    replies = runner.execute(machine, [requests.PinToCpu(), requests.CountEvents(events)], timeout=60)
    return of_kind(replies, CountingReply)[0].errno
