"""What the edits of an experiment do to the gap between its sides.

Where the sides have a hazard in different forms, both are edited, and what that recovers is how much
the gap shrinks. So a cost that both pay alike explains nothing, however large it is.
"""

from collections.abc import Mapping, Sequence

import msgspec

from tcprof_analyze.explanation.reasons import Shares
from tcprof_analyze.stats.significance import difference, minus, ratio
from tcprof_core.documents.experiment import SideName, Suspect
from tcprof_core.estimates import Estimate, drifting_mean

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
    """Times per call."""

    a_ns: Estimate
    b_ns: Estimate
    #: The slower side's minus the other's. Where neither is slower, b's minus a's.
    gap_ns: Estimate


def is_gap(costs: Costs) -> bool:
    least = max(LEAST_GAP_NS, LEAST_GAP_SHARE * max(costs.a_ns.value, costs.b_ns.value))
    return not costs.gap_ns.includes_zero and abs(costs.gap_ns.value) >= least


def hides_a_gap(costs: Costs) -> bool:
    """Whether a gap is neither shown nor ruled out."""
    most = max(_NO_GAP_NS, _NO_GAP_SHARE * max(costs.a_ns.value, costs.b_ns.value))
    return not is_gap(costs) and max(-costs.gap_ns.low, costs.gap_ns.high) > most


class TrialTimes:
    """Each trial's time per call in each round, in one state of store bypass.

    Trials end at different rounds, so each figure is of the rounds that all of its trials took.
    """

    def __init__(self, slopes: Mapping[str, Sequence[float]], slower: SideName) -> None:
        self.slopes, self.slower = slopes, slower
        found = difference(*self._paired("a", "b"), paired=True)
        gap_ns = found.absolute.scaled(1 if slower == "b" else -1)
        self.costs = Costs(a_ns=found.a, b_ns=found.b, gap_ns=gap_ns)

    def _paired(self, *names: str) -> list[Sequence[float]]:
        count = min(len(self.slopes[name]) for name in names)
        return [self.slopes[name][:count] for name in names]

    def gaps(self, *versions: Replaced) -> list[list[float]]:
        """The gap of each, in the same rounds."""
        order: tuple[SideName, ...] = ("b", "a") if self.slower == "b" else ("a", "b")
        columns = self._paired(*(each.get(side, side) for each in versions for side in order))
        return list(map(minus, columns[::2], columns[1::2]))

    def share(self, part: Sequence[float]) -> Estimate | None:
        """Of the gap in the rounds that it covers."""
        whole = self.gaps({})[0]
        return ratio(part[: len(whole)], whole[: len(part)]) if is_gap(self.costs) else None

    def _stages(self, suspects: Sequence[Suspect]) -> list[list[float]]:
        """The gap before their edits, with them, and with their controls."""
        return self.gaps(
            *({each.side: each.trials[stage] for each in suspects if each.trials} for stage in range(3))
        )

    def effect(self, suspects: Sequence[Suspect]) -> Effect:
        before, edited, control = self._stages(suspects)
        return Effect(
            recovered_ns=drifting_mean(minus(before, edited)),
            recovered_share=self.share(minus(before, edited)),
            control_ns=drifting_mean(minus(before, control)),
            beyond_control_ns=drifting_mean(minus(control, edited)),
        )

    def shares(self, suspects: Sequence[Suspect]) -> Shares | None:
        """None if the rounds that their trials took do not show the gap."""
        before, edited, control = self._stages(suspects)
        recovered, beyond = self.share(minus(before, edited)), self.share(minus(control, edited))
        saved = {
            each.side: share
            for each in suspects
            if each.trials and (share := self.share(minus(*self._paired(*each.trials)[:2])))
        }
        known = len(saved) == len(suspects)
        return Shares(recovered, beyond, saved, self.slower) if recovered and beyond and known else None
