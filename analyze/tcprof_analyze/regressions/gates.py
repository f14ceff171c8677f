"""Whether a kernel is worse than a baseline, by time, by instructions or by the kind of its sites."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

import msgspec
from msgspec.structs import replace

from tcprof_analyze.regressions.comparison import Comparison, Outcome
from tcprof_analyze.traces.changes import TraceChanges
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.verification import Observation
from tcprof_core.errors import CannotMeasure
from tcprof_core.estimates import CERTAINTY, Estimate
from tcprof_jit.x86.roles import Kind

Measure = Literal["time", "instructions", "kind"]


class Verdict(StrEnum):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    #: Neither better nor worse.
    CHANGED = "changed"
    PASS = "pass"
    #: A change beyond the limit is neither shown nor ruled out.
    INCONCLUSIVE = "inconclusive"
    #: A site got worse, and the user knows of it.
    ALLOWED = "allowed"
    #: A part of a side was not measured, such as a program that did not load.
    UNSEEN = "unseen"
    #: The kernel fails a check of `verify`, so nothing was measured.
    BROKEN = "broken"


class How(StrEnum):
    """Where a judgement's figures come from. The values are those of the JSON."""

    IN_KERNEL = "in the kernel"
    REPLAY = "by replay"
    #: Replay is tried where two separate runs gave no verdict.
    SECOND = "by replay, as a second judgement"
    IMAGE = "from the JIT image"
    TRACE = "from exact traces"


#: The rank of each kind of site, from the cheapest to the most expensive.
_RANKS = {
    Kind.DIRECT_JMP: 0,
    Kind.DIRECT_NOP: 0,
    Kind.DIRECT_CALL: 0,
    Kind.INDIRECT_JMP: 1,
    Kind.ITS_THUNK: 2,
    Kind.LFENCE_JMP: 3,
    Kind.RETPOLINE_INLINE: 4,
    Kind.RETPOLINE_THUNK: 4,
}


class Judgement(msgspec.Struct, frozen=True, kw_only=True):
    label: str
    shape: str = ""
    how: How
    baseline: Estimate | float | str
    candidate: Estimate | float | str
    #: The change as a share of the baseline. None for a kind, and for a time that cannot be told from zero.
    change: Estimate | None = None
    #: How much slower the machine itself was.
    drift: Estimate | None = None
    #: Whether both sides were timed in the same rounds, so that the drift cancels.
    interleaved: bool = False
    verdict: Verdict
    #: Whether both sides ran the same JIT code. None unless their times left that worth asking.
    same_code: bool | None = None
    #: The site's name, in a judgement of one site.
    site: str | None = None
    #: The functions and lines that changed, in a judgement of traces.
    changes: TraceChanges | None = None
    #: The kind of instruction that was added, and that fails whatever the limit.
    added: str | None = None
    #: The function and the source line that run it, in a judgement of traces.
    where: str | None = None
    #: The scenario of the setup file that is judged, if that has any.
    scenario: str | None = None

    @property
    def differs(self) -> bool:
        return self.verdict in (Verdict.REGRESSION, Verdict.IMPROVEMENT, Verdict.CHANGED, Verdict.BROKEN)

    @property
    def did_not_load(self) -> bool:
        return "did not load" in (self.baseline, self.candidate)

    def leaves_open(self, limit: float, *, either_way: bool) -> bool:
        """Return whether a regression, or with `either_way` any change, is neither shown nor ruled out."""
        if either_way and self.verdict is Verdict.PASS and self.change and self.change.margin:
            return self.change.low < -limit
        return self.verdict is Verdict.INCONCLUSIVE


def without_improvements(judgements: Sequence[Judgement]) -> list[Judgement]:
    """Call no figure an improvement, for a candidate that does other work than its baseline."""
    return [
        replace(judgement, verdict=Verdict.CHANGED) if judgement.verdict is Verdict.IMPROVEMENT else judgement
        for judgement in judgements
    ]


def unseen(label: str, how: How, baseline: str, candidate: str) -> Judgement:
    return Judgement(label=label, how=how, baseline=baseline, candidate=candidate, verdict=Verdict.UNSEEN)


def by_fault(fault: Observation) -> Judgement:
    how = How.IN_KERNEL if fault.how == How.IN_KERNEL else How.REPLAY
    return Judgement(label=fault.name, how=how, baseline="", candidate=fault.found, verdict=Verdict.BROKEN)


def by_time(comparison: Comparison, limit: float) -> Judgement:
    """Judge a time. It is a regression only if it is slower, and its whole interval is beyond the limit."""
    change, verdict = comparison.change, Verdict.INCONCLUSIVE
    # With a baseline near zero, hold the difference against the most that the baseline could be.
    most = max(abs(comparison.a.low), abs(comparison.a.high))
    gap, bound = (change, limit) if change else (comparison.difference, limit * most)
    if comparison.verdict is Outcome.SLOWER and gap.low > bound:
        verdict = Verdict.REGRESSION
    elif comparison.verdict is Outcome.FASTER and gap.high < -bound:
        verdict = Verdict.IMPROVEMENT
    elif change and change.high <= limit:
        verdict = Verdict.PASS
    return Judgement(
        label=comparison.label,
        shape=comparison.shape or "",
        how=How.REPLAY if comparison.method == REPLAY else How.IN_KERNEL,
        baseline=comparison.a,
        candidate=comparison.b,
        change=change,
        drift=comparison.drift,
        verdict=verdict,
    )


def is_settled(comparison: Comparison, limit: float, *, either_way: bool) -> bool:
    """Return whether the verdict of `by_time` is so certain that no more rounds are needed."""
    if comparison.change is None:
        return False
    wide = comparison.change.widened(CERTAINTY)
    return not any(wide.low <= edge < wide.high for edge in ((limit, -limit) if either_way else (limit,)))


def by_count(label: str, baseline: float, candidate: float, limit: float) -> Judgement:
    share = (candidate - baseline) / max(baseline, 1)
    # The margin keeps 21 against 20 within a limit of 5%, whichever way the division rounds.
    beyond = abs(share) > limit + 1e-9
    return Judgement(
        label=label,
        how=How.IMAGE,
        baseline=baseline,
        candidate=candidate,
        change=Estimate(share, share, share),
        verdict=Verdict.PASS if not beyond else Verdict.REGRESSION if share > 0 else Verdict.IMPROVEMENT,
    )


def by_kind(label: str, baseline: Sequence[Kind], candidate: Sequence[Kind]) -> Judgement:
    """Judge the kinds of sites. It is a regression if more sites than before are of some rank or worse."""
    before, after = census(baseline), census(candidate)
    verdict = Verdict.PASS
    if before != after:
        if Kind.UNKNOWN_THUNK in (*baseline, *candidate):
            raise CannotMeasure(
                f"{label} went from {before} to {after}, and a thunk without a name cannot be ranked",
                "Record both kernels with `tcprof dump-jit`, which keeps their symbols.",
            )
        growth = [_at_least(candidate, rank) - _at_least(baseline, rank) for rank in _RANKS.values() if rank]
        verdict = (
            Verdict.REGRESSION
            if max(growth) > 0
            else Verdict.IMPROVEMENT
            if min(growth) < 0
            else Verdict.CHANGED
        )
    return Judgement(label=label, how=How.IMAGE, baseline=before, candidate=after, verdict=verdict)


def _at_least(kinds: Sequence[Kind], rank: int) -> int:
    return sum(_RANKS[kind] >= rank for kind in kinds)


def census(kinds: Sequence[Kind]) -> str:
    if len(kinds) == 1:
        return str(kinds[0])
    return ", ".join(f"{count} {kind}" for kind, count in sorted(Counter(kinds).items())) or "no site"
