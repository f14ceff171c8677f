"""Whether what an edit recovers makes its suspect a cause, rules it out, or leaves it untested."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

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
class Shares:
    """What was measured of one hazard that the slower side has, each as a share of the gap."""

    recovered: Estimate
    beyond_control: Estimate
    #: What each side's edit saves on that side.
    saved: Mapping[SideName, Estimate]
    slower: SideName

    def widened(self, factor: float) -> "Shares":
        saved = {side: each.widened(factor) for side, each in self.saved.items()}
        return Shares(self.recovered.widened(factor), self.beyond_control.widened(factor), saved, self.slower)

    def objection(self) -> Reason | None:
        """Why this does not make a finding. None if it does."""
        share, beyond = self.recovered, self.beyond_control
        # An edit with a cost of its own hides what the hazard costs, or on the faster side, closes the gap.
        if any(each.high < 0 and each.value < -SMALL_SHARE for each in self.saved.values()):
            sure = any(each.high < -LEAST_SHARE for each in self.saved.values())
            return Reason.FAILED if sure else Reason.TOO_NOISY
        on_faster = [each for side, each in self.saved.items() if side != self.slower]
        if share.high < 0 and any(each.low > 0 for each in on_faster) and share.value <= -LEAST_SHARE:
            return Reason.WIDENS
        if share.low > -SMALL_SHARE and share.high < SMALL_SHARE:
            if share.low <= 0:
                return Reason.NO_EFFECT
            return Reason.TOO_SMALL if share.high < LEAST_SHARE else Reason.SMALL
        # Several suspects each get a chance to pass for a cause, so a 95% interval is not enough.
        if share.widened(CERTAINTY).low < LEAST_SHARE:
            return Reason.TOO_NOISY
        if (
            beyond.high < max(SMALL_SHARE, _LEAST_BEYOND_CONTROL * share.value)
            and beyond.value < share.value / 2
        ):
            return Reason.CONTROL
        if beyond.low > 0 and beyond.value >= _LEAST_BEYOND_CONTROL * share.value:
            return None
        return Reason.TOO_NOISY

    def is_settled(self, factor: float) -> bool:
        """Whether its verdict, and its place in the headline, would be the same with wider intervals."""
        wide = self.widened(factor)
        now, then = self.objection(), wide.objection()
        if now and then:
            return Reason.TOO_NOISY not in (now, then) and now.rules_out == then.rules_out
        return now is then and not wide.recovered.low < MOST_OF_GAP < wide.recovered.high
