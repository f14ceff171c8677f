"""A choice that is made by data, where a branch would be predicted."""

from dataclasses import replace

from iced_x86 import ConditionCode

from tcprof_jit.hazards.editing import Evidence, Replacement, Rewrite, assembled, rewrite
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place, new_op
from tcprof_jit.x86.trace import Executed

_ESCAPE, _JCC_SHORT = 0x0F, 0x70


def _is_conditional_move(step: Executed) -> bool:
    instruction = step.line.instruction
    moves = instruction.condition_code != ConditionCode.NONE and instruction.op_count == 2
    return moves and step.line.role.part != "body"


def _branched(evidence: Evidence) -> Rewrite:
    """Replace the conditional move by a branch over a plain move. The control keeps it, with padding."""
    pairs = {}
    for step in evidence.steps:
        line, after = step.line, replace(step.op.copy(), code=b"")
        # Both opcodes end in the condition, whose lowest bit negates it.
        opposite = line.code[line.code.index(_ESCAPE) + 1] & 0xF ^ 1
        skip = new_op(bytes([_JCC_SHORT | opposite, 0]), Place(step.place.routine, after.label), line.role)
        move = assembled(line, f"mov {text.text(line).partition(' ')[2]}")
        pairs[step.place] = Replacement([skip, *move, after], [step.op.copy()])
    return rewrite(evidence.chain, pairs)


CONDITIONAL_MOVE = Hazard(
    name="conditional-move",
    why="A conditional move makes its users wait for the condition, which a branch would let the core guess.",
    order=55,
    rule=recurring(lambda flow: ([i] for i, step in enumerate(flow.trace) if _is_conditional_move(step))),
    edits=[_branched],
    weighs=_is_conditional_move,
)
