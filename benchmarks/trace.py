"""Time what 10,000 more instructions add to a trace, against a bare boot and against ten times as many."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from boot import PLAIN_COMMAND_LINE, bare_command
from harness import TCPROF, Argv, peak_memory_mb, report, wall_time

from tcprof_bpf import build

SOURCE = Path(__file__).parents[1] / "bpf/tests/programs/traced.bpf.c"
#: The rounds of `lookups` to trace. Each is about 145 instructions.
ROUNDS = 1, 70, 700


def main(kernel: str = "debian:bookworm") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        paths = [Path(folder, f"{rounds}.json") for rounds in ROUNDS]
        words: Argv = [TCPROF, "trace", kernel, "--object", build.compile_bpf(SOURCE), "--entry", "lookups"]
        commands = [
            [*words, "--global", f"rounds={rounds}", "-o", path, "--force"]
            for rounds, path in zip(ROUNDS, paths, strict=True)
        ]
        # Fetch, compile and read the kernel's symbols before timing.
        wall_time(commands[0])
        few_s, some_s = (wall_time(argv, runs=2) for argv in commands[:2])
        many_s = wall_time(commands[2])
        # While it traces, QEMU is the largest process, and its size does not depend on the trace.
        memory = [peak_memory_mb([TCPROF, "trace", path]) for path in paths]
        shown = subprocess.run([TCPROF, "trace", *paths, "--json"], capture_output=True, check=True).stdout
        few, some, many = (result["instructions"] for result in json.loads(shown)["results"])
        size = paths[2].stat().st_size
        tuned = bare_command(kernel, Path(folder))
        plain_s, tuned_s = wall_time([*tuned[:-1], PLAIN_COMMAND_LINE]), wall_time(tuned)
    added_s = (some_s - few_s) * 10_000 / (some - few)
    report(f"trace of {few} instructions on {kernel}, the whole command, s", few_s)
    report("10,000 more instructions, s", added_s)
    report("that / plain bare boot", added_s / plain_s, at_most=1)
    report("that / tuned bare boot", added_s / tuned_s)
    growth = (many - few) / (some - few)
    report(
        f"time per instruction at {many:,} / at {some:,}",
        (many_s - few_s) / (some_s - few_s) / growth,
        at_most=1.25,
    )
    for count, used in (some, memory[1]), (many, memory[2]):
        report(f"memory to show {count:,} instructions, over that for {few}, MB", used - memory[0])
    report(f"saved bytes per instruction at {many:,}", size / many)


if __name__ == "__main__":
    main(*sys.argv[1:])
