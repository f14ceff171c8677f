"""From the experiment on traces to what each packet's tail calls cost, and to the gap by function."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec

from tcprof_analyze.explanation import findings
from tcprof_analyze.explanation.effects import TrialTimes
from tcprof_analyze.explanation.findings import Explanation
from tcprof_analyze.stats.significance import minus, ratio
from tcprof_core.documents.experiment import (
    TAIL_CALLS,
    Experiment,
    ExperimentSide,
    FunctionWork,
    SideName,
    Suspect,
    TracedPacket,
)
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate, drifting_mean
from tcprof_jit.hazards.suspects import HAZARDS

_SIDES: tuple[SideName, SideName] = ("a", "b")
_NORMAL_95 = 1.96


class EditOutcome(StrEnum):
    COSTS = "costs time"
    #: Both the edit and the control may have changed nothing, or the control did as much.
    NOT_SHOWN = "no cost shown"
    UNTESTED = "untested"


class EditCost(msgspec.Struct, kw_only=True):
    """What a packet saves without its tail calls, or without one hazard of theirs."""

    hazard: str
    why: str
    verdict: EditOutcome
    #: Why it is untested.
    reason: str
    instructions: list[str]
    edit: list[str]
    proofs: list[str]
    #: The hazard that was removed first.
    after: str
    recovered_ns: Estimate | None = None
    #: Of the packet's time.
    recovered_share: Estimate | None = None
    control_ns: Estimate | None = None
    beyond_control_ns: Estimate | None = None


class PacketCost(msgspec.Struct, kw_only=True):
    kernel: str
    release: str
    path: list[str]
    returned: int
    program_type: str
    instructions: int
    ns: Estimate
    tail_calls: EditCost | None
    hazards: list[EditCost]


class FunctionGap(msgspec.Struct, kw_only=True):
    """A function's own part of a packet on each side. Times are sampled, and None without perf."""

    name: str
    instructions: list[int]
    ns: list[float] | None
    #: From a to b. Its interval is that of the sampling alone, on one placement.
    change_ns: Estimate | None


class PacketExplanation(msgspec.Struct, kw_only=True):
    #: Between the sides, with the hazards that account for some of it. Its times are per packet.
    gap: Explanation
    packets: list[PacketCost]
    #: How far the gap shrinks when both sides lose their tail calls.
    tail_calls_gap_ns: Estimate | None
    functions: list[FunctionGap]
    #: By map, helper and program.
    parts: list[FunctionGap]


def _times(experiment: Experiment) -> dict[str, list[float]]:
    times = {
        name: [ns for each in trial.rounds if (ns := each.slope()) is not None]
        for name, trial in experiment.trials.items()
    }
    named = {*_SIDES, *(name for each in experiment.suspects for name in each.trials or ())}
    counts = {len(each) for each in times.values()}
    if not named <= times.keys() or len(counts) != 1 or min(counts) < 2:
        raise BadInput(
            "the explanation is corrupt: its trials do not hold the same rounds", "Explain it again."
        )
    return times


def _edit_cost(suspect: Suspect, times: Mapping[str, Sequence[float]]) -> EditCost:
    cost = EditCost(
        hazard=suspect.hazard,
        why=HAZARDS[suspect.hazard].why if suspect.hazard in HAZARDS else "",
        verdict=EditOutcome.UNTESTED,
        reason=suspect.reason,
        instructions=suspect.instructions,
        edit=suspect.edit,
        proofs=suspect.proofs,
        after=suspect.after,
    )
    if suspect.trials:
        before, edited, control = (times[name] for name in suspect.trials)
        cost.recovered_ns, cost.control_ns = (
            drifting_mean(minus(before, each)) for each in (edited, control)
        )
        cost.beyond_control_ns = drifting_mean(minus(control, edited))
        cost.recovered_share = ratio(minus(before, edited), before)
        shown = cost.recovered_ns.low > 0 and cost.beyond_control_ns.low > 0
        cost.verdict = EditOutcome.COSTS if shown else EditOutcome.NOT_SHOWN
    return cost


def _packet(
    side: ExperimentSide, packet: TracedPacket, edits: Sequence[EditCost], times: Sequence[float]
) -> PacketCost:
    return PacketCost(
        kernel=side.kernel,
        release=side.release,
        path=packet.path,
        returned=packet.returned,
        program_type=packet.program_type,
        instructions=packet.instructions,
        ns=drifting_mean(times),
        tail_calls=next((each for each in edits if each.hazard == TAIL_CALLS), None),
        hazards=[each for each in edits if each.hazard != TAIL_CALLS],
    )


def _functions(sides: Sequence[Sequence[FunctionWork]], packets: Sequence[PacketCost]) -> list[FunctionGap]:
    """Each side's time is divided as its samples are. The largest change comes first, or the largest part."""
    tables = [{each.name: each for each in side} for side in sides]
    totals = [sum(each.samples for each in side) for side in sides]
    rows = []
    for name in dict.fromkeys(name for table in tables for name in table):
        works = [table.get(name) or FunctionWork(name, 0) for table in tables]
        row = FunctionGap(
            name=name, instructions=[each.instructions for each in works], ns=None, change_ns=None
        )
        if all(totals):
            each_ns = [packet.ns.value / total for packet, total in zip(packets, totals, strict=True)]
            row.ns = [work.samples * ns for work, ns in zip(works, each_ns, strict=True)]
            # A count of samples varies by its square root.
            margin = _NORMAL_95 * math.sqrt(
                sum(w.samples * ns**2 for w, ns in zip(works, each_ns, strict=True))
            )
            change = row.ns[-1] - row.ns[0]
            row.change_ns = Estimate(change, change - margin, change + margin) if works[1:] else None
        rows.append(row)

    def size(row: FunctionGap) -> float:
        values = row.ns or row.instructions
        return abs(values[-1] - values[0]) if values[1:] else values[0]

    return sorted(rows, key=lambda row: (-size(row), row.name))


def explain(experiment: Experiment) -> PacketExplanation:
    """What each traced packet's tail calls cost, and where the gap between two is."""
    if not experiment.packets:
        raise BadInput("the experiment is not of traces", "Use `findings`.")
    times = _times(experiment)
    packets = [
        _packet(
            side, packet, [_edit_cost(s, times) for s in experiment.suspects if s.side == name], times[name]
        )
        for name, side, packet in zip(_SIDES, (experiment.a, experiment.b), experiment.packets, strict=False)
    ]
    hazards = [each for each in experiment.suspects if each.hazard != TAIL_CALLS and packets[1:]]
    gap = findings.explain(msgspec.structs.replace(experiment, suspects=hazards))
    removed = [each for each in experiment.suspects if each.hazard == TAIL_CALLS and each.trials]
    # With one side's edit alone, a cost that both sides pay would pass for part of the gap.
    alike = len(removed) == 2 and removed[0].instructions == removed[1].instructions
    part = TrialTimes(times, gap.slower).effect(removed).recovered_ns if alike and gap.slower else None
    return PacketExplanation(
        gap=gap,
        packets=packets,
        tail_calls_gap_ns=part,
        functions=_functions([each.functions for each in experiment.packets], packets),
        parts=_functions([each.parts for each in experiment.packets], packets),
    )
