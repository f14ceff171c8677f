"""Checks that the chained and the merged build of some rules agree, and then times them."""

import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_bpf.bytecode import instructions
from tcprof_bpf.capture import Sample
from tcprof_bpf.rulesets import frames
from tcprof_bpf.rulesets.builds import LAYOUTS, XDP_DROP, XDP_PASS
from tcprof_bpf.rulesets.rules import Rules
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    VerdictsReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload, pack_packets
from tcprof_core import estimates, progress
from tcprof_core.documents.rulesets import (
    Instructions,
    Packets,
    RulesetsCase,
    RulesetsRound,
    Times,
    packet_times,
)
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.listing import Image
from tcprof_jit.record.recorder import record
from tcprof_kernels.machine import Machine, Needs
from tcprof_profile.in_kernel import timing

#: Each round draws its own, so that the rounds together cover the traffic.
PACKETS_PER_ROUND = 12

_BATCH_NS = 200_000
_PILOT_ROUNDS = 2
_TIMEOUT_S = 900
_TRAFFIC_FILE = "traffic.packets"
_VERDICTS = ("XDP_ABORTED", "XDP_DROP", "XDP_PASS")


@dataclass(frozen=True)
class Builds:
    """Both builds of the same rules."""

    rules: Rules
    chained: Workload
    merged: Workload

    @property
    def builds(self) -> tuple[Workload, Workload]:
        return self.chained, self.merged

    @property
    def probes_file(self) -> str:
        return f"{self.chained.shape}.probes"


@dataclass(frozen=True)
class RulesetsPlan:
    pairs: Sequence[Builds]
    #: A program with no rules, for what a test run costs by itself.
    empty: Workload
    traffic: Sample
    #: The capture's name, or "generated".
    source: str
    keys: str
    seed: int
    budget_s: float
    cpu_id: int | None

    @property
    def builds(self) -> list[Workload]:
        return [build for pair in self.pairs for build in pair.builds]

    def needs(self) -> Needs:
        packets = pack_packets(self.traffic.packets.values())
        probes = {pair.probes_file: pack_packets(frames.probes(pair.rules)) for pair in self.pairs}
        files = runner.files([self.empty, *self.builds]) | probes | {_TRAFFIC_FILE: packets}
        return Needs(files=files, memory_mib=512 + 4 * (len(packets) >> 20))


def measure(machine: Machine, label: str, plan: RulesetsPlan, cases: list[RulesetsCase]) -> None:
    """Add a case for each pair to `cases`, and then its rounds one by one, so that Ctrl-C loses none."""
    with progress.task(f"checking the rulesets on {label}"):
        checked = [_check(machine, plan, pair) for pair in plan.pairs]
        mine = [
            RulesetsCase(
                kernel=label,
                machine=machine.facts,
                rulesets=len(pair.rules),
                rules=len(pair.rules[0]),
                keys=plan.keys,
                seed=plan.seed,
                packets=packets,
            )
            for pair, (packets, _) in zip(plan.pairs, checked, strict=True)
        ]
        _read_code(machine, label, plan, mine)
    cases += mine
    passing = [indexes for _, indexes in checked]
    rng = random.Random(plan.seed)
    with progress.task(f"timing the rulesets on {label}", 1) as advance:
        start = time.monotonic()
        for _ in range(_PILOT_ROUNDS):
            _round(machine, plan, passing, rng)
        spent = time.monotonic() - start
        count = estimates.plan_rounds([], spent / _PILOT_ROUNDS, plan.budget_s - spent)
        for _ in range(count):
            for case, timed in zip(mine, _round(machine, plan, passing, rng), strict=True):
                case.rounds.append(timed)
            advance(1 / count)


def _check(machine: Machine, plan: RulesetsPlan, pair: Builds) -> tuple[Packets, list[int]]:
    """What the rules make of the traffic, and the places in it of the packets that may be timed."""
    script = [command for build in pair.builds for command in runner.load_filled(build)]
    for file in (_TRAFFIC_FILE, pair.probes_file):
        script += [requests.RunPackets(build.shape, build.entry, file) for build in pair.builds]
    replies = runner.execute(machine, script, timeout=_TIMEOUT_S)
    timing.timings(replies)  # Raises if the kernel rejected a build.
    chained, merged, *probed = (reply.verdicts for reply in of_kind(replies, VerdictsReply))
    numbers, packets = list(plan.traffic.packets), list(plan.traffic.packets.values())
    for number, one, other in zip(numbers, chained, merged, strict=True):
        if one != other or one not in (XDP_DROP, XDP_PASS):
            raise CannotMeasure(
                f"packet {number} got {_verdict(one)} from {pair.chained.shape} and {_verdict(other)} "
                f"from {pair.merged.shape}, so the builds were not timed",
                "They must both drop or both pass it. Check that this kernel can make that many tail calls.",
            )
    for build, verdicts in zip(pair.builds, probed, strict=True):
        if missed := len(verdicts) - verdicts.count(XDP_DROP):
            raise CannotMeasure(
                f"{missed} rules of {build.shape} did not drop a packet that matches them",
                "The compiler or the kernel lost some of the work. Try another clang.",
            )
    dropped = merged.count(XDP_DROP)
    passing = [
        n for n, packet in enumerate(packets) if merged[n] == XDP_PASS and frames.meets_the_rules(packet)
    ]
    skipped = len(packets) - dropped - len(passing)
    if not passing:
        raise BadInput(
            f"no packet of {plan.source} passes all the rules: "
            f"{dropped} were dropped, and {skipped} are not IPv4 or are too short",
            "Capture some IPv4 traffic, or draw other rules with --seed.",
        )
    counts = Packets(
        source=plan.source,
        total=plan.traffic.total,
        unfit=plan.traffic.unfit,
        checked=len(packets),
        dropped=dropped,
        skipped=skipped,
        passed=len(passing),
    )
    return counts, passing


def _verdict(value: int) -> str:
    return _VERDICTS[value] if value < len(_VERDICTS) else "no verdict"


def _read_code(machine: Machine, label: str, plan: RulesetsPlan, cases: Sequence[RulesetsCase]) -> None:
    try:
        recording = record(machine, label, plan.builds)
    except CannotMeasure:
        # The JIT is off, or its images are hidden. The timings hold, and the summary warns.
        return
    for pair, case in zip(plan.pairs, cases, strict=True):
        case.kind = next((site.kind.value for _, site in Image(recording, pair.chained.shape).sites()), None)
        for layout, build in zip(LAYOUTS, pair.builds, strict=True):
            code = instructions.decode(b"".join(each.xlated for each in recording.shape(build.shape).filled))
            if code:
                case.instructions[layout] = Instructions(len(code), sum(map(instructions.does_work, code)))


def _round(
    machine: Machine, plan: RulesetsPlan, passing: Sequence[Sequence[int]], rng: random.Random
) -> list[RulesetsRound]:
    """Load everything again, in a new order so that the code lands elsewhere, and time each pair."""
    script: list[RunnerRequest] = [requests.PinToCpu(plan.cpu_id)]
    everything = [plan.empty, *plan.builds]
    for build in rng.sample(everything, len(everything)):
        script += runner.load_filled(build)
    drawn = [rng.choices(indexes, k=PACKETS_PER_ROUND) for indexes in passing]
    timed = [(plan.empty, plan.empty.packet_file)] * 3
    for number, pair in enumerate(plan.pairs):
        script.append(requests.UnpackPackets(_TRAFFIC_FILE, f"drawn{number}.", drawn[number]))
        # Switching programs takes a grace period, so each build runs all its packets in a row.
        for build in rng.sample(pair.builds, 2):
            timed += [(build, f"drawn{number}.{n}") for n in range(PACKETS_PER_ROUND)]
    for number, (build, file) in enumerate(timed):
        script.append(timing.time_command(build.shape, build.entry, file, batch_ns=_BATCH_NS))
        script += [requests.MeasureClock()] * (number % PACKETS_PER_ROUND == 0)
    replies = runner.execute(machine, script, timeout=_TIMEOUT_S)
    times: dict[str, Times] = {}
    for (build, _), result in zip(timed, timing.timings(replies), strict=True):
        batches = result.batches(build.depth, expect=XDP_PASS, what=build.shape)
        times.setdefault(build.shape, []).append([batch.ns for batch in batches])
    numbers = list(plan.traffic.packets)
    return [
        RulesetsRound(
            packets=[numbers[index] for index in indexes],
            chained=times[pair.chained.shape],
            merged=times[pair.merged.shape],
            empty_ns=statistics.fmean(packet_times(times[plan.empty.shape])),
            control_ns=timing.control_ns(replies) or 0,
        )
        for pair, indexes in zip(plan.pairs, drawn, strict=True)
    ]
