"""An indirect jump that is made by a return."""

from collections.abc import Iterator
from dataclasses import replace

from iced_x86 import FlowControl, Mnemonic

from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import Evidence, Replacement, Rewrite, copied, inlined, register_name, rewrite
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import TRAP, Op, Place, new_op


def _retpolines(flow: Dataflow) -> Iterator[tuple[int, int, int]]:
    """Yield each retpoline's call, the store over its return address, and the return that loads it."""
    trace = flow.trace
    for index, stores in flow.stores.items():
        if trace[index].line.instruction.flow_control == FlowControl.RETURN and stores:
            store = max(stores)
            if trace[store].line.does(Mnemonic.MOV) and trace[store - 1].line.does(Mnemonic.CALL):
                yield store - 1, store, index


def _plain_jump(evidence: Evidence) -> Rewrite:
    """Replace the retpoline by a plain indirect jump. The control inlines it, or changes its trap."""
    chain, pairs = evidence.chain, {}
    for flow in evidence.flows:
        for call, store, end in _retpolines(flow):
            first, source = flow.trace[call], flow.trace[store].line.instruction.op1_register
            jump = [new_op(f"jmp {register_name(source)}", role=Role.TRANSFER)]
            routine = chain.routines[first.place.routine]
            if routine.program is None:
                site = next(step for step in flow.trace[call::-1] if step.line.role is not Role.THUNK)
                pairs[site.place] = Replacement(jump, inlined(chain, site))
                continue
            labels = [op.label for op in routine.filled]
            ops = routine.filled[
                labels.index(first.place.label) : labels.index(flow.trace[end].place.label) + 1
            ]
            trapped = [_trap(op) if op.line.role is Role.TRAP else op for op in ops]
            pairs.update({Place(routine.index, op.label): Replacement([], []) for op in ops})
            pairs[first.place] = Replacement(jump, copied(trapped, routine.index, routine.index))
    return rewrite(chain, pairs)


def _trap(op: Op) -> Op:
    return replace(new_op(TRAP, role=Role.TRAP), label=op.label, code=TRAP * len(op.code))


RETPOLINE = Hazard(
    name="retpoline",
    why="A return goes to an address written over its call's, so it is always mispredicted.",
    order=30,
    rule=recurring(lambda flow: (range(call, end + 1) for call, _, end in _retpolines(flow))),
    edits=[_plain_jump],
)
