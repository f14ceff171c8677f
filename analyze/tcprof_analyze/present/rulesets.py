"""Present the result of `rulesets`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tcprof_analyze.network.rulesets import RulesetsSummary, summarize
from tcprof_analyze.present.blocks import Block, Presentation, Table, Text, Tone
from tcprof_analyze.present.numbers import INCOMPLETE, UNAVAILABLE, with_margin
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.rulesets import RulesetsResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def present(document: RulesetsResult) -> Presentation:
    results = summarize(document)
    kernels = dict.fromkeys(result.kernel for result in results)

    def plot() -> "Figure":
        from tcprof_analyze.present.plots.network import rulesets_figure  # matplotlib is slow to import.

        return rulesets_figure(results)

    return Presentation(
        lambda: {"results": results, "complete": document.complete, "failures": document.failures},
        lambda: (block for name in kernels for block in _blocks([r for r in results if r.kernel == name])),
        [
            *(warning for result in results for warning in result.warnings),
            *([] if document.complete else [INCOMPLETE]),
        ],
        plot=plot if results else None,
    )


def failures(document: RulesetsResult) -> list[str]:
    return [f"{kernel} failed: {why}" for kernel, why in document.failures.items()]


def _blocks(results: Sequence[RulesetsSummary]) -> Iterator[Block]:
    first = results[0]
    kind = next((f" ({result.kind})" for result in results if result.kind), "")
    title = f"{first.kernel}, {first.keys} keys{kind}: {'emulated ns' if first.emulated else 'ns per packet'}"
    yield Table(
        ["rulesets x rules"], ["chained", "merged", "per call", "per rule"], list(map(row, results)), title
    )
    numbers = ["mean", "5%", "25%", "median", "75%", "95%", "instructions", "work"]
    yield Table(
        ["case", "layout"],
        numbers,
        [row for result in results for row in _spread(result)],
        "Over the packets",
    )
    yield from map(Text, findings(results))
    yield from (Text(line, Tone.NOTE) for line in provenance(first))


def _spread(result: RulesetsSummary) -> Iterator[list[str]]:
    for layout, spread in result.spread.items():
        times = (spread.mean, spread.p5, spread.p25, spread.median, spread.p75, spread.p95)
        size = result.instructions.get(layout)
        yield [
            result.label if layout == "chained" else "",
            layout,
            *(f"{ns:.{1 if spread.p95 < 1000 else 0}f}" for ns in times),
            *((str(size.total), str(size.work)) if size else (UNAVAILABLE, "")),
        ]


def verdict(result: RulesetsSummary) -> str:
    """Say why a call's cost cannot be seen in this result, or nothing if it can."""
    if result.ns_per_call is None or result.call_visible:
        return ""
    if result.ns_per_call.includes_zero:
        return "the call's cost cannot be seen: its interval includes zero"
    return "the call's cost cannot be seen: the chain was the faster, so noise or placement outweighs it"


def row(result: RulesetsSummary) -> list[str]:
    per_call = with_margin(result.ns_per_call) if result.ns_per_call else "no call"
    return [
        result.label,
        with_margin(result.chained_ns),
        with_margin(result.merged_ns),
        f"({per_call})" if verdict(result) else per_call,
        with_margin(result.ns_per_rule),
    ]


def findings(results: Sequence[RulesetsSummary]) -> Iterator[str]:
    """Describe the results of one kernel in sentences."""
    yield from (f"{result.label}: {verdict(result)}." for result in results if verdict(result))
    packets = results[0].packets
    among = "generated packets" if packets.source == "generated" else f"packets of {packets.source}"
    sample = f" drawn from the {packets.total:,}" if packets.checked < packets.total - packets.unfit else ""
    yield f"Both builds gave the same verdict on each of {packets.checked:,}{sample} {among}."
    yield from packets.notes
    # Results of earlier releases have the count alone.
    if packets.unfit and not packets.notes:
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
        yield f"Timed by test runs inside {result.release} on {cpu_name(result)}."
    yield f"± is a 95% interval over {result.rounds} rounds."
