"""Judging and comparing the instructions that a packet runs, by exact traces."""

from msgspec.structs import replace

from tcprof_analyze.regressions import barriers, gates
from tcprof_analyze.regressions.accounts import VerifiedComparisons
from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_analyze.regressions.sides import Side
from tcprof_analyze.traces import changes, counts
from tcprof_analyze.traces.changes import TraceChanges
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image import traced


class TraceComparisons(VerifiedComparisons, kw_only=True):
    """Counts are exact, so `comparisons`, which holds tests of significance, is empty."""

    instructions: TraceChanges


def compare(a: Trace, b: Trace) -> TraceComparisons:
    found = changes.between(counts.count(a), counts.count(b))
    return TraceComparisons(comparisons=[], warnings=list(changes.doubts(a, b)), instructions=found)


def applies(a: Side, b: Side) -> bool:
    """Whether the instructions of these sides are counted in traces, and not in their JIT code."""
    return a.is_trace or b.is_trace or (a.live and b.live and (a.needs_trace or b.needs_trace))


def judge(a: Trace, b: Trace, limit: float) -> tuple[list[Judgement], list[str]]:
    for condition in changes.conditions(a, b):
        raise BadInput(f"{condition}, so their counts do not compare", "Trace both in the same way.")
    found = compare(a, b)
    judged = gates.by_count(f"{OBJECT}, per run", a.instructions, b.instructions, limit)
    # A program that has stopped doing its work looks cheap.
    if judged.verdict is not Verdict.REGRESSION and (results := changes.other_results(a, b)):
        raise CannotMeasure(
            f"{results}, so their counts are not of the same work",
            "If that change is intended, make a new baseline.",
        )
    judged = replace(judged, how=How.TRACE, changes=found.instructions)
    added = barriers.added(traced.image(a), traced.image(b))
    return [replace(each, shape=OBJECT) for each in (judged, *added)], found.warnings
