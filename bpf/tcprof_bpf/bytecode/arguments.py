"""Which maps and keys can reach each tail call: constant propagation over translated bytecode.

The kernel does not say why it made a site indirect, so this retraces what the verifier saw. It
knows less than the verifier, which is why its answers are only ever called likely.
"""

import heapq
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tcprof_bpf.bytecode import instructions as bpf
from tcprof_bpf.bytecode.instructions import Instruction


class Value(NamedTuple):
    """A number, a map's id, or an offset in the stack."""

    kind: Literal["number", "map", "stack"]
    number: int


@dataclass(frozen=True)
class TailCall:
    #: The offset of the call, in instructions.
    offset: int
    #: Every map id and key that can reach it, in order. Empty if it could be anything.
    maps: Sequence[int]
    keys: Sequence[int]


#: What is known of each register, and of each (offset, size) in the stack. The rest could be anything.
_State = dict[int | tuple[int, int], frozenset[Value]]

_ANYTHING: frozenset[Value] = frozenset()
_MOST_VALUES = 256
#: Sums of more values than this are given up, so that a loop's counter soon becomes unknown.
_MOST_OPERANDS = 8
_ARGUMENTS = range(1, 6)
_SIZES = {0x00: 4, 0x08: 2, 0x10: 1, 0x18: 8}
_MODE, _MEMORY = 0xE0, 0x60
_PSEUDO_MAP, _PSEUDO_CALL = 1, 1
_ADD = 0x00
_OPERATIONS: dict[int, Callable[[int, int], int]] = {
    _ADD: operator.add,
    0x10: operator.sub,
    0x20: operator.mul,
    0x40: operator.or_,
    0x50: operator.and_,
    0x60: lambda value, bits: value << (bits & 63),
    0x70: lambda value, bits: value >> (bits & 63),
    bpf.XOR: operator.xor,
}


def tail_calls(code: Sequence[Instruction]) -> list[TailCall]:
    offsets = [offset for offset, instruction in enumerate(code) if instruction.is_tail_call]
    states = _propagate(code) if offsets else {}
    return [
        TailCall(offset, _only("map", states.get(offset, {}), 2), _only("number", states.get(offset, {}), 3))
        for offset in offsets
    ]


def _only(kind: str, state: _State, register: int) -> list[int]:
    values = state.get(register, _ANYTHING)
    return sorted(value.number for value in values) if all(value.kind == kind for value in values) else []


def _frame() -> _State:
    return {bpf.FRAME_POINTER: frozenset([Value("stack", 0)])}


def _propagate(code: Sequence[Instruction]) -> dict[int, _State]:
    """Work out what is known before each instruction, whichever path led there."""
    states = {0: _frame()}
    # Lowest first, so that code without loops is visited once.
    pending, queued = [0], {0}
    while pending:
        offset = heapq.heappop(pending)
        queued.remove(offset)
        for target, state in _successors(code, offset, states[offset]):
            joined = _join(states[target], state) if target in states else state
            if 0 <= target < len(code) and joined != states.get(target):
                states[target] = joined
                if target not in queued:
                    queued.add(target)
                    heapq.heappush(pending, target)
    return states


def _join(one: _State, other: _State) -> _State:
    both = {place: values | other[place] for place, values in one.items() if place in other}
    return {place: values for place, values in both.items() if len(values) <= _MOST_VALUES}


def _with(state: _State, place: int | tuple[int, int], values: frozenset[Value]) -> _State:
    if values:
        return state | {place: values}
    return {other: known for other, known in state.items() if other != place} if place in state else state


def _successors(code: Sequence[Instruction], offset: int, state: _State) -> Iterator[tuple[int, _State]]:
    instruction = code[offset]
    if instruction.code == bpf.LOAD_64:
        yield offset + 2, _with(state, instruction.dst, _wide(code[offset : offset + 2]))
    elif instruction.kind in (bpf.JMP, bpf.JMP32):
        yield from _jump(instruction, offset, state)
    elif instruction.kind in (bpf.ALU, bpf.ALU64):
        yield offset + 1, _with(state, instruction.dst, _compute(instruction, state))
    elif instruction.kind == bpf.LDX:
        place = _stack_place(instruction, state, instruction.src)
        yield offset + 1, _with(state, instruction.dst, state.get(place, _ANYTHING) if place else _ANYTHING)
    elif instruction.kind == bpf.LD:
        yield offset + 1, _after_call(state)
    else:
        yield offset + 1, _store(instruction, state)


def _number(value: int, bits: int) -> Value:
    return Value("number", value & ((1 << bits) - 1))


def _wide(halves: Sequence[Instruction]) -> frozenset[Value]:
    low, high = halves[0], halves[-1]
    if low.src == _PSEUDO_MAP:
        return frozenset([Value("map", low.imm)])
    return _ANYTHING if low.src else frozenset([_number(high.imm << 32 | low.imm & 0xFFFFFFFF, 64)])


def _compute(instruction: Instruction, state: _State) -> frozenset[Value]:
    bits = 64 if instruction.kind == bpf.ALU64 else 32
    if instruction.offset:  # A signed or otherwise unusual form.
        return _ANYTHING
    operands = frozenset([_number(instruction.imm, bits)])
    if instruction.from_register:
        operands = state.get(instruction.src, _ANYTHING)
    if instruction.operation == bpf.MOV and bits == 64:
        return operands
    if any(operand.kind != "number" for operand in operands):
        return _ANYTHING
    if instruction.operation == bpf.MOV:
        return frozenset(_number(operand.number, bits) for operand in operands)
    values, apply = state.get(instruction.dst, _ANYTHING), _OPERATIONS.get(instruction.operation)
    if apply is None or len(values) * len(operands) > _MOST_OPERANDS:
        return _ANYTHING
    if all(operand.kind == "number" for operand in values):
        return frozenset(
            _number(apply(a.number % (1 << bits), b.number), bits) for a in values for b in operands
        )
    if instruction.code == bpf.ALU64 | _ADD and all(operand.kind == "stack" for operand in values):
        return frozenset(Value("stack", operand.number + instruction.imm) for operand in values)
    return _ANYTHING


def _stack_place(instruction: Instruction, state: _State, register: int) -> tuple[int, int] | None:
    """Find the place in the stack that a plain load or store certainly uses."""
    match list(state.get(register, _ANYTHING)):
        case [Value("stack", base)] if instruction.code & _MODE == _MEMORY:
            return base + instruction.offset, _SIZES[instruction.code & 0x18]
    return None


def _store(instruction: Instruction, state: _State) -> _State:
    place = _stack_place(instruction, state, instruction.dst)
    if instruction.code & _MODE != _MEMORY:  # An atomic operation, which may also set these registers.
        state = _with(_with(state, 0, _ANYTHING), instruction.src, _ANYTHING) | _frame()
    if place is None:
        return _without_stack(state) if _points_to_stack(state, [instruction.dst]) else state
    start, size = place
    kept = {
        other: known
        for other, known in state.items()
        if isinstance(other, int) or other[0] + other[1] <= start or start + size <= other[0]
    }
    values = frozenset([_number(instruction.imm, 64)])
    if instruction.kind == bpf.STX:
        values = state.get(instruction.src, _ANYTHING)
    if size < 8:
        values = frozenset(_number(stored.number, 8 * size) for stored in values)
    return _with(kept, place, values)


def _points_to_stack(state: _State, registers: Sequence[int]) -> bool:
    return any(value.kind == "stack" for register in registers for value in state.get(register, _ANYTHING))


def _without_stack(state: _State) -> _State:
    return {place: values for place, values in state.items() if isinstance(place, int)}


def _after_call(state: _State) -> _State:
    kept = _without_stack(state) if _points_to_stack(state, _ARGUMENTS) else state
    return {place: values for place, values in kept.items() if place != 0 and place not in _ARGUMENTS}


def _jump(instruction: Instruction, offset: int, state: _State) -> Iterator[tuple[int, _State]]:
    following = offset + 1
    if instruction.operation == bpf.CALL:
        yield following, _after_call(state)
        if instruction.src == _PSEUDO_CALL:
            passed: _State = {
                n: state[n] for n in _ARGUMENTS if n in state and not _points_to_stack(state, [n])
            }
            yield following + instruction.offset, passed | _frame()
    elif instruction.operation == bpf.JA:
        yield following + (instruction.imm if instruction.kind == bpf.JMP32 else instruction.offset), state
    elif instruction.operation != bpf.EXIT:
        equal = state
        if instruction.operation in (bpf.JEQ, bpf.JNE) and not instruction.from_register:
            bits = 64 if instruction.kind == bpf.JMP else 32
            equal = _with(state, instruction.dst, frozenset([_number(instruction.imm, bits)]))
        taken, not_taken = (equal, state) if instruction.operation == bpf.JEQ else (state, equal)
        yield following + instruction.offset, taken
        yield following, not_taken
