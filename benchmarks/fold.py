"""Time `tcprof fold` against inferno on a real profile of the chain, and measure its memory.

Needs root, and 1.5 GB in the temporary folder.
inferno comes from `cargo install inferno`. FlameGraph's stackcollapse-perf.pl is timed too if it is on PATH.
"""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import TCPROF, peak_memory_mb, report, wall_time

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import tools
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.sampling import perf_record

SIZE = 130_000_000
RUNS = 7


def record(text: Path) -> None:
    """Sample the chain until plain `perf script` has printed enough."""
    workload = chain.workload("direct")
    script = [
        requests.LoadObject(workload.shape, workload.object_file),
        *requests.fills(workload.shape, workload.slots),
        requests.Spin(workload.shape, workload.entry, workload.packet_file, 2000),
    ]
    with Host().start(perf_record.needs(Needs(files=runner.files([workload])))) as machine:
        sampler = perf_record.Sampler(machine, perf_record.Sampling(frequency=20_000))
        with text.open("wb") as stream:
            while stream.tell() < SIZE:
                argv = sampler.wrap([f"./{runner.NAME}"])
                runner.decode(machine.run(argv, stdin=requests.encode(script), timeout=120))
                subprocess.run(["perf", "script"], cwd=machine.folder, stdout=stream, check=True, timeout=300)


def speed(text: Path) -> None:
    ours = [TCPROF, "fold", text]
    if inferno := tools.find("inferno-collapse-perf"):
        # inferno leaves out samples that have no frames.
        with_frames = [line for line in subprocess.check_output(ours).splitlines() if b";" in line]
        same = with_frames == subprocess.check_output([inferno, text]).splitlines()
        print(f"the outputs of fold and inferno are {'the same' if same else 'DIFFERENT'}")
        pairs = [(wall_time(ours), wall_time([inferno, text])) for _ in range(RUNS)]
        report("fold, s", statistics.median(pair[0] for pair in pairs))
        report("fold / inferno-collapse-perf, time", statistics.median(x / y for x, y in pairs), at_most=1)
    else:
        print("no inferno-collapse-perf: `cargo install inferno`, and put ~/.cargo/bin on PATH")
        report("fold, s", wall_time(ours, runs=RUNS))
    if perl := tools.find("stackcollapse-perf.pl"):
        report(
            "stackcollapse-perf.pl / fold, time",
            wall_time([perl, text]) / wall_time(ours, runs=3),
            at_least=8,
        )


def unrepeated(count: int, *, distinct: int) -> Iterator[str]:
    """Generate samples that all differ in an address, and that fold to `distinct` stacks."""
    callers = "".join(f"\t{0x400000 + level:16x} caller_{level}+0x10 (/usr/bin/app)\n" for level in range(9))
    for n in range(count):
        leaf = f"\t{n:16x} leaf_{n % distinct}+0x{n:x} (/usr/bin/app)\n"
        yield f"app 7 {n}.5: {1000 + n} cycles: \n{leaf}{callers}\n"


def at_scale(text: Path) -> None:
    other = text.with_name("other.txt")
    with other.open("wb") as stream:
        for _ in range(10):
            with text.open("rb") as source:
                shutil.copyfileobj(source, stream)
    report("peak memory at ten times the size, MB", peak_memory_mb([TCPROF, "fold", other]), at_most=150)
    if inferno := tools.find("inferno-collapse-perf"):
        ratio = wall_time([TCPROF, "fold", other]) / wall_time([inferno, other])
        report("fold / inferno-collapse-perf at ten times the size, time", ratio, at_most=1)

    def peak(count: int, distinct: int) -> float:
        with other.open("w") as stream:
            stream.writelines(unrepeated(count, distinct=distinct))
        return peak_memory_mb([TCPROF, "fold", other])

    few, many = peak(100_000, 100), peak(400_000, 100)
    report("no raw stack repeats: peak memory for 400,000 samples, MB", many, at_most=150)
    report("no raw stack repeats: memory for 4 times the samples, ratio", many / few, at_most=1.1)
    report(
        "memory for each distinct stack of 11 frames, bytes", (peak(100_000, 100_000) - few) * 1e6 / 100_000
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="fold-benchmark-") as folder:
        text = Path(folder) / "chain.txt"
        record(text)
        report("perf script text of the chain, MB", text.stat().st_size / 1e6)
        speed(text)
        at_scale(text)


if __name__ == "__main__":
    main()
