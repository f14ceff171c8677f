"""A load that cannot take its bytes from the store just before it."""

from collections.abc import Iterator

from iced_x86 import Mnemonic, OpKind, Register

from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import (
    LOCK,
    OPERAND,
    SUFFIXES,
    Evidence,
    NoEdit,
    Replacement,
    Rewrite,
    assembled,
    memory_operand,
    rewrite,
    spare_registers,
    stored_value,
)
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place, new_op
from tcprof_jit.x86.trace import Executed, MemoryAccess, use

#: The suffix that names a spare register's low bytes, by their number, as the assembler spells it.
_NARROW = {4: "d", 2: "w", 1: "l"}


def _stalls(flow: Dataflow) -> Iterator[tuple[int, int]]:
    """Yield each store, with the load that cannot be forwarded from it."""
    for latest, index in flow.queued():
        store, load = flow.trace[latest].store, flow.trace[index].load
        if store and load and not store.covers(load):
            yield latest, index


def _contained(evidence: Evidence) -> Iterator[tuple[Dataflow, int, Executed, MemoryAccess, MemoryAccess]]:
    for flow in evidence.flows:
        for store, load in _stalls(flow):
            step, wide = flow.trace[store], flow.trace[load].load
            if not (step.store and wide and wide.covers(step.store)):
                raise NoEdit(f"`{text.text(step.line)}` is not a store within the load")
            yield flow, load, step, step.store, wide


def _widen(evidence: Evidence) -> Rewrite:
    """Keep the narrow value at the start of its slot, and store all of the slot.

    That suits a slot whose wide load only hands it on to the next call. The control moves the value
    as well, and still stores it narrowly.
    """
    shifts = {}
    for flow, load, step, narrow, wide in _contained(evidence):
        handed_on = flow.trace[load].line.instruction.mnemonic == Mnemonic.POP
        if (
            not handed_on
            or not step.line.does(Mnemonic.MOV)
            or (narrow.size, wide.size) != (4, 8)
            or step.line.instruction.op1_kind != OpKind.REGISTER
        ):
            raise NoEdit("the wide load does more than hand its slot on")
        shifts[step.op.code] = memory_operand(step.line), wide.address - narrow.address
    pairs = {}
    # Stores are matched by their bytes, because the last program of a chain has one that never runs.
    for routine in evidence.chain.routines:
        slots = dict(shifts[op.code] for op in routine.filled if op.code in shifts)
        for op in routine.filled:
            line = op.line
            narrow_use = [size for *_, size, _ in use(line).memory] == [4]
            if not (op.code and narrow_use and line.instruction.memory_index == Register.NONE):
                continue
            if (shift := slots.get(memory_operand(line))) is None:
                continue
            moved = assembled(line, OPERAND.sub(f"dword ptr {memory_operand(line, shift)}", text.text(line)))
            whole = f"mov {memory_operand(line, shift)}, {stored_value(line, whole=True)}"
            pairs[Place(routine.index, op.label)] = Replacement(
                assembled(line, whole) if op.code in shifts else moved, moved
            )
    return rewrite(evidence.chain, pairs)


def _widen_update(evidence: Evidence) -> Rewrite:
    """Update all of the slot where the code updates its low part in place. The control is unchanged."""
    pairs = {}
    for _, _, step, narrow, wide in _contained(evidence):
        line = step.line
        if not step.load or narrow.address != wide.address or wide.size not in SUFFIXES:
            raise NoEdit(f"`{text.text(line)}` does not change the low part of its slot in place")
        operation, _, operands = text.text(line).removeprefix("lock ").partition(" ")
        whole = [f"{'qword' if wide.size == 8 else 'dword'} ptr {memory_operand(line)}"]
        if "," in operands:
            whole.append(stored_value(line, whole=True))
        (widened,) = assembled(line, f"{operation} {', '.join(whole)}")
        locked = new_op((LOCK if line.instruction.has_lock_prefix else b"") + widened.code, role=line.role)
        pairs[step.place] = Replacement([locked], [step.op.copy()])
    return rewrite(evidence.chain, pairs)


def _narrow_value(step: Executed, register: str) -> list[str]:
    """Return the instructions that put what the step would store into the register."""
    line = step.line
    if line.does(Mnemonic.MOV):
        return [f"mov {register}, {stored_value(line, whole=True)}"]
    if not step.load or step.load.size not in _NARROW:
        raise NoEdit(f"`{text.text(line)}` is neither a plain store nor a change in place")
    narrow = register + _NARROW[step.load.size]
    return [f"mov {narrow}, {memory_operand(line)}", OPERAND.sub(narrow, text.text(line))]


def _merge(evidence: Evidence) -> Rewrite:
    """Merge the narrow value into its slot in a register. The control does too, but stores as before."""
    slot, value = spare_registers(evidence.chain, 2)
    pairs = {}
    for _, _, step, narrow, wide in _contained(evidence):
        if wide.size not in SUFFIXES:
            raise NoEdit(f"a load of {wide.size} bytes cannot be merged")
        line, shift = step.line, narrow.address - wide.address
        whole, part = slot + SUFFIXES[wide.size], value + SUFFIXES[wide.size]
        spare_bits = 8 * (wide.size - narrow.size)
        merging = assembled(
            line,
            f"mov {whole}, {memory_operand(line, -shift)}",
            *_narrow_value(step, value),
            # Turn the old value to the top, shift it out, put the new one there, and turn back.
            f"ror {whole}, {8 * shift}",
            f"shr {whole}, {8 * narrow.size}",
            f"shl {part}, {spare_bits}",
            f"or {whole}, {part}",
            f"rol {whole}, {8 * (shift + narrow.size) % (8 * wide.size)}",
        )
        store = assembled(line, f"mov {memory_operand(line, -shift)}, {whole}")
        pairs[step.place] = Replacement([*merging, *store], [*merging, step.op.copy()])
    return rewrite(evidence.chain, pairs)


STORE_FORWARDING = Hazard(
    name="store-forwarding",
    why="A load overlaps a narrower recent store, so it waits for the cache.",
    order=10,
    rule=recurring(_stalls),
    edits=[_widen, _widen_update, _merge],
)
