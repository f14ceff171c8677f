"""Time a whole trace of the sample balancer with a warm cache, against a bare boot of the same kernel."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from boot import PLAIN_COMMAND_LINE, bare_command
from harness import TCPROF, Argv, report, wall_time

from tcprof_bpf import build

BALANCER = build.PROGRAMS / "balancer"
ROUNDS = 3


def main(kernel: str = "debian:bookworm") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    built = build.compile_bpf(BALANCER / "balancer.bpf.c")
    trace: Argv = [TCPROF, "trace", kernel, "--setup", BALANCER / "balancer.toml", "--object", built]
    # This fills the cache with the kernel, its symbols, its checks and its saved guest.
    wall_time(trace)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        bare = [*bare_command(kernel, Path(folder))[:-1], PLAIN_COMMAND_LINE]
        rounds = [(wall_time(trace), wall_time(bare)) for _ in range(ROUNDS)]
    trace_s, bare_s = map(statistics.median, zip(*rounds, strict=True))
    report(f"plain bare boot and power-off of {kernel}, s", bare_s)
    report("trace of the balancer, the whole command, s", trace_s)
    report("that / plain bare boot", trace_s / bare_s, at_most=0.7)


if __name__ == "__main__":
    main(*sys.argv[1:])
