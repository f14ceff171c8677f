"""For each hazard, an edit that removes it, and a control: an edit of the same size that leaves it in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from iced_x86 import FlowControl, Mnemonic, OpKind

from tcprof_jit.hazards import memory_rewrites, suspects
from tcprof_jit.hazards.editing import Evidence, NoEdit, Replacement, Rewrite, nop, register_name, rewrite
from tcprof_jit.hazards.suspects import Hazard
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import TRAP, Op, Place, new_op
from tcprof_jit.x86.trace import Executed, use

_JUMP = bytes.fromhex("eb00")
_LOCK = b"\xf0"


def _copied(ops: Sequence[Op], home: int, routine: int) -> list[Op]:
    """A copy for another routine, or for the same one, whose branches stay within the copy."""
    copies = [op.copy() for op in ops]
    places = {Place(home, op.label): Place(routine, copy.label) for op, copy in zip(ops, copies, strict=True)}
    return [replace(op, target=places.get(op.target, op.target)) if op.target else op for op in copies]


def _inlined(chain: Chain, jump: Executed) -> list[Op]:
    """The thunk that this jump leads to, for putting in its place."""
    assert jump.op.target
    thunk = chain.routines[jump.op.target.routine]
    return _copied(thunk.filled, thunk.index, jump.place.routine)


def _retpoline(evidence: Evidence) -> Rewrite:
    """A plain indirect jump. The control is the retpoline written again: in line, or with another trap."""
    chain, pairs = evidence.chain, {}
    for flow in evidence.flows:
        for call, store, end in suspects.retpolines(flow):
            first, source = flow.trace[call], flow.trace[store].line.instruction.op1_register
            jump = [new_op(f"jmp {register_name(source)}", role=Role.TRANSFER)]
            routine = chain.routines[first.place.routine]
            if routine.program is None:
                site = next(step for step in flow.trace[call::-1] if step.line.role is not Role.THUNK)
                pairs[site.place] = Replacement(jump, _inlined(chain, site))
                continue
            labels = [op.label for op in routine.filled]
            ops = routine.filled[
                labels.index(first.place.label) : labels.index(flow.trace[end].place.label) + 1
            ]
            trapped = [_trap(op) if op.line.role is Role.TRAP else op for op in ops]
            pairs.update({Place(routine.index, op.label): Replacement([], []) for op in ops})
            pairs[first.place] = Replacement(jump, _copied(trapped, routine.index, routine.index))
    return rewrite(chain, pairs)


def _trap(op: Op) -> Op:
    return replace(new_op(TRAP, role=Role.TRAP), label=op.label, code=TRAP * len(op.code))


def _return_thunk(evidence: Evidence) -> Rewrite:
    plain = [new_op("ret", role=Role.RETURN)]
    pairs = {step.place: Replacement(plain, _inlined(evidence.chain, step)) for step in evidence.steps}
    return rewrite(evidence.chain, pairs)


def _fence(evidence: Evidence) -> Rewrite:
    """The control moves the fence by a byte."""
    pairs = {}
    for step in evidence.steps:
        unlocked = (
            [new_op(step.op.code.replace(_LOCK, b"", 1))] if step.line.instruction.has_lock_prefix else []
        )
        pairs[step.place] = Replacement(unlocked, [nop(1), step.op.copy()])
    return rewrite(evidence.chain, pairs)


def _straightened(ops: Sequence[Op], place: Place, keep_jump: bool) -> Sequence[Op]:
    """The code that a forward branch skips goes to the end, so that the usual path falls through."""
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


def _taken_branches(evidence: Evidence) -> Rewrite:
    """The control moves the same code, and still jumps: to the very next instruction."""
    sometimes = {step.place for flow in evidence.flows for step in flow.trace if not step.taken}
    steps = {step.place: step for step in evidence.steps if step.place not in sometimes}
    pairs = {}
    for place, step in steps.items():
        if step.op.target and step.op.target.routine != place.routine:
            thunk = _inlined(evidence.chain, step)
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


def _only_writes_register(step: Executed) -> bool:
    instruction = step.line.instruction
    plain = instruction.mnemonic == Mnemonic.MOV and instruction.op0_kind == OpKind.REGISTER
    return plain and step.line.role in (Role.MAP, Role.KEY, Role.COUNTER) and len(use(step.line).writes) == 1


def _instructions(evidence: Evidence) -> Rewrite:
    """Deletes those that the result does not need. The control puts a nop in the place of each."""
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


_EDITS: Mapping[Hazard, Sequence[Callable[[Evidence], Rewrite]]] = {
    Hazard.STORE_FORWARDING: (memory_rewrites.widen, memory_rewrites.merge),
    Hazard.ALIASED_STORE: (memory_rewrites.through_frame,),
    Hazard.RETPOLINE: (_retpoline,),
    Hazard.RETURN_THUNK: (_return_thunk,),
    Hazard.FENCE: (_fence,),
    Hazard.MEMORY_DEPENDENCY: (lambda evidence: memory_rewrites.promote(evidence, changing=True),),
    Hazard.SAVE_RESTORE: (lambda evidence: memory_rewrites.promote(evidence, changing=False),),
    Hazard.TAKEN_BRANCHES: (_taken_branches,),
    Hazard.INSTRUCTIONS: (_instructions,),
}


def candidates(hazard: Hazard, evidence: Evidence) -> Iterator[Rewrite | NoEdit]:
    """The edits to try, least intrusive first. None may be trusted until it is proven."""
    for edit in _EDITS[hazard]:
        try:
            yield edit(evidence)
        except NoEdit as reason:
            yield reason
