"""Time the default search of `verify` against a bare boot and power-off of the same kernel."""

import os
import sys
import tempfile
import time
from pathlib import Path

from boot import PLAIN_COMMAND_LINE, bare_command
from harness import report, wall_time

from tcprof.engine import resolve
from tcprof_bpf.runner import client as runner
from tcprof_jit.record import search


def search_s(spec: str) -> float:
    kernel = resolve.runnable(spec)
    with kernel.start(runner.needs([])) as machine:
        facts, started = machine.facts, time.perf_counter()
        checks = search.in_kernel(kernel, facts, machine, search.Effort(refresh=True))
        seconds = time.perf_counter() - started
    assert all(check.ok for check in checks)
    return seconds


def main(spec: str = "debian:trixie") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    guest_s = search_s(spec)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        boot_s = wall_time([*bare_command(spec, Path(folder))[:-1], PLAIN_COMMAND_LINE])
    report(f"the default search in {spec}, s", guest_s)
    report("that / plain bare boot", guest_s / boot_s, at_most=1.5)
    report("the host's search, s", search_s("host"))


if __name__ == "__main__":
    main(*sys.argv[1:])
