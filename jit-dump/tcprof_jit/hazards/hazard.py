"""What a hazard is. Its rule looks at what instructions do, never at which kernel made them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import Evidence, NoEdit, Rewrite
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import Executed, Trace

#: Takes one side's dataflow and the other side's trace, and returns the steps of the first to blame.
HazardRule = Callable[[Dataflow, Trace], list[int]]


def signature(step: Executed) -> tuple[int, Role]:
    """Return what identifies an instruction across programs and kernels: its mnemonic and its role."""
    return step.line.instruction.mnemonic, step.line.role


def recurring(occurrences: Callable[[Dataflow], Iterable[Sequence[int]]]) -> HazardRule:
    """Make a rule that blames all occurrences, if there are several. A lone one is no cost of each call."""

    def rule(flow: Dataflow, other: Trace) -> list[int]:
        occurred = list(occurrences(flow))
        return sorted({index for steps in occurred for index in steps}) if len(occurred) > 1 else []

    return rule


def added(counts: Callable[[Executed], bool]) -> HazardRule:
    """Make a rule that blames the kinds of step that a call has more of than the other side's.

    Only the steps that `counts` accepts are compared, and the call must have more of those in all.
    """

    def rule(flow: Dataflow, other: Trace) -> list[int]:
        mine, theirs = (
            Counter(signature(s) for s in trace if s.call == 1 and counts(s)) for trace in (flow.trace, other)
        )
        more = mine - theirs if mine.total() > theirs.total() else Counter()
        return [index for index, step in enumerate(flow.trace) if counts(step) and signature(step) in more]

    return rule


class Hazard(msgspec.Struct, eq=False, kw_only=True):
    #: The name, as output and saved experiments give it.
    name: str
    #: One sentence on why it costs time.
    why: str
    #: Hazards are listed and tested in this order.
    order: int
    rule: HazardRule
    #: The edits, least intrusive first. Each gives code without the hazard, and a like control that keeps it.
    edits: Sequence[Callable[[Evidence], Rewrite]]
    #: The steps that an edit must make fewer. None stands for the loads that the rule implicates.
    weighs: Callable[[Executed], bool] | None = None
    #: Earlier hazards that its edit would remove too. It is tested on code without the first that was found.
    after: Sequence[str] = ()
    #: Whether a diff marks it.
    marked: bool = True

    def candidates(self, evidence: Evidence) -> Iterator[Rewrite | NoEdit]:
        """Yield each edit to try, or why it cannot be made. None may be trusted until it is proven."""
        for edit in self.edits:
            try:
                yield edit(evidence)
            except NoEdit as reason:
                yield reason

    def weight(self, flows: Sequence[Dataflow]) -> int:
        """Count the hazard in these traces. A good edit lowers the count, and its control does not."""
        if self.weighs:
            return sum(self.weighs(step) for flow in flows for step in flow.trace)
        return sum(bool(flow.trace[index].load) for flow in flows for index in self.rule(flow, flow.trace))
