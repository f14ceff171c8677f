"""Check that the chained and the merged build of some rules agree, and then time them."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_bpf.bytecode import instructions
from tcprof_bpf.rulesets import frames
from tcprof_bpf.rulesets.builds import LAYOUTS, XDP_DROP, XDP_PASS
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import VerdictsReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core import progress
from tcprof_core.documents.rulesets import (
    Instructions,
    Packets,
    RulesetsCase,
    RulesetsResult,
    RulesetsRound,
    Times,
    packet_times,
)
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.listing import Image
from tcprof_jit.record.recorder import record
from tcprof_kernels.machine import Kernel, Machine
from tcprof_profile import rounds
from tcprof_profile.in_kernel import timing
from tcprof_profile.in_kernel.rulesets_plan import TRAFFIC_FILE, Builds, RulesetsPlan
from tcprof_profile.rounds import Instrument, Turn

#: Each round draws its own packets, so that the rounds together cover the traffic.
PACKETS_PER_ROUND = 12

_BATCH_NS = 200_000
_TIMEOUT_S = 900
_VERDICTS = ("XDP_ABORTED", "XDP_DROP", "XDP_PASS")


def measure(kernels: Sequence[Kernel], plan: RulesetsPlan) -> RulesetsResult:
    result = RulesetsResult(cases=[])

    def job(machine: Machine, label: str) -> None:
        pairs = checked_pairs(machine, label, plan)
        result.cases += pairs.cases
        rounds.measure([pairs], plan.budget_s, f"timing the rulesets on {label}")

    filling = rounds.Filling(result, lambda: (case.rounds for case in result.cases))
    filling.on_each(kernels, plan.needs(), job, result.failures.__setitem__)
    return result


@dataclass
class TimedPairs(Instrument[RulesetsRound]):
    """Times all the pairs of a plan, with one script for each round."""

    machine: Machine
    plan: RulesetsPlan
    cases: Sequence[RulesetsCase]
    #: For each pair, the indexes in the traffic of the packets that may be timed.
    passing: Sequence[Sequence[int]]

    def __post_init__(self) -> None:
        self.awake_cpu = timing.choose_cpu(self.machine, self.plan.cpu_id)[1]
        self.rng = random.Random(self.plan.seed)

    @property
    def kept(self) -> list[list[RulesetsRound]]:
        return [case.rounds for case in self.cases]

    def take(self, turn: Turn) -> list[RulesetsRound]:
        return _round(self.machine, self.plan, self.passing, self.rng)


def checked_pairs(machine: Machine, label: str, plan: RulesetsPlan) -> TimedPairs:
    with progress.task(f"checking the rulesets on {label}"):
        checked = [_check(machine, plan, pair) for pair in plan.pairs]
        cases = [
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
        _read_code(machine, label, plan, cases)
    return TimedPairs(machine, plan, cases, [indexes for _, indexes in checked])


def _check(machine: Machine, plan: RulesetsPlan, pair: Builds) -> tuple[Packets, list[int]]:
    """Run the traffic through both builds. Return its counts, and the indexes of the packets to time."""
    script = [command for build in pair.builds for command in runner.load_filled(build)]
    for file in (TRAFFIC_FILE, pair.probes_file):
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
            detail="\n".join(plan.traffic.notes),
        )
    counts = Packets(
        source=plan.source,
        total=plan.traffic.total,
        unfit=plan.traffic.unfit,
        checked=len(packets),
        dropped=dropped,
        skipped=skipped,
        passed=len(passing),
        notes=list(plan.traffic.notes),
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
        case.kind = next(
            (site.kind.value for _, site in Image(recording, pair.chained.shape, lenient=True).sites()), None
        )
        for layout, build in zip(LAYOUTS, pair.builds, strict=True):
            code = instructions.decode(
                b"".join(program.xlated for program in recording.shape(build.shape).filled)
            )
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
        script.append(requests.UnpackPackets(TRAFFIC_FILE, f"drawn{number}.", drawn[number]))
        # Switching programs takes a grace period, so each build runs all its packets in a row.
        for build in rng.sample(pair.builds, 2):
            timed += [(build, f"drawn{number}.{n}") for n in range(PACKETS_PER_ROUND)]
    for number, (build, file) in enumerate(timed):
        script.append(timing.time_command(build.shape, build.entry, file, batch_ns=_BATCH_NS))
        if number % PACKETS_PER_ROUND == 0:
            script.append(requests.MeasureClock())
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
