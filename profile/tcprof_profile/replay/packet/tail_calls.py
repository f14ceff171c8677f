"""A traced packet's tail calls: the steps that hazards are looked for in, and edits that remove them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iced_x86 import FlowControl

from tcprof_core.documents.trace import PAGE_SIZE, REGISTERS, RSP
from tcprof_jit.hazards import editing
from tcprof_jit.hazards.editing import NoEdit, Replacement, Rewrite
from tcprof_jit.image import traced
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import Op, Place, new_op
from tcprof_jit.x86.trace import Executed, accesses
from tcprof_profile.replay.packet import programs, stepping
from tcprof_profile.replay.packet.addresses import IMAGE
from tcprof_profile.replay.packet.stand_ins import jump
from tcprof_profile.replay.packet.stepping import NativeRun, VerifiedRun

_TRANSFERS = (Role.PATCH, Role.TRANSFER, Role.THUNK)
_OTHER_WORK = (*programs.WORK, Role.EPILOGUE, Role.RETURN)


def steps_of(native: NativeRun, verified: VerifiedRun) -> list[Executed]:
    """Pick a run's steps in the prologues, the sites and their thunks, without the work between them."""
    ops, thunks = verified.memory.ops, _thunk_ops(native)
    steps: list[Executed] = []
    call, in_thunk = 0, False
    for row, following in itertools.zip_longest(verified.rows, [row[-1] for row in verified.rows[1:]]):
        if row[-1] in ops:
            place, op = ops[row[-1]]
            outside = op.target is not None and native.chain.routines[op.target.routine].program is None
            in_thunk = outside and op.line.role in _TRANSFERS
            if op.label >= 0 and op.line.role in _OTHER_WORK:
                continue
        elif in_thunk:
            place, op = thunks.get(row[-1] + IMAGE) or _kernel_op(native, row[-1] + IMAGE)
        else:
            continue
        registers, flow = stepping.registers(row), op.line.instruction.flow_control
        falls = flow == FlowControl.CONDITIONAL_BRANCH and following == row[-1] + len(op.code)
        taken = flow != FlowControl.NEXT and not falls
        steps.append(Executed(place, op, call, taken, registers, *accesses(op.line, registers)))
        if taken and op.line.role in _TRANSFERS and following in ops:
            call += ops[following][1].line.role not in (*_TRANSFERS, Role.UNWIND)
    return steps


def _thunk_ops(native: NativeRun) -> dict[int, tuple[Place, Op]]:
    thunks = (routine for routine in native.chain.routines if routine.program is None and routine.address)
    return {
        op.line.instruction.ip: (Place(thunk.index, op.label), op) for thunk in thunks for op in thunk.filled
    }


def _kernel_op(native: NativeRun, address: int) -> tuple[Place, Op]:
    ran = native.guest.lines[address]
    line = Line(0, ran.code, ran.instruction, Role.THUNK)
    return Place(len(native.chain.routines) - 1, address), Op(address, line, line.code)


class _TakenCall(NamedTuple):
    #: The site's instructions as they ran.
    site: Sequence[tuple[Place, Op]]
    landing: Place
    #: The first instruction after the prologue, and how far rsp is then below rbp.
    body: Place
    frame_size: int


def _taken_calls(native: NativeRun) -> Iterator[_TakenCall]:
    trace, run, lifted = native.guest.trace, native.guest.run, native.relocated.programs
    ops = {Place(routine.index, op.label): op for routine in native.chain.routines for op in routine.filled}
    prologues, earliest = traced.prologues(trace), 0
    for landing, program in traced.landings(trace, run):
        site: list[tuple[Place, Op]] = []
        for address in reversed(run.addresses[earliest:landing]):
            if address not in lifted.machinery:
                break
            if place := lifted.places.get(address):
                own = prologues.get(native.chain.routines[place.routine].address or 0, range(0))
                if ops[place].line.role in _OTHER_WORK or address in own:
                    break
                site.insert(0, (place, ops[place]))
        after, prologue = range(landing, run.instructions), prologues[program.address]
        body = next((step for step in after if run.addresses[step] not in prologue), landing)
        targets = [lifted.places.get(run.addresses[step]) for step in (landing, body)]
        size = int(run.registers[body, REGISTERS.index("rbp")]) - int(run.registers[body, RSP])
        if not (site and targets[0] and targets[1] and 0 <= size < PAGE_SIZE):
            raise NoEdit(f"the site of the call to {program.name} was not recognised")
        yield _TakenCall(site, targets[0], targets[1], size)
        earliest = body


def _plain_jumps(native: NativeRun, *, frames: bool) -> Rewrite:
    """Make each call a plain jump. The control keeps the call, and grows as much as the edit does."""
    pairs: dict[Place, Replacement] = {}
    forms: dict[Place, tuple[Place, Place, int]] = {}
    for call in _taken_calls(native):
        place, first = call.site[0]
        if forms.setdefault(place, call[1:]) != call[1:]:
            raise NoEdit("one site leads to several programs")
        if frames:
            kept = [op.copy() for _, op in call.site if op.line.role is Role.UNWIND]
        else:
            kept = editing.assembled(first.line, f"lea rsp, [rbp{-call.frame_size:+}]")
        onward = new_op(jump(0, 0), call.landing if frames else call.body, Role.PATCH)
        pairs[place] = Replacement([*kept, onward], [first.copy()])
    if not pairs:
        raise NoEdit("the packet makes none")
    return editing.rewrite(native.chain, pairs)


def removals(native: NativeRun) -> Iterator[tuple[str, Rewrite]]:
    """Yield the edits to try, the most thorough first, each with what it takes out of a call."""
    yield "its checks, its counter, the unwinding and the next prologue", _plain_jumps(native, frames=False)
    yield "its checks and its counter, but not the frames", _plain_jumps(native, frames=True)
