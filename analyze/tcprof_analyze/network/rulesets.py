"""What a saved `rulesets` run says: estimates, table rows, sentences and the plot."""

import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from tcprof_analyze.calls import advice
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.stats.significance import difference
from tcprof_core.documents.rulesets import Instructions, Packets, RulesetsCase, RulesetsResult, packet_times
from tcprof_core.estimates import Estimate, drifting_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ("rulesets x rules", "chained", "merged", "per call", "per rule")


class Spread(msgspec.Struct, frozen=True):
    """Of the ns per run of every packet that was timed."""

    mean: float
    p5: float
    p25: float
    median: float
    p75: float
    p95: float


class RulesetsSummary(msgspec.Struct, kw_only=True):
    """One entry of `results[]`."""

    kernel: str
    release: str
    cpu: str
    emulated: bool
    rulesets: int
    rules: int
    keys: str
    kind: str | None
    seed: int
    rounds: int
    chained_ns: Estimate
    merged_ns: Estimate
    #: None for a single ruleset, which makes no call.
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
    """A result for each case that has two rounds or more."""
    return [_summarize(case) for case in document.cases if len(case.rounds) > 1]


def _summarize(case: RulesetsCase) -> RulesetsSummary:
    merged, chained = [each.merged_ns for each in case.rounds], [each.chained_ns for each in case.rounds]
    found = difference(merged, chained, paired=True)
    per_call = found.absolute.scaled(1 / (case.rulesets - 1)) if case.rulesets > 1 else None
    all_rules = case.rulesets * case.rules
    return RulesetsSummary(
        kernel=case.kernel,
        release=case.machine.release,
        cpu=case.machine.cpu,
        emulated=case.machine.emulated,
        rulesets=case.rulesets,
        rules=case.rules,
        keys=case.keys,
        kind=case.kind,
        seed=case.seed,
        rounds=len(case.rounds),
        chained_ns=found.b,
        merged_ns=found.a,
        ns_per_call=per_call,
        call_visible=per_call.low > 0 if per_call else None,
        ns_per_rule=drifting_mean([(each.merged_ns - each.empty_ns) / all_rules for each in case.rounds]),
        spread={
            "chained": _spread([ns for each in case.rounds for ns in packet_times(each.chained)]),
            "merged": _spread([ns for each in case.rounds for ns in packet_times(each.merged)]),
        },
        instructions=case.instructions,
        packets=case.packets,
        timed_packets=len({number for each in case.rounds for number in each.packets}),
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


def verdict(result: RulesetsSummary) -> str:
    """Why a call's cost cannot be seen in this result, or nothing if it can."""
    if result.ns_per_call is None or result.call_visible:
        return ""
    if result.ns_per_call.includes_zero:
        return "the call's cost cannot be seen: its interval includes zero"
    return "the call's cost cannot be seen: the chain was the faster, so noise or placement outweighs it"


def row(result: RulesetsSummary) -> list[str]:
    """The cells under `COLUMNS`, in ns."""
    per_call = with_margin(result.ns_per_call) if result.ns_per_call else "no call"
    return [
        result.label,
        with_margin(result.chained_ns),
        with_margin(result.merged_ns),
        f"({per_call})" if verdict(result) else per_call,
        with_margin(result.ns_per_rule),
    ]


def findings(results: Sequence[RulesetsSummary]) -> Iterator[str]:
    """Sentences on the results of one kernel."""
    yield from (f"{result.label}: {verdict(result)}." for result in results if verdict(result))
    packets = results[0].packets
    among = "generated packets" if packets.source == "generated" else f"packets of {packets.source}"
    sample = f" drawn from the {packets.total:,}" if packets.checked < packets.total - packets.unfit else ""
    yield f"Both builds gave the same verdict on each of {packets.checked:,}{sample} {among}."
    if packets.unfit:
        yield f"Left out {packets.unfit:,} that are too short or too long for a test run."
    if packets.skipped:
        yield f"Left out {packets.skipped:,} that meet no rule, being short or not IPv4."
    for result in results:
        yield (
            f"{result.label}: left out {result.packets.dropped:,} that a rule drops; "
            f"timed {result.timed_packets:,} of the {result.packets.passed:,} that pass."
        )


def provenance(result: RulesetsSummary) -> Iterator[str]:
    if result.emulated:
        yield f"{result.kernel} ({result.release}) ran under emulation: its times say nothing about hardware."
    else:
        yield f"Timed by test runs inside {result.release} on {result.cpu or 'an unknown CPU'}."
    yield f"± is a 95% interval over {result.rounds} rounds."


def plot(results: Sequence[RulesetsSummary]) -> "Figure":
    """A panel for each case, with a chained and a merged bar for each kernel."""
    from tcprof_analyze.present import plotting

    return plotting.styled(_draw)(results)


def _draw(results: Sequence[RulesetsSummary]) -> "Figure":
    from tcprof_analyze.present import plotting

    labels = list(dict.fromkeys(result.label for result in results))
    # Emulated times are no hardware cost, so they never share an axis with one.
    rows = sorted({result.emulated for result in results})
    figure, panels = plotting.new_figure(columns=len(labels), rows=len(rows))
    figure.set_size_inches(max(3.6 * len(labels), 6), 3.8 * len(rows))
    for axes, (emulated, label) in zip(panels, ((e, each) for e in rows for each in labels), strict=True):
        shown = [result for result in results if (result.emulated, result.label) == (emulated, label)]
        if not shown:
            axes.set_visible(False)
            continue
        bars = {"chained": [each.chained_ns for each in shown], "merged": [each.merged_ns for each in shown]}
        plotting.grouped_bars(axes, [f"{each.kernel}\n{each.kind or ''}" for each in shown], bars)
        axes.set_title(f"{_count(shown[0].rulesets, 'ruleset')} of {_count(shown[0].rules, 'rule')}")
        axes.set_ylabel("emulated ns per packet (not a hardware cost)" if emulated else "ns per packet")
    return figure


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
