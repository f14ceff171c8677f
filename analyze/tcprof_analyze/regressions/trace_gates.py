"""Judging and comparing the instructions that a packet runs, by exact traces."""

from msgspec.structs import replace

from tcprof_analyze.regressions import gates
from tcprof_analyze.regressions.accounts import VerifiedComparisons
from tcprof_analyze.regressions.gates import How, Judgement
from tcprof_analyze.traces import changes, counts
from tcprof_analyze.traces.changes import TraceChanges
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput


class TraceComparisons(VerifiedComparisons, kw_only=True):
    """A comparison of packets. Counts are exact, so `comparisons` is empty unless they were timed too."""

    instructions: TraceChanges


def by_packet(a: Trace, b: Trace, limit: float) -> Judgement:
    """Judge the instructions of a packet, and say where they changed."""
    for condition in changes.conditions(a, b):
        raise BadInput(f"{condition}, so their counts do not compare", "Trace both in the same way.")
    judged = gates.by_count(f"{OBJECT}, per run", a.instructions, b.instructions, limit)
    return replace(judged, how=How.TRACE, changes=changes_between(a, b))


def changes_between(a: Trace, b: Trace) -> TraceChanges:
    return changes.between(counts.count(a), counts.count(b))
