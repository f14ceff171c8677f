"""What each instruction of a site does, going by where its inputs come from.

A site starts with the prog array in rsi and the key in rdx. A load through both reads the slot, and a load
through the slot reads the target. Whatever else it computes with is the counter.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from iced_x86 import ConditionCode, FlowControl, Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import Line, instructions
from tcprof_jit.x86.interpreter import signed
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import READS, use

#: Stands for the flags among the registers.
FLAGS = -1
FENCES = frozenset((Mnemonic.LFENCE, Mnemonic.MFENCE, Mnemonic.SFENCE, Mnemonic.SERIALIZE))
_SUMS = {Mnemonic.ADD: 1, Mnemonic.SUB: -1}


class _Value(NamedTuple):
    sources: frozenset[Role]
    #: The constants that were added to it.
    plus: int = 0


@dataclass
class Reading:
    #: None for an instruction that only makes a constant.
    roles: list[Role | None] = field(default_factory=list)
    #: The offset in its structure of what the bounds check, the slot load and the target load read.
    offsets: dict[Role, int] = field(default_factory=dict)
    #: What is added to the target before the jump.
    added: int = 0


def inputs(line: Line) -> frozenset[int]:
    """Return the registers that an instruction reads. A conditional move reads its destination too."""
    return _registers(line.code)[0]


def outputs(line: Line) -> frozenset[int]:
    return _registers(line.code)[1]


# This and `_read` go by bytes, since a large program has thousands of sites that are alike.
@functools.lru_cache(1 << 12)
def _registers(code: bytes) -> tuple[frozenset[int], frozenset[int]]:
    line = next(instructions(code))
    instruction, used = line.instruction, use(line)
    kept = (
        used.writes if instruction.condition_code != ConditionCode.NONE and instruction.op_count > 1 else ()
    )
    return (
        used.reads.union(kept, [FLAGS] if instruction.rflags_read else []),
        used.writes.union([FLAGS] if instruction.rflags_modified else []),
    )


def _loaded(address: frozenset[Role]) -> Role:
    if address & {Role.SLOT, Role.TARGET}:
        return Role.TARGET
    if Role.MAP in address:
        return Role.SLOT if Role.KEY in address else Role.BOUNDS
    return Role.COUNTER


def _role(line: Line, sources: frozenset[Role], loaded: Role | None) -> Role | None:
    if line.instruction.mnemonic in FENCES:
        return Role.FENCE
    if Register.RSP in use(line).writes:
        return Role.UNWIND
    if loaded in (Role.SLOT, Role.TARGET):
        return loaded
    if sources & {Role.SLOT, Role.TARGET}:
        tests = not use(line).writes or line.instruction.condition_code != ConditionCode.NONE
        return Role.SLOT_CHECK if tests else Role.TARGET
    if Role.COUNTER in sources:
        return Role.COUNTER
    if {Role.MAP, Role.KEY} <= sources and Role.BOUNDS not in sources:
        return Role.SLOT
    return Role.BOUNDS if sources else None


def read(lines: Sequence[Line]) -> Reading:
    """Work out the roles of a site's instructions. The result is cached, and must not be changed."""
    return _read(b"".join(line.code for line in lines))


@functools.lru_cache(1 << 10)
def _read(code: bytes) -> Reading:
    counter = _Value(frozenset([Role.COUNTER]))
    values: dict[int, _Value] = {
        Register.RSI: _Value(frozenset([Role.MAP])),
        Register.RDX: _Value(frozenset([Role.KEY])),
    }
    reading = Reading()
    for line in instructions(code):
        instruction = line.instruction
        given = {register: values.get(register, counter) for register in inputs(line)}
        sources = frozenset[Role]().union(*(value.sources for value in given.values()))
        plus, loaded = sum(value.plus for register, value in given.items() if register != FLAGS), None
        for base, index, _, displacement, _, access in use(line).memory:
            if access in READS:
                parts = [values.get(register, counter) for register in (base, index) if register]
                address = frozenset[Role]().union(*(part.sources for part in parts))
                loaded = _loaded(address)
                reading.offsets.setdefault(
                    loaded, signed(displacement, 64) + sum(part.plus for part in parts)
                )
                rest = (value.sources for register, value in given.items() if register not in (base, index))
                sources, plus = frozenset([loaded]).union(*rest), 0
        if line.does(Mnemonic.LEA):
            plus += signed(instruction.memory_displacement, 64)
        elif instruction.mnemonic in _SUMS and line.immediate is not None:
            plus += _SUMS[instruction.mnemonic] * signed(line.immediate & (1 << 64) - 1, 64)
        elif line.does(Mnemonic.MOV) and line.immediate is not None:
            plus = line.immediate
        written = outputs(line) - {Register.RSP}
        values.update(dict.fromkeys(written, _Value(sources, plus)))
        if sources & {Role.SLOT, Role.TARGET} and (written - {FLAGS} or _jumps_through_memory(line)):
            reading.added = plus
        reading.roles.append(_role(line, sources, loaded))
    return reading


def _jumps_through_memory(line: Line) -> bool:
    return line.instruction.flow_control == FlowControl.INDIRECT_BRANCH and line.has_memory()


def mark_arguments(before: Sequence[Line]) -> None:
    """Mark where the map and the key are set, if that is just before the site."""
    for line in before:
        register = line.instruction.op0_register
        if line.role is not Role.BODY or line.does(Mnemonic.CMP) or line.does(Mnemonic.TEST):
            continue
        if register == Register.RSI and line.instruction.op1_kind == OpKind.IMMEDIATE64:
            line.role = Role.MAP
        elif register != Register.DL and RegisterExt.full_register(register) == Register.RDX:
            line.role = Role.KEY
