"""The edits for hazards of memory: stores that a load cannot take at once, and values carried in slots."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.hazards import suspects
from tcprof_jit.hazards.dataflow import Dataflow, groups
from tcprof_jit.hazards.editing import (
    Evidence,
    NoEdit,
    Replacement,
    Rewrite,
    register_name,
    rewrite,
    spare_registers,
)
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.routines import Op, Place, new_op
from tcprof_jit.x86.trace import Executed, MemoryAccess, use

_OPERAND = re.compile(r"(\w+ ptr )?\[.*\]")
_SUFFIXES = {8: "", 4: "d"}


def _like(line: Line, *sources: str) -> list[Op]:
    try:
        return [new_op(source, role=line.role) for source in sources]
    except (ValueError, KeyError) as error:
        raise NoEdit(f"`{text.text(line)}` has no such form") from error


def _operand(line: Line, shift: int = 0) -> str:
    """Its memory operand, moved by some bytes."""
    instruction = line.instruction
    if instruction.memory_index != Register.NONE or not line.has_memory():
        raise NoEdit(f"`{text.text(line)}` has no plain address")
    displacement = instruction.memory_displacement - (instruction.memory_displacement >> 63 << 64)
    return f"[{register_name(instruction.memory_base)}{displacement + shift:+}]"


def _source(line: Line, *, whole: bool = False) -> str:
    """What a store or a push stores. `whole` names all 64 bits of a register."""
    register = line.instruction.op_register(line.instruction.op_count - 1)
    if register == Register.NONE:
        return text.text(line).rpartition(" ")[2]
    return register_name(RegisterExt.full_register(register) if whole else register)


def _stalls(evidence: Evidence) -> Iterator[tuple[Dataflow, int, Executed, MemoryAccess, MemoryAccess]]:
    for flow in evidence.flows:
        for store, load in suspects.stalls(flow):
            step, wide = flow.trace[store], flow.trace[load].load
            if not (step.store and wide and wide.covers(step.store) and step.line.does(Mnemonic.MOV)):
                raise NoEdit(f"`{text.text(step.line)}` is not a plain store within the load")
            yield flow, load, step, step.store, wide


def widen(evidence: Evidence) -> Rewrite:
    """Keeps the narrow value at the start of its slot, and stores all of the slot.

    That suits a slot whose wide load only hands it on to the next call. The control moves the value
    as well, and still stores it narrowly.
    """
    shifts = {}
    for flow, load, step, narrow, wide in _stalls(evidence):
        handed_on = flow.trace[load].line.instruction.mnemonic == Mnemonic.POP
        if (
            not handed_on
            or (narrow.size, wide.size) != (4, 8)
            or step.line.instruction.op1_kind != OpKind.REGISTER
        ):
            raise NoEdit("the wide load does more than hand its slot on")
        shifts[step.op.code] = _operand(step.line), wide.address - narrow.address
    pairs = {}
    # By the store's bytes, because the last program of a chain has one that never runs.
    for routine in evidence.chain.routines:
        slots = dict(shifts[op.code] for op in routine.filled if op.code in shifts)
        for op in routine.filled:
            line = op.line
            narrow_use = [size for *_, size, _ in use(line).memory] == [4]
            if not (op.code and narrow_use and line.instruction.memory_index == Register.NONE):
                continue
            if (shift := slots.get(_operand(line))) is None:
                continue
            moved = _like(line, _OPERAND.sub(f"dword ptr {_operand(line, shift)}", text.text(line)))
            whole = f"mov {_operand(line, shift)}, {_source(line, whole=True)}"
            pairs[Place(routine.index, op.label)] = Replacement(
                _like(line, whole) if op.code in shifts else moved, moved
            )
    return rewrite(evidence.chain, pairs)


def merge(evidence: Evidence) -> Rewrite:
    """Merges the narrow value into its slot in a register. The control does too, and stores as before."""
    slot, value = spare_registers(evidence.chain, 2)
    pairs = {}
    for _, _, step, narrow, wide in _stalls(evidence):
        if wide.size not in _SUFFIXES:
            raise NoEdit(f"a load of {wide.size} bytes cannot be merged")
        line, shift = step.line, narrow.address - wide.address
        whole, part = slot + _SUFFIXES[wide.size], value + _SUFFIXES[wide.size]
        spare_bits = 8 * (wide.size - narrow.size)
        merging = _like(
            line,
            f"mov {whole}, {_operand(line, -shift)}",
            f"mov {value}, {_source(line, whole=True)}",
            # Turn the old value to the top, shift it out, put the new one there, and turn back.
            f"ror {whole}, {8 * shift}",
            f"shr {whole}, {8 * narrow.size}",
            f"shl {part}, {spare_bits}",
            f"or {whole}, {part}",
            f"rol {whole}, {8 * (shift + narrow.size) % (8 * wide.size)}",
        )
        store = _like(line, f"mov {_operand(line, -shift)}, {whole}")
        pairs[step.place] = Replacement([*merging, *store], [*merging, step.op.copy()])
    return rewrite(evidence.chain, pairs)


def through_frame(evidence: Evidence) -> Rewrite:
    """Stores to the same slot by its place in the frame. The control still goes through the pointer."""
    steps = {
        flow.trace[store].place: flow.trace[store]
        for flow in evidence.flows
        for store, _ in suspects.aliased_stores(flow)
    }
    offsets: dict[Place, set[int]] = defaultdict(set)
    for step in (step for flow in evidence.flows for step in flow.trace):
        if step.place in steps and step.store:
            offsets[step.place].add(step.store.address - step.registers[Register.RBP])
    pairs = {}
    for place, step in steps.items():
        if len(offsets[place]) > 1:
            raise NoEdit(f"`{text.text(step.line)}` does not always store to the same slot")
        direct = re.sub(r"\[.*\]", f"[rbp{min(offsets[place]):+}]", text.text(step.line))
        pairs[place] = Replacement(_like(step.line, direct), [step.op.copy()])
    return rewrite(evidence.chain, pairs)


def promote(evidence: Evidence, *, changing: bool) -> Rewrite:
    """Keeps each carried value in a spare register too, and reads it from there.

    The stores stay, so code that the traces did not reach still finds the value in memory.
    The control fills the register as well, and still reads from memory.
    """
    links: list[tuple[Place, Place]] = []
    for flow in evidence.flows:
        for chain in flow.carried(changing=changing):
            places = [flow.trace[index].place for index in chain if flow.trace[index].store]
            links += [(places[0], place) for place in places]
    slots = sorted(groups(links), key=min)
    steps = {step.place: step for flow in evidence.flows for step in flow.trace}
    pairs = {}
    for stores, register in zip(slots, spare_registers(evidence.chain, len(slots)), strict=True):
        loads = _loads_of(stores, evidence.flows)
        for place in stores | loads:
            pairs[place] = _through(register, steps[place], reads=place in loads, writes=place in stores)
    return rewrite(evidence.chain, pairs)


def _loads_of(stores: set[Place], flows: Sequence[Dataflow]) -> set[Place]:
    """The loads that, every time they run, read just what the latest of these stores wrote."""
    always: dict[Place, bool] = defaultdict(lambda: True)
    for flow in flows:
        latest: int | None = None
        for index, step in enumerate(flow.trace):
            if step.load:
                wrote = flow.trace[latest].store if latest is not None else None
                same = wrote is not None and wrote.address == step.load.address and wrote.covers(step.load)
                always[step.place] &= same and flow.stores[index] == {latest} and step.load.size in _SUFFIXES
            if step.place in stores:
                latest = index
    return {place for place, fits in always.items() if fits}


def _through(register: str, step: Executed, *, reads: bool, writes: bool) -> Replacement:
    line, original = step.line, step.op.copy()
    access = step.load or step.store
    if access is None or access.size not in _SUFFIXES:
        raise NoEdit(f"`{text.text(line)}` is too narrow for a register of its own")
    sized = register + _SUFFIXES[access.size]
    if not step.load:
        both = [original, *_like(line, f"mov {sized}, {_source(line)}")]
        return Replacement(both, both)
    if not reads:
        both = [original, *_like(line, f"mov {sized}, {_operand(line)}")]
        return Replacement(both, both)
    if line.does(Mnemonic.POP):
        return Replacement(_like(line, "lea rsp, [rsp+8]", f"mov {_source(line)}, {sized}"), [original])
    write_back = [f"mov {_operand(line)}, {sized}"] if writes else []
    return Replacement(_like(line, _OPERAND.sub(sized, text.text(line)), *write_back), [original])
