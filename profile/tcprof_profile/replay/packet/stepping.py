"""Showing, by stepping through it, that a native run is the guest's: no timing is kept without that."""

import itertools
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tcprof_core.documents.experiment import Extent
from tcprof_core.documents.trace import Trace, TracedRun
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.trace import MemoryAccess, Registers
from tcprof_profile.replay.interface import Run
from tcprof_profile.replay.packet import relocation, steps
from tcprof_profile.replay.packet.addresses import moved
from tcprof_profile.replay.packet.layout import Patch, TraceMemory
from tcprof_profile.replay.packet.relocation import Relocated
from tcprof_profile.replay.packet.steps import GuestRun, NeedsKernel
from tcprof_profile.replay.sandbox import harness, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply, HarnessStatus
from tcprof_profile.replay.sandbox.placement import Placement
from tcprof_profile.replay.sandbox.process import Sandbox

#: Enough to show state that is not put back.
_REPEATS = 300
_ADDRESS = len(harness.LOGGED_REGISTERS)

#: What the harness logs before an instruction: the registers, and then the address.
Row = Sequence[int]


def registers(row: Row) -> Registers:
    return dict(zip(harness.LOGGED_REGISTERS, row, strict=False))


@dataclass(eq=False)
class NativeRun(Run[TraceMemory]):
    """A traced run, as it is, with its programs edited, or with instructions patched."""

    relocated: Relocated
    chain: Chain
    #: These three are as `TraceMemory` takes them.
    patches: Mapping[int, Patch] = field(default_factory=dict)
    added: Mapping[int, bytes] = field(default_factory=dict)
    evicted: Sequence[int] | None = None
    #: The guest's instructions that need not run, because of the patches.
    skipped: frozenset[int] = frozenset()

    @property
    def guest(self) -> GuestRun:
        return self.relocated.guest

    @property
    def edited(self) -> bool:
        return self.chain is not self.relocated.programs.chain or bool(self.patches)

    @property
    def whole(self) -> int:
        return Extent.PACKET

    def memory(self, where: Placement) -> TraceMemory:
        return TraceMemory(self.relocated, self.chain, where, self.patches, self.added, self.evicted)

    def addresses(self, box: Sandbox[TraceMemory]) -> list[int]:
        return [row[_ADDRESS] for row in self.step_through(box)]

    def recheck(self, box: Sandbox[TraceMemory]) -> None:
        # An edit leaves the same memory behind as its original, so it need not be checked too.
        if not self.edited:
            self.step_through(box)

    def work(self, setting: int) -> Hashable:
        """Identify what runs at a setting. All edits of one run have the same prelude."""
        return id(self.relocated) if setting == Extent.PRELUDE else self

    def under(self, conditions: Conditions) -> Conditions:
        return replace(conditions, gs_base=self.relocated.gs_base)

    @cached_property
    def _free(self) -> frozenset[int]:
        """The guest's instructions that need not run as they did."""
        programs = self.relocated.programs
        return self.skipped if self.chain is programs.chain else self.skipped | programs.machinery

    @cached_property
    def _expected(self) -> list[int]:
        """The numbers of the guest's steps that must run as they did."""
        return [number for number, at in enumerate(self.guest.run.addresses) if at not in self._free]

    def check_report(self, setting: int, report: HarnessReply) -> None:
        if report.status != HarnessStatus.DONE:
            raise self.guest.refusal(
                f"when repeated, it {process.misbehaviour(report)}, and the sandbox stopped it"
            )
        returned, wanted = report.value & 0xFFFFFFFF, self.guest.run.returned & 0xFFFFFFFF
        if setting == Extent.PACKET and returned != wanted:
            raise self.guest.refusal(f"it returns {returned} natively, and {wanted} in the guest")

    def step_through(self, box: Sandbox[TraceMemory], *, with_memory: bool = False) -> list[Row]:
        """Check that a run takes the guest's path, and `with_memory`, touches what the guest touched."""
        memory = box.memory
        memory.select(Extent.PACKET)
        report = box.ask(memory.request(batches=0))
        size = min(max(report.cursor - memory.log.address, 0), memory.log.size)
        log = memory.read(MemoryAccess(memory.log.address, size - size % harness.STEP.size))
        rows = list(self._folded(memory, harness.STEP.iter_unpack(log)))
        origins, free = memory.origins, self._free
        bound = [row for row in rows if (at := origins.get(row[_ADDRESS], 0)) is not None and at not in free]
        addresses, last = self.guest.run.addresses, 0
        for number, row in zip(self._expected, bound, strict=False):
            if origins.get(row[_ADDRESS]) != addresses[number]:
                raise self._strayed("leaves the guest's path", last)
            if with_memory and not self._touches_alike(memory, row, number):
                raise self._strayed("uses other memory than the guest did", number)
            last = number
        if report.status != HarnessStatus.DONE:
            raise self._strayed(f"{process.misbehaviour(report)}, and the sandbox stopped it", last)
        if len(bound) != len(self._expected):
            raise self._strayed("does not end where the guest did", last)
        self.check_report(Extent.PACKET, report)
        return rows

    def _folded(self, memory: TraceMemory, rows: Iterator[Row]) -> Iterator[Row]:
        """Keep one row of a string instruction, as the trace does. The CPU stops after each repeat."""
        repeating = {memory.native(at) for at, line in self.guest.lines.items() if steps.repeats(line)}
        for address, same in itertools.groupby(rows, key=lambda row: row[_ADDRESS]):
            yield from itertools.islice(same, 1 if address in repeating else None)

    def _touches_alike(self, memory: TraceMemory, row: Row, number: int) -> bool:
        wanted = self.relocated.usage.touched[number]
        if not wanted:
            return True
        size = len(self.guest.lines[self.guest.run.addresses[number]].code)
        line = next(instructions(memory.read(MemoryAccess(row[_ADDRESS], size)), row[_ADDRESS]))
        touched = [
            operand.address(registers(row), self.relocated.gs_base) for operand in steps.memory_operands(line)
        ]
        return touched == list(map(moved, wanted))

    def _strayed(self, what: str, number: int) -> NeedsKernel:
        run = self.guest.run
        where = (
            f"{self.guest.where(run.addresses[number])}, instruction {number + 1:,} of {run.instructions:,}"
        )
        return self.guest.refusal(f"the native run {what} {where}")

    def prove(self, *, twice: bool = True) -> "VerifiedRun":
        """Step through the first run, make many more, and if `twice`, step through another."""
        with self.start(Conditions(min(os.sched_getaffinity(0)))) as box:
            rows = self.step_through(box, with_memory=True)
            first = box.memory.left_behind()
            self.check_report(Extent.PACKET, box.ask(box.memory.request(1, _REPEATS)))
            # Only a stepped run compares with the first: the flags that a spin lock saves hold the trap flag.
            left = box.memory.left_behind()
            if twice:
                self.step_through(box)
                if box.memory.left_behind() != first:
                    raise self.guest.refusal("a later run leaves other values in memory than the first")
            return VerifiedRun(box.memory, rows, left)


@dataclass(frozen=True)
class VerifiedRun:
    """A run that passed its proof."""

    #: Closed, but it still tells where each instruction was.
    memory: TraceMemory
    rows: Sequence[Row]
    left_behind: bytes


def prepare(trace: Trace, run: TracedRun) -> NativeRun:
    """Relocate a run and prove it. Raise NeedsKernel if that fails, or BadInput for a damaged trace."""
    process.check_platform()
    guest = GuestRun(trace, run)
    relocated = relocation.relocate(guest)
    native = NativeRun(relocated, relocated.programs.chain)
    try:
        native.prove()
    except NeedsKernel:
        # Programs cannot move if the kernel's code names them, as a trampoline does, or calls them back.
        relocated = relocation.relocate(guest, relocated.usage, movable=False)
        native = NativeRun(relocated, relocated.programs.chain)
        native.prove()
    return native
