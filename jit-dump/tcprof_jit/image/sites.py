"""Finds tail-call sites: within the bounds that the kernel gave, or else by what their code does.

A site leaves the program in a way that BPF code cannot: through a register, out of the function, or by a
patch point. It begins with the first instruction that this transfer depends on, or that one of its guards
does. A guard is a branch that gives up, and goes on at `out`, the instruction after the site.
"""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from iced_x86 import FlowControl, Mnemonic, Register

from tcprof_core.documents.recording import SiteBounds
from tcprof_jit.image import frame, site_roles
from tcprof_jit.image.site_roles import inputs, outputs
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role
from tcprof_jit.x86.trace import use

#: The most instructions that a site has up to its transfer, and from there to `out`.
_LONGEST_SITE, _LONGEST_REST = 64, 12
_PATCH_SIZE = 5
_TRANSFERS = frozenset((Mnemonic.JMP, Mnemonic.RET, Mnemonic.NOP))
_ARGUMENTS = frozenset((Register.RDI, Register.RSI, Register.RDX))


@dataclass(eq=False)
class Site:
    kind: Kind
    #: The site's instructions, up to `out`.
    lines: Sequence[Line]
    #: The jump, return or patch point that leaves the program.
    transfer: Line
    #: The offsets of `bpf_array.map.max_entries`, `bpf_array.ptrs` and `bpf_prog.bpf_func`, if it reads them.
    max_entries_offset: int | None = None
    slots_offset: int | None = None
    bpf_func_offset: int | None = None
    #: What the site adds to the address that it loads.
    landing_offset: int = 0

    @property
    def offset(self) -> int:
        return self.lines[0].offset

    @property
    def end(self) -> int:
        return self.lines[-1].end

    def with_role(self, role: Role) -> list[Line]:
        return [line for line in self.lines if line.role is role]


def bounded_sites(
    lines: Sequence[Line],
    prologue: frame.Prologue,
    thunk_kind: Callable[[Line], Kind],
    bounds: Sequence[SiteBounds],
) -> Iterator[Site]:
    """Find the site within each of a function's bounds, and give its instructions roles.

    Bounds that split an instruction, or that hold no way out of the program, yield nothing.
    """
    floor = prologue.end
    offsets = [*(line.offset for line in lines), lines[-1].end]
    for bound in bounds:
        start, end = bisect.bisect_left(offsets, bound.start), bisect.bisect_left(offsets, bound.end)
        if offsets[start : start + 1] != [bound.start] or offsets[end : end + 1] != [bound.end]:
            continue
        within = range(max(floor, start), end)
        if candidate := _first_site(lines, prologue, within, expected=True):
            if bound.exact:
                candidate.start, candidate.end = within.start, within.stop
            floor = candidate.end
            yield candidate.site(thunk_kind)


def inferred_sites(
    lines: Sequence[Line], prologue: frame.Prologue, thunk_kind: Callable[[Line], Kind], *, expected: bool
) -> Iterator[Site]:
    """Find the sites of one function by its code alone, and give their instructions roles.

    `expected` says that the bytecode has a tail call, and nothing else that jumps through a register.
    """
    floor = prologue.end
    while candidate := _first_site(lines, prologue, range(floor, len(lines)), expected=expected):
        floor = candidate.end
        yield candidate.site(thunk_kind)


def _first_site(
    lines: Sequence[Line], prologue: frame.Prologue, within: range, *, expected: bool
) -> "_Candidate | None":
    """Find the first site that starts, and has its transfer, at these indexes."""
    size, landings = lines[-1].end, lines[min(prologue.end, len(lines) - 1)].offset
    for index in within:
        line = lines[index]
        if line.instruction.mnemonic not in _TRANSFERS:
            continue
        if line.does(Mnemonic.RET):
            possible = lines[index - 1].has_memory(Register.RSP) or lines[index - 1].does(Mnemonic.PUSH)
        elif (target := line.target_offset) is not None:
            # A program whose slot holds the program itself jumps back to its own landing point.
            possible = len(line.code) == _PATCH_SIZE and not landings < target < size
        else:
            possible = line.does(Mnemonic.JMP) or len(line.code) == _PATCH_SIZE
        if not possible:
            continue
        candidate = _Candidate(lines, _run_up(lines, index, within.start), index, prologue.stack)
        if candidate.is_site(expected):
            return candidate
    return None


def _run_up(lines: Sequence[Line], transfer: int, floor: int) -> int:
    """Return the index from which control goes straight on to the transfer, or gives up."""
    first = transfer
    while first > max(floor, transfer - _LONGEST_SITE):
        line = lines[first - 1]
        inside = 0 < (line.target_offset or 0) - line.offset <= lines[transfer].offset - line.offset
        flow = line.instruction.flow_control
        if flow in (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL):
            break
        leaves = (line.target_offset or 0) >= lines[-1].end
        if leaves or (flow == FlowControl.CALL and not inside):
            break
        first -= 1
    return first


def _is_patch_point(line: Line, past: int) -> bool:
    jumps_out = line.does(Mnemonic.JMP) and (line.target_offset or 0) >= past
    return len(line.code) == _PATCH_SIZE and (line.does(Mnemonic.NOP) or jumps_out)


def _reads_array(line: Line) -> bool:
    """Return whether an instruction indexes an array of pointers. BPF's own code has no scaled index."""
    return line.has_memory() and line.instruction.memory_index_scale == 8


def _finds_per_cpu_copy(line: Line) -> bool:
    """Return whether it adds this CPU's offset to a BPF register, as helpers that the verifier inlines do."""
    return line.does(Mnemonic.ADD) and line.instruction.op0_register in frame.BPF_REGISTERS


def _address(line: Line) -> tuple[int, int] | None:
    instruction = line.instruction
    return (instruction.memory_base, instruction.memory_displacement) if line.has_memory() else None


class _Candidate:
    """A transfer, and the code that leads to it. Numbers are indexes into the function's lines."""

    def __init__(self, lines: Sequence[Line], first: int, last: int, stack: int) -> None:
        self.lines, self.first, self.last, self.stack = lines, first, last, stack
        self.transfer = lines[last]
        after = last + 1
        while after < len(lines) and lines[after].does(Mnemonic.INT3):
            after += 1
        self.after = self.end = after
        self.start = last
        #: Whether a guard tests state that BPF code cannot reach.
        self.counts = False
        self._take_guards()
        self.start = min(self.start, *self._slice(self._consumer())[0])
        self._take_unguarded()

    def _consumer(self) -> int:
        """Return the index of the instruction that takes the target. In a retpoline, that is the store."""
        return self.last - self.transfer.does(Mnemonic.RET)

    def _slice(self, index: int) -> tuple[list[int], frozenset[int]]:
        """Return the instructions that this one depends on, in order, and the registers they start from."""
        needed, wanted = [index], inputs(self.lines[index]) - {Register.RSP}
        addresses = {_address(self.lines[index])} - {None}
        key_extended = False
        for at in range(index - 1, self.first - 1, -1):
            line = self.lines[at]
            gives = outputs(line) & wanted - {Register.RBP}
            # Before its base register was set, an address that reads the same was another place.
            addresses = {address for address in addresses if address and address[0] not in gives}
            if line.does(Mnemonic.MOV, Register.EDX, Register.EDX) and gives and not key_extended:
                key_extended = True
            elif gives & _ARGUMENTS and (key_extended or at < self.start) and not _reads_array(line):
                # The program's own choice of a map and a key.
                wanted -= gives
                continue
            elif not gives and not (_address(line) in addresses and use(line).stores):
                continue
            needed.append(at)
            wanted = wanted - gives | inputs(line)
            addresses |= {_address(line)} - {None}
        return needed[::-1], wanted

    def _guards(self) -> Iterator[tuple[int, int]]:
        """Yield each conditional branch that gives up, last first, with the offset that it goes to."""
        for at in range(self.last - 1, self.first - 1, -1):
            line, following = self.lines[at : at + 2]
            if line.instruction.flow_control != FlowControl.CONDITIONAL_BRANCH:
                continue
            skips = line.target_offset == following.end and following.does(Mnemonic.JMP)
            target = (following if skips else line).target_offset or 0
            if self.transfer.end <= target < self.lines[-1].end:
                yield at, target

    def _take_guards(self) -> None:
        """Extend the site over its guards, but not over the program's own earlier branches to `out`."""
        rest = self.lines[self.after : self.after + _LONGEST_REST]
        ends: Mapping[int, int] = {line.offset: self.after + n for n, line in enumerate(rest)}
        seen: set[Role | None] = set()
        foreign = False
        for at, target in self._guards():
            indexes, registers = self._slice(at)
            used = [self.lines[index] for index in indexes]
            counts = self._is_jits_state(used, registers)
            role = Role.COUNTER if counts else site_roles.read(used).roles[-1]
            foreign = target not in ends or (
                not counts and (foreign or role in seen or not self._may_guard(at, role, ends[target]))
            )
            if not foreign:
                seen.add(role)
                self.counts |= counts
                self.start, self.end = min(self.start, indexes[0]), max(self.end, ends[target])

    def _may_guard(self, at: int, role: Role | None, end: int) -> bool:
        """Return whether a test of the slot, of the key, or of a BPF register can be the site's."""
        if any(outputs(line) & _ARGUMENTS and not use(line).reads for line in self.lines[at : self.start]):
            return False
        if role is Role.BOUNDS:
            return self._reads_slot() or any(map(_reads_array, self.lines[at : self.last + 1]))
        return role is Role.SLOT_CHECK or (not self.counts and end == self.after)

    def _is_jits_state(self, used: Sequence[Line], registers: frozenset[int]) -> bool:
        indexes = {line.instruction.memory_index for line in used if line.has_memory()}
        if all(_finds_per_cpu_copy(line) for line in used if line.is_per_cpu):
            registers -= {Register.GS}
        if registers - frame.BPF_REGISTERS - indexes - {site_roles.FLAGS}:
            # A division's pops only restore BPF's own registers.
            return not any(line.does(Mnemonic.POP) for line in used) or self._unwinds()
        return any(frame.beyond_stack(line, self.stack) for line in used)

    def _take_unguarded(self) -> None:
        """Extend the site over what precedes its first guard: a patch point, or unwinding with no guard."""
        past = self.transfer.end
        if self.start == self.last:
            points = [at for at in range(self.first, self.last) if _is_patch_point(self.lines[at], past)]
            self.start = points[-1] if points else self.last
            while self.start > self.first and Register.RSP in use(self.lines[self.start - 1]).writes:
                self.start -= 1
        patched = any(_is_patch_point(line, past) for line in self.lines[self.start : self.last])
        if not patched and self.start > self.first and self._unwinds() and not self._reads_slot():
            self.start -= _is_patch_point(self.lines[self.start - 1], past)

    def _unwinds(self) -> bool:
        """Return whether the run-up frees stack. The pop of a private stack's register does not count."""
        run_up = (
            line for line in self.lines[self.first : self.last] if not line.does(Mnemonic.POP, Register.R9)
        )
        return (
            sum(
                8
                if line.instruction.op0_register == Register.RSP
                else line.instruction.stack_pointer_increment
                for line in run_up
            )
            > 0
        )

    def _reads_slot(self) -> bool:
        return Role.SLOT in site_roles.read(self.lines[self.start : self.last + 1]).offsets

    def is_site(self, expected: bool) -> bool:
        """Return whether this is a site, not a return through a thunk, a jump table, a loop or padding."""
        before = self.lines[self.start : self.last]
        reads_array = any(map(_reads_array, (*before, self.transfer)))
        if self.transfer.does(Mnemonic.NOP):
            out = self.lines[self.after].offset if self.after < len(self.lines) else None
            bypassed = expected and any(_is_patch_point(line, self.transfer.end) for line in before)
            guarded = any(line.target_offset == out for line in before)
            return guarded and (self.counts or bypassed or self._unwinds())
        if self.transfer.target is None and not self._reads_slot():
            return False
        if any(map(frame.drops_frame, before)):
            patched = any(line.does(Mnemonic.NOP) and len(line.code) == _PATCH_SIZE for line in before)
            # Without a patch point to bypass it, an empty slot would run on with no frame.
            return reads_array or (patched and (self.counts or expected))
        leaves = self.transfer.target_offset is None or self.transfer.target_offset >= self.lines[-1].end
        return self.counts or reads_array or self._unwinds() or (expected and leaves)

    def site(self, thunk_kind: Callable[[Line], Kind]) -> Site:
        lines = self.lines[self.start : self.end]
        reading = site_roles.read(lines)
        kind = self._kind(thunk_kind, indirect=Role.SLOT in reading.offsets)
        self._mark(lines, reading.roles, kind)
        site_roles.mark_arguments(self.lines[max(self.start - 3, 0) : self.start])
        for line in lines:
            reads = line.role in (Role.BOUNDS, Role.SLOT, Role.TARGET, Role.TRANSFER)
            line.structure_offset = reads and line.has_memory()
            if line.target_offset == lines[-1].end:
                line.label = "out"
        if kind.direct:
            return Site(kind, lines, self.transfer)
        bounds, slots, function = map(reading.offsets.get, (Role.BOUNDS, Role.SLOT, Role.TARGET))
        return Site(kind, lines, self.transfer, bounds, slots, function, reading.added)

    def _kind(self, thunk_kind: Callable[[Line], Kind], *, indirect: bool) -> Kind:
        if self.transfer.does(Mnemonic.NOP):
            return Kind.DIRECT_NOP
        if self.transfer.does(Mnemonic.RET):
            return Kind.RETPOLINE_INLINE
        if self.transfer.target is None:
            return Kind.LFENCE_JMP if self.lines[self.last - 1].does(Mnemonic.LFENCE) else Kind.INDIRECT_JMP
        return thunk_kind(self.transfer) if indirect else Kind.DIRECT_JMP

    def _mark(self, lines: Sequence[Line], roles: Sequence[Role | None], kind: Kind) -> None:
        transfer = self.transfer
        calls = [line for line in lines if line.does(Mnemonic.CALL)]
        retpoline = calls[0].offset if calls else self.lines[self._consumer()].offset
        following = Role.COUNTER
        for line, role in zip(reversed(lines), reversed(roles), strict=True):
            if line.does(Mnemonic.INT3):
                line.role = Role.TRAP
            elif kind is Kind.RETPOLINE_INLINE and retpoline <= line.offset <= transfer.offset:
                skipped = calls and retpoline < line.offset < (calls[0].target_offset or 0)
                line.role = Role.TRAP if skipped else Role.THUNK
            elif line is transfer:
                line.role = Role.PATCH if kind.direct else Role.TRANSFER
            elif kind.direct and _is_patch_point(line, transfer.end):
                line.role = Role.PATCH
            else:
                # A constant is made for what comes next.
                line.role = following = role or following
