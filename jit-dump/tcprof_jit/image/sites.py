"""Finds tail-call sites by what their code does.

Every site compares a counter in the frame with the call limit, and gives up by branching to `out`,
the instruction after the site. Between that branch and `out` it counts the call and transfers control
in a way that BPF code cannot: through a register, out of the function, or by a patch point.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from iced_x86 import FlowControl, Mnemonic, OpKind, Register

from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role

#: 32 where the limit is tested with "above", 33 where it is tested with "above or equal".
_LIMITS = (32, 33)
_LONGEST_SITE = 40
_PATCH_SIZE = 5


@dataclass(eq=False)
class Site:
    kind: Kind
    #: From the first instruction of the site up to `out`.
    lines: Sequence[Line]
    #: The jump, return or patch point that leaves the program.
    transfer: Line

    @property
    def offset(self) -> int:
        return self.lines[0].offset

    @property
    def end(self) -> int:
        return self.lines[-1].end

    def with_role(self, role: Role) -> list[Line]:
        return [line for line in self.lines if line.role is role]

    def _displacement(self, role: Role) -> int | None:
        found = (line.instruction.memory_displacement for line in self.with_role(role) if line.has_memory())
        return next(found, None)

    @property
    def max_entries_offset(self) -> int | None:
        """Of `bpf_array.map.max_entries`. None at a direct site, like the three below."""
        return self._displacement(Role.BOUNDS)

    @property
    def slots_offset(self) -> int | None:
        """Of `bpf_array.ptrs`."""
        return self._displacement(Role.SLOT)

    @property
    def bpf_func_offset(self) -> int | None:
        """Of `bpf_prog.bpf_func`."""
        return self._displacement(Role.TARGET)

    @property
    def landing_offset(self) -> int | None:
        """What the site adds to `bpf_func`."""
        return next((line.immediate for line in self.with_role(Role.TARGET) if line.does(Mnemonic.ADD)), None)


def find_sites(lines: Sequence[Line], thunk_kind: Callable[[Line], Kind]) -> Iterator[Site]:
    """The sites of one function, with roles given to their instructions."""
    index_at = {line.offset: index for index, line in enumerate(lines)}
    for index in range(2, len(lines) - 1):
        if lines[index].instruction.mnemonic == Mnemonic.CMP and _is_limit_check(
            *lines[index - 1 : index + 2]
        ):
            site = _site_at(lines, index, index_at, thunk_kind)
            if site:
                yield site


def _is_limit_check(load: Line, compare: Line, branch: Line) -> bool:
    return (
        compare.immediate in _LIMITS
        and branch.instruction.is_jcc_short_or_near
        and load.does(Mnemonic.MOV)
        and load.instruction.op1_kind == OpKind.MEMORY
        and load.has_memory(Register.RBP)
    )


def _site_at(
    lines: Sequence[Line], compare: int, index_at: Mapping[int, int], thunk_kind: Callable[[Line], Kind]
) -> Site | None:
    out = lines[compare + 1].target_offset
    end = index_at.get(out or 0, 0)
    if not compare + 2 < end <= compare + _LONGEST_SITE:
        return None
    tail = lines[compare + 2 : end]
    if not any(_is_increment(line) for line in tail) or any(line.does(Mnemonic.LEAVE) for line in tail):
        return None
    if any(line.instruction.is_jcc_short_or_near and line.target_offset != out for line in tail):
        return None
    found = _transfer(tail, lines[-1].end, thunk_kind)
    if found is None:
        return None

    start = compare - 1
    for line in lines[start : compare + 2]:
        line.role = Role.COUNTER
    if not found[0].direct and lines[start - 1].target_offset == out:
        # mov edx, edx; cmp [rsi + max_entries], edx; jbe out
        bounds = start - (3 if lines[start - 3].does(Mnemonic.MOV, Register.EDX, Register.EDX) else 2)
        for line in lines[bounds:start]:
            line.role = Role.BOUNDS
        start = bounds
    _mark_tail(tail, *found)
    _mark_arguments(lines[max(start - 3, 0) : start])
    site = Site(found[0], lines[start:end], found[1])
    for line in site.lines:
        line.structure_offset = line.role in (Role.BOUNDS, Role.SLOT, Role.TARGET) and line.has_memory()
        if line.target_offset == out:
            line.label = "out"
    return site


def _is_increment(line: Line) -> bool:
    return line.does(Mnemonic.INC) or (line.does(Mnemonic.ADD) and line.immediate == 1)


def _is_slot_load(line: Line) -> bool:
    return line.has_memory() and line.instruction.memory_index_scale == 8


def _transfer(
    tail: Sequence[Line], size: int, thunk_kind: Callable[[Line], Kind]
) -> tuple[Kind, Line] | None:
    *_, before, last = [tail[0], *(line for line in tail if not line.does(Mnemonic.INT3))]
    flow = last.instruction.flow_control
    if flow == FlowControl.INDIRECT_BRANCH:
        return Kind.LFENCE_JMP if before.does(Mnemonic.LFENCE) else Kind.INDIRECT_JMP, last
    if flow == FlowControl.RETURN and before.has_memory(Register.RSP):
        return Kind.RETPOLINE_INLINE, last
    if last.instruction.is_jmp_near and (last.target_offset or 0) >= size:
        return thunk_kind(last) if any(map(_is_slot_load, tail)) else Kind.DIRECT_JMP, last
    if last.does(Mnemonic.NOP) and len(last.code) == _PATCH_SIZE:
        return Kind.DIRECT_NOP, last
    # A program whose slot holds the program itself jumps back to its own landing point.
    if last.instruction.is_jmp_near and (last.target_offset or 0) <= _LONGEST_SITE and _is_jit_only(tail):
        return Kind.DIRECT_JMP, last
    return None


def _is_jit_only(tail: Sequence[Line]) -> bool:
    """Whether this is a site's tail, and not a BPF loop that happens to count to the same limit."""
    if any(line.does(Mnemonic.NOP) for line in tail):
        return True
    # Before 5.10 the counter lies below the 512 bytes that BPF code can reach.
    stores = [line for line in tail if line.has_memory(Register.RBP)]
    return any((-line.instruction.memory_displacement) & 0xFFFF > 512 for line in stores)


def _mark_tail(tail: Sequence[Line], kind: Kind, transfer: Line) -> None:
    in_retpoline = False
    for line in tail:
        in_retpoline = in_retpoline or line.does(Mnemonic.CALL)
        if in_retpoline:
            runs = line.does(Mnemonic.CALL) or line.does(Mnemonic.MOV) or line is transfer
            line.role = Role.THUNK if runs else Role.TRAP
        elif line is transfer:
            line.role = Role.PATCH if kind.direct else Role.TRANSFER
        else:
            line.role = _role_in_tail(line)


_BY_MNEMONIC = {
    Mnemonic.INT3: Role.TRAP,
    Mnemonic.JMP: Role.PATCH,
    Mnemonic.LFENCE: Role.FENCE,
    Mnemonic.NOP: Role.PATCH,
    Mnemonic.POP: Role.UNWIND,
}


def _role_in_tail(line: Line) -> Role:
    if line.instruction.mnemonic in _BY_MNEMONIC:
        return _BY_MNEMONIC[line.instruction.mnemonic]
    if line.instruction.op0_register == Register.RSP:
        return Role.UNWIND
    if _is_increment(line) or line.has_memory(Register.RBP):
        return Role.COUNTER
    if _is_slot_load(line):
        return Role.SLOT
    if line.instruction.is_jcc_short_or_near or line.does(Mnemonic.TEST) or line.does(Mnemonic.CMP):
        return Role.SLOT_CHECK
    return Role.TARGET


def _mark_arguments(before: Sequence[Line]) -> None:
    """Marks where the map and the key are set, if that is just before the site."""
    for line in before:
        register = line.instruction.op0_register
        if line.role is not Role.BODY or line.does(Mnemonic.CMP) or line.does(Mnemonic.TEST):
            continue
        if register == Register.RSI and line.instruction.op1_kind == OpKind.IMMEDIATE64:
            line.role = Role.MAP
        elif register in (Register.EDX, Register.RDX):
            line.role = Role.KEY
