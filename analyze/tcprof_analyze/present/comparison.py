"""The results of `compare` and `impact`."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.impact import Impact
from tcprof_analyze.present import trace, verification
from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Heading,
    Table,
    Text,
    Tone,
)
from tcprof_analyze.present.numbers import modes_of, p_value, percent_range, with_margin
from tcprof_analyze.regressions.accounts import VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparison
from tcprof_analyze.regressions.trace_gates import TraceComparisons
from tcprof_core.documents import mitigations
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.estimates import Estimate


def of_report(report: VerifiedComparisons) -> Iterator[Block]:
    yield from verification.faults(kernel.verification for kernel in report.kernels)
    if report.broken:
        yield Text("Nothing is compared, because broken code looks fast.", Tone.STRONG)
        return
    yield from blocks(report.comparisons)
    if isinstance(report, TraceComparisons):
        for name, changes in (report.scenarios or {"": report.instructions}).items():
            if name:
                yield Heading(f"Scenario {name}")
            yield from trace.difference(changes)
    if checked := [kernel for kernel in report.kernels if kernel.verification.tried]:
        yield Gap()
    for kernel in checked:
        yield Text(f"{kernel.kernel} {verification.in_brief(kernel.verification)}.", Tone.NOTE)
    in_force = [(kernel.kernel, kernel.mitigations_in_force) for kernel in report.kernels]
    yield from (Text(line, Tone.NOTE) for line in mitigations.sentences(in_force))


def blocks(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    for comparison in comparisons:
        how = (
            "EMULATED"
            if comparison.emulated
            else "by replay"
            if comparison.method == REPLAY
            else "in the kernel"
        )
        yield Table(["", ""], [], list(_rows(comparison)), f"{comparison.label} ({comparison.unit}, {how})")
        yield from (
            Text(modes_of(*side))
            for side in (("A", comparison.a_modes), ("B", comparison.b_modes))
            if side[1]
        )
        yield Text(
            f"B is {comparison.verdict}" if comparison.significant else comparison.verdict, Tone.STRONG
        )


def _rows(comparison: Comparison) -> Iterator[tuple[str, str]]:
    share = f"  {percent_range(comparison.relative)}" if comparison.relative else ""
    yield f"A: {comparison.a_kernel}", with_margin(comparison.a)
    yield f"B: {comparison.b_kernel}", with_margin(comparison.b)
    yield "B - A", with_margin(comparison.difference, sign=True) + share
    if comparison.paired_p is None:
        yield "Welch's t-test", p_value(comparison.welch_p)
        yield "Mann-Whitney", p_value(comparison.mann_whitney_p)
    else:
        yield "paired t-test", p_value(comparison.paired_p)
    if comparison.drift and comparison.change:
        yield "machine's drift", percent_range(comparison.drift)
        yield "allowing for it", percent_range(comparison.change)
    elif comparison.change and comparison.change != comparison.relative:
        yield "by both tests", percent_range(comparison.change)


def impact_blocks(impact: Impact) -> Iterator[Block]:
    def amount(estimate: Estimate) -> str:
        return with_margin(estimate) if estimate.margin else f"{float(f'{estimate.value:.3g}'):,g}"

    sign, verb = (1, "saved") if impact.cores.value >= 0 else (-1, "added")
    yield Text(
        f"{amount(impact.saving_ns.scaled(sign))} ns {verb} per call x {impact.calls_per_packet:g} calls per "
        f"packet x {impact.packets_per_s / 1e6:,g} Mpps"
    )
    caveat = ", which cannot be told from none" if impact.source and impact.cores.includes_zero else ""
    yield Text(
        f"= {amount(impact.cores.scaled(sign))} CPU cores {'freed' if sign > 0 else 'more'}{caveat}",
        Tone.STRONG,
    )
    if impact.source:
        yield Text(impact.source, Tone.NOTE)
