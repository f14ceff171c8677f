"""Jumps over code, where the other side falls through."""

from collections.abc import Sequence
from dataclasses import replace

from iced_x86 import Mnemonic

from tcprof_jit.hazards.editing import Evidence, Replacement, Rewrite, inlined, nop, rewrite
from tcprof_jit.hazards.hazard import Hazard, added
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import Op, Place, new_op
from tcprof_jit.x86.trace import Executed

_JUMP = bytes.fromhex("eb00")


def _is_detour(step: Executed) -> bool:
    """Return whether a step is a taken jump that is neither the call itself nor part of a thunk."""
    jumps = step.line.does(Mnemonic.JMP) or step.line.instruction.is_jcc_short_or_near
    own = step.line.role not in (Role.PATCH, Role.THUNK, Role.RETURN)
    return step.taken and jumps and own and step.line.target is not None


def _straightened(ops: Sequence[Op], place: Place, keep_jump: bool) -> Sequence[Op]:
    """Move the code that a forward branch skips to the end, so that the usual path falls through."""
    labels = [op.label for op in ops]
    at = labels.index(place.label)
    branch = ops[at]
    assert branch.target
    end = labels.index(branch.target.label)
    if end <= at + 1:
        return ops
    head = [replace(branch, code=b"", target=None)]
    if branch.line.instruction.is_jcc_short_or_near:
        # The lowest bit of a condition negates it.
        opcode = 0 if len(branch.code) == 2 else 1
        inverse = branch.code[:opcode] + bytes([branch.code[opcode] ^ 1]) + branch.code[opcode + 1 :]
        head.append(new_op(inverse, Place(place.routine, labels[at + 1]), branch.line.role))
    head.append(new_op(_JUMP, branch.target) if keep_jump else nop(len(_JUMP)))
    return [*ops[:at], *head, *ops[end:], *ops[at + 1 : end], new_op(_JUMP, branch.target)]


def _fall_through(evidence: Evidence) -> Rewrite:
    """Make the jumps fall through. The control moves the same code, but jumps to the next instruction."""
    sometimes = {step.place for flow in evidence.flows for step in flow.trace if not step.taken}
    steps = {step.place: step for step in evidence.steps if step.place not in sometimes}
    pairs = {}
    for place, step in steps.items():
        if step.op.target and step.op.target.routine != place.routine:
            thunk = inlined(evidence.chain, step)
            jump = new_op(_JUMP, Place(place.routine, thunk[0].label))
            pairs[place] = Replacement([nop(len(_JUMP)), *thunk], [jump, *thunk])
    chains = []
    for chain, keep_jump in zip(rewrite(evidence.chain, pairs), (False, True), strict=True):
        routines = list(chain.routines)
        for place in sorted(steps.keys() - pairs.keys()):
            old = routines[place.routine]
            filled, empty = (_straightened(ops, place, keep_jump) for ops in (old.filled, old.empty))
            routines[place.routine] = replace(old, filled=filled, empty=empty)
        chains.append(replace(chain, routines=routines))
    return Rewrite(*chains)


TAKEN_BRANCHES = Hazard(
    name="taken-branches",
    why="Each call takes more branches than on the other side.",
    order=80,
    rule=added(_is_detour),
    edits=[_fall_through],
    weighs=lambda step: step.taken,
)
