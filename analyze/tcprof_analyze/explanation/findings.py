"""From the timings of an experiment to findings: how much of the gap each suspect accounts for.

Where the sides have a hazard in different forms, both are edited, and what that recovers is how much
the gap shrinks. So a cost that both pay alike explains nothing, however large it is.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec

from tcprof_analyze.stats.significance import difference, minus, ratio
from tcprof_core.documents.experiment import Experiment, ExperimentSide, SideName, Suspect, all_edits
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.measurement import REPLAY, store_bypass_disabled
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate, drifting_mean
from tcprof_jit.hazards.suspects import HAZARDS

#: Less than this share of the slower side's cost, or than this many ns, is not called a gap.
LEAST_GAP_SHARE, LEAST_GAP_NS = 0.03, 0.1
#: Less than this share of the gap is not called a finding: moving code by a few bytes can do as much.
LEAST_SHARE = 0.05
#: At least this much of what an edit recovers must be beyond what its control does.
_LEAST_BEYOND_CONTROL = 0.2
#: A suspect whose interval reaches beyond this share of the gap is not ruled out.
_MOST_CLEARED_SHARE = 1 / 3


class Reason(StrEnum):
    """Why a suspect is no finding. The values are those of the JSON."""

    SHARED = "both sides have it in the same form"
    NO_GAP = "there is no gap to explain"
    WIDENS = "it costs the faster side more, so the gap is wider without it"
    FASTER_SIDE = "only the faster side has it"
    NO_EFFECT = "it recovers nothing that can be measured"
    TOO_SMALL = f"it recovers under {LEAST_SHARE:.0%} of the gap"
    CONTROL = "its control recovers about as much, with the cause left in"
    #: The one that leaves it untested. The others rule it out.
    TOO_NOISY = "its timings are too noisy for a verdict: raise --budget"


class Effect(msgspec.Struct, kw_only=True):
    """What an edit and its control do to the gap, in one state of speculative store bypass."""

    recovered_ns: Estimate
    #: 1.0 is the whole gap. None where there is no gap.
    recovered_share: Estimate | None
    control_ns: Estimate
    #: What the edit recovers and its control does not.
    beyond_control_ns: Estimate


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


class Costs(msgspec.Struct, kw_only=True):
    """Times per call."""

    a_ns: Estimate
    b_ns: Estimate
    #: The slower side's minus the other's. Where neither is slower, b's minus a's.
    gap_ns: Estimate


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


class _Times:
    """Each trial's time per call in each round, in one state of store bypass."""

    def __init__(self, slopes: Mapping[str, Sequence[float]], slower: SideName) -> None:
        self.slopes, self.slower = slopes, slower

    def gap(self, trials: Mapping[SideName, str]) -> list[float]:
        """With these trials in place of the originals."""
        a, b = (self.slopes[trials.get(side, side)] for side in ("a", "b"))
        return minus(b, a) if self.slower == "b" else minus(a, b)

    def costs(self) -> Costs:
        found = difference(self.slopes["a"], self.slopes["b"], paired=True)
        return Costs(
            a_ns=found.a, b_ns=found.b, gap_ns=found.absolute.scaled(1 if self.slower == "b" else -1)
        )

    def effect(self, suspects: Sequence[Suspect]) -> Effect:
        before, edited, control = (
            self.gap({each.side: each.trials[stage] for each in suspects if each.trials})
            for stage in range(3)
        )
        return Effect(
            recovered_ns=difference(edited, before, paired=True).absolute,
            recovered_share=self.share(minus(before, edited)),
            control_ns=difference(control, before, paired=True).absolute,
            beyond_control_ns=difference(edited, control, paired=True).absolute,
        )

    def share(self, part: Sequence[float]) -> Estimate | None:
        return ratio(part, self.gap({})) if _is_gap(self.costs()) else None


def _is_gap(costs: Costs) -> bool:
    least = max(LEAST_GAP_NS, LEAST_GAP_SHARE * max(costs.a_ns.value, costs.b_ns.value))
    return not costs.gap_ns.includes_zero and abs(costs.gap_ns.value) >= least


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
    if len(counts) != 1 or min(counts) < 2 or not {"a", "b", *named} <= slopes.keys():
        raise BadInput(
            "the explanation is corrupt: its trials do not hold the same rounds", "Explain it again."
        )
    return slopes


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
        costs = _Times(slopes, "b").costs()
        if _is_gap(costs):
            result.slower = "b" if costs.gap_ns.value > 0 else "a"
        times = _Times(slopes, result.slower or "b")
        result.costs, result.rounds = times.costs(), len(slopes["a"])
    if slopes := _slopes(experiment, ssbd=True):
        with_ssbd = _Times(slopes, result.slower or "b")
        result.ssbd_costs = with_ssbd.costs()

    by_hazard: dict[str, list[Suspect]] = {}
    for suspect in sorted(experiment.suspects, key=lambda each: each.side != (result.slower or "b")):
        by_hazard.setdefault(suspect.hazard, []).append(suspect)
    for suspects in by_hazard.values():
        _judge(result, suspects, times, with_ssbd)
    for verdicts in (result.findings, result.cleared):
        verdicts.sort(key=lambda each: -each.recovered_ns.value if each.recovered_ns else 0)
    if times and result.slower:
        result.unexplained = _remainder(result, by_hazard, times)
    return result


def _judge(
    result: Explanation, suspects: Sequence[Suspect], times: _Times | None, with_ssbd: _Times | None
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
        reason = _objection(effect, times.costs().gap_ns.value, in_slower=shown.side == result.slower)
        finding.reason = reason or ""
        {None: result.findings, Reason.TOO_NOISY: result.untested}.get(reason, result.cleared).append(finding)


def _objection(effect: Effect, gap_ns: float, *, in_slower: bool) -> Reason | None:
    """Why this effect does not make a finding. None if it does."""
    share, beyond = effect.recovered_share, effect.beyond_control_ns
    if share is None:
        return Reason.NO_GAP
    if share.high < 0 and share.value <= -LEAST_SHARE:
        return Reason.WIDENS
    if not in_slower:
        return Reason.FASTER_SIDE
    if effect.recovered_ns.low <= 0:
        return Reason.TOO_NOISY if share.high > _MOST_CLEARED_SHARE else Reason.NO_EFFECT
    if share.value < LEAST_SHARE:
        return Reason.TOO_SMALL
    if beyond.low <= 0 and beyond.high > _MOST_CLEARED_SHARE * gap_ns:
        return Reason.TOO_NOISY
    if beyond.low <= 0 or beyond.value < _LEAST_BEYOND_CONTROL * effect.recovered_ns.value:
        return Reason.CONTROL
    return None


def _remainder(result: Explanation, by_hazard: Mapping[str, Sequence[Suspect]], times: _Times) -> Remainder:
    """The gap after the largest finding's edit, or after all edits if they leave clearly less."""
    first = by_hazard[result.findings[0].hazard] if result.findings else []
    without = [name for each in first[:1] for name in (each.after, each.hazard) if name]
    left = times.gap({each.side: each.trials[1] for each in first if each.trials})
    sides: tuple[SideName, ...] = ("a", "b")
    together = times.gap({side: all_edits(side) for side in sides if all_edits(side) in times.slopes})
    gain = times.share(minus(left, together))
    if gain and gain.low > 0 and gain.value >= LEAST_SHARE:
        left = together
        without = [hazard for hazard, suspects in by_hazard.items() if any(each.trials for each in suspects)]
    return Remainder(without=without, ns=drifting_mean(left), share=times.share(left))
