"""Which instruction of a trace produced what another consumes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.trace import Trace, use

_COPIES = (Mnemonic.MOV, Mnemonic.PUSH, Mnemonic.POP)
FRAME = frozenset((Register.RSP, Register.RBP))
#: A store this many instructions back has left the store queue of any current core.
RECENT = 64

T = TypeVar("T", bound=Hashable)


def groups(pairs: Iterable[tuple[T, T]]) -> Iterator[set[T]]:
    """Yield the connected sets of the graph whose edges are these pairs."""
    neighbours: dict[T, set[T]] = defaultdict(set)
    for one, other in pairs:
        neighbours[one].add(other)
        neighbours[other].add(one)
    while neighbours:
        waiting, group = {next(iter(neighbours))}, set()
        while waiting:
            group.add(member := waiting.pop())
            waiting |= neighbours.pop(member) - group
        yield group


def _data_registers(line: Line) -> set[int]:
    """Return the registers that an instruction computes with, and not those that only form an address."""
    instruction = line.instruction
    named = {
        RegisterExt.full_register(instruction.op_register(position))
        for position in range(instruction.op_count)
        if instruction.op_kind(position) == OpKind.REGISTER
    }
    addressing = {register for base, index, *_ in use(line).memory for register in (base, index)}
    return {
        register for register in use(line).reads - FRAME if register in named or register not in addressing
    }


class Dataflow:
    """The dependencies between the steps of a trace. A step is given as its index in the trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        #: For each load, the stores that last wrote its bytes.
        self.stores: dict[int, set[int]] = {}
        #: For each step, those whose results it computes with.
        self.sources: list[set[int]] = []
        #: The steps that wrote a register which was then read, if only for an address.
        self.used: set[int] = set()
        memory: dict[int, int] = {}
        writers: dict[int, int] = {}
        for index, step in enumerate(trace):
            sources = {writers[register] for register in _data_registers(step.line) if register in writers}
            self.used |= {writers[register] for register in use(step.line).reads if register in writers}
            if step.load:
                addresses = range(step.load.address, step.load.end)
                self.stores[index] = {memory[address] for address in addresses if address in memory}
                sources |= self.stores[index]
            self.sources.append(sources)
            writers.update(dict.fromkeys(use(step.line).writes, index))
            if step.store:
                memory.update(dict.fromkeys(range(step.store.address, step.store.end), index))

    def queued(self) -> Iterator[tuple[int, int]]:
        """Yield each store that may still be queued when a load wants its bytes, with that load."""
        for load, stores in self.stores.items():
            if stores and load - max(stores) <= RECENT:
                yield max(stores), load

    @cached_property
    def _chains(self) -> list[set[int]]:
        """Sets of steps that hand a value on from one call to the next, over three programs or more."""
        first = [step.call for step in self.trace]
        last = list(first)
        for index, sources in enumerate(self.sources):
            first[index] = min([first[index], *(first[source] for source in sources)])
        for index in reversed(range(len(self.trace))):
            for source in self.sources[index]:
                last[source] = max(last[source], last[index])
        carrying = {i for i, step in enumerate(self.trace) if last[i] > step.call and last[i] - first[i] >= 2}
        edges = ((index, source) for index in carrying for source in self.sources[index] & carrying)
        return [chain for chain in groups(edges) if any(self.stores.get(index) for index in chain)]

    def carried(self, *, changing: bool) -> list[set[int]]:
        """Return the chains through memory that compute on their value if `changing`, else only copy it."""
        return [
            chain
            for chain in self._chains
            if changing == any(self.trace[index].line.instruction.mnemonic not in _COPIES for index in chain)
        ]
