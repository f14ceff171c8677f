"""A fence, or a locked instruction."""

from tcprof_jit.hazards.editing import LOCK, Evidence, Replacement, Rewrite, nop, rewrite
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.image.site_roles import FENCES
from tcprof_jit.x86.routines import new_op
from tcprof_jit.x86.trace import Executed


def _is_fence(step: Executed) -> bool:
    return step.line.instruction.mnemonic in FENCES or step.line.instruction.has_lock_prefix


def _unfenced(evidence: Evidence) -> Rewrite:
    """The control moves the fence by a byte."""
    pairs = {}
    for step in evidence.steps:
        unlocked = (
            [new_op(step.op.code.replace(LOCK, b"", 1))] if step.line.instruction.has_lock_prefix else []
        )
        pairs[step.place] = Replacement(unlocked, [nop(1), step.op.copy()])
    return rewrite(evidence.chain, pairs)


FENCE = Hazard(
    name="fence",
    why="A fence holds back later instructions until the earlier ones are done.",
    order=50,
    rule=recurring(lambda flow: ([index] for index, step in enumerate(flow.trace) if _is_fence(step))),
    edits=[_unfenced],
    weighs=_is_fence,
)
