"""The verdict on an edit, of a chain or of a packet: whether what it removes costs time."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tcprof_analyze.stats.timings import Timings
from tcprof_core.documents.experiment import SideName
from tcprof_core.estimates import CERTAINTY, Estimate

#: A cause recovers at least this share of the gap: moving code by a few bytes can do as much.
LEAST_SHARE = 0.05
#: A suspect is ruled out if its whole interval is within this share of the gap. The two overlap, so that
#: enough rounds always give a verdict.
SMALL_SHARE = 0.10
#: A cause that recovers this much, and surely over half, is called the cause.
MOST_OF_GAP = 0.75
#: At least this much of what an edit recovers must be beyond what its control does.
_LEAST_BEYOND_CONTROL = 0.2
#: Moving code can slow a packet by this share of its time.
_MOST_OWN_COST = 0.02


class Reason(StrEnum):
    """Why a suspect is no finding. The values are those of the JSON."""

    SHARED = "both sides have it in the same form"
    NO_GAP = "there is no gap to explain"
    WIDENS = "it costs the faster side more, so the gap is wider without it"
    FASTER_SIDE = "only the faster side has it"
    NO_EFFECT = "it recovers nothing that can be measured"
    TOO_SMALL = f"it recovers under {LEAST_SHARE:.0%} of the gap"
    SMALL = f"it recovers under {SMALL_SHARE:.0%} of the gap"
    CONTROL = "its control recovers about as much, with the cause left in"
    #: These two leave it untested. The others rule it out.
    TOO_NOISY = "its timings are too noisy for a verdict: raise --budget"
    FAILED = "the experiment failed: its edit made the code slower"

    @property
    def rules_out(self) -> bool:
        return self not in (Reason.TOO_NOISY, Reason.FAILED)


def is_most(share: Estimate | None) -> bool:
    return share is not None and share.value >= MOST_OF_GAP and share.low > 0.5


@dataclass(frozen=True)
class Saving:
    """What an edit saves in each round, in ns."""

    recovered: Timings
    #: What its control saves, and what the edit saves beyond that.
    control: Timings
    beyond_control: Timings

    @classmethod
    def between(cls, before: Timings, edited: Timings, control: Timings) -> "Saving":
        """Compare three versions of the code, over the rounds that all took."""
        count = min(len(before), len(edited), len(control))
        before, edited = before.first(count), edited.first(count)
        return cls(before - edited, before - control, control - edited)

    def is_shown(self, certainty: float = 1) -> bool:
        """Whether the edit surely saves time, and not just as its control does. No cost passes without it.

        Both intervals, as they are printed, must lie above zero. Several edits each get a chance to pass,
        so for the saving itself a 95% interval is not enough.
        """
        recovered = self.recovered.estimate(certainty * CERTAINTY)
        beyond = self.beyond_control.estimate(certainty)
        beats_control = beyond.low > 0 and beyond.value >= _LEAST_BEYOND_CONTROL * recovered.value
        return recovered.low > 0 and beats_control

    def has_failed(self, whole: Timings) -> bool:
        """Whether the edit surely has a cost of its own, which hides that of what it removes."""
        share = self.recovered.share_of(whole)
        return share is not None and share.high < -_MOST_OWN_COST


@dataclass(frozen=True)
class Shares:
    """What was measured of one hazard that the slower side has, each as a share of the gap."""

    recovered: Estimate
    beyond_control: Estimate
    #: What each side's edit saves on that side.
    saved: Mapping[SideName, Estimate]
    slower: SideName
    saving: Saving
    #: How much the intervals have been widened.
    certainty: float = 1

    def widened(self, factor: float) -> "Shares":
        saved = {side: own.widened(factor) for side, own in self.saved.items()}
        recovered, beyond = self.recovered.widened(factor), self.beyond_control.widened(factor)
        return Shares(recovered, beyond, saved, self.slower, self.saving, factor)

    def objection(self) -> Reason | None:
        """Why this does not make a finding. None if it does."""
        share, beyond = self.recovered, self.beyond_control
        # An edit with a cost of its own hides what the hazard costs, or on the faster side, closes the gap.
        if any(own.high < 0 and own.value < -SMALL_SHARE for own in self.saved.values()):
            sure = any(own.high < -LEAST_SHARE for own in self.saved.values())
            return Reason.FAILED if sure else Reason.TOO_NOISY
        on_faster = [own for side, own in self.saved.items() if side != self.slower]
        if share.high < 0 and any(own.low > 0 for own in on_faster) and share.value <= -LEAST_SHARE:
            return Reason.WIDENS
        if share.low > -SMALL_SHARE and share.high < SMALL_SHARE:
            if share.low <= 0:
                return Reason.NO_EFFECT
            return Reason.TOO_SMALL if share.high < LEAST_SHARE else Reason.SMALL
        if share.widened(CERTAINTY).low < LEAST_SHARE:
            return Reason.TOO_NOISY
        if (
            beyond.high < max(SMALL_SHARE, _LEAST_BEYOND_CONTROL * share.value)
            and beyond.value < share.value / 2
        ):
            return Reason.CONTROL
        return None if self.saving.is_shown(self.certainty) else Reason.TOO_NOISY

    def is_settled(self, factor: float) -> bool:
        """Whether its verdict, and its place in the headline, would be the same with wider intervals."""
        wide = self.widened(factor)
        now, then = self.objection(), wide.objection()
        if now and then:
            return Reason.TOO_NOISY not in (now, then) and now.rules_out == then.rules_out
        return now is then and not wide.recovered.low < MOST_OF_GAP < wide.recovered.high
