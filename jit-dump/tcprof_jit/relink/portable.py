"""A recorded chain, vetted and freed from its addresses: what replay runs, and what explain edits."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.x86.roles import Kind, Role
from tcprof_jit.x86.routines import Op, Place, Routine

#: The kernel's limit on calls in one run.
CALL_LIMIT = 33
#: Pointers to kernel memory keep their low 32 bits, and get these high ones.
MAP_WINDOW = 0x1001 << 32


class Unreplayable(CannotMeasure):
    """The code is sound, but needs something that only its kernel has."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "Time it inside a kernel with `tcprof run`.")


class NoPath(BadInput):
    """No chain of calls is known that the packet takes."""


@dataclass(frozen=True)
class Link:
    """One call on the packet's path: the slot that it goes through, and where it lands."""

    map: str
    index: int
    landing: Place


@dataclass(frozen=True)
class Offsets:
    """The offsets of `max_entries` and `ptrs` in a `bpf_array`, and of `bpf_func` in a `bpf_prog`."""

    #: None if the sites do not read it.
    max_entries: int | None
    slots: int
    #: None if a slot holds the target itself.
    bpf_func: int | None
    #: What a site adds to the address that it loads.
    added: int


@dataclass(frozen=True)
class Chain:
    kernel: str
    shape: str
    kind: Kind
    #: The entry program's main function is the first.
    routines: Sequence[Routine]
    links: Sequence[Link]
    #: None if every site is direct.
    offsets: Offsets | None
    #: The maps that each program names, as addresses in `MAP_WINDOW`.
    maps: Mapping[str, frozenset[int]]
    retvals: Sequence[int]
    packet: bytes
    #: Whether the user set fields of the context.
    context_given: bool
    #: How its packet was chosen, and where what runs is not what the kernel runs.
    notes: Sequence[str]
    #: For an alternative to tail calls, the offset of the context's field that sets the depth.
    depth_field: int | None = None

    @property
    def depth(self) -> int:
        return len(self.links)

    @property
    def title(self) -> str:
        return f"the {self.shape} chain of {self.kernel}"

    def caller(self, call: int) -> Routine:
        """Return the main function of the program that makes this call, counted from 0."""
        return self.routines[self.links[call - 1].landing.routine if call else 0]

    def edited(self, replacements: Mapping[Place, Sequence[Op]]) -> "Chain":
        routines = list(self.routines)
        for index, places in itertools.groupby(sorted(replacements), key=lambda place: place.routine):
            routines[index] = routines[index].edited({place.label: replacements[place] for place in places})
        return replace(self, routines=routines)

    def looped(self) -> "Chain":
        """Return this chain with its second call, or its only one, going back to the entry program."""
        links = list(self.links[:2])
        old = links[-1].landing
        links[-1] = replace(links[-1], landing=old._replace(routine=0))
        program = self.caller(len(links) - 1).program
        routines = [
            replace(routine, filled=[_retargeted(op, old, links[-1].landing) for op in routine.filled])
            if routine.program == program
            else routine
            for routine in self.routines
        ]
        return replace(self, routines=routines, links=links)


def _retargeted(op: Op, old: Place, new: Place) -> Op:
    return replace(op, target=new) if op.target == old and op.line.role is Role.PATCH else op


def refused(chain: Chain, routine: Routine, op: Op) -> Unreplayable:
    return Unreplayable(f"cannot replay {chain.title}: {routine.name} {op.refusal}")
