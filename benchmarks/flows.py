"""Hold `run --flows` on the sample balancer against an independent harness, flows_harness.c.

Usage: flows.py [ROUNDS]. In each round, every number of flows and of CPUs is timed once by each, one right
after the other and in random order. The error is the median of the rounds' ratios. Needs root and two CPUs.
"""

import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import report

from tcprof import api
from tcprof_bpf import build
from tcprof_bpf.flows.supply import Supply
from tcprof_bpf.runner import client as runner
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.flows import Offer
from tcprof_kernels.host import Host
from tcprof_profile import rounds
from tcprof_profile.in_kernel import flows

HERE, EXAMPLE = Path(__file__).parent, build.PROGRAMS / "balancer"
TRAFFIC = api.Flows(counts=(1, 1000, 100_000, 1_000_000), cpus=(1, 2))
MAP_SIZE = 1 << 21


def build_harness(folder: Path) -> list[Path]:
    """Compile the harness, and return the start of its command."""
    program = folder / "flows_harness"
    flags = ["-O2", "-D_GNU_SOURCE", "-pthread", *build.WARNINGS]
    subprocess.run(["cc", *flags, HERE / "flows_harness.c", "-lbpf", "-o", program], check=True)
    sources = EXAMPLE / "balancer.bpf.c", HERE / "flows_harness.bpf.c"
    return [program, *map(build.compile_bpf, sources)]


def by_harness(command: list[Path], offer: Offer) -> float:
    argv = [*command, *map(str, (MAP_SIZE, offer.flows, *offer.cpu_ids))]
    if not (printed := subprocess.run(argv, check=True, stdout=subprocess.PIPE, timeout=600).stdout):
        sys.exit("other work left the harness too few undisturbed batches")
    return float(printed)


def by_tcprof(bench: flows.FlowBench) -> float:
    rounds.take([bench], 1, "timing")
    return bench.headline(bench.kept[0][-1])


def main(count: str = "17") -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = build_harness(Path(folder))
        choice = api.ObjectChoice(
            command[1], setup=EXAMPLE / "balancer.toml", max_entries={"flows": MAP_SIZE}
        )
        traffic = Supply(api.workloads(None, choice)[0], TRAFFIC)
        with Host().start(flows.needs(traffic, runner.needs([traffic.workload]))) as machine:
            workload, offers = flows.prepare(machine, "host", traffic, None)
            benches = [flows.FlowBench(machine, workload, [offer], "time") for offer in offers]
            times: list[dict[str, list[float]]] = [{"tcprof": [], "harness": []} for _ in offers]
            for _ in range(int(count)):
                for offer, bench, taken in zip(offers, benches, times, strict=True):
                    for who in random.sample(list(taken), 2):
                        taken[who].append(by_tcprof(bench) if who == "tcprof" else by_harness(command, offer))
            print(f"{cpu_name(machine.facts)}, Linux {machine.facts.release}, {count} rounds")
    for offer, taken in zip(offers, times, strict=True):
        error = statistics.median(ours / theirs for ours, theirs in zip(*taken.values(), strict=True)) - 1
        ours, theirs = map(statistics.median, taken.values())
        report(
            f"{offer.label}: {ours:.0f} ns against {theirs:.0f} ({error:+.1%}), %",
            100 * abs(error),
            at_most=15,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
