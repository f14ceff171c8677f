"""A comparison as one table of 72 columns with its conditions, to paste into a mail or a pull request."""

from collections.abc import Iterator, Sequence
from typing import Literal

from tcprof_analyze.present import verification
from tcprof_analyze.present.blocks import Block, Preformatted, Table, Text, warned
from tcprof_analyze.present.formats import markdown, text
from tcprof_analyze.present.numbers import percent_margin, with_margin
from tcprof_analyze.regressions.accounts import KernelAccount, VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparison
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.recording import HELPER

LetterFormat = Literal["text", "markdown"]

#: A longer name of a row stands below the table.
_LONGEST_NAME = 11
_DIGITS = 12
_LABEL = 15
_COUNTS = {"insns": "the instructions per call", "bytes": "the size of one program's code"}


def blocks(report: VerifiedComparisons, form: LetterFormat) -> list[Block]:
    """Lay out the letter. Its warnings are part of the text, so that they are pasted with the figures."""
    letter = [*_letter(report), *warned(report.warnings)]
    lines = (text if form == "text" else markdown).render_blocks(letter).splitlines()
    return [Preformatted(lambda width: lines)]


def _letter(report: VerifiedComparisons) -> Iterator[Block]:
    yield from verification.faults(kernel.verification for kernel in report.kernels)
    if report.comparisons:
        yield from _table(report)
    else:
        yield Text("Nothing is compared, because broken code looks fast.")
    for kernel in report.kernels:
        yield Text(
            " ".join(filter(None, (kernel.kernel, kernel.release and f"({kernel.release})"))),
            label=f"{kernel.side}: ",
        )
        yield from _labelled("   ", _build(kernel))
        yield from _labelled("   ", [("verify", verification.in_brief(kernel.verification))])
    conditions = [(kernel, _conditions(kernel)) for kernel in report.kernels]
    shared = [line for line in conditions[0][1] if all(line in own for _, own in conditions)]
    for kernel, own in conditions:
        yield from _labelled(f"{kernel.side}: ", [line for line in own if line not in shared])
    yield from _labelled("", shared)


def _labelled(prefix: str, lines: Sequence[tuple[str, str]]) -> Iterator[Text]:
    return (Text(words, label=f"{prefix}{name}".ljust(_LABEL - 1) + " ") for name, words in lines)


def _build(kernel: KernelAccount) -> list[tuple[str, str]]:
    commit, dash, dirty = kernel.commit.partition("-")
    config = f"sha256 {kernel.config_sha256[:_DIGITS]}" if kernel.config_sha256 else "unknown"
    lines = [("commit", commit[:_DIGITS] + dash + dirty or "unknown"), ("config", config)]
    if kernel.image_sha256 and (dirty or not commit):
        lines.append(("image", f"sha256 {kernel.image_sha256[:_DIGITS]}"))
    return lines


def _conditions(kernel: KernelAccount) -> list[tuple[str, str]]:
    lines = [("CPU", kernel.cpu)] if kernel.cpu else []
    if kernel.ssbd is not None:
        lines.append(("SSBD", "on while timing" if kernel.ssbd else "off while timing"))
    if kernel.guest_cpu:
        lines.append(("guest CPU", f"{kernel.guest_cpu}, which decides the mitigations"))
    states = [f"{name}: {state}" for name, state in kernel.mitigations.items() if state != "Not affected"]
    states = states or ["not affected" if kernel.mitigations else "unknown"]
    return [*lines, ("mitigations", " | ".join(states))]


def _table(report: VerifiedComparisons) -> Iterator[Block]:
    comparisons = report.comparisons
    units = {(comparison.unit, comparison.per) for comparison in comparisons}
    several = len({(comparison.a_kernel, comparison.b_kernel) for comparison in comparisons}) > 1
    counted = [
        title for title in _COUNTS if any(_count(report, comparison, title) for comparison in comparisons)
    ]
    rows = []
    notes: list[str] = []
    for comparison in comparisons:
        name = (
            comparison.shape
            if comparison.shape and comparison.per_call and len(units) == 1
            else comparison.label
        )
        name += (f" ({comparison.unit})" if len(units) > 1 else "") + (
            f" on {comparison.b_kernel}" if several else ""
        )
        if len(name) > _LONGEST_NAME:
            notes.append(f"({len(notes) + 1}) {name}")
            name = f"({len(notes)})"
        counts = [_count(report, comparison, title) for title in counted]
        rows.append(
            [name, with_margin(comparison.a), with_margin(comparison.b), _change(comparison), *counts]
        )
    unit, per = min(units)
    what = f"{unit} per {per}" if per else unit
    how = (
        "EMULATED"
        if comparisons[0].emulated
        else "by replay"
        if comparisons[0].method == REPLAY
        else "in the kernel"
    )
    title = f"{what}, {how}" if len(units) == 1 else how
    first = "shape" if all(comparison.shape for comparison in comparisons) else "figure"
    yield Table([first], ["A", "B", "B against A", *counted], rows, f"Tail calls: {title}")
    yield from map(Text, notes)
    rounds = min((kernel.rounds for kernel in report.kernels if kernel.rounds), default=None)
    legend = [f"± is a 95% interval{f' over at least {rounds} rounds' if rounds else ''}."]
    if not all(comparison.significant for comparison in comparisons):
        legend.append("n.s. marks no significant difference.")
    if any(comparison.drift for comparison in comparisons):
        legend.append("The change allows for the machine's drift between the two runs.")
    legend += [f"{title} is {_COUNTS[title]}, A/B." for title in counted]
    if comparisons[0].method == REPLAY and any(comparison.shape == HELPER for comparison in comparisons):
        legend.append("In the helper shape, a bare ret stands in for the helper.")
    yield Text(" ".join(legend))


def _change(comparison: Comparison) -> str:
    change = comparison.change
    words = percent_margin(change) if change else with_margin(comparison.difference, sign=True)
    return words if comparison.significant else f"n.s. {words}"


def _count(report: VerifiedComparisons, comparison: Comparison, title: str) -> str:
    counts = [
        (kernel.instructions_per_call if title == "insns" else kernel.code_bytes).get(comparison.shape or "")
        for side, name in (("A", comparison.a_kernel), ("B", comparison.b_kernel))
        for kernel in report.kernels
        if (kernel.side, kernel.kernel) == (side, name)
    ]
    return "/".join(map(str, counts)) if len(counts) == 2 and all(counts) else ""
