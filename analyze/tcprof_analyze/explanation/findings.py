"""From the timings of an experiment to findings: how much of the gap each suspect accounts for.

Where the sides are traces, the findings also say what each edit saves a packet, and where its time goes.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Literal

import msgspec

from tcprof_analyze.calls import advice
from tcprof_analyze.explanation.effects import Costs, Effect, TrialTimes, hides_a_gap, is_gap
from tcprof_analyze.explanation.parts import Part, divide
from tcprof_analyze.explanation.reasons import LEAST_SHARE, Reason, Saving
from tcprof_analyze.stats import modes
from tcprof_analyze.stats.modes import Mode
from tcprof_analyze.stats.timings import Timings
from tcprof_core import packet_path
from tcprof_core.documents.experiment import (
    MITIGATIONS,
    SIDES,
    Experiment,
    ExperimentSide,
    SideName,
    Suspect,
    all_edits,
)
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.measurement import REPLAY, Round, store_bypass_disabled
from tcprof_core.errors import BadInput
from tcprof_core.estimates import CERTAINTY, Estimate
from tcprof_jit.hazards.suspects import HAZARDS

#: An edit that saves a packet at most this share of its time is not worth more rounds.
_NEGLIGIBLE = 0.02


class EditOutcome(StrEnum):
    COSTS = "costs time"
    #: Both the edit and the control may have changed nothing, or the control did as much.
    NOT_SHOWN = "no cost shown"
    UNTESTED = "untested"


class Finding(msgspec.Struct, kw_only=True):
    """An edit and its verdict. The figures are None if it was not timed.

    They say how far the gap shrinks. In a `PacketCost`, they say what that one packet saves.
    """

    hazard: str
    #: The side whose instructions and edit are shown: the slower one, if it has the hazard.
    kernel: str
    on_both_sides: bool = False
    why: str
    instructions: list[str]
    edit: list[str]
    control: list[str]
    #: What the edit and the control were both shown to do.
    proofs: list[str]
    #: The hazard that was removed before this one was tested.
    after: str
    verdict: EditOutcome = EditOutcome.UNTESTED
    #: Why it is ruled out or untested. Plain text says what kept it from being timed.
    reason: Reason | str = ""
    recovered_ns: Estimate | None = None
    recovered_share: Estimate | None = None
    control_ns: Estimate | None = None
    beyond_control_ns: Estimate | None = None
    ssbd: Effect | None = None
    #: In a `PacketCost`, what the packet takes with the edit.
    edited_ns: Estimate | None = None
    #: How many rounds its figures rest on.
    rounds: int = 0

    def add_figures(self, saving: Saving, share: Estimate | None) -> None:
        self.recovered_ns, self.recovered_share = saving.recovered.estimate(), share
        self.control_ns, self.beyond_control_ns = saving.control.estimate(), saving.beyond_control.estimate()
        self.rounds = len(saving.recovered)


class PacketCost(msgspec.Struct, kw_only=True):
    """What one traced packet takes, and what it saves without its tail calls, a hazard or a mitigation."""

    kernel: str
    release: str
    path: list[str]
    returned: int
    program_type: str
    instructions: int
    #: Its number among the trace's packets, and the part of them that it stands for.
    number: int = 1
    share: float = 1
    ns: Estimate
    tail_calls: Finding | None
    hazards: list[Finding]


class Remainder(msgspec.Struct, kw_only=True):
    """The gap that is left. It is negative where the edits recover more than all of it."""

    #: The hazards that are gone from the code whose gap this is.
    without: list[str]
    ns: Estimate
    share: Estimate | None


class Explanation(msgspec.Struct, kw_only=True):
    shape: str
    #: What every time is of.
    per: Literal["call", "packet"] = "call"
    a: ExperimentSide
    b: ExperimentSide
    method: str = REPLAY
    cpu: str
    cpu_identity: CpuIdentity | None = None
    rounds: int = 0
    #: Whether the host disables store bypass for every process, so that all figures are with SSBD.
    ssbd_always: bool
    #: None if nothing could be timed.
    costs: Costs | None = None
    ssbd_costs: Costs | None = None
    #: For each side whose rounds fall into groups.
    modes: dict[SideName, list[Mode]] = {}
    #: None if the two do not differ.
    slower: SideName | None = None
    findings: list[Finding] = []
    cleared: list[Finding] = []
    untested: list[Finding] = []
    unexplained: Remainder | None = None
    same_instructions: bool
    notes: list[str]
    complete: bool
    #: One for each side that is a trace.
    packets: list[PacketCost] = []
    #: How far the gap shrinks when both packets lose their tail calls.
    tail_calls_gap_ns: Estimate | None = None
    functions: list[Part] = []
    #: The same by map, helper and program.
    parts: list[Part] = []

    @property
    def gap(self) -> "Explanation":
        """The explanation itself, where callers of `api.packet_findings` look for the gap."""
        return self

    @property
    def unit(self) -> str:
        """What every time is of, in a sentence: a call, a packet or an event."""
        return packet_path.unit(self.packets[0].program_type) if self.packets else self.per

    def side(self, name: SideName) -> ExperimentSide:
        return self.a if name == "a" else self.b


def _trials(experiment: Experiment, *, ssbd: bool) -> dict[str, Timings]:
    """Each trial's time of a call or a packet, which is saved as a slope. Empty if none was timed."""
    trials = {
        name: Timings.of(trial.ssbd_rounds if ssbd else trial.rounds, Round.slope)
        for name, trial in experiment.trials.items()
    }
    counts = set(map(len, trials.values()))
    named = {name for suspect in experiment.suspects for name in suspect.trials or ()}
    if counts <= {0} and (ssbd or not (named or experiment.packets)):
        return {}
    if min(counts, default=0) < 2 or not {"a", "b", *named} <= trials.keys():
        raise BadInput(
            "the explanation is corrupt: a trial is missing, or has under two rounds", "Explain it again."
        )
    return trials


def _from_slower(trials: Mapping[str, Timings]) -> TrialTimes:
    times = TrialTimes(trials, "b")
    return TrialTimes(trials, "a") if is_gap(times.costs) and times.costs.gap_ns.value < 0 else times


def _by_hazard(experiment: Experiment, first: SideName) -> dict[str, list[Suspect]]:
    """The suspects of the gap. The file lists a packet's tail calls among them, and one trace has no gap."""
    by_hazard: dict[str, list[Suspect]] = {}
    for suspect in sorted(experiment.suspects, key=lambda suspect: suspect.side != first):
        if not suspect.removes_tail_calls and len(experiment.packets) != 1:
            by_hazard.setdefault(suspect.hazard, []).append(suspect)
    return by_hazard


def in_doubt(experiment: Experiment) -> set[str]:
    """Name the trials behind each verdict that more rounds could still change."""
    times = _from_slower(_trials(experiment, ssbd=False))
    wide = msgspec.structs.replace(times.costs, gap_ns=times.gap({}).estimate(CERTAINTY))
    if len(experiment.packets) != 1 and (hides_a_gap(wide) or is_gap(wide) != is_gap(times.costs)):
        return set(experiment.trials)
    names: set[str] = set()
    for suspects in _by_hazard(experiment, times.slower).values() if is_gap(wide) else ():
        if suspects[0].side == times.slower and all(suspect.trials for suspect in suspects):
            shares = times.shares(suspects)
            if not (shares and shares.is_settled(CERTAINTY)):
                names.update(name for suspect in suspects for name in suspect.trials or ())
    for trials in (
        suspect.trials for suspect in experiment.suspects if experiment.packets and suspect.trials
    ):
        saving = times.on_its_side(trials)
        share = saving.recovered.share_of(times.trials[trials[0]])
        if not (saving.is_shown() or (share and share.high < _NEGLIGIBLE)):
            names.update(trials)
    return names


def explain(experiment: Experiment) -> Explanation:
    """Judge an experiment on chains or on traces."""
    result = Explanation(
        shape=experiment.shape,
        per="packet" if experiment.packets else "call",
        a=experiment.a,
        b=experiment.b,
        cpu=experiment.machine.cpu,
        cpu_identity=experiment.machine.cpu_identity,
        ssbd_always=bool(store_bypass_disabled(experiment.machine)),
        same_instructions=experiment.same_instructions,
        notes=experiment.notes,
        complete=experiment.complete,
    )
    times = with_ssbd = None
    if trials := _trials(experiment, ssbd=False):
        times = _from_slower(trials)
        result.slower = times.slower if is_gap(times.costs) else None
        result.costs, result.rounds = times.costs, len(trials["a"])
        result.modes = {side: groups for side in SIDES if (groups := modes.find(trials[side].values))}
    if trials := _trials(experiment, ssbd=True):
        with_ssbd = TrialTimes(trials, result.slower or "b")
        result.ssbd_costs = with_ssbd.costs

    by_hazard = _by_hazard(experiment, result.slower or "b")
    for suspects in by_hazard.values():
        _judge(result, suspects, times, with_ssbd)
    for verdicts in (result.findings, result.cleared):
        verdicts.sort(key=lambda finding: -finding.recovered_ns.value if finding.recovered_ns else 0)
    if times and result.slower:
        result.unexplained = _remainder(result, by_hazard, times)
    if times and experiment.packets:
        _add_packets(result, experiment, times)
        result.notes = [*result.notes, *advice.gap_warnings(times.costs.relative)]
    return result


def explain_packets(experiment: Experiment) -> Explanation:
    """Judge an experiment as `explain` does, but refuse one that is not of traces."""
    if not experiment.packets:
        raise BadInput("the experiment is not of traces", "Use `findings`.")
    return explain(experiment)


def _untested(result: Explanation, suspect: Suspect) -> Finding:
    return Finding(
        hazard=suspect.hazard,
        kernel=result.side(suspect.side).kernel,
        why=HAZARDS[suspect.hazard].why if suspect.hazard in HAZARDS else MITIGATIONS.get(suspect.hazard, ""),
        instructions=suspect.instructions,
        edit=suspect.edit,
        control=suspect.control,
        proofs=suspect.proofs,
        after=suspect.after,
        reason=suspect.reason,
    )


def _judge(
    result: Explanation, suspects: Sequence[Suspect], times: TrialTimes | None, with_ssbd: TrialTimes | None
) -> None:
    """Add one hazard to the findings, or to those that are ruled out or untested."""
    finding = _untested(result, suspects[0])
    finding.on_both_sides = len(suspects) > 1
    if suspects[0].shared:
        finding.reason = Reason.SHARED
    elif times is None or not all(suspect.trials for suspect in suspects):
        # With one side's edit alone, a cost that both sides pay would pass for the cause.
        finding.reason = next((suspect.reason for suspect in suspects if suspect.reason), "")
    else:
        saving = times.of_gap(suspects)
        finding.add_figures(saving, times.share(saving.recovered))
        finding.ssbd = with_ssbd.effect(suspects) if with_ssbd else None
        finding.reason = _objection(times, suspects) or ""
    if finding.rounds and not finding.reason:
        finding.verdict = EditOutcome.COSTS
        result.findings.append(finding)
    elif isinstance(finding.reason, Reason) and finding.reason.rules_out:
        finding.verdict = EditOutcome.NOT_SHOWN
        result.cleared.append(finding)
    else:
        result.untested.append(finding)


def _add_packets(result: Explanation, experiment: Experiment, times: TrialTimes) -> None:
    """Add what each edit saves its own packet, and where each packet's time goes."""

    def judged(suspect: Suspect) -> Finding:
        finding = _untested(result, suspect)
        if suspect.trials:
            whole, *versions = times.at_final_speed([suspect.side, *suspect.trials])
            saving = Saving.between(*versions)
            finding.add_figures(saving, saving.recovered.share_of(whole))
            finding.edited_ns = versions[1].estimate()
            if saving.has_failed(whole):
                finding.reason = Reason.FAILED
            else:
                finding.verdict = EditOutcome.COSTS if saving.is_shown() else EditOutcome.NOT_SHOWN
        return finding

    for side, packet in zip(SIDES, experiment.packets, strict=False):
        own = [suspect for suspect in experiment.suspects if suspect.side == side]
        result.packets.append(
            PacketCost(
                kernel=result.side(side).kernel,
                release=result.side(side).release,
                path=packet.path,
                returned=packet.returned,
                program_type=packet.program_type,
                instructions=packet.instructions,
                number=packet.number,
                share=packet.share,
                ns=times.trials[side].estimate(),
                tail_calls=next((judged(suspect) for suspect in own if suspect.removes_tail_calls), None),
                hazards=[judged(suspect) for suspect in own if not suspect.removes_tail_calls],
            )
        )
    removed = [suspect for suspect in experiment.suspects if suspect.removes_tail_calls and suspect.trials]
    # With one side's edit alone, a cost that both sides pay would pass for part of the gap.
    if result.slower and len(removed) == 2 and removed[0].instructions == removed[1].instructions:
        result.tail_calls_gap_ns = times.of_gap(removed).recovered.estimate()
    packet_ns = [packet.ns.value for packet in result.packets]
    result.functions = divide([packet.functions for packet in experiment.packets], packet_ns)
    result.parts = divide([packet.parts for packet in experiment.packets], packet_ns)


def _objection(times: TrialTimes, suspects: Sequence[Suspect]) -> Reason | None:
    """Why one hazard is no finding. None if it is."""
    if not is_gap(times.costs):
        return Reason.TOO_NOISY if hides_a_gap(times.costs) else Reason.NO_GAP
    if suspects[0].side != times.slower:
        return Reason.FASTER_SIDE
    shares = times.shares(suspects)
    return shares.objection() if shares else Reason.TOO_NOISY


def _remainder(
    result: Explanation, by_hazard: Mapping[str, Sequence[Suspect]], times: TrialTimes
) -> Remainder:
    """The gap after the largest finding's edit, or after all edits if they leave clearly less."""
    first = by_hazard[result.findings[0].hazard] if result.findings else []
    without = [name for suspect in first[:1] for name in (suspect.after, suspect.hazard) if name]
    chosen = {suspect.side: suspect.trials[1] for suspect in first if suspect.trials}
    everything = {side: all_edits(side) for side in SIDES if all_edits(side) in times.trials}
    gain = times.share(times.gap(chosen) - times.gap(everything))
    if gain and gain.low > 0 and gain.value >= LEAST_SHARE:
        chosen = everything
        without = [
            hazard for hazard, suspects in by_hazard.items() if any(suspect.trials for suspect in suspects)
        ]
    left = times.gap(chosen)
    return Remainder(without=without, ns=left.estimate(), share=times.share(left))
