"""Summarize a `rulesets` result as estimates."""

import statistics
from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.calls import advice
from tcprof_analyze.stats.significance import difference
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.rulesets import Instructions, Packets, RulesetsCase, RulesetsResult, packet_times
from tcprof_core.estimates import Estimate, drifting_mean


class Spread(msgspec.Struct, frozen=True):
    """The distribution of ns per run, over every packet that was timed."""

    mean: float
    p5: float
    p25: float
    median: float
    p75: float
    p95: float


class RulesetsSummary(msgspec.Struct, kw_only=True):
    """One case on one kernel: an entry of `results[]`."""

    kernel: str
    release: str
    cpu: str
    cpu_identity: CpuIdentity | None = None
    emulated: bool
    rulesets: int
    rules: int
    keys: str
    kind: str | None
    seed: int
    rounds: int
    chained_ns: Estimate
    merged_ns: Estimate
    #: The cost of one tail call. None for a single ruleset, which makes no call.
    ns_per_call: Estimate | None
    #: Whether the interval of `ns_per_call` lies above zero.
    call_visible: bool | None
    #: What the merged build costs over a program with no rules, divided by all its rules.
    ns_per_rule: Estimate
    spread: dict[str, Spread]
    instructions: dict[str, Instructions]
    packets: Packets
    #: How many different packets were timed.
    timed_packets: int
    warnings: list[str]

    @property
    def label(self) -> str:
        return f"{self.rulesets} x {self.rules}"


def summarize(document: RulesetsResult) -> list[RulesetsSummary]:
    """Summarize each case that has two rounds or more."""
    return [_summarize(case) for case in document.cases if len(case.rounds) > 1]


def _summarize(case: RulesetsCase) -> RulesetsSummary:
    merged, chained = [taken.merged_ns for taken in case.rounds], [taken.chained_ns for taken in case.rounds]
    gap = difference(merged, chained, paired=True)
    per_call = gap.absolute.scaled(1 / (case.rulesets - 1)) if case.rulesets > 1 else None
    all_rules = case.rulesets * case.rules
    return RulesetsSummary(
        kernel=case.kernel,
        release=case.machine.release,
        cpu=case.machine.cpu,
        cpu_identity=case.machine.cpu_identity,
        emulated=case.machine.emulated,
        rulesets=case.rulesets,
        rules=case.rules,
        keys=case.keys,
        kind=case.kind,
        seed=case.seed,
        rounds=len(case.rounds),
        chained_ns=gap.b,
        merged_ns=gap.a,
        ns_per_call=per_call,
        call_visible=per_call.low > 0 if per_call else None,
        ns_per_rule=drifting_mean([(taken.merged_ns - taken.empty_ns) / all_rules for taken in case.rounds]),
        spread={
            "chained": _spread([ns for taken in case.rounds for ns in packet_times(taken.chained)]),
            "merged": _spread([ns for taken in case.rounds for ns in packet_times(taken.merged)]),
        },
        instructions=case.instructions,
        packets=case.packets,
        timed_packets=len({number for taken in case.rounds for number in taken.packets}),
        warnings=list(_warnings(case)),
    )


def _spread(times: Sequence[float]) -> Spread:
    twentieths = statistics.quantiles(times, n=20, method="inclusive")
    return Spread(statistics.fmean(times), *(twentieths[n - 1] for n in (1, 5, 10, 15, 19)))


def _warnings(case: RulesetsCase) -> Iterator[str]:
    yield from advice.kernel_warnings(case.machine)
    yield from advice.governor_warnings(case.machine)
    chained, merged = case.instructions.get("chained"), case.instructions.get("merged")
    if not chained or not merged:
        yield (
            f"{case.kernel} hides its code or has its JIT off, so the builds' sizes were not compared. "
            "Check kernel.kptr_restrict and net.core.bpf_jit_enable."
        )
    elif chained.work != merged.work:
        yield (
            f"on {case.kernel}, the builds of {case.label} do not do the same work: {chained.work} loads, "
            f"stores, sums and tests when chained, and {merged.work} when merged. "
            "Their difference is not the calls alone; try another --seed or clang."
        )
