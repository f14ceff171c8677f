"""Whether a function of an object became a function that a kernel holds.

The two are walked in lockstep. Most instructions must be equal. The verifier removes branches that it
proves dead, so one side of a conditional jump may be missing. It expands a few kinds of instruction, each
into a short stretch that no jump leaves. Where there are several ways to go on, each is tried in turn.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.bytecode.instructions import (
    ALU,
    ALU64,
    CALL,
    EXIT,
    FRAME_POINTER,
    JA,
    JMP,
    JMP32,
    LD,
    LDX,
    LOAD_64,
    MOV,
    ST,
    STX,
    Instruction,
)

#: An offset in the object's function, called `at`, and one in the loaded program, called `to`.
Pair = tuple[int, int]

_LONGEST_EXPANSION = 40
_JUMP_WEIGHT = 10
_DIV, _MOD = 0x30, 0x90
_MAY_GOTO = JMP | 0xE0
_BARRIER = ST | 0xC0
_MODE, _ATOMIC, _DOUBLE_WORD = 0xE0, 0xC0, 0x18
_PSEUDO_CALL = 1
_LOOKUP, _PROCESSOR_ID = 1, 8
_ARGUMENTS = 0b111110


@dataclass(frozen=True)
class Walked:
    #: The instructions that correspond. It is empty if the functions differ.
    pairs: Collection[Pair]
    #: Where they differ, if they do.
    difference: Pair | None = None


def walk(
    function: DeclaredFunction,
    loaded: Sequence[Instruction],
    start: int,
    relocated: Collection[int],
    *,
    looks_up_sockets: bool,
) -> Walked:
    """Compare a function with the loaded code from `start` on. `relocated` are its CO-RE instructions."""
    rules = _Rules(function, loaded, relocated, _kernel_pointers(function.code, looks_up_sockets))
    root = (-1, start)
    ways: dict[Pair, Iterator[tuple[Pair, ...]]] = {}
    chosen: dict[Pair, tuple[Pair, ...]] = {}
    waiting: dict[Pair, list[Pair]] = defaultdict(list)
    # Of a pair that has run into a difference: how far its best way got, and where that ended.
    best: dict[Pair, tuple[int, Pair]] = {}
    failed: set[Pair] = set()
    pending = [root]
    while pending and root not in failed:
        pair = pending.pop()
        if pair in failed:
            continue
        if pair not in ways:
            ways[pair] = rules.ways(*pair)
        way = chosen.get(pair) if pair in chosen else next(ways[pair], None)
        while way is not None and (dead := [step for step in way if step in failed]):
            for step in dead:
                # An equal jump is good evidence of being in step, and a branch that was dropped is none.
                gain = _JUMP_WEIGHT if len(way) > 1 else step[1] != pair[1]
                best[pair] = max(best.get(pair, (0, pair)), (best[step][0] + gain, best[step][1]))
            way = next(ways[pair], None)
        if way is None:
            failed.add(pair)
            best.setdefault(pair, (0, pair))
            pending += waiting.pop(pair, ())
        elif chosen.get(pair) is not way:
            chosen[pair] = way
            for step in way:
                waiting[step].append(pair)
            pending += [step for step in way if step not in ways]
    if root in failed:
        return Walked((), best[root][1])
    reached, pending = {root}, [root]
    while pending:
        fresh = set(chosen[pending.pop()]) - reached
        reached |= fresh
        pending += fresh
    return Walked(reached - {root})


def _target(code: Sequence[Instruction], offset: int) -> int | None:
    """Find where a jump leads. Return None for any other instruction."""
    jump = code[offset]
    if jump.kind not in (JMP, JMP32) or jump.operation in (CALL, EXIT):
        return None
    return offset + 1 + (jump.imm if jump.code == JMP32 | JA else jump.offset)


def _is_goto(instruction: Instruction) -> bool:
    return instruction.code in (JMP | JA, JMP32 | JA)


def _kernel_pointers(code: Sequence[Instruction], looks_up_sockets: bool) -> dict[int, int]:
    """Give each instruction a mask of the registers that may hold the context or a socket.

    The kernel rewrites the loads and stores through those, and no others.
    """
    masks, pending = {0: _ARGUMENTS}, [0]
    while pending:
        offset = pending.pop()
        mask, instruction = masks[offset], code[offset]
        written = 1 << instruction.dst
        if instruction.code == JMP | CALL:
            is_data = instruction.imm == _LOOKUP and not instruction.src and not looks_up_sockets
            mask = mask & ~(_ARGUMENTS | 1) | (not is_data)
        elif instruction.code == LDX | 0x60 | _DOUBLE_WORD or (
            instruction.kind == ALU64 and instruction.from_register and mask >> instruction.src & 1
        ):
            mask |= written
        elif instruction.kind in (LD, LDX, ALU) or instruction.code & ~8 == ALU64 | MOV:
            mask &= ~written
        falls = not _is_goto(instruction) and instruction.code != JMP | EXIT
        after = offset + 1 + (instruction.code == LOAD_64) if falls else None
        for step in (after, _target(code, offset)):
            if step is not None and 0 <= step < len(code) and masks.get(step) != masks.get(step, 0) | mask:
                masks[step] = masks.get(step, 0) | mask
                pending.append(step)
    return masks


@dataclass(frozen=True)
class _Rules:
    function: DeclaredFunction
    loaded: Sequence[Instruction]
    relocated: Collection[int]
    pointers: dict[int, int]

    def ways(self, at: int, to: int) -> Iterator[tuple[Pair, ...]]:
        """Yield each way in which two instructions may correspond, as the pairs that then must too."""
        code, loaded = self.function.code, self.loaded
        if not (-1 <= at < len(code) and 0 <= to < len(loaded)):
            return
        if at < 0:
            # The kernel may put a prologue first.
            yield ((0, to),)
            yield from (((0, end),) for end in self._expansions(to))
            return
        ours, theirs = code[at], loaded[to]
        target, their_target = _target(code, at), _target(loaded, to)
        if _is_goto(ours) and target is not None:
            yield ((target, to),)
        elif _is_goto(theirs) and their_target is not None:
            yield ((at, their_target),)
        elif theirs.code == _BARRIER:
            yield ((at, to + 1),)
        elif ours.code == _MAY_GOTO:
            yield from (((at + 1, to + size),) for size in range(_LONGEST_EXPANSION))
        elif target is not None:
            if their_target is not None and ours._replace(offset=0) == theirs._replace(offset=0):
                yield (target, their_target), (at + 1, to + 1)
            yield ((at + 1, to),)
            yield ((target, to),)
        elif ours.code == JMP | EXIT:
            if theirs.code == ours.code:
                yield ()
        elif ours.code == LOAD_64:
            is_constant = at not in self.function.refers_to and at not in self.relocated
            is_load = (theirs.code, theirs.dst) == (LOAD_64, ours.dst)
            if is_load and (theirs.src or not is_constant or code[at : at + 2] == loaded[to : to + 2]):
                yield ((at + 2, to + 2),)
        else:
            yield from (((at + 1, end),) for end in self._ends(at, to))

    def _ends(self, at: int, to: int) -> Iterator[int]:
        """Yield each place where the loaded form of an instruction that does not jump may end."""
        ours, theirs = self.function.code[at], self.loaded[to]
        if ours == theirs or (at in self.relocated and (ours.kind, ours.dst) == (theirs.kind, theirs.dst)):
            yield to + 1
        base = ours.src if ours.kind == LDX else ours.dst
        if ours.code == JMP | CALL and (ours.src == _PSEUDO_CALL or ours.is_tail_call):
            if (theirs.code, theirs.src) == (ours.code, ours.src):
                yield to + 1
        elif ours.code == JMP | CALL or ours.kind == LD:
            yield from self._expansions(to)
        elif ours.kind in (ALU, ALU64):
            if ours.operation in (_DIV, _MOD) and ours.from_register or ours.offset:  # noqa: RUF021
                yield from self._expansions(to, ours.dst)
        elif ours.kind == STX and ours.code & _MODE == _ATOMIC and ours == theirs:
            yield from self._expansions(to + 1, 0)
        elif base == FRAME_POINTER:
            # Linux 6.12 drops the spills around a helper that it inlines.
            if ours.code & _DOUBLE_WORD == _DOUBLE_WORD and self._is_near_inlined_call(at):
                yield to
        elif self.pointers.get(at, 0) >> base & 1:
            yield from self._expansions(to, ours.dst if ours.kind == LDX else None)

    def _is_near_inlined_call(self, at: int) -> bool:
        near = self.function.code[max(0, at - 5) : at + 6]
        return any(call.code == JMP | CALL and (call.src or call.imm == _PROCESSOR_ID) for call in near)

    def _expansions(self, start: int, writes: int | None = None) -> Iterator[int]:
        """Yield the end of each stretch from `start` that no jump leaves, and that sets only `writes`.

        The kernel expands no instruction into two calls.
        """
        farthest, calls = start, 0
        for offset in range(start, min(start + _LONGEST_EXPANSION, len(self.loaded))):
            instruction, target = self.loaded[offset], _target(self.loaded, offset)
            sets = instruction.kind in (LD, LDX, ALU, ALU64) and instruction.code
            # The registers past the frame pointer are the kernel's own.
            if sets and writes not in (None, instruction.dst) and instruction.dst < FRAME_POINTER:
                return
            calls += instruction.code == JMP | CALL
            if calls > 1 or (target is not None and target < start):
                return
            farthest = max(farthest, offset + 1 + (instruction.code == LOAD_64), target or 0)
            if farthest == offset + 1:
                yield farthest
