"""From the timings of an experiment to findings: how much of the gap each suspect accounts for."""

from collections.abc import Mapping, Sequence

import msgspec

from tcprof_analyze.explanation.effects import Costs, Effect, TrialTimes, hides_a_gap, is_gap
from tcprof_analyze.explanation.reasons import LEAST_SHARE, Reason
from tcprof_analyze.stats import modes, siblings
from tcprof_analyze.stats.modes import Mode
from tcprof_analyze.stats.significance import minus
from tcprof_core.documents.experiment import Experiment, ExperimentSide, SideName, Suspect, all_edits
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.measurement import REPLAY, store_bypass_disabled
from tcprof_core.errors import BadInput
from tcprof_core.estimates import CERTAINTY, Estimate, drifting_mean
from tcprof_jit.hazards.suspects import HAZARDS

_SIDES: tuple[SideName, SideName] = ("a", "b")


class Finding(msgspec.Struct, kw_only=True):
    """A suspect and its verdict. The figures are None if it was not timed."""

    hazard: str
    #: The side whose instructions and edit are shown: the slower one, if it has the hazard.
    kernel: str
    on_both_sides: bool
    why: str
    instructions: list[str]
    edit: list[str]
    control: list[str]
    #: What the edit and the control were both shown to do.
    proofs: list[str]
    #: The hazard that was removed before this one was tested.
    after: str
    #: Why it is ruled out or untested. Plain text says what kept it from being timed.
    reason: Reason | str = ""
    recovered_ns: Estimate | None = None
    recovered_share: Estimate | None = None
    control_ns: Estimate | None = None
    beyond_control_ns: Estimate | None = None
    ssbd: Effect | None = None
    #: How many rounds its figures rest on.
    rounds: int = 0


class Remainder(msgspec.Struct, kw_only=True):
    """The gap that is left. It is negative where the edits recover more than all of it."""

    #: The hazards that are gone from the code whose gap this is.
    without: list[str]
    ns: Estimate
    share: Estimate | None


class Explanation(msgspec.Struct, kw_only=True):
    shape: str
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

    def side(self, name: SideName) -> ExperimentSide:
        return self.a if name == "a" else self.b


def _slopes(experiment: Experiment, *, ssbd: bool) -> dict[str, list[float]]:
    """Empty if nothing was timed in that state."""
    slopes = {
        name: [
            slope
            for each in (trial.ssbd_rounds if ssbd else trial.rounds)
            if (slope := each.slope()) is not None
        ]
        for name, trial in experiment.trials.items()
    }
    counts = {len(each) for each in slopes.values()}
    named = {name for suspect in experiment.suspects for name in suspect.trials or ()}
    if counts <= {0} and (ssbd or not named):
        return {}
    if min(counts, default=0) < 2 or not {"a", "b", *named} <= slopes.keys():
        raise BadInput(
            "the explanation is corrupt: a trial is missing, or has under two rounds", "Explain it again."
        )
    return slopes


def _from_slower(slopes: Mapping[str, Sequence[float]]) -> TrialTimes:
    times = TrialTimes(slopes, "b")
    return TrialTimes(slopes, "a") if is_gap(times.costs) and times.costs.gap_ns.value < 0 else times


def _by_hazard(experiment: Experiment, first: SideName) -> dict[str, list[Suspect]]:
    found: dict[str, list[Suspect]] = {}
    for suspect in sorted(experiment.suspects, key=lambda each: each.side != first):
        found.setdefault(suspect.hazard, []).append(suspect)
    return found


def in_doubt(experiment: Experiment) -> set[str]:
    """The trials behind each verdict that more rounds could still change."""
    times = _from_slower(_slopes(experiment, ssbd=False))
    wide = msgspec.structs.replace(times.costs, gap_ns=times.costs.gap_ns.widened(CERTAINTY))
    if hides_a_gap(wide) or is_gap(wide) != is_gap(times.costs):
        return set(experiment.trials)
    names: set[str] = set()
    for suspects in _by_hazard(experiment, times.slower).values() if is_gap(wide) else ():
        if suspects[0].side == times.slower and all(each.trials for each in suspects):
            shares = times.shares(suspects)
            if not (shares and shares.is_settled(CERTAINTY)):
                names.update(name for each in suspects for name in each.trials or ())
    return names


def explain(experiment: Experiment) -> Explanation:
    result = Explanation(
        shape=experiment.shape,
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
    if slopes := _slopes(experiment, ssbd=False):
        times = _from_slower(slopes)
        result.slower = times.slower if is_gap(times.costs) else None
        result.costs, result.rounds = _for_any_mix(experiment, times), len(slopes["a"])
        result.modes = {side: found for side in _SIDES if (found := modes.find(slopes[side]))}
    if slopes := _slopes(experiment, ssbd=True):
        with_ssbd = TrialTimes(slopes, result.slower or "b")
        result.ssbd_costs = with_ssbd.costs

    by_hazard = _by_hazard(experiment, result.slower or "b")
    for suspects in by_hazard.values():
        _judge(result, suspects, times, with_ssbd)
    for verdicts in (result.findings, result.cleared):
        verdicts.sort(key=lambda each: -each.recovered_ns.value if each.recovered_ns else 0)
    if times and result.slower:
        result.unexplained = _remainder(result, by_hazard, times)
    return result


def _for_any_mix(experiment: Experiment, times: TrialTimes) -> Costs:
    """The costs as they are shown. The verdicts rest on shares of the gap, which the mix hardly moves."""
    loops = [[each.control_ns for each in experiment.trials[side].rounds] for side in _SIDES]
    return Costs(
        a_ns=siblings.for_any_mix(times.costs.a_ns, times.slopes["a"], loops[0]),
        b_ns=siblings.for_any_mix(times.costs.b_ns, times.slopes["b"], loops[1]),
        gap_ns=siblings.for_any_mix(times.costs.gap_ns, times.gaps({})[0], *loops),
    )


def _judge(
    result: Explanation, suspects: Sequence[Suspect], times: TrialTimes | None, with_ssbd: TrialTimes | None
) -> None:
    """Adds one hazard to the findings, or to those that are ruled out or untested."""
    shown = suspects[0]
    finding = Finding(
        hazard=shown.hazard,
        kernel=result.side(shown.side).kernel,
        on_both_sides=len(suspects) > 1,
        why=HAZARDS[shown.hazard].why if shown.hazard in HAZARDS else "",
        instructions=shown.instructions,
        edit=shown.edit,
        control=shown.control,
        proofs=shown.proofs,
        after=shown.after,
    )
    if shown.shared:
        finding.reason = Reason.SHARED
        result.cleared.append(finding)
    elif times is None or not all(each.trials for each in suspects):
        # With one side's edit alone, a cost that both sides pay would pass for the cause.
        finding.reason = next((each.reason for each in suspects if each.reason), "")
        result.untested.append(finding)
    else:
        effect = times.effect(suspects)
        finding.recovered_ns, finding.recovered_share = effect.recovered_ns, effect.recovered_share
        finding.control_ns, finding.beyond_control_ns = effect.control_ns, effect.beyond_control_ns
        finding.ssbd = with_ssbd.effect(suspects) if with_ssbd else None
        finding.rounds = min(len(times.slopes[name]) for each in suspects for name in each.trials or ())
        reason = _objection(times, suspects)
        finding.reason = reason or ""
        (result.findings if not reason else result.cleared if reason.rules_out else result.untested).append(
            finding
        )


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
    without = [name for each in first[:1] for name in (each.after, each.hazard) if name]
    chosen = {each.side: each.trials[1] for each in first if each.trials}
    everything = {side: all_edits(side) for side in _SIDES if all_edits(side) in times.slopes}
    gain = times.share(minus(*times.gaps(chosen, everything)))
    if gain and gain.low > 0 and gain.value >= LEAST_SHARE:
        chosen = everything
        without = [hazard for hazard, suspects in by_hazard.items() if any(each.trials for each in suspects)]
    [left] = times.gaps(chosen)
    return Remainder(without=without, ns=drifting_mean(left), share=times.share(left))
