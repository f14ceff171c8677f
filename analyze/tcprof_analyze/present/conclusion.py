"""The answer of `explain` in a few plain sentences, for chains and for packets."""

from collections.abc import Sequence

from tcprof_analyze.explanation.effects import hides_a_gap
from tcprof_analyze.explanation.findings import EditOutcome, Explanation, Finding
from tcprof_analyze.explanation.reasons import Reason, is_most
from tcprof_analyze.present.numbers import part_of_gap, share_range, time_change, with_margin
from tcprof_core.documents.experiment import MITIGATIONS
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.recording import OWN_PROGRAMS
from tcprof_core.estimates import Estimate
from tcprof_core.packet_path import a_run, percent

#: A control that recovers more of the gap weakens the claim, so the conclusion names it.
_NOTABLE_CONTROL = 0.1
_MOST_NAMED = 3
#: A packet that stands for this share of a trace's is spoken of as any packet.
_NEARLY_ALL = 0.99
#: A part of a packet is named only if it surely changed by more than this.
_NOTABLE_PART_NS = 0.5


def conclusion(explanation: Explanation) -> str:
    """Say how large the gap is, and what causes it."""
    sentences = [one_path(explanation)]
    if len(explanation.packets) == 1:
        sentences = [sentences[0] or f"{_a_run(explanation).capitalize()} takes {_times(explanation)}."]
    else:
        sentences += _gap(explanation), _mitigations_as_cause(explanation)
    causes = packet_causes(explanation) if explanation.packets else _chain_causes(explanation)
    return " ".join(filter(None, [*sentences, causes]))


def one_path(explanation: Explanation) -> str:
    """Say which packets the experiments are of, if that is not all of them."""
    if all(packet.share > _NEARLY_ALL for packet in explanation.packets):
        return ""
    sides = "; ".join(
        f"on {packet.kernel}, number {packet.number} stands for {percent(packet.share)} of them, and takes "
        f"{with_margin(packet.ns)} ns"
        for packet in explanation.packets
    )
    return f"The experiments replay one of the {explanation.unit}s: {sides}."


def _a_run(explanation: Explanation) -> str:
    return a_run(explanation.unit)


def _times(explanation: Explanation) -> str:
    return " and ".join(f"{with_margin(packet.ns)} ns on {packet.kernel}" for packet in explanation.packets)


def headline(explanation: Explanation) -> str:
    """Word the top of a report, which has no table beside it to give both costs."""
    costs, cpu = explanation.costs, cpu_name(explanation, short=True)
    if explanation.packets:
        times = (
            one_path(explanation)
            or f"{_a_run(explanation).capitalize()} takes {_times(explanation)}, replayed on {cpu}."
        )
        gap = _gap(explanation) if len(explanation.packets) > 1 else ""
        sentences = times, gap, _mitigations_as_cause(explanation)
        return " ".join(filter(None, sentences))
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
        f"{with_margin(less)} ns with {faster}'s, both replayed on {cpu}. "
        + _cause(explanation.findings, costs.gap_ns, where)
    )


def _gap(explanation: Explanation) -> str:
    a, b, costs, per = explanation.a.kernel, explanation.b.kernel, explanation.costs, explanation.unit
    if costs is None:
        return (
            f"The code of {a} and {b} cannot be replayed, so nothing was timed and its suspects are untested."
        )
    if explanation.slower:
        # A call can cost next to nothing, and a change is then thousands of percent.
        relative = None if per == "call" else costs.relative
        return f"{time_change(a, b, costs.change_ns, relative, per)}."
    same = " They run the same instructions." if explanation.same_instructions else ""
    size = f"({with_margin(costs.change_ns, sign=True)} ns {a_run(per)})"
    if hides_a_gap(costs):
        return f"The timings are too noisy to tell whether {a} and {b} differ {size}: raise --budget.{same}"
    differ = "do not differ measurably" if costs.change_ns.includes_zero else "differ too little to matter"
    return f"There is nothing to explain: {a} and {b} {differ} {size}.{same}"


def _chain_causes(explanation: Explanation) -> str:
    if not (explanation.costs and explanation.slower):
        return ""
    if explanation.findings:
        # Where B is a speed-up, the cause is in the code that it replaced.
        where = f" in {explanation.a.kernel}" if explanation.slower == "a" else ""
        return _cause(explanation.findings, explanation.costs.gap_ns, where)
    if explanation.same_instructions:
        return "That is unexplained: they run the same instructions, and differ only in layout."
    if any(finding.reason is Reason.TOO_NOISY for finding in explanation.untested):
        return "The timings are too noisy to say why: raise --budget."
    if explanation.unexplained and explanation.unexplained.without:
        return "No suspect accounts for it alone, but the edits recover some of it when made together."
    return "That is unexplained: no suspect that could be tested accounts for it."


def _cause(findings: Sequence[Finding], gap: Estimate, where: str = "") -> str:
    first, *others = findings
    if is_most(first.recovered_share):
        also = f" Also found: {' and '.join(finding.hazard for finding in others)}." if others else ""
        after = f"once {first.after} is gone, " if first.after else ""
        recovers = f"removing it recovers {part_of_gap(first.recovered_share)}"
        return f"The cause is {first.hazard}{where}: {after}{recovers}{_against(first, gap)}.{also}"
    parts = [
        f"{finding.hazard}{where if finding is first else ''} "
        f"accounts for {share_range(finding.recovered_share)}"
        f"{f' once {finding.after} is gone' if finding.after else ''}{_against(finding, gap)}"
        for finding in findings
    ]
    lead = "The gap has several parts" if others else "Only a part of the gap is explained"
    return f"{lead}: {'; '.join(parts)}."


def _against(finding: Finding, gap: Estimate) -> str:
    control = finding.control_ns
    notable = control and control.low > _NOTABLE_CONTROL * gap.value
    return f", against {control.value / gap.value:.0%} for its control" if control and notable else ""


def after_mean(explanation: Explanation) -> str:
    """Word an experiment's findings for a report whose headline is the mean of all packets."""
    sentences = one_path(explanation), _mitigations_as_cause(explanation), packet_causes(explanation)
    return " ".join(filter(None, sentences)) if any(sentences[1:]) else ""


def packet_causes(explanation: Explanation) -> str:
    """Say where the time of traced packets changed, and what their mitigations and tail calls cost."""
    costs = [_mitigations(explanation), _tail_calls(explanation)]
    # Samples charge a thunk to the map whose code returned through it, which would blame that map.
    if _mitigations_as_cause(explanation):
        return " ".join(filter(None, costs))
    sentences = [_largest_parts(explanation), *costs]
    if explanation.costs and explanation.findings:
        sentences.append(_cause(explanation.findings, explanation.costs.gap_ns))
    return " ".join(filter(None, sentences))


def _plain_name(mitigation: str) -> str:
    return mitigation.removeprefix("all ")


def _mitigations_as_cause(explanation: Explanation) -> str:
    """Say so if mitigations are surely most of the gap, and what the packets take without them."""
    causes = [finding for finding in explanation.findings if finding.hazard in MITIGATIONS]
    shares = [finding.recovered_share for finding in causes if finding.recovered_share]
    ends = zip(*((share.value, share.low, share.high) for share in shares), strict=True)
    if not (shares and is_most(Estimate(*map(sum, ends)))):
        return ""
    names = {finding.hazard for finding in causes}
    parts = " and ".join(
        f"{_plain_name(finding.hazard)} are {part_of_gap(finding.recovered_share)}" for finding in causes
    )
    # Each edit includes those before it.
    gone = names | {finding.after for finding in causes if finding.after}
    times = []
    for packet in explanation.packets:
        edited = [edit.edited_ns for edit in packet.hazards if edit.hazard in gone and edit.edited_ns]
        times.append(f"{with_margin(edited[-1] if edited else packet.ns)} ns on {packet.kernel}")
    without = " and ".join(_plain_name(name) for name in MITIGATIONS if name in gone)
    return (
        f"The cause is a mitigation: {parts}. On a machine that runs no {without}, "
        f"{_a_run(explanation)} would take {' and '.join(times)}."
    )


def _mitigations(explanation: Explanation) -> str:
    sentences = []
    for name in MITIGATIONS:
        costs = [
            f"{cost} on {packet.kernel}"
            for packet in explanation.packets
            for edit in packet.hazards
            if edit.hazard == name and (cost := _cost(edit, explanation))
        ]
        if costs:
            sentences.append(f"{_plain_name(name).capitalize()} cost {' and '.join(costs)}.")
    return " ".join(sentences)


def _largest_parts(explanation: Explanation) -> str:
    """Name the parts that changed as the whole packet did, each as b minus a."""
    way = 1 if explanation.slower == "b" else -1
    named = [
        f"{part.name} ({part.change_ns.value:+.0f} ns)"
        for part in explanation.parts
        if explanation.slower and part.change_ns and part.change_ns.scaled(way).low > _NOTABLE_PART_NS
    ]
    sides = f"{explanation.a.kernel} to {explanation.b.kernel}"
    return f"From {sides}, the largest changes are in {', '.join(named[:_MOST_NAMED])}." if named else ""


def _tail_calls(explanation: Explanation) -> str:
    costs = [
        f"{cost} on {packet.kernel}"
        for packet in explanation.packets
        if packet.tail_calls and (cost := _cost(packet.tail_calls, explanation))
    ]
    part = explanation.tail_calls_gap_ns
    of_gap = f". They account for {with_margin(part)} ns of the gap" if part and part.low > 0 else ""
    return f"Beyond plain jumps, the tail calls cost {' and '.join(costs)}{of_gap}." if costs else ""


def _cost(edit: Finding, explanation: Explanation) -> str:
    if edit.verdict is EditOutcome.UNTESTED or not (edit.recovered_ns and edit.beyond_control_ns):
        return ""
    if edit.verdict is not EditOutcome.COSTS:
        return f"at most {max(edit.recovered_ns.high, edit.beyond_control_ns.high, 0):.1f} ns"
    share = f" ({edit.recovered_share.value:.1%} of {_a_run(explanation)})" if edit.recovered_share else ""
    return f"{with_margin(edit.recovered_ns)} ns{share}"
