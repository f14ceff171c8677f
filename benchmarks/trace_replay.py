"""Measure how well the replay of a trace agrees with the kernel, on the example balancer.

Usage: trace_replay.py [KERNEL]. That kernel is traced, by default Debian's newest, and its replay is timed in
the same rounds as test runs inside the host's kernel. The two are different builds, and may be different
versions with different mitigations, so the error is not replay's alone. Name `host` where its image can be
read. Needs root.
"""

import sys

from harness import report

from tcprof import api
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.stats.significance import difference
from tcprof_bpf import build
from tcprof_bpf.objects import path
from tcprof_bpf.runner import client as runner
from tcprof_core.documents.facts import cpu_name
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile import rounds
from tcprof_profile.in_kernel.test_runs import Bench
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timers

EXAMPLE = build.PROGRAMS / "balancer"
BUDGET_S = 20


def main(kernel: str = "debian:sid") -> None:
    choice = api.ObjectChoice(build.compile_bpf(EXAMPLE / "balancer.bpf.c"), setup=EXAMPLE / "balancer.toml")
    workloads = api.workloads(None, choice)
    [trace] = api.trace([kernel], workloads)
    conditions = Conditions(choose_cpu(None))
    replay, timers = PacketReplay(trace), Timers(conditions)
    replayed = timers.add(replay, replay.runs[0])
    with Host().start(Needs(files=runner.files(workloads))) as machine:
        settled = path.settle(machine, workloads[0], "path")
        bench = Bench(machine, [settled], {settled.shape: [settled.depth]}, "time", conditions.cpu_id)
        rounds.measure([bench, *timers], BUDGET_S, "timing both", least=16, answered=lambda: False)
        host = machine.facts
    inside = [taken.times()[settled.depth] for taken in bench.kept[0]]
    gap = difference(inside, [taken.slope() or 0 for taken in replayed], paired=True)
    assert gap.relative
    print(f"{cpu_name(host)}, {len(inside)} rounds")
    print(f"inside {host.release}: {with_margin(gap.a)} ns")
    print(f"replay of {trace.kernel.release}, {trace.kernel.guest_cpu}: {with_margin(gap.b)} ns")
    error = gap.relative
    interval = f"{error.value:+.1%}, from {error.low:+.1%} to {error.high:+.1%}"
    report(f"replay against the kernel ({interval}), %", 100 * abs(error.value), at_most=20)


if __name__ == "__main__":
    main(*sys.argv[1:])
