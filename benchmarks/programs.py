"""Check the speed targets of `rulesets`, `audit` and reading captures. Needs root."""

import math
import os
import struct
import tempfile
from pathlib import Path

from harness import TCPROF, peak_memory_mb, report, wall_time

from tcprof_bpf import build
from tcprof_bpf.rulesets import frames

WIDE = Path(__file__).with_name("wide.bpf.c")


def rulesets_against_run(folder: Path) -> None:
    """Time both commands from an empty cache, so that compiling is part of the time."""
    times = {}
    for command in ("run", "rulesets"):
        times[command] = wall_time(["env", f"TCPROF_CACHE={folder / command}", TCPROF, command, "host"])
    report("a default rulesets, in default runs", times["rulesets"] / times["run"], at_most=3)


def audit_growth() -> None:
    """Time `audit` by size, and keep the best as noise only adds. Quadratic growth gives a ratio over 3."""
    objects = {count: build.compile_bpf(WIDE, [f"-DPROGRAMS_{count}"]) for count in (10, 200, 500)}
    times = dict.fromkeys(objects, math.inf)
    for _ in range(7):
        for count, path in objects.items():
            times[count] = min(times[count], wall_time([TCPROF, "audit", path, "--no-cost"]))
    early, late = (times[200] - times[10]) / 190, (times[500] - times[200]) / 300
    report("audit of 500 programs with 1,000 sites, in seconds", times[500])
    what = "audit: cost of a program from 200 to 500, over that from 10 to 200"
    report(what, late / early, at_least=0.5, at_most=1.5)


def write_capture(path: Path, count: int) -> Path:
    packets = frames.traffic(1000, seed=1)
    thousand = b"".join(struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet for packet in packets)
    with path.open("wb") as stream:
        stream.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for _ in range(count // 1000):
            stream.write(thousand)
    return path


def capture_memory(folder: Path) -> None:
    command = [TCPROF, "rulesets", "--rulesets", "2", "--rules", "1", "--budget", "0.1", "--pcap"]
    wall_time(command[:-1])  # So that no compiler is among the children.
    small, large = (peak_memory_mb([*command, write_capture(folder / "big.pcap", n)]) for n in (10**4, 10**6))
    report("peak MB with a capture of a million packets", large)
    report("the same, over that with 10,000 packets", large / small, at_most=1.25)


def main() -> None:
    if os.geteuid() != 0:
        raise SystemExit("This loads programs into the host kernel: run it as root.")
    with tempfile.TemporaryDirectory(prefix="tcprof-benchmark.") as name:
        capture_memory(Path(name))
        rulesets_against_run(Path(name))
        audit_growth()


if __name__ == "__main__":
    main()
