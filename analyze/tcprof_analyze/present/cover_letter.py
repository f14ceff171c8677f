"""A comparison as one table of 72 columns with its conditions, to paste into a mail or a pull request."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from tcprof_analyze.present import verification
from tcprof_analyze.present.blocks import Block, Preformatted, Table, Text, warned
from tcprof_analyze.present.formats import markdown, text
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.regressions.accounts import KernelAccount, VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparison
from tcprof_core.documents.measurement import REPLAY

LetterFormat = Literal["text", "markdown"]

#: A longer name of a row stands below the table.
_LONGEST_NAME = 11
_DIGITS = 12
_LABEL = 15


def blocks(report: VerifiedComparisons, form: LetterFormat) -> list[Block]:
    """What it says of warnings is part of the text, so that they are pasted with the figures."""
    letter = [*_letter(report), *warned(report.warnings)]
    lines = (text if form == "text" else markdown).render_blocks(letter).splitlines()
    return [Preformatted(lambda width: lines)]


def _letter(report: VerifiedComparisons) -> Iterator[Block]:
    yield from verification.faults(each.verification for each in report.kernels)
    if report.comparisons:
        yield from _table(report)
    else:
        yield Text("Nothing is compared, because broken code looks fast.")
    for each in report.kernels:
        yield Text(
            " ".join(filter(None, (each.kernel, each.release and f"({each.release})"))),
            label=f"{each.side}: ",
        )
        yield from _labelled("   ", _build(each))
        yield from _labelled("   ", [("verify", verification.in_brief(each.verification))])
    conditions = [(each, _conditions(each)) for each in report.kernels]
    shared = [line for line in conditions[0][1] if all(line in own for _, own in conditions)]
    for each, own in conditions:
        yield from _labelled(f"{each.side}: ", [line for line in own if line not in shared])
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
    found = report.comparisons
    units = {(each.unit, each.per_call) for each in found}
    several = len({(each.a_kernel, each.b_kernel) for each in found}) > 1
    counted = any(_instructions(report, each) for each in found)
    rows = []
    notes: list[str] = []
    for each in found:
        name = each.shape if each.shape and each.per_call and len(units) == 1 else each.label
        name += (f" ({each.unit})" if len(units) > 1 else "") + (f" on {each.b_kernel}" if several else "")
        if len(name) > _LONGEST_NAME:
            notes.append(f"({len(notes) + 1}) {name}")
            name = f"({len(notes)})"
        counts = [_instructions(report, each)] if counted else []
        rows.append([name, with_margin(each.a), with_margin(each.b), _change(each), *counts])
    unit, per_call = min(units)
    what = f"{unit} per call" if per_call else unit
    how = "EMULATED" if found[0].emulated else "by replay" if found[0].method == REPLAY else "in the kernel"
    title = f"{what}, {how}" if len(units) == 1 else how
    first = "shape" if all(each.shape for each in found) else "figure"
    yield Table([first], ["A", "B", "B against A", *["insns"] * counted], rows, f"Tail calls: {title}")
    yield from map(Text, notes)
    rounds = min((each.rounds for each in report.kernels if each.rounds), default=None)
    legend = [f"± is a 95% interval{f' over at least {rounds} rounds' if rounds else ''}."]
    if not all(each.significant for each in found):
        legend.append("n.s. marks no significant difference.")
    if any(each.drift for each in found):
        legend.append("The change allows for the machine's drift between the two runs.")
    if counted:
        legend.append("insns is the instructions per call, A/B.")
    yield Text(" ".join(legend))


def _change(comparison: Comparison) -> str:
    change = comparison.change
    if change is None:
        words = with_margin(comparison.difference, sign=True)
    else:
        # The wider half, so that an uneven interval never looks narrower than it is.
        margin = max(change.high - change.value, change.value - change.low)
        digits = 1 if max(abs(change.value), margin * 10) < 1 else 0
        points = math.ceil(round(margin * 100 * 10**digits, 6)) / 10**digits
        words = f"{change.value:+z.{digits}%} ± {points:.{digits}f}"
    return words if comparison.significant else f"n.s. {words}"


def _instructions(report: VerifiedComparisons, comparison: Comparison) -> str:
    counts = [
        each.instructions_per_call.get(comparison.shape or "")
        for side, name in (("A", comparison.a_kernel), ("B", comparison.b_kernel))
        for each in report.kernels
        if (each.side, each.kernel) == (side, name)
    ]
    return "/".join(map(str, counts)) if len(counts) == 2 and all(counts) else ""
