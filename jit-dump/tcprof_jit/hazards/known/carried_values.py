"""Values that one call hands to the next through memory."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from iced_x86 import Mnemonic

from tcprof_jit.hazards.dataflow import Dataflow, groups
from tcprof_jit.hazards.editing import (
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
from tcprof_jit.hazards.hazard import Hazard, HazardRule, recurring
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place
from tcprof_jit.x86.trace import Executed

#: Keeping a value in a register also removes any stall on it.
_STALLS = ("store-forwarding", "aliased-store")


def _carried(changing: bool) -> HazardRule:
    return recurring(lambda flow: ([index] for chain in flow.carried(changing=changing) for index in chain))


def _promote(evidence: Evidence, *, changing: bool) -> Rewrite:
    """Keep each carried value in a spare register too, and read it from there.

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
    """Return the loads that, every time they run, read just what the latest of these stores wrote."""
    always: dict[Place, bool] = defaultdict(lambda: True)
    for flow in flows:
        latest: int | None = None
        for index, step in enumerate(flow.trace):
            if step.load:
                wrote = flow.trace[latest].store if latest is not None else None
                same = wrote is not None and wrote.address == step.load.address and wrote.covers(step.load)
                always[step.place] &= same and flow.stores[index] == {latest} and step.load.size in SUFFIXES
            if step.place in stores:
                latest = index
    return {place for place, fits in always.items() if fits}


def _through(register: str, step: Executed, *, reads: bool, writes: bool) -> Replacement:
    line, original = step.line, step.op.copy()
    access = step.load or step.store
    if access is None or access.size not in SUFFIXES:
        raise NoEdit(f"`{text.text(line)}` is too narrow for a register of its own")
    sized = register + SUFFIXES[access.size]
    if not step.load:
        both = [original, *assembled(line, f"mov {sized}, {stored_value(line)}")]
        return Replacement(both, both)
    if not reads:
        both = [original, *assembled(line, f"mov {sized}, {memory_operand(line)}")]
        return Replacement(both, both)
    if line.does(Mnemonic.POP):
        return Replacement(
            assembled(line, "lea rsp, [rsp+8]", f"mov {stored_value(line)}, {sized}"), [original]
        )
    write_back = [f"mov {memory_operand(line)}, {sized}"] if writes else []
    return Replacement(assembled(line, OPERAND.sub(sized, text.text(line)), *write_back), [original])


# Every kernel carries its counter through memory, so a diff marks neither.
MEMORY_DEPENDENCY = Hazard(
    name="memory-dependency",
    why="Each call loads and changes a value that the call before it stored.",
    order=60,
    rule=_carried(changing=True),
    edits=[partial(_promote, changing=True)],
    after=_STALLS,
    marked=False,
)
SAVE_RESTORE = Hazard(
    name="save-restore",
    why="Each call reloads a saved value, which the next one saves again.",
    order=70,
    rule=_carried(changing=False),
    edits=[partial(_promote, changing=False)],
    after=_STALLS,
    marked=False,
)
