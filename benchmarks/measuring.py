"""Compare a default `tcprof run` with the published method, in time and in slope. Needs root."""

import itertools
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import PUBLISHED_RUNS, TCPROF, report, wall_time

from tcprof_analyze.present.numbers import percent_range, with_margin
from tcprof_analyze.stats.significance import difference
from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.workload import Workload
from tcprof_core import estimates, tools
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Machine, Needs
from tcprof_profile import rounds
from tcprof_profile.in_kernel.test_runs import Bench

DEPTHS = range(1, chain.MAX_DEPTH + 1, 4)
REPEATS = 100_000
BUDGET_S = 90

Curve = dict[int, float]


def entry_id(pid: int) -> int:
    """Wait until the runner has loaded all the links, and return the id of link0."""
    ids: list[str] = []
    while len(ids) <= chain.MAX_DEPTH:
        time.sleep(0.05)
        with suppress(FileNotFoundError):
            text = "".join(info.read_text() for info in Path(f"/proc/{pid}/fdinfo").iterdir())
            ids = re.findall(r"prog_id:\s*(\d+)", text)
    return min(map(int, ids))


class Sweeps(rounds.Instrument[Curve]):
    """Times each depth of a fresh load with `bpftool prog run`, and with tcprof just before or after.

    A sweep goes up through the depths, so any drift of the machine enters its slope. Only a curve that is
    timed in step with it has the same drift.
    """

    def __init__(self, machine: Machine, workload: Workload, packet: Path) -> None:
        self.benches = {depth: Bench(machine, [workload], {"direct": [depth]}, "time") for depth in DEPTHS}
        self.awake_cpu, self.object, self.packet = self.benches[1].cpu_id, workload.object, packet
        self.theirs: list[Curve] = []
        self.ours: list[Curve] = []

    @property
    def kept(self) -> list[list[Curve]]:
        return [self.theirs, self.ours]

    def take(self, turn: rounds.Turn) -> list[Curve]:
        theirs: Curve = {}
        ours: Curve = {}
        with tools.spawn([runner.binary()], stdin=subprocess.PIPE, bufsize=0) as holder:
            holder.stdin.write(requests.encode([requests.LoadObject("x", str(self.object))]))
            entry = entry_id(holder.pid)
            for filled, depth in itertools.pairwise([0, *DEPTHS]):
                fills = [requests.FillSlot("x", "slots", n, f"link{n}") for n in range(filled + 1, depth + 1)]
                holder.stdin.write(requests.encode(fills))
                while self._test_run(entry, 1)["retval"] != depth:
                    time.sleep(0.01)
                for curve in random.sample([theirs, ours], 2):
                    if curve is theirs:
                        curve[depth] = self._test_run(entry, REPEATS)["duration"]
                    else:
                        curve[depth] = self.benches[depth].round()["direct"].times()[depth]
        return [theirs, ours]

    def _test_run(self, entry: int, repeats: int) -> dict[str, int]:
        bpftool = tools.require("bpftool", "time the published method")
        test_run = ["prog", "run", "id", str(entry), "data_in", self.packet, "repeat", str(repeats)]
        argv = ["taskset", "-c", str(self.awake_cpu), bpftool, "-j", *test_run]
        return json.loads(tools.run(argv, timeout=60).check().text)


def main() -> None:
    direct = chain.workload("direct")
    with (
        tempfile.TemporaryDirectory() as folder,
        Host().start(Needs(files=runner.files([direct]))) as machine,
    ):
        packet = Path(folder, "packet")
        packet.write_bytes(direct.packet)
        sweeps = Sweeps(machine, direct, packet)
        rounds.measure([sweeps], BUDGET_S, "timing")

    slopes = difference(*(list(map(estimates.slope, curves)) for curves in sweeps.kept), paired=True)
    theirs, ours = with_margin(slopes.a), with_margin(slopes.b)
    print(f"{len(sweeps.ours)} sweeps: bpftool {theirs}, tcprof {ours} ns a call")
    gap = slopes.relative
    report(f"gap between the slopes in step, {percent_range(gap)}, %", 100 * abs(gap.value), at_most=5)

    run_ns = statistics.fmean(ns for curve in sweeps.theirs for ns in curve.values())
    published, run_s = run_ns * (chain.MAX_DEPTH + 1) * PUBLISHED_RUNS / 1e9, wall_time([TCPROF, "run"])
    report(
        f"published method ({published / 60:.0f} min) / default run ({run_s:.1f} s)",
        published / run_s,
        at_least=300,
    )


if __name__ == "__main__":
    main()
