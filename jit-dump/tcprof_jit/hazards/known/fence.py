"""A fence."""

from tcprof_jit.hazards.editing import Evidence, Replacement, Rewrite, nop, rewrite
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.image.site_roles import FENCES
from tcprof_jit.x86.trace import Executed


def _is_fence(step: Executed) -> bool:
    return step.line.instruction.mnemonic in FENCES


def _unfenced(evidence: Evidence) -> Rewrite:
    """Remove each fence. The control keeps it, and moves it by a byte."""
    pairs = {step.place: Replacement([], [nop(1), step.op.copy()]) for step in evidence.steps}
    return rewrite(evidence.chain, pairs)


FENCE = Hazard(
    name="fence",
    why="A fence holds back later instructions until the earlier ones are done.",
    order=50,
    rule=recurring(lambda flow: ([index] for index, step in enumerate(flow.trace) if _is_fence(step))),
    edits=[_unfenced],
    weighs=_is_fence,
)
