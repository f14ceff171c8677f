"""The finding, and the section on the experiments behind it."""

from collections.abc import Iterator

from tcprof_analyze.explanation.findings import Explanation
from tcprof_analyze.present import explanation_text as words
from tcprof_analyze.present.blocks import Block, Code, Heading, Table, Text, Tone
from tcprof_analyze.present.numbers import with_margin
from tcprof_core.documents.recording import OWN_PROGRAMS

_MOST_NAMED = 3
_NOTABLE_CONTROL = 0.1


def finding(explanation: Explanation) -> str:
    """Two sentences: how large the difference is, and what causes it."""
    costs = explanation.costs
    if not (costs and explanation.slower and explanation.findings):
        return words.conclusion(explanation)
    sides = [(explanation.a.kernel, costs.a_ns), (explanation.b.kernel, costs.b_ns)]
    (faster, less), (slower, more) = sides if explanation.slower == "b" else sides[::-1]
    first = explanation.findings[0]
    where = f" (`{'; '.join(first.instructions)}`)" if 0 < len(first.instructions) <= _MOST_NAMED else ""
    cause = "The largest cause" if explanation.findings[1:] else "The cause"
    control = first.control_ns
    # A control that gains much weakens the claim, so it is not left to the tables.
    gains = control is not None and control.low > _NOTABLE_CONTROL * costs.gap_ns.value
    against = (
        f", against {control.value / costs.gap_ns.value:.0%} for its control" if control and gains else ""
    )
    what = (
        "A tail call, with the work of the program that it reaches,"
        if explanation.shape in OWN_PROGRAMS
        else f"A tail call ({explanation.shape} shape)"
    )
    return (
        f"{what} costs {with_margin(more)} ns with {slower}'s code and "
        f"{with_margin(less)} ns with {faster}'s, both replayed on {explanation.cpu or 'one CPU'}. "
        f"{cause} is {first.hazard}{where}: an edit that removes it recovers "
        f"{words.share(first.recovered_share)} of the gap{against}."
    )


def blocks(explanation: Explanation) -> Iterator[Block]:
    yield Heading(f"{explanation.a.kernel} against {explanation.b.kernel}")
    yield Table(words.SIDE_COLUMNS[:2], words.SIDE_COLUMNS[2:], words.side_rows(explanation))
    if rows := words.suspect_rows(explanation):
        yield Table(words.SUSPECT_COLUMNS[:3], words.SUSPECT_COLUMNS[3:], rows)
    for each in explanation.findings:
        yield Text(f"Cause: {each.hazard} in {each.kernel}. {each.why}")
        yield Code("The edit, which removes it:", each.edit)
        yield Code("The control, an edit of the same size that leaves it in:", each.control)
        yield Text(" ".join(words.evidence(each)))
    for each in explanation.untested:
        yield Code(
            f"Untested: {each.hazard} in {each.kernel}, as {each.reason}. {each.why}", each.instructions
        )
    if remainder := words.remainder(explanation):
        yield Text(remainder)
    cleared = [f"Ruled out: {each.hazard}, as {each.reason}." for each in explanation.cleared]
    yield Text(" ".join([*cleared, *words.provenance(explanation)]), Tone.NOTE)
    yield from (Text(note, Tone.WARNING) for note in explanation.notes)
