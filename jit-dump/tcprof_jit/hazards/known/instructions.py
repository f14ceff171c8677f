"""Instructions that the other side does without."""

from iced_x86 import FlowControl, Mnemonic, OpKind

from tcprof_jit.hazards.editing import Evidence, NoEdit, Rewrite, nop
from tcprof_jit.hazards.hazard import Hazard, added
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import Executed, use


def _only_writes_register(step: Executed) -> bool:
    instruction = step.line.instruction
    plain = instruction.mnemonic == Mnemonic.MOV and instruction.op0_kind == OpKind.REGISTER
    return plain and step.line.role in (Role.MAP, Role.KEY, Role.COUNTER) and len(use(step.line).writes) == 1


def _deleted(evidence: Evidence) -> Rewrite:
    """Delete the added instructions that the result does not need. The control turns each into a nop."""
    needed = {
        step.place
        for flow in evidence.flows
        for index, step in enumerate(flow.trace)
        if index in flow.used or (step.taken and step.line.instruction.flow_control != FlowControl.NEXT)
    }
    pairs = {}
    for step in evidence.steps:
        idle = (
            step.line.does(Mnemonic.NOP) or step.line.does(Mnemonic.ENDBR64) or step.line.role is Role.BOUNDS
        )
        if idle or (_only_writes_register(step) and step.place not in needed):
            pairs[step.place] = [nop(len(step.op.code))]
    if not pairs:
        raise NoEdit("the result needs every one of them")
    return Rewrite(evidence.chain.edited(dict.fromkeys(pairs, ())), evidence.chain.edited(pairs))


# Added instructions are plain to see in a diff, so it does not mark them.
INSTRUCTIONS = Hazard(
    name="instructions",
    why="Each call runs more instructions than on the other side.",
    order=90,
    rule=added(lambda step: step.line.role is not Role.THUNK),
    edits=[_deleted],
    weighs=lambda step: True,
    marked=False,
)
