"""Keep the timing CPU from going idle between batches.

Emptying a slot sleeps for an RCU grace period. A CPU that idles meanwhile may lower its clock, and a
hypervisor may wake it beside a busy neighbour, so short batches would read slower than one long run does.
This file is also the program that spins: it needs only the standard library.
"""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def keep_awake(cpu_id: int) -> Iterator[None]:
    """Spin on one CPU of this host, at the priority that gives way to any other work."""
    from tcprof_core import tools  # The spinning process runs this file and cannot import tcprof.

    with tools.spawn([sys.executable, "-I", "-S", __file__, str(cpu_id)], stdin=subprocess.PIPE):
        yield


def _spin(cpu_id: int) -> None:
    """Spin until stdin closes, as it does whenever tcprof ends. Do nothing if a sandbox forbids it."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        os.sched_setaffinity(0, {cpu_id})
        while not select.select([sys.stdin], [], [], 0)[0]:
            pass


if __name__ == "__main__":
    _spin(int(sys.argv[1]))
