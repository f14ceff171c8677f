"""The result of `explain`."""

from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.explanation.effects import hides_a_gap
from tcprof_analyze.explanation.findings import Explanation, Finding
from tcprof_analyze.explanation.reasons import LEAST_SHARE, Reason, is_most
from tcprof_analyze.present.blocks import (
    Block,
    Code,
    Gap,
    Presentation,
    Table,
    Text,
    Tone,
)
from tcprof_analyze.present.numbers import UNAVAILABLE, count, modes_of, with_margin
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.recording import OWN_PROGRAMS
from tcprof_core.estimates import Estimate

#: A control that recovers more of the gap weakens the claim, so the conclusion names it.
_NOTABLE_CONTROL = 0.1
_MOST_NAMED = 3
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
    numbers = ["ns", "instructions", "taken branches"]
    yield Table(["kernel", "site"], numbers, side_rows(explanation), f"Per call, {explanation.shape} shape")
    yield from (
        Text(modes_of(explanation.side(name).kernel, each)) for name, each in explanation.modes.items()
    )
    if rows := suspect_rows(explanation):
        yield Table(
            ["suspect", "in", "verdict"], ["recovers, ns", "of the gap", "control, ns"], rows, "Suspects"
        )
    for number, each in enumerate(explanation.findings, 1):
        yield from _suspect(f"{number}. {each.hazard} in {each.kernel}", each)
        yield Code("The edit, which removes it:", each.edit)
        yield Code("The control, an edit of the same size that leaves it in:", each.control)
        yield from (Text(line) for line in evidence(each))
    for each in explanation.untested:
        yield from _suspect(f"Untested: {each.hazard} in {each.kernel}, as {each.reason}", each)
    yield Gap()
    yield from (Text(f"Ruled out: {each.hazard}, as {each.reason}.") for each in explanation.cleared)
    if left := remainder(explanation):
        yield Text(left)
    if explanation.findings:
        yield Text(_NOT_A_PATCH)
    yield from (Text(line, Tone.NOTE) for line in provenance(explanation))


def _suspect(title: str, finding: Finding) -> Iterator[Block]:
    yield Gap()
    yield Text(title, Tone.STRONG)
    yield Text(finding.why)
    if finding.instructions:
        yield Code("", finding.instructions)


def headline(explanation: Explanation) -> str:
    """The conclusion for the top of a report, which has no table beside it to give both costs."""
    costs = explanation.costs
    if not (costs and explanation.slower and explanation.findings):
        return conclusion(explanation)
    sides = [(explanation.a.kernel, costs.a_ns), (explanation.b.kernel, costs.b_ns)]
    (faster, less), (slower, more) = sides if explanation.slower == "b" else sides[::-1]
    named = explanation.findings[0].instructions
    where = f" (`{'; '.join(named)}`)" if 0 < len(named) <= _MOST_NAMED else ""
    what = (
        "A tail call, with the work of the program that it reaches,"
        if explanation.shape in OWN_PROGRAMS
        else f"A tail call ({explanation.shape} shape)"
    )
    return (
        f"{what} costs {with_margin(more)} ns with {slower}'s code and "
        f"{with_margin(less)} ns with {faster}'s, both replayed on {cpu_name(explanation, short=True)}. "
        + _cause(explanation.findings, costs.gap_ns, where)
    )


def _cause(findings: Sequence[Finding], gap: Estimate, where: str = "") -> str:
    first, *others = findings
    if is_most(first.recovered_share):
        also = f" Also found: {' and '.join(each.hazard for each in others)}." if others else ""
        after = f"once {first.after} is gone, " if first.after else ""
        recovers = f"removing it recovers {share(first.recovered_share)} of the gap"
        return f"The cause is {first.hazard}{where}: {after}{recovers}{_against(first, gap)}.{also}"
    parts = [
        f"{each.hazard}{where if each is first else ''} accounts for {share(each.recovered_share)}"
        f"{f' once {each.after} is gone' if each.after else ''}{_against(each, gap)}"
        for each in findings
    ]
    lead = "The gap has several parts" if others else "Only a part of the gap is explained"
    return f"{lead}: {'; '.join(parts)}."


def _against(finding: Finding, gap: Estimate) -> str:
    control = finding.control_ns
    notable = control and control.low > _NOTABLE_CONTROL * gap.value
    return f", against {control.value / gap.value:.0%} for its control" if control and notable else ""


def share(estimate: Estimate | None) -> str:
    """Such as "98% (95% to 101%)"."""
    if estimate is None:
        return UNAVAILABLE
    value, low, high = (round(100 * each) for each in (estimate.value, estimate.low, estimate.high))
    return f"{value}% ({low}% to {high}%)"


def conclusion(explanation: Explanation) -> str:
    """The answer, in two or three plain sentences."""
    a, b, costs = explanation.a.kernel, explanation.b.kernel, explanation.costs
    if costs is None:
        return (
            f"The code of {a} and {b} cannot be replayed, so nothing was timed and its suspects are untested."
        )
    if explanation.slower is None:
        same = " They run the same instructions." if explanation.same_instructions else ""
        gap = with_margin(costs.gap_ns, sign=True)
        if hides_a_gap(costs):
            doubt = f"The timings are too noisy to tell whether {a} and {b} differ ({gap} ns a call)"
            return f"{doubt}: raise --budget.{same}"
        differ = "do not differ measurably" if costs.gap_ns.includes_zero else "differ too little to matter"
        return f"There is nothing to explain: {a} and {b} {differ} ({gap} ns a call).{same}"
    slower, faster = (a, b) if explanation.slower == "a" else (b, a)
    gap = f"{slower} is {with_margin(costs.gap_ns)} ns a call slower than {faster}."
    if explanation.findings:
        return f"{gap} {_cause(explanation.findings, costs.gap_ns)}"
    if explanation.same_instructions:
        return f"{gap} That is unexplained: they run the same instructions, and differ only in layout."
    if any(each.reason is Reason.TOO_NOISY for each in explanation.untested):
        return f"{gap} The timings are too noisy to say why: raise --budget."
    if explanation.unexplained and explanation.unexplained.without:
        return f"{gap} No suspect accounts for it alone, but the edits recover some of it when made together."
    return f"{gap} That is unexplained: no suspect that could be tested accounts for it."


def side_rows(explanation: Explanation) -> list[list[str]]:
    """What a call costs and does on each side."""
    costs = explanation.costs
    return [
        [
            side.kernel,
            side.kind,
            with_margin(ns),
            count(side.instructions_per_call),
            count(side.taken_branches_per_call),
        ]
        for side, ns in (
            (explanation.a, costs.a_ns if costs else None),
            (explanation.b, costs.b_ns if costs else None),
        )
    ]


def suspect_rows(explanation: Explanation) -> list[list[str]]:
    verdicts = {
        "cause": explanation.findings,
        "ruled out": explanation.cleared,
        "untested": explanation.untested,
    }
    return [
        [
            each.hazard,
            "both" if each.on_both_sides else each.kernel,
            verdict,
            with_margin(each.recovered_ns) if each.recovered_ns else "-",
            f"{round(100 * each.recovered_share.value)}%" if each.recovered_share else "-",
            with_margin(each.control_ns) if each.control_ns else "-",
        ]
        for verdict, findings in verdicts.items()
        for each in findings
    ]


def evidence(finding: Finding) -> list[str]:
    """What was measured and proven of a finding."""
    lines = [
        f"The edit recovers {with_margin(finding.recovered_ns)} ns a call, "
        f"{share(finding.recovered_share)} of the gap."
    ]
    if finding.recovered_share and finding.recovered_share.low > 1:
        lines.append("That is more than the whole gap: the edited code is faster than the other side's.")
    elif finding.recovered_share and round(finding.recovered_share.value, 2) > 1:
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
            f"{share(finding.ssbd.recovered_share)} of the gap in that state."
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
    return f"Unexplained: {with_margin(left.ns)} ns, or {share(left.share)} of the gap, with {edits} removed."


def provenance(explanation: Explanation) -> list[str]:
    """How the figures were obtained."""
    if explanation.costs is None:
        return ["The suspects come from the static path of one call."]
    if explanation.ssbd_always:
        ssbd = "All figures are with SSBD: this host disables speculative store bypass for every process."
    elif costs := explanation.ssbd_costs:
        ssbd = (
            f"With speculative store bypass disabled (SSBD), a call costs {with_margin(costs.a_ns)} ns on "
            f"{explanation.a.kernel} and {with_margin(costs.b_ns)} ns on {explanation.b.kernel}."
        )
    else:
        ssbd = "Figures with SSBD are unavailable: this CPU or kernel lets no process disable store bypass."
    judged = (*explanation.findings, *explanation.cleared, *explanation.untested)
    counts = sorted({each.rounds for each in judged} - {0, explanation.rounds})
    edits = f" of each side, and {' to '.join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))} of an edit"
    how = f"Replayed on {cpu_name(explanation)}. ± is a 95% interval over {explanation.rounds} rounds"
    how += f"{edits}." if counts else "."
    return [how, ssbd]
