"""The results of `compare` and `impact`."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.impact import Impact
from tcprof_analyze.present import trace, verification
from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Table,
    Text,
    Tone,
)
from tcprof_analyze.present.numbers import modes_of, p_value, percent_range, with_margin
from tcprof_analyze.regressions.accounts import VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparison
from tcprof_analyze.regressions.trace_gates import TraceComparisons
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.estimates import Estimate


def of_report(report: VerifiedComparisons) -> Iterator[Block]:
    yield from verification.faults(each.verification for each in report.kernels)
    if report.broken:
        yield Text("Nothing is compared, because broken code looks fast.", Tone.STRONG)
        return
    yield from blocks(report.comparisons)
    if isinstance(report, TraceComparisons):
        yield from trace.difference(report.instructions)
    if checked := [each for each in report.kernels if each.verification.tried]:
        yield Gap()
    for each in checked:
        yield Text(f"{each.kernel} {verification.in_brief(each.verification)}.", Tone.NOTE)


def blocks(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    for each in comparisons:
        how = "EMULATED" if each.emulated else "by replay" if each.method == REPLAY else "in the kernel"
        yield Table(["", ""], [], list(_rows(each)), f"{each.label} ({each.unit}, {how})")
        yield from (Text(modes_of(*side)) for side in (("A", each.a_modes), ("B", each.b_modes)) if side[1])
        yield Text(f"B is {each.verdict}" if each.significant else each.verdict, Tone.STRONG)


def _rows(each: Comparison) -> Iterator[tuple[str, str]]:
    share = f"  {percent_range(each.relative)}" if each.relative else ""
    yield f"A: {each.a_kernel}", with_margin(each.a)
    yield f"B: {each.b_kernel}", with_margin(each.b)
    yield "B - A", with_margin(each.difference, sign=True) + share
    if each.paired_p is None:
        yield "Welch's t-test", p_value(each.welch_p)
        yield "Mann-Whitney", p_value(each.mann_whitney_p)
    else:
        yield "paired t-test", p_value(each.paired_p)
    if each.drift and each.change:
        yield "machine's drift", percent_range(each.drift)
        yield "allowing for it", f"{each.change.low:+z.1%} to {each.change.high:+z.1%}"


def impact_blocks(impact: Impact) -> Iterator[Block]:
    def amount(estimate: Estimate) -> str:
        return with_margin(estimate) if estimate.margin else f"{float(f'{estimate.value:.3g}'):,g}"

    sign, verb = (1, "saved") if impact.cores.value >= 0 else (-1, "added")
    yield Text(
        f"{amount(impact.saving_ns.scaled(sign))} ns {verb} per call x {impact.calls_per_packet:g} calls per "
        f"packet x {impact.packets_per_s / 1e6:,g} Mpps"
    )
    doubt = ", which cannot be told from none" if impact.source and impact.cores.includes_zero else ""
    yield Text(
        f"= {amount(impact.cores.scaled(sign))} CPU cores {'freed' if sign > 0 else 'more'}{doubt}",
        Tone.STRONG,
    )
    if impact.source:
        yield Text(impact.source, Tone.NOTE)
