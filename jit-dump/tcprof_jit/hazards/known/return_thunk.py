"""A return that is made by a jump to a thunk."""

from collections.abc import Iterator, Sequence

from iced_x86 import Mnemonic

from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import Evidence, Replacement, Rewrite, inlined, rewrite
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import new_op


def _return_thunks(flow: Dataflow) -> Iterator[Sequence[int]]:
    for index, step in enumerate(flow.trace):
        if step.line.role is Role.RETURN and step.line.does(Mnemonic.JMP):
            yield [index]


def _plain_return(evidence: Evidence) -> Rewrite:
    plain = [new_op("ret", role=Role.RETURN)]
    pairs = {step.place: Replacement(plain, inlined(evidence.chain, step)) for step in evidence.steps}
    return rewrite(evidence.chain, pairs)


RETURN_THUNK = Hazard(
    name="return-thunk",
    why="Each call leaves a frame that returns through a thunk.",
    order=40,
    rule=recurring(_return_thunks),
    edits=[_plain_return],
    weighs=lambda step: step.line.role is Role.THUNK,
)
