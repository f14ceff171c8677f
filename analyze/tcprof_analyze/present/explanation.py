"""The result of `explain`, for chains and for packets."""

from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.explanation.findings import EditOutcome, Explanation, Finding
from tcprof_analyze.explanation.parts import Part
from tcprof_analyze.explanation.reasons import LEAST_SHARE, SMALL_SHARE
from tcprof_analyze.present import basis
from tcprof_analyze.present.blocks import (
    Block,
    Code,
    Details,
    Gap,
    Presentation,
    Span,
    Table,
    Text,
    Tone,
    Words,
)
from tcprof_analyze.present.conclusion import conclusion
from tcprof_analyze.present.numbers import count, is_whole_gap, modes_of, part_of_gap, with_margin
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.facts import cpu_name

_ROWS = 10
_NOT_A_PATCH = (
    "An edit is an experiment, not a patch: it is proven only on this chain. "
    "Run `tcprof verify` on a kernel that has it."
)


def present(explanation: Explanation) -> Presentation:
    cut_short = (
        [] if explanation.complete else ["this run was interrupted, and has fewer rounds than were planned."]
    )
    return Presentation(
        lambda: {
            "conclusion": conclusion(explanation),
            "caution": _NOT_A_PATCH,
            **msgspec.structs.asdict(explanation),
        },
        lambda: _blocks(explanation),
        [*cut_short, *explanation.notes],
    )


def _blocks(explanation: Explanation) -> Iterator[Block]:
    yield Text(conclusion(explanation), Tone.STRONG)
    yield _sides(explanation)
    yield from (
        Text(modes_of(explanation.side(side).kernel, groups)) for side, groups in explanation.modes.items()
    )
    yield from _packets(explanation) if explanation.packets else _suspects(explanation)
    yield from (Text(line, Tone.NOTE) for line in provenance(explanation))


def _sides(explanation: Explanation) -> Table:
    """Tabulate what a call or a packet costs and does on each side."""
    if explanation.packets:
        rows = [
            [
                letter,
                packet.kernel,
                str(len(packet.path) - 1),
                f"{packet.instructions:,}",
                with_margin(packet.ns),
            ]
            for letter, packet in zip("AB", explanation.packets, strict=False)
        ]
        return Table(["", "kernel"], ["tail calls", "instructions", "ns"], rows, f"Per {explanation.unit}")
    times = (explanation.costs.a_ns, explanation.costs.b_ns) if explanation.costs else (None, None)
    rows = [
        [
            side.kernel,
            side.kind,
            with_margin(ns),
            *map(count, (side.instructions_per_call, side.taken_branches_per_call)),
        ]
        for side, ns in zip((explanation.a, explanation.b), times, strict=True)
    ]
    numbers = ["ns", "instructions", "taken branches"]
    return Table(["kernel", "site"], numbers, rows, f"Per call, {explanation.shape} shape")


def _suspects(explanation: Explanation) -> Iterator[Block]:
    """Show how much of the gap each edit recovers."""
    verdicts = {
        "cause": explanation.findings,
        "ruled out": explanation.cleared,
        "untested": explanation.untested,
    }
    if rows := [
        _edit_row(explanation, finding, verdict)
        for verdict, findings in verdicts.items()
        for finding in findings
    ]:
        yield Table(
            ["suspect", "side", "verdict"], ["recovers, ns", "of the gap", "control, ns"], rows, "Suspects"
        )
    for number, finding in enumerate(explanation.findings, 1):
        yield from _suspect(f"{number}. {finding.hazard} in {finding.kernel}", finding)
        yield Code("The edit, which removes it:", finding.edit)
        yield Code("The control, an edit of the same size that leaves it in:", finding.control)
        yield from (Text(line) for line in evidence(finding))
    for finding in explanation.untested:
        yield from _suspect(f"Untested: {finding.hazard} in {finding.kernel}, as {finding.reason}", finding)
    yield Gap()
    yield from (Text(f"Ruled out: {finding.hazard}, as {finding.reason}.") for finding in explanation.cleared)
    if left := remainder(explanation):
        yield Text(left)
    if explanation.findings:
        yield Text(_NOT_A_PATCH)


def _suspect(title: str, finding: Finding) -> Iterator[Block]:
    yield Gap()
    yield Text(title, Tone.STRONG)
    yield Text(finding.why)
    if finding.instructions:
        yield Code("", finding.instructions)


def _side_of(explanation: Explanation, finding: Finding) -> str:
    """Say in a word whose code an edit is of. A kernel's name would crowd the hazard's out of its column."""
    is_a = finding.kernel == explanation.a.kernel
    if explanation.packets:
        return "A" if is_a else "B"
    if finding.on_both_sides:
        return "each"
    if explanation.slower is None:
        return "first" if is_a else "second"
    return "slower" if is_a == (explanation.slower == "a") else "faster"


def _edit_row(explanation: Explanation, finding: Finding, verdict: str) -> list[str]:
    share = finding.recovered_share
    return [
        finding.hazard,
        _side_of(explanation, finding),
        verdict,
        with_margin(finding.recovered_ns) if finding.recovered_ns else "-",
        "-" if share is None else "all" if is_whole_gap(share) else f"{share.value:z.0%}",
        with_margin(finding.control_ns) if finding.control_ns else "-",
    ]


def _packet_edits(explanation: Explanation) -> list[Finding]:
    return [edit for packet in explanation.packets for edit in (packet.tail_calls, *packet.hazards) if edit]


def _packets(explanation: Explanation) -> Iterator[Block]:
    """Show where the time of each packet goes, and what each edit saves it."""
    sides = [" A", " B"] if len(explanation.packets) > 1 else [""]
    yield _parts(explanation.parts, "map, helper or program", sides)
    yield _parts(explanation.functions, "function, without what it calls", sides)
    edits = _packet_edits(explanation)
    if rows := [_edit_row(explanation, edit, edit.verdict) for edit in edits if edit.recovered_ns]:
        numbers = ["saves, ns", f"of {packet_path.a_run(explanation.unit)}", "control, ns"]
        yield Table(["without", "side", "verdict"], numbers, rows, "Edits")
    for edit in edits:
        name = f"{edit.hazard} in {edit.kernel}"
        if edit.after and edit.recovered_ns:
            yield Text(f"The edit without {name} was tested with {edit.after} already removed.")
        if edit.verdict is EditOutcome.UNTESTED:
            yield Text(f"Untested: {name}, as {edit.reason}.")
        elif edit.verdict is EditOutcome.COSTS and edit.why:
            yield Code(f"{name}. {edit.why} The edit:", edit.edit)
        else:
            yield Details(f"The edit without {name}", [Code("", edit.edit)])


def _parts(parts: Sequence[Part], by: str, sides: Sequence[str]) -> Table:
    timed = any(part.ns for part in parts)

    def figures(some: Sequence[Part]) -> list[str]:
        counts = [sum(column) for column in zip(*(part.instructions for part in some), strict=True)]
        cells = [f"{total:,}" if total else "-" for total in counts]
        times = [sum(column) for column in zip(*(part.ns for part in some if part.ns), strict=True)]
        cells += [f"{ns:.1f}" if total else "-" for ns, total in zip(times, counts, strict=False)]
        if len(sides) == 1:
            return cells
        if len(some) == 1 and some[0].change_ns:
            return [*cells, with_margin(some[0].change_ns, sign=True)]
        return [*cells, f"{times[1] - times[0]:+z.1f}" if timed else f"{counts[1] - counts[0]:+,}"]

    shown = len(parts) if len(parts) <= _ROWS + 1 else _ROWS
    rows: list[list[Words]] = [[part.name, *figures([part])] for part in parts[:shown]]
    if rest := parts[shown:]:
        rows.append([Span(cell, Tone.NOTE) for cell in (f"{len(rest)} more", *figures(rest))])
    units = ["insns", "ns"] if timed else ["instructions"]
    change = [f"B - A, {units[-1]}"] if len(sides) > 1 else []
    return Table([by], [*(unit + side for unit in units for side in sides), *change], rows)


def evidence(finding: Finding) -> list[str]:
    """Say what was measured and proven of a finding."""
    lines = [
        f"The edit recovers {with_margin(finding.recovered_ns)} ns a call, "
        f"{part_of_gap(finding.recovered_share)} in the {finding.rounds} rounds that timed it."
    ]
    share = finding.recovered_share
    if share and share.low > 1:
        lead = "So" if is_whole_gap(share) else "That is more than the whole gap:"
        lines.append(f"{lead} the edited code is faster than the other side's.")
    elif share and round(share.value, 2) > 1 and not is_whole_gap(share):
        lines.append("That is more than the whole gap, though not by more than its interval.")
    lines.append(
        f"The control recovers {with_margin(finding.control_ns)} ns, "
        f"and the edit beats it by {with_margin(finding.beyond_control_ns)} ns."
    )
    control, recovered = finding.control_ns, finding.recovered_ns
    if control and recovered and control.low > LEAST_SHARE * recovered.value:
        lines.append("The control helps too, so only that last figure is surely due to the cause.")
    if finding.ssbd:
        lines.append(
            f"With SSBD, the edit recovers {with_margin(finding.ssbd.recovered_ns)} ns, "
            f"{part_of_gap(finding.ssbd.recovered_share)} in that state."
        )
    if finding.on_both_sides:
        lines.append("Both sides have it, so both were edited: these figures are how far the gap shrinks.")
    if finding.after:
        lines.append(
            f"It was tested with {finding.after} already removed, which this edit would also remove."
        )
    return [*lines, f"The edit and the control both {', and '.join(finding.proofs)}."]


def remainder(explanation: Explanation) -> str:
    """What is left unexplained. Empty where there is no gap."""
    left = explanation.unexplained
    if left is None:
        return ""
    if not left.without:
        return f"Unexplained: the whole gap, {with_margin(left.ns)} ns."
    edits = (
        " and ".join(left.without) if len(left.without) < 3 else f"all {len(left.without)} tested suspects"
    )
    if left.ns.high < 0:
        return f"Unexplained: nothing. With {edits} removed, the gap is reversed: {with_margin(left.ns)} ns."
    size = f"{with_margin(left.ns)} ns"
    if left.share and left.share.value > -SMALL_SHARE:
        size += f", or {part_of_gap(left.share)}"
    return f"Unexplained: {size}, with {edits} removed."


def provenance(explanation: Explanation) -> Iterator[str]:
    """Say how the figures were obtained."""
    if explanation.costs is None:
        yield "The suspects come from the static path of one call."
        return
    edits = _packet_edits(explanation) or (*explanation.findings, *explanation.cleared, *explanation.untested)
    counts = sorted({edit.rounds for edit in edits} - {0, explanation.rounds})
    span = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    how = f"Replayed on {cpu_name(explanation)}. ± is a 95% interval over {explanation.rounds} rounds"
    yield f"{how} of each side, and {span} of an edit." if span else f"{how}."
    yield from mitigations.sentences(
        (side.kernel, side.mitigations) for side in (explanation.a, explanation.b)
    )
    if any(edit.rounds for edit in edits):
        yield (
            "An edit counts only if it beats its control, and its saving holds at about 99.5%, since several "
            "edits each get a chance to pass."
        )
    yield basis.why_per(explanation.unit, explanation.shape, traced=bool(explanation.packets))
    if explanation.unit == "event":
        yield packet_path.HOOK_LEFT_OUT
    if explanation.packets:
        yield from _packet_method(explanation)
    elif explanation.ssbd_always:
        yield "All figures are with SSBD: this host disables speculative store bypass for every process."
    elif costs := explanation.ssbd_costs:
        yield (
            f"With speculative store bypass disabled (SSBD), a call costs {with_margin(costs.a_ns)} ns on "
            f"{explanation.a.kernel} and {with_margin(costs.b_ns)} ns on {explanation.b.kernel}."
        )
    else:
        yield "Figures with SSBD are unavailable: this CPU or kernel lets no process disable store bypass."


def _packet_method(explanation: Explanation) -> Iterator[str]:
    removals = [packet.tail_calls for packet in explanation.packets]
    for lost in dict.fromkeys(
        what for edit in removals if edit and edit.rounds for what in edit.instructions
    ):
        yield f"Without tail calls, each call is a plain jump, and has lost {lost}."
    if proofs := next((edit.proofs for edit in _packet_edits(explanation) if edit.proofs), None):
        yield (
            "A control is an edit of the same size that leaves the cause in. "
            f"Every edit and control was shown to {', and to '.join(proofs)}."
        )
    if any(part.ns for part in explanation.functions):
        yield (
            "Instructions are exact. A function's ns are its share of perf's samples, and their ± covers the "
            "sampling alone. A stall is charged to the instruction that waits, perhaps in a later function."
        )
    yield basis.BLIND_SPOTS
