"""Helpers for the benchmarks. Each benchmark prints ratios measured in one run, because machines differ."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

TCPROF = str(Path(sys.executable).with_name("tcprof"))
#: The published method runs each depth ten times, at 100 million repeats.
PUBLISHED_RUNS = 10 * 100_000_000

Argv = Sequence[str | Path]


def wall_time(argv: Argv, *, runs: int = 1) -> float:
    """Run a command, and return the median of the seconds that it takes."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_memory_mb(argv: Argv) -> float:
    """Run a command, and return the largest resident size of it or of any child that it waited for.

    Linux counts the caller's own size at the moment of the fork too, so call this while that is small.
    """
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv)
    return usage.ru_maxrss * 1024 / 1e6


def report(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    """Print one figure beside its target."""
    line = f"{what:<72} {value:>10.4g}"
    if at_most is not None:
        line += f"  target <= {at_most:.4g}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        line += f"  target >= {at_least:.4g}: {'met' if value >= at_least else 'MISSED'}"
    print(line, flush=True)
