"""A locked instruction."""

from iced_x86 import Mnemonic, RegisterExt

from tcprof_jit.hazards.editing import (
    LOCK,
    SUFFIXES,
    Evidence,
    NoEdit,
    Replacement,
    Rewrite,
    assembled,
    memory_operand,
    nop,
    rewrite,
    spare_registers,
    stored_value,
)
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86.routines import Op, new_op
from tcprof_jit.x86.trace import Executed


def _is_locked(step: Executed) -> bool:
    return step.line.is_locked


def _unlocked(step: Executed, evidence: Evidence) -> list[Op]:
    line = step.line
    if not line.does(Mnemonic.XCHG):
        return [new_op(step.op.code.replace(LOCK, b"", 1))]
    if (suffix := SUFFIXES.get(RegisterExt.size(line.instruction.op1_register))) is None:
        raise NoEdit("it exchanges fewer than four bytes")
    spare = spare_registers(evidence.chain, 1)[0] + suffix
    memory, value = memory_operand(line), stored_value(line)
    return assembled(line, f"mov {spare}, {memory}", f"mov {memory}, {value}", f"mov {value}, {spare}")


def _without_locks(evidence: Evidence) -> Rewrite:
    """Remove each lock. The control keeps it, and moves it by a byte."""
    pairs = {}
    for step in evidence.steps:
        pairs[step.place] = Replacement(_unlocked(step, evidence), [nop(1), step.op.copy()])
    return rewrite(evidence.chain, pairs)


LOCKED_INSTRUCTION = Hazard(
    name="locked-instruction",
    why="A locked instruction waits for all earlier stores, and holds back later loads.",
    order=51,
    rule=recurring(lambda flow: ([index] for index, step in enumerate(flow.trace) if _is_locked(step))),
    edits=[_without_locks],
    weighs=_is_locked,
)
