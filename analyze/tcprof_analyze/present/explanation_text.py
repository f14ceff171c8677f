"""The sentences and cells of an explanation, for the terminal and the report. Nothing here is escaped."""

from tcprof_analyze.explanation.findings import LEAST_SHARE, Explanation, Finding, Reason
from tcprof_analyze.present.numbers import UNAVAILABLE, with_margin
from tcprof_core.estimates import Estimate

SIDE_COLUMNS = ("kernel", "site", "ns", "instructions", "taken branches")
SUSPECT_COLUMNS = ("suspect", "in", "verdict", "recovers, ns", "of the gap", "control, ns")
#: A finding that recovers less is not called the cause.
_MOST_OF_GAP = 0.75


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
        return f"There is nothing to explain: {a} and {b} do not differ measurably ({gap} ns a call).{same}"
    slower, faster = (a, b) if explanation.slower == "a" else (b, a)
    gap = f"{slower} is {with_margin(costs.gap_ns)} ns a call slower than {faster}."
    if explanation.findings:
        first, *others = explanation.findings
        also = f" Also found: {' and '.join(each.hazard for each in others)}." if others else ""
        recovers = share(first.recovered_share)
        whole = not others and first.recovered_share and first.recovered_share.value >= _MOST_OF_GAP
        cause = "The cause" if whole else "The largest cause found"
        after = f"once {first.after} is gone, " if first.after else ""
        return f"{gap} {cause} is {first.hazard}: {after}removing it recovers {recovers} of the gap.{also}"
    if explanation.same_instructions:
        return f"{gap} That is unexplained: they run the same instructions, and differ only in layout."
    if any(each.reason is Reason.TOO_NOISY for each in explanation.untested):
        return f"{gap} The timings are too noisy to say why: raise --budget."
    if explanation.unexplained and explanation.unexplained.without:
        return f"{gap} No suspect accounts for it alone, but the edits recover some of it when made together."
    return f"{gap} That is unexplained: no suspect that could be tested accounts for it."


def side_rows(explanation: Explanation) -> list[list[str]]:
    """What a call costs and does on each side, under `SIDE_COLUMNS`."""
    costs = explanation.costs
    return [
        [
            side.kernel,
            side.kind,
            with_margin(ns),
            *(
                UNAVAILABLE if n is None else str(n)
                for n in (side.instructions_per_call, side.taken_branches_per_call)
            ),
        ]
        for side, ns in (
            (explanation.a, costs.a_ns if costs else None),
            (explanation.b, costs.b_ns if costs else None),
        )
    ]


def suspect_rows(explanation: Explanation) -> list[list[str]]:
    """Every suspect, under `SUSPECT_COLUMNS`."""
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
    how = (
        f"Replayed on {explanation.cpu or 'this CPU'}. ± is a 95% interval over {explanation.rounds} rounds."
    )
    return [how, ssbd]
