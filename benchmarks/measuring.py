"""A default `tcprof run` against the published method: its time, and its slope. Needs root."""

import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness import PUBLISHED_RUNS, TCPROF, report

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import estimates, tools
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.awake import keep_awake
from tcprof_profile.in_kernel.test_runs import Bench

SWEEPS = 5
REPEATS = 1_000_000

Curve = dict[int, float]


def entry_id(pid: int) -> int:
    """The id of link0, once the runner has loaded all the links."""
    ids: list[str] = []
    while len(ids) <= chain.MAX_DEPTH:
        time.sleep(0.05)
        with suppress(FileNotFoundError):
            text = "".join(each.read_text() for each in Path(f"/proc/{pid}/fdinfo").iterdir())
            ids = re.findall(r"prog_id:\s*(\d+)", text)
    return min(map(int, ids))


def sweep(packet: Path, cpu_id: int, own_time: Callable[[int], float]) -> tuple[Curve, Curve]:
    """What `bpftool prog run` gives at each depth on a fresh load, and what tcprof gives around each.

    The sweep goes up through the depths, so any drift of the machine enters its slope.
    Only a curve that is timed in step with it has the same drift.
    """
    bpftool = ["taskset", "-c", str(cpu_id), tools.require("bpftool", "time the published method"), "-j"]
    times: Curve = {}
    in_step: Curve = {}
    with tools.spawn([runner.binary()], stdin=subprocess.PIPE, bufsize=0) as holder:
        holder.stdin.write(requests.encode([requests.LoadObject("x", str(chain.workload("direct").object))]))
        test_run = [*bpftool, "prog", "run", "id", str(entry_id(holder.pid)), "data_in", packet, "repeat"]
        for depth in range(chain.MAX_DEPTH + 1):
            if depth:
                holder.stdin.write(requests.encode([requests.FillSlot("x", "slots", depth, f"link{depth}")]))
            while json.loads(tools.run([*test_run, "1"], timeout=60).check().text)["retval"] != depth:
                time.sleep(0.01)
            before = own_time(depth)
            times[depth] = json.loads(tools.run([*test_run, str(REPEATS)], timeout=60).text)["duration"]
            in_step[depth] = (before + own_time(depth)) / 2
    return times, in_step


def main() -> None:
    ours, seconds, sweeps, in_step = [], [], [], []
    direct = chain.workload("direct")
    with (
        tempfile.TemporaryDirectory() as folder,
        Host().start(Needs(files=runner.files([direct]))) as machine,
    ):
        benches = [Bench(machine, [direct], {"direct": [n]}, "time") for n in range(chain.MAX_DEPTH + 1)]
        cpu_id = benches[0].cpu_id

        def own_time(depth: int) -> float:
            return benches[depth].round()["direct"].times()[depth]

        packet = Path(folder, "packet")
        packet.write_bytes(direct.packet)
        # In turns, so that the machine's drift falls on both alike.
        for _ in range(SWEEPS):
            start = time.perf_counter()
            output = tools.run([TCPROF, "run", "--json"], timeout=600).check().text
            seconds.append(time.perf_counter() - start)
            ours.append(json.loads(output)["results"][0]["ns_per_call"]["value"])
            with keep_awake(cpu_id):
                curve, beside = sweep(packet, cpu_id, own_time)
            sweeps.append(curve)
            in_step.append(estimates.slope(beside))

    theirs = [estimates.slope(each) for each in sweeps]
    for name, slopes in ("tcprof run", ours), ("bpftool prog run", theirs), ("tcprof in step", in_step):
        print(f"{name}, ns per call: {' '.join(f'{slope:.2f}' for slope in slopes)}")
    published = statistics.median(sum(each.values()) for each in sweeps) * PUBLISHED_RUNS / 1e9
    run_s = statistics.median(seconds)
    report(
        f"published method ({published / 60:.0f} min) / default run ({run_s:.1f} s)",
        published / run_s,
        at_least=300,
    )
    gap = statistics.median(ours) / statistics.median(theirs) - 1
    report(f"gap between the median slopes ({gap:+.1%}), %", 100 * abs(gap), at_most=5)
    gap = statistics.fmean(in_step) / statistics.fmean(theirs) - 1
    report(f"gap between the mean slopes in step ({gap:+.1%}), %", 100 * abs(gap), at_most=5)


if __name__ == "__main__":
    main()
