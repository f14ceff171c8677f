"""Stepping through one run of a chain, and checking everything that it does."""

import itertools
from dataclasses import dataclass

from iced_x86 import FlowControl, Register

from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput, TcprofError
from tcprof_jit.relink import portable
from tcprof_jit.relink.portable import MAP_WINDOW, Chain, Unreplayable
from tcprof_jit.x86 import text
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import Executed, MemoryAccess, Trace, accesses
from tcprof_profile.replay.sandbox import harness, memory, process
from tcprof_profile.replay.sandbox.harness import HarnessStatus
from tcprof_profile.replay.sandbox.memory import Memory
from tcprof_profile.replay.sandbox.process import UNTRUSTWORTHY, Sandbox

_MAPS = MemoryAccess(MAP_WINDOW, 1 << 32)
_TRANSFERS = (Role.PATCH, Role.TRANSFER, Role.THUNK, Role.CALL)


@dataclass(frozen=True)
class SteppedRun:
    """A run that was stepped through. If `problem` is set, the steps are those that led to it."""

    steps: Trace
    retval: int
    problem: TcprofError | None

    @property
    def calls(self) -> int:
        return self.steps[-1].call if self.steps else 0

    def checked(self) -> Trace:
        if self.problem:
            raise self.problem
        return self.steps


def trace(box: Sandbox[Memory], depth: int, most_steps: int = memory.MOST_STEPS) -> SteppedRun:
    """Step through one run at this depth. After a run with a problem, the sandbox is of no further use."""
    chain = box.memory.chain
    box.memory.select(depth)
    most_steps = min(most_steps, memory.MOST_STEPS)
    log_end = memory.LOG.address + most_steps * harness.STEP.size
    report = box.ask(box.memory.request(batches=0)._replace(log_end=log_end))
    ops = box.memory.ops()
    after = dict(itertools.pairwise(sorted(ops)))
    count = min(max(report.cursor - memory.LOG.address, 0), memory.LOG.size) // harness.STEP.size
    rows = list(
        harness.STEP.iter_unpack(box.memory.read(MemoryAccess(memory.LOG.address, count * harness.STEP.size)))
    )
    landings = {box.memory.address_of(link.landing) for link in chain.links}
    steps: list[Executed] = []
    problem: TcprofError | None = None
    call = 0
    for row, following in zip(rows, [*(row[-1] for row in rows[1:]), None], strict=False):
        if row[-1] not in ops:
            problem = BadInput(f"{chain.title} jumps out of its code {_where(chain, steps)}", UNTRUSTWORTHY)
            break
        place, op = ops[row[-1]]
        registers = dict(zip(harness.LOGGED_REGISTERS, row, strict=False))
        flow = op.line.instruction.flow_control
        falls = flow == FlowControl.CONDITIONAL_BRANCH and following == after.get(row[-1])
        taken = flow != FlowControl.NEXT and not falls
        steps.append(Executed(place, op, call, taken, registers, *accesses(op.line, registers)))
        if problem := _violation(box, steps):
            break
        call += taken and following in landings and op.line.role in _TRANSFERS
    if report.status == HarnessStatus.LOG_FULL and chain.shape == OBJECT:
        limit = f"replay traces at most {most_steps:,} instructions of a run"
        problem = problem or Unreplayable(
            f"cannot replay {chain.title}: {limit}, and it has not ended by then"
        )
    elif report.status == HarnessStatus.LOG_FULL:
        where = f"after {most_steps:,} instructions, {_where(chain, steps)}"
        problem = problem or process.fault(chain, report, where)
    elif report.status != HarnessStatus.DONE:
        problem = problem or process.fault(chain, report, _where(chain, steps))
    return SteppedRun(steps, report.value & 0xFFFFFFFF, problem)


def _where(chain: Chain, steps: Trace) -> str:
    if not steps:
        return "at its start"
    last = steps[-1]
    return f"at {chain.routines[last.place.routine].name}+{last.line.offset:#x} (`{text.text(last.line)}`)"


def _violation(box: Sandbox[Memory], steps: Trace) -> TcprofError | None:
    """Say what is wrong with the last step. A program may touch its frames, its context and its packet."""
    chain, step = box.memory.chain, steps[-1]
    if step.op.refusal:
        return portable.refused(chain, chain.routines[step.place.routine], step.op)
    if not (step.load or step.store):
        return None
    # Below the stack pointer, there is only what a push or a call is about to write.
    low = max(step.registers[Register.RSP] - 8, memory.STACK.address)
    top = box.memory.stack_top
    own = (memory.CONTEXT, memory.packet_area(chain))
    writable, readable = (MemoryAccess(low, top - 8 - low), *own), (MemoryAccess(low, top - low), *own)
    in_site = step.line.role in (Role.BOUNDS, Role.SLOT, Role.TARGET, Role.TRANSFER)
    # The reference chain has no map but its prog array.
    structures = (_MAPS, memory.PROGS) if in_site or chain.shape != OBJECT else ()
    for verb, access, allowed in (
        ("stores to", step.store, writable),
        ("loads from", step.load, (*structures, *readable)),
    ):
        if access is None or any(area.covers(access) for area in allowed):
            continue
        if _MAPS.covers(access):
            return Unreplayable(f"cannot replay {chain.title}: it uses a map {_where(chain, steps)}")
        message = f"{chain.title} {verb} {access.address:#x}, which is not its memory, {_where(chain, steps)}"
        return BadInput(message, UNTRUSTWORTHY)
    return None
