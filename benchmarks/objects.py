"""Time `audit` and `run` on an object of 100 sites, against a bare boot that loads it with libbpf.

The boot has a usual kernel command line. The object is built twice: with programs that the verifier
passes at once, and with programs of about 1,200 instructions, as a real datapath has.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from boot import PLAIN_COMMAND_LINE, bare_command
from harness import TCPROF, Argv, report, wall_time

from tcprof_bpf import build
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests

HERE = Path(__file__).parent
LOOKUPS = {"small programs": 1, "large programs": 100}


def first_timing(argv: Argv) -> float:
    """Measure the seconds until `run` has timed every depth once, which is when its pilot ends."""
    start = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        *_, seconds = [time.perf_counter() - start for line in process.stderr if line.startswith("timing ")]
    assert process.returncode == 0
    return seconds


def bare_load(spec: str, path: Path, folder: Path) -> Argv:
    script = folder / "script"
    script.write_bytes(requests.encode([requests.LoadObject("it", "/it.o"), requests.Echo("all loaded")]))
    files = {"/init": HERE / "load-init.sh", "/runner": runner.binary(), "/script": script, "/it.o": path}
    return [*bare_command(spec, folder, files)[:-1], PLAIN_COMMAND_LINE]


def compare(spec: str, what: str, path: Path, rounds: int) -> None:
    audit: Argv = [TCPROF, "audit", path, "--kernel", spec, "--no-cost", "--json"]
    run: Argv = [TCPROF, "run", spec, "--object", path, "--budget", "0.1"]
    # Also fetches and compiles before anything is timed.
    assert len(json.loads(subprocess.check_output(audit, stderr=subprocess.DEVNULL))["sites"]) == 100
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        bare = bare_load(spec, path, Path(folder))
        times = [(wall_time(bare), wall_time(audit), first_timing(run)) for _ in range(rounds)]
        console = (Path(folder) / "console").read_text()
    assert "all loaded" in console
    assert "rejected" not in console
    bare_s, audit_s, run_s = map(statistics.median, zip(*times, strict=True))
    report(f"{what}: bare boot of {spec} and libbpf load, s", bare_s)
    report(f"{what}: audit --no-cost / bare boot and load", audit_s / bare_s, at_most=1.5)
    report(f"{what}: first timing of run / bare boot and load", run_s / bare_s, at_most=1.5)


def main(spec: str = "debian:trixie", rounds: str = "5") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for what, lookups in LOOKUPS.items():
        compare(spec, what, build.compile_bpf(HERE / "datapath.bpf.c", [f"-DLOOKUPS={lookups}"]), int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
