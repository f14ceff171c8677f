"""The rules that name suspects. They look at what instructions do, never at which kernel made them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from iced_x86 import FlowControl, Mnemonic

from tcprof_jit.hazards import emulation
from tcprof_jit.hazards.dataflow import FRAME, Dataflow
from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import Executed, Trace, use

#: A store this many instructions back has left the store queue of any current core.
_RECENT = 64
_STATIC_CALLS = 5


class Hazard(StrEnum):
    STORE_FORWARDING = "store-forwarding"
    ALIASED_STORE = "aliased-store"
    RETPOLINE = "retpoline"
    RETURN_THUNK = "return-thunk"
    FENCE = "fence"
    MEMORY_DEPENDENCY = "memory-dependency"
    SAVE_RESTORE = "save-restore"
    TAKEN_BRANCHES = "taken-branches"
    INSTRUCTIONS = "instructions"


REASONS: Mapping[str, str] = {
    Hazard.STORE_FORWARDING: "A load overlaps a narrower recent store, so it waits for the cache.",
    Hazard.ALIASED_STORE: "A stack slot is written through a pointer, and soon read back through rsp or rbp.",
    Hazard.RETPOLINE: "A return goes to an address written over its call's, so it is always mispredicted.",
    Hazard.RETURN_THUNK: "Each call leaves a frame that returns through a thunk.",
    Hazard.FENCE: "A fence holds back later instructions until the earlier ones are done.",
    Hazard.MEMORY_DEPENDENCY: "Each call loads and changes a value that the call before it stored.",
    Hazard.SAVE_RESTORE: "Each call reloads a saved value, which the next one saves again.",
    Hazard.TAKEN_BRANCHES: "Each call takes more branches than on the other side.",
    Hazard.INSTRUCTIONS: "Each call runs more instructions than on the other side.",
}


def stalls(flow: Dataflow) -> Iterator[tuple[int, int]]:
    """Each store, and the load that cannot be forwarded from it."""
    for index, stores in flow.stores.items():
        load, latest = flow.trace[index].load, max(stores, default=None)
        if load and latest is not None and index - latest <= _RECENT:
            store = flow.trace[latest].store
            if store and not store.covers(load):
                yield latest, index


def _in_frame(step: Executed) -> bool:
    return any(base in FRAME for base, *_ in use(step.line).memory)


def aliased_stores(flow: Dataflow) -> Iterator[tuple[int, int]]:
    """Each store through a pointer, and the load that takes the same bytes from the frame.

    The load's address is known long before the store's, so the core can only guess that they are one.
    """
    for index, stores in flow.stores.items():
        latest = max(stores, default=None)
        recent = latest is not None and index - latest <= _RECENT
        if (
            latest is not None
            and recent
            and _in_frame(flow.trace[index])
            and not _in_frame(flow.trace[latest])
        ):
            yield latest, index


def retpolines(flow: Dataflow) -> Iterator[tuple[int, int, int]]:
    """Each call, the store over its return address, and the return that loads it."""
    trace = flow.trace
    for index, stores in flow.stores.items():
        if trace[index].line.instruction.flow_control == FlowControl.RETURN and stores:
            store = max(stores)
            if trace[store].line.does(Mnemonic.MOV) and trace[store - 1].line.does(Mnemonic.CALL):
                yield store - 1, store, index


def _return_thunks(flow: Dataflow) -> Iterator[Sequence[int]]:
    for index, step in enumerate(flow.trace):
        if step.line.role is Role.RETURN and step.line.does(Mnemonic.JMP):
            yield [index]


def _fences(flow: Dataflow) -> Iterator[Sequence[int]]:
    for index, step in enumerate(flow.trace):
        if step.line.does(Mnemonic.LFENCE) or step.line.instruction.has_lock_prefix:
            yield [index]


def _carried(changing: bool) -> Callable[[Dataflow], Iterator[Sequence[int]]]:
    return lambda flow: ([index] for chain in flow.carried(changing=changing) for index in chain)


_RULES: Mapping[Hazard, Callable[[Dataflow], Iterator[Sequence[int]]]] = {
    Hazard.STORE_FORWARDING: stalls,
    Hazard.ALIASED_STORE: aliased_stores,
    Hazard.RETPOLINE: lambda flow: (range(call, end + 1) for call, _, end in retpolines(flow)),
    Hazard.RETURN_THUNK: _return_thunks,
    Hazard.FENCE: _fences,
    Hazard.MEMORY_DEPENDENCY: _carried(changing=True),
    Hazard.SAVE_RESTORE: _carried(changing=False),
}


def implicated(flow: Dataflow, hazard: Hazard) -> list[int]:
    """The steps that show a hazard, if it recurs: what happens once in a run is no cost of a call."""
    found = list(_RULES[hazard](flow))
    return sorted({index for steps in found for index in steps}) if len(found) > 1 else []


def _is_detour(step: Executed) -> bool:
    """A taken jump that is neither the call itself nor part of a thunk."""
    jumps = step.line.does(Mnemonic.JMP) or step.line.instruction.is_jcc_short_or_near
    own = step.line.role not in (Role.PATCH, Role.THUNK, Role.RETURN)
    return step.taken and jumps and own and step.line.target is not None


def signature(step: Executed) -> tuple[int, Role]:
    """What makes an instruction the same one in another program, or on another kernel."""
    return step.line.instruction.mnemonic, step.line.role


def _added(trace: Trace, other: Trace, counts: Callable[[Executed], bool]) -> list[int]:
    """The steps of a kind that a call has more of than the other side's, if it has more in all."""
    mine, theirs = (
        Counter(signature(s) for s in each if s.call == 1 and counts(s)) for each in (trace, other)
    )
    more = mine - theirs if mine.total() > theirs.total() else Counter()
    return [index for index, step in enumerate(trace) if counts(step) and signature(step) in more]


def find(flow: Dataflow, other: Trace) -> dict[Hazard, list[int]]:
    """The steps that each hazard implicates. Both traces must be of two or more calls."""
    found = {hazard: implicated(flow, hazard) for hazard in _RULES}
    found[Hazard.TAKEN_BRANCHES] = _added(flow.trace, other, _is_detour)
    found[Hazard.INSTRUCTIONS] = _added(flow.trace, other, lambda step: step.line.role is not Role.THUNK)
    return {hazard: steps for hazard, steps in found.items() if steps}


def weight(flows: Sequence[Dataflow], hazard: Hazard) -> int:
    """How much of a hazard these traces show: less after a good edit, and no less after its control."""
    if hazard is Hazard.INSTRUCTIONS:
        return sum(len(flow.trace) for flow in flows)
    if hazard is Hazard.TAKEN_BRANCHES:
        return sum(step.taken for flow in flows for step in flow.trace)
    if hazard is Hazard.RETURN_THUNK:
        return sum(step.line.role is Role.THUNK for flow in flows for step in flow.trace)
    return sum(
        bool(flow.trace[i].load) or hazard is Hazard.FENCE for flow in flows for i in implicated(flow, hazard)
    )


class Mark(NamedTuple):
    hazard: str
    #: Indexes into the path's steps.
    steps: Sequence[int]
    reason: str


def on_path(path: CallPath, other: CallPath | None = None) -> list[Mark]:
    """The suspects in one call, without running it. Given `other`, also what this path adds to that."""
    trace, origins = emulation.repeat(path, _STATIC_CALLS)
    found = find(Dataflow(trace), emulation.repeat(other, _STATIC_CALLS)[0] if other else trace)
    return [
        Mark(hazard, sorted({origins[index] for index in steps}), REASONS[hazard])
        for hazard, steps in found.items()
    ]
