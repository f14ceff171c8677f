"""Judging and comparing the instructions that a packet runs, by exact traces."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace

from tcprof_analyze.regressions import gates, packet_barriers
from tcprof_analyze.regressions.accounts import VerifiedComparisons
from tcprof_analyze.regressions.gates import How, Judgement
from tcprof_analyze.traces import changes, counts, scenarios
from tcprof_analyze.traces.changes import TraceChanges
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.trace_timing import TraceTiming
from tcprof_core.errors import BadInput


class TraceComparisons(VerifiedComparisons, kw_only=True):
    """A comparison of packets. Counts are exact, so `comparisons` is empty unless they were timed too."""

    #: With several scenarios, of the first that was traced.
    instructions: TraceChanges
    #: With several scenarios, the same for each.
    scenarios: dict[str, TraceChanges] = {}


def of_scenarios(reports: Mapping[str, VerifiedComparisons]) -> VerifiedComparisons:
    """Join the comparisons of several scenarios, each labelled with its own."""
    if broken := [report for report in reports.values() if report.broken]:
        return broken[0]
    joined = replace(
        next(iter(reports.values())),
        comparisons=[
            replace(comparison, label=scenarios.labelled(comparison.label, name))
            for name, report in reports.items()
            for comparison in report.comparisons
        ],
        warnings=scenarios.merge_warnings({name: report.warnings for name, report in reports.items()}),
    )
    counted = {name: one.instructions for name, one in reports.items() if isinstance(one, TraceComparisons)}
    if not counted:
        return joined
    fields: dict[str, Any] = asdict(joined) | {
        "instructions": next(iter(counted.values())),
        "scenarios": counted,
    }
    return TraceComparisons(**fields)


def by_packet(a: Trace, b: Trace, limit: float) -> tuple[list[Judgement], list[str]]:
    """Judge the mean and the tail of the packets' instructions, and their barriers. Give warnings too."""
    for condition in changes.conditions(a, b):
        raise BadInput(f"{condition}, so their counts do not compare", "Trace both in the same way.")
    mean = gates.by_count(f"{OBJECT}, per run", a.instructions, b.instructions, limit)
    judged = [replace(mean, changes=changes_between(a, b))]
    warnings = []
    if a.packets and b.packets:
        before, after = a.spread, b.spread
        if before.min != before.max or after.min != after.max:
            judged.append(gates.by_count(f"{OBJECT}, p99", before.p99, after.p99, limit))
            judged.append(gates.by_count(f"{OBJECT}, maximum", before.max, after.max, limit))
    elif a.packets or b.packets:
        older = b if a.packets else a
        warnings.append(
            f"{older.name} was traced by an older tcprof, which let one packet stand for many, so only the "
            "means are compared. Trace it again."
        )
    added, unsure = packet_barriers.added(a, b)
    refused = [{failed.program for failed in side.not_loaded} for side in (a, b)]
    for program in sorted(refused[1] - refused[0]):
        judged.append(gates.unseen(f"{OBJECT}, {program}", How.TRACE, "loaded", "did not load"))
    return [*(replace(judgement, how=How.TRACE) for judgement in judged), *added], [*warnings, *unsure]


def one_sided(a: Trace | None, b: Trace | None) -> list[Judgement]:
    """Allow no pass if only the baseline could be traced. The candidate may simply run for too long."""
    return (
        [gates.unseen(f"{OBJECT}, per run", How.TRACE, f"{a.instructions:,.0f}", "no trace")]
        if a and not b
        else []
    )


def untimed(a: TraceTiming | None, b: TraceTiming | None) -> list[Judgement]:
    """Allow no pass if the packets that could be replayed stand for one side much better than the other."""
    if not (a and b) or a.covers_like(b):
        return []
    before, after = (side.timed_instructions / side.instructions for side in (a, b))
    return [gates.unseen("timed packets, of the mean count", How.REPLAY, f"{before:.0%}", f"{after:.0%}")]


def changes_between(a: Trace, b: Trace) -> TraceChanges:
    return changes.between(counts.count(a), counts.count(b))
