"""What the edits of an experiment do to the gap between its sides.

Where the sides have a hazard in different forms, both are edited, and what that recovers is how much
the gap shrinks. So a cost that both pay alike explains nothing, however large it is.
"""

from collections.abc import Mapping, Sequence

import msgspec

from tcprof_analyze.explanation.reasons import Saving, Shares
from tcprof_analyze.stats.timings import Timings, change
from tcprof_core.documents.experiment import SideName, Suspect
from tcprof_core.estimates import Estimate

#: Less than this share of the slower side's cost, or than this many ns, is not called a gap.
LEAST_GAP_SHARE, LEAST_GAP_NS = 0.03, 0.1
#: There is shown to be none only if the whole interval is within this share, or this many ns.
_NO_GAP_SHARE, _NO_GAP_NS = 0.1, 0.2

#: Trials in place of the originals.
Replaced = Mapping[SideName, str]


class Effect(msgspec.Struct, kw_only=True):
    """What an edit and its control do to the gap, in one state of speculative store bypass."""

    recovered_ns: Estimate
    #: 1.0 is the whole gap. None where there is no gap.
    recovered_share: Estimate | None
    control_ns: Estimate
    #: What the edit recovers and its control does not.
    beyond_control_ns: Estimate


class Costs(msgspec.Struct, kw_only=True):
    """The time of a call, or of a packet, on both sides."""

    a_ns: Estimate
    b_ns: Estimate
    #: The slower side's minus the other's. Where neither is slower, b's minus a's.
    gap_ns: Estimate
    #: B's minus a's, and that as a share of a's.
    change_ns: Estimate
    relative: Estimate | None


def is_gap(costs: Costs) -> bool:
    least = max(LEAST_GAP_NS, LEAST_GAP_SHARE * max(costs.a_ns.value, costs.b_ns.value))
    return not costs.gap_ns.includes_zero and abs(costs.gap_ns.value) >= least


def hides_a_gap(costs: Costs) -> bool:
    """Whether a gap is neither shown nor ruled out."""
    most = max(_NO_GAP_NS, _NO_GAP_SHARE * max(costs.a_ns.value, costs.b_ns.value))
    return not is_gap(costs) and max(-costs.gap_ns.low, costs.gap_ns.high) > most


class TrialTimes:
    """Each trial's time in each round, in one state of store bypass.

    Trials end at different rounds, so each figure is of the rounds that all of its trials took.
    """

    def __init__(self, trials: Mapping[str, Timings], slower: SideName) -> None:
        self.trials, self.slower = trials, slower
        timed = change(trials["a"], trials["b"], paired=True)
        self.costs = Costs(
            a_ns=timed.a,
            b_ns=timed.b,
            gap_ns=timed.absolute.scaled(1 if slower == "b" else -1),
            change_ns=timed.absolute,
            relative=timed.relative,
        )

    def gap(self, replaced: Replaced) -> Timings:
        """The slower side's time minus the other's, with some trials in place of the originals."""
        a, b = self.trials[replaced.get("a", "a")], self.trials[replaced.get("b", "b")]
        return b - a if self.slower == "b" else a - b

    def share(self, part: Timings) -> Estimate | None:
        """A part as a share of the gap. None where there is no gap."""
        return part.share_of(self.gap({})) if is_gap(self.costs) else None

    def on_its_side(self, trials: Sequence[str]) -> Saving:
        """What one edit saves, given the names of the original, the edit and the control."""
        return Saving.between(*(self.trials[name] for name in trials))

    def at_final_speed(self, names: Sequence[str]) -> list[Timings]:
        """Give the rounds that an original and further trials all took, scaled to the original's final mean.

        It is timed for longest, and the machine's speed moves. Unscaled, the parts would not add up to it.
        """
        original, count = self.trials[names[0]], min(len(self.trials[name]) for name in names)
        drift = original.drift_since(count)
        return [self.trials[name].first(count).scaled(drift) for name in names]

    def of_gap(self, suspects: Sequence[Suspect]) -> Saving:
        """How far the gap shrinks when the suspects' edits are made together."""
        trials = {suspect.side: suspect.trials for suspect in suspects if suspect.trials}
        stages = ({side: names[stage] for side, names in trials.items()} for stage in range(3))
        return Saving.between(*map(self.gap, stages))

    def effect(self, suspects: Sequence[Suspect]) -> Effect:
        saving = self.of_gap(suspects)
        return Effect(
            recovered_ns=saving.recovered.estimate(),
            recovered_share=self.share(saving.recovered),
            control_ns=saving.control.estimate(),
            beyond_control_ns=saving.beyond_control.estimate(),
        )

    def shares(self, suspects: Sequence[Suspect]) -> Shares | None:
        """What the edits do, as shares of the gap. None if the rounds of their trials do not show the gap."""
        saving = self.of_gap(suspects)
        recovered, beyond = self.share(saving.recovered), self.share(saving.beyond_control)
        saved = {
            suspect.side: share
            for suspect in suspects
            if suspect.trials and (share := self.share(self.on_its_side(suspect.trials).recovered))
        }
        known = len(saved) == len(suspects)
        return (
            Shares(recovered, beyond, saved, self.slower, saving) if recovered and beyond and known else None
        )
