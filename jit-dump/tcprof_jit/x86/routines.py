"""Code whose branches name their targets, so that it can be edited and put at any address."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import msgspec

from tcprof_core.errors import CannotMeasure
from tcprof_jit.x86 import assembler
from tcprof_jit.x86.decode import Line, instructions
from tcprof_jit.x86.roles import Role

TRAP = b"\xcc"
_SHORT, _JMP_SHORT, _JMP_NEAR = 2, 0xEB, 0xE9
_ONLY_SHORT = (0xE2, 0xE3)
_new_labels = itertools.count(-1, -1)


class Place(NamedTuple):
    """An instruction: the index of its routine, and its label there."""

    routine: int
    label: int


@dataclass(frozen=True)
class Op:
    #: The offset that it was recorded at. Negative for an instruction that an edit added.
    label: int
    line: Line
    #: What runs. It differs from `line.code` where a pointer was moved or a trap was set.
    code: bytes
    target: Place | None = None
    #: Why it cannot be replayed, as in "calls the helper X". Its code is then a trap.
    refusal: str = ""

    def copy(self) -> "Op":
        return replace(self, label=next(_new_labels))


def new_op(source: str | bytes, target: Place | None = None, role: Role = Role.BODY) -> Op:
    """Make a new instruction from its text or its bytes."""
    code = assembler.encode(source) if isinstance(source, str) else source
    line = next(instructions(code))
    line.role = role
    line.label = "<target>" if target else ""
    return Op(next(_new_labels), line, code, target)


class Body(msgspec.Struct, frozen=True):
    """A routine's bytes, complete but for the branches that leave it."""

    code: bytes
    offsets: Mapping[int, int]
    #: The offset at which each such branch ends, and its target.
    exits: Sequence[tuple[int, Place]]

    def linked(self, address: int, address_of: Callable[[Place], int]) -> bytes:
        code = bytearray(self.code)
        for end, target in self.exits:
            code[end - 4 : end] = (address_of(target) - address - end).to_bytes(4, "little", signed=True)
        return bytes(code)


@dataclass(frozen=True)
class Routine:
    """A function of a program, or a thunk."""

    index: int
    name: str
    #: None for a thunk.
    program: str | None
    #: 0 for a program's main function.
    function: int
    address: int | None
    #: Its instructions when the program's slots are filled, and when they are empty.
    filled: Sequence[Op] = field(repr=False)
    empty: Sequence[Op] = field(repr=False)

    @cached_property
    def bodies(self) -> Mapping[bool, Body]:
        """The assembled routine, by whether its slots are filled."""
        return {True: _assemble(self.filled, self.index), False: _assemble(self.empty, self.index)}

    @property
    def size(self) -> int:
        return max(len(body.code) for body in self.bodies.values())

    def edited(self, replacements: Mapping[int, Sequence[Op]]) -> "Routine":
        """Replace instructions by label, in a copy. A patch point keeps its form for an empty slot."""
        before = {op.label: op for op in self.filled}
        common = {op.label for op in self.empty if op.label in before and op.code == before[op.label].code}
        return replace(
            self,
            filled=list(_replaced(self.filled, replacements)),
            empty=list(_replaced(self.empty, {k: v for k, v in replacements.items() if k in common})),
        )


def _replaced(ops: Sequence[Op], replacements: Mapping[int, Sequence[Op]]) -> Iterator[Op]:
    for op in ops:
        if op.label in replacements:
            # An op of no length keeps the label for the branches that lead here.
            yield Op(op.label, op.line, b"")
            yield from replacements[op.label]
        else:
            yield op


def _near(branch: bytes) -> bytes:
    if branch[0] in _ONLY_SHORT:
        raise CannotMeasure("a `jrcxz` or `loop` no longer reaches its target, and has no longer form")
    opcode = bytes([_JMP_NEAR]) if branch[0] == _JMP_SHORT else bytes([0x0F, branch[0] + 0x10])
    return opcode + bytes(4)


def _assemble(ops: Sequence[Op], routine: int) -> Body:
    """Lay out a routine. Each instruction keeps its encoding, but for a short branch that cannot reach."""
    codes = [op.code for op in ops]
    branches = [(index, op.target) for index, op in enumerate(ops) if op.target]
    while True:
        starts = [0, *itertools.accumulate(map(len, codes))]
        offsets = {op.label: start for op, start in zip(ops, starts, strict=False)}
        distances = {i: offsets[to.label] - starts[i + 1] for i, to in branches if to.routine == routine}
        too_short = [
            i for i, _ in branches if len(codes[i]) == _SHORT and not -128 <= distances.get(i, 128) < 128
        ]
        if not too_short:
            break
        for index in too_short:
            codes[index] = _near(codes[index])
    for index, distance in distances.items():
        width = 1 if len(codes[index]) == _SHORT else 4
        codes[index] = codes[index][:-width] + distance.to_bytes(width, "little", signed=True)
    return Body(b"".join(codes), offsets, [(starts[i + 1], to) for i, to in branches if i not in distances])
