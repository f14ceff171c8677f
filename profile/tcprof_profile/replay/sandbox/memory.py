"""The memory of a replay: a chain's code, and stand-ins for what the kernel keeps around it.

tcprof writes it, and the replay process maps each part with no more rights than the kernel gives.
"""

import bisect
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tcprof_core import system
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.routines import TRAP, Op, Place
from tcprof_jit.x86.trace import MemoryAccess
from tcprof_profile.replay.sandbox import harness
from tcprof_profile.replay.sandbox.confinement import Region
from tcprof_profile.replay.sandbox.harness import PAGE
from tcprof_profile.replay.sandbox.placement import Placement

MOST_STEPS = 200_000

_DATA = 0x1002 << 32
CONTEXT = MemoryAccess(_DATA, PAGE)
_PACKET = _DATA + (1 << 24)
#: The kernel's test run leaves this much room before a packet.
_HEADROOM = 256
STACK = MemoryAccess(_DATA + (2 << 24), 16 * PAGE)
#: Each `bpf_prog` starts a page, with a guard page after it, so they all compete for one set of the cache.
PROGS = MemoryAccess(_DATA + (3 << 24), 34 * 2 * PAGE)
LOG = MemoryAccess(_DATA + (4 << 24), MOST_STEPS * harness.STEP.size)
_LONGEST_GAP = 16 * PAGE


@dataclass(frozen=True)
class Surroundings:
    """The data around a chain, which a recording does not say outright. `proof.prove` works it out."""

    #: The address of each prog array, by name.
    arrays: Mapping[str, int] = field(default_factory=dict)
    #: The fields of the context that are not zero.
    context: Mapping[MemoryAccess, int] = field(default_factory=dict)


def packet_area(chain: Chain) -> MemoryAccess:
    return MemoryAccess(_PACKET + _HEADROOM, len(chain.packet))


def _pages(areas: Iterable[MemoryAccess]) -> Iterator[MemoryAccess]:
    """Cover the areas with runs of whole pages."""
    start = end = 0
    for area in sorted(areas):
        if area.address > end + _LONGEST_GAP:
            if end:
                yield MemoryAccess(start, end - start)
            start = area.address // PAGE * PAGE
        end = max(end, -(-area.end // PAGE) * PAGE)
    if end:
        yield MemoryAccess(start, end - start)


class SharedMemory(ABC):
    """What tcprof shares with a replay process. Its regions are sorted by address."""

    placement: Placement

    def __init__(self, title: str, regions: Sequence[Region]) -> None:
        #: What errors call the code.
        self.title = title
        self.regions = regions
        self._region_starts = [region.address for region in regions]
        self.descriptor = system.memfd_create("tcprof-replay")
        size = sum(region.size for region in regions)
        os.ftruncate(self.descriptor, size)
        self._map = mmap.mmap(self.descriptor, size)

    def close(self) -> None:
        self._map.close()
        os.close(self.descriptor)

    def _offset(self, address: int) -> int:
        region = self.regions[bisect.bisect_right(self._region_starts, address) - 1]
        return region.offset + address - region.address

    def _write(self, address: int, data: bytes) -> None:
        offset = self._offset(address)
        self._map[offset : offset + len(data)] = data

    def read(self, area: MemoryAccess) -> bytes:
        offset = self._offset(area.address)
        return self._map[offset : offset + area.size]

    @abstractmethod
    def select(self, setting: int, /) -> None:
        """Choose how much the next runs do."""

    @abstractmethod
    def request(self, batches: int, repeats: int = 0) -> harness.HarnessRequest:
        """Make a request for timed batches. With no batches, it asks for one run that is stepped through."""


class Memory(SharedMemory):
    def __init__(self, chain: Chain, surroundings: Surroundings, placement: Placement) -> None:
        self.chain, self.surroundings, self.placement = chain, surroundings, placement
        self._filled: set[str | None] = set()
        self._callers = [chain.caller(call).program for call in range(chain.depth)]
        #: The code of each routine, with its slots empty or filled. A round changes depth many times.
        self._linked: dict[tuple[int, bool], bytes] = {}
        #: What the slot of each call holds when it is filled.
        self._held: list[int] = []
        self._entries = {link.map: 0 for link in chain.links}
        for link in chain.links:
            # One to spare, as in the reference chain, whose last key is in range too.
            self._entries[link.map] = max(self._entries[link.map], link.index + 2)
        super().__init__(chain.title, list(self._regions()))
        for page in {
            page for area in self._code for page in range(area.address // PAGE, area.end // PAGE + 1)
        }:
            self._write(page * PAGE, TRAP * PAGE)
        for routine in chain.routines:
            self._write_routine(routine.index)
        self._write_progs()

    @cached_property
    def _code(self) -> list[MemoryAccess]:
        routines = zip(self.placement.addresses, self.chain.routines, strict=True)
        return [MemoryAccess(address, routine.size + 1) for address, routine in routines]

    def _regions(self) -> Iterator[Region]:
        read, write = mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
        slots = self.chain.offsets.slots if self.chain.offsets else 0
        arrays = [
            MemoryAccess(at, slots + 8 * self._entries[name]) for name, at in self.surroundings.arrays.items()
        ]
        packet = MemoryAccess(_PACKET, packet_area(self.chain).end - _PACKET)
        offset = 0
        for protection, areas in (
            (read | mmap.PROT_EXEC, [MemoryAccess(area.address, area.size + 1) for area in self._code]),
            (read, arrays),
            (write, [CONTEXT, packet, STACK]),
            (read, [PROGS]),
            (write, [LOG]),
        ):
            for area in _pages(areas):
                yield Region(area.address, area.size, protection, offset)
                offset += area.size

    def _write_number(self, address: int, value: int, size: int = 8) -> None:
        self._write(address, value.to_bytes(size, "little"))

    def address_of(self, place: Place) -> int:
        """Give the address of a place that other routines branch to, which no patch point comes before."""
        offsets = self.chain.routines[place.routine].bodies[True].offsets
        return self.placement.addresses[place.routine] + offsets[place.label]

    def _write_routine(self, index: int) -> None:
        routine, address = self.chain.routines[index], self.placement.addresses[index]
        filled = routine.program in self._filled
        if (index, filled) not in self._linked:
            code = routine.bodies[filled].linked(address, self.address_of)
            self._linked[index, filled] = code.ljust(routine.size, TRAP)
        self._write(address, self._linked[index, filled])

    def _write_progs(self) -> None:
        offsets = self.chain.offsets
        if offsets is None:
            return
        for name, address in self.surroundings.arrays.items():
            if offsets.max_entries is not None:
                self._write_number(address + offsets.max_entries, self._entries[name], 4)
        for call, link in enumerate(self.chain.links):
            # A site adds the recorded offset of the landing point, which an edit may have moved.
            held = self.address_of(link.landing) - offsets.added
            if offsets.bpf_func is not None:
                function, held = held, PROGS.address + call * 2 * PAGE
                self._write_number(held + offsets.bpf_func, function)
            self._held.append(held)

    def select(self, depth: int) -> None:
        """Fill the first `depth` slots of the path and no others, and renew the packet and its context."""
        chain = self.chain
        before, self._filled = self._filled, set(self._callers[:depth])
        changed = before ^ self._filled
        for routine in chain.routines:
            if routine.program in changed:
                self._write_routine(routine.index)
        for call, link in enumerate(chain.links):
            if chain.offsets and link.map in self.surroundings.arrays:
                slot = self.surroundings.arrays[link.map] + chain.offsets.slots + 8 * link.index
                self._write_number(slot, self._held[call] if call < depth else 0)
        self._write(packet_area(chain).address, chain.packet)
        self._write(CONTEXT.address, bytes(CONTEXT.size))
        if chain.depth_field is not None:
            self._write_number(CONTEXT.address + chain.depth_field, depth, 4)
        for area, value in self.surroundings.context.items():
            self._write_number(area.address, value, area.size)

    def ops(self) -> dict[int, tuple[Place, Op]]:
        """Give every instruction that is now in place, by its address."""
        by_address = {}
        for routine, address in zip(self.chain.routines, self.placement.addresses, strict=True):
            filled = routine.program in self._filled
            offsets = routine.bodies[filled].offsets
            for op in routine.filled if filled else routine.empty:
                if op.code:
                    by_address[address + offsets[op.label]] = Place(routine.index, op.label), op
        return by_address

    @property
    def stack_top(self) -> int:
        return STACK.end - PAGE - self.placement.stack_offset

    def request(self, batches: int, repeats: int = 0) -> harness.HarnessRequest:
        entry = self.placement.addresses[0]
        return harness.HarnessRequest(
            entry, CONTEXT.address, self.stack_top, batches, repeats, LOG.address, LOG.end
        )
