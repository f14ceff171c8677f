"""The memory of a trace's replay process, with its programs at one placement."""

import itertools
import mmap
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from iced_x86 import Register

from tcprof_core.documents.experiment import Extent
from tcprof_core.documents.trace import PAGE_SIZE
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.assembler import encode
from tcprof_jit.x86.routines import Op, Place, Routine
from tcprof_jit.x86.trace import MemoryAccess
from tcprof_profile.replay.packet.addresses import IMAGE, PRELUDE, moved
from tcprof_profile.replay.packet.pointers import GENERAL, WORD
from tcprof_profile.replay.packet.relocation import Pages, Relocated, move_pointer, pages_of, word
from tcprof_profile.replay.packet.stand_ins import jump
from tcprof_profile.replay.sandbox import harness
from tcprof_profile.replay.sandbox.confinement import Region
from tcprof_profile.replay.sandbox.memory import LOG, SharedMemory
from tcprof_profile.replay.sandbox.placement import Placement

_LFENCE, _RETURN, _STORE_RAX = b"\x0f\xae\xe8", b"\xc3", b"\x48\xa3"
_LOW_2_GIB = ~IMAGE & 0xFFFFFFFF
#: Random placements lie within so many bytes.
_PLACEMENT_SPAN = 64 << 20
#: Two words: the ticks that preludes have taken so far, and the tick at which the last one ended.
_CLOCK = MemoryAccess(LOG.address - PAGE_SIZE, 2 * WORD)


def _load(register: int, value: bytes) -> bytes:
    """Encode `mov REGISTER, VALUE`, always in its longest form."""
    number = register - Register.RAX
    return bytes([0x48 + number // 8, 0xB8 + number % 8]) + value


def _ticks() -> Iterator[bytes]:
    """Encode a reading of the time stamp counter into rax, once all before it is done."""
    return map(encode, ("lfence", "rdtsc", "shl rdx, 32", "or rax, rdx"))


class Patch(NamedTuple):
    """An instruction to write over one of the guest's."""

    code: bytes
    #: For a branch, the native address that it leads to. `code` then lacks the displacement.
    target: int | None = None

    def at(self, address: int) -> bytes:
        if self.target is None:
            return self.code
        return self.code + (self.target - address - len(self.code) - 4).to_bytes(4, "little", signed=True)


class TraceMemory(SharedMemory):
    """A packet's memory, with a prelude that puts back what the last run overwrote, and sets registers."""

    def __init__(
        self,
        relocated: Relocated,
        chain: Chain,
        placement: Placement,
        patches: Mapping[int, Patch],
        added: Mapping[int, bytes],
        evicted: Sequence[int] | None,
    ) -> None:
        """`patches` and `evicted` lines are by their address in the guest, and `added` code is not."""
        self.relocated, self.chain, self.placement, self._added = relocated, chain, placement, added
        self._functions = [routine for routine in chain.routines if routine.program is not None]
        self._starts = self._free_starts()
        pages = relocated.pages.copied()
        for routine in self._functions:
            start = self._starts[routine.index]
            try:
                pages.write(start, routine.bodies[True].linked(start, self.address_of))
            except OverflowError as error:
                raise relocated.guest.corrupt(f"{routine.name} branches out of the kernel") from error
        for source, target in relocated.usage.jumps.items():
            if target in relocated.programs.places:
                move_pointer(pages, source, self.native(target) - target)
        for address, patch in patches.items():
            pages.write(self.native(address), patch.at(self.native(address)))
        for address, code in added.items():
            pages.write(address, code)
        self.entry = self.native(relocated.guest.run.addresses[0])
        pieces = list(self._prelude(pages, evicted))
        #: The addresses of its instructions. The last one jumps.
        self.prelude = list(itertools.accumulate(map(len, pieces), initial=PRELUDE))
        self._idle = self.prelude[-1] + len(jump(0, 0))
        pages.write(PRELUDE, b"".join([*pieces, jump(self.prelude[-1], self.entry), _RETURN]))
        # An edit may add instructions.
        self.log = MemoryAccess(
            LOG.address, (len(pieces) + 2 * relocated.guest.native_steps + 99) * harness.STEP.size
        )
        super().__init__(relocated.guest.title, list(self._regions(pages)))
        for page, content in pages.items():
            self._write(page, bytes(content))

    def _free_starts(self) -> dict[int, int]:
        """Move the placement's addresses on past any page that the trace uses for something else."""
        starts = {
            function.index: self.placement.addresses[function.index] & _LOW_2_GIB
            for function in self._functions
        }
        while any(
            page in self.relocated.pages
            for function in self._functions
            for page in _pages(starts[function.index], function)
        ):
            starts = {index: start + _PLACEMENT_SPAN for index, start in starts.items()}
        return starts

    def address_of(self, place: Place) -> int:
        routine = self.chain.routines[place.routine]
        if routine.program is None:
            return moved((routine.address or 0) + place.label)
        return self._starts[place.routine] + routine.bodies[True].offsets[place.label]

    def native(self, address: int) -> int:
        """Give the address in the replay process of one of the guest's instructions."""
        place = self.relocated.programs.places.get(address)
        return self.address_of(place) if place else moved(address)

    def _prelude(self, pages: Pages, evicted: Sequence[int] | None) -> Iterator[bytes]:
        """Encode the prelude. One that evicts lines also times itself.

        Evicting takes longer after a packet has run, so the prelude cannot be timed alone and subtracted.
        """
        if evicted is not None:
            yield from (_load(Register.RBX, word(_CLOCK.address)), *_ticks(), encode("sub [rbx], rax"))
        for address in self.relocated.restored:
            offset = address % PAGE_SIZE
            yield _load(Register.RAX, bytes(pages[address - offset][offset : offset + WORD]))
            yield _STORE_RAX + word(address)
        if evicted is not None:
            for line in evicted:
                yield from (_load(Register.RAX, word(moved(line))), encode("clflush [rax]"))
            yield from (encode("mfence"), *_ticks(), encode("add [rbx], rax"), encode("mov [rbx + 8], rax"))
        yield from (
            _load(name, word(self.relocated.registers[name])) for name in GENERAL if name != Register.RSP
        )
        yield _LFENCE

    def _regions(self, pages: Pages) -> Iterator[Region]:
        data = self.relocated.pages.keys() - self.relocated.executable
        rights = {page: mmap.PROT_READ | (0 if page in data else mmap.PROT_EXEC) for page in pages}
        rights.update(dict.fromkeys(self.relocated.writable, mmap.PROT_READ | mmap.PROT_WRITE))
        rights.update(
            dict.fromkeys(range(_CLOCK.address, self.log.end, PAGE_SIZE), mmap.PROT_READ | mmap.PROT_WRITE)
        )
        offsets = zip(sorted(rights), itertools.count(0, PAGE_SIZE))
        for (_, protection), run in itertools.groupby(offsets, lambda at: (at[0] - at[1], rights[at[0]])):
            (address, offset), *rest = run
            yield Region(address, (1 + len(rest)) * PAGE_SIZE, protection, offset)

    def select(self, extent: int) -> None:
        target = self.entry if extent == Extent.PACKET else self._idle
        self._write(self.prelude[-1], jump(self.prelude[-1], target))

    def request(self, batches: int, repeats: int = 0) -> harness.HarnessRequest:
        # The harness's call puts its return address where the guest had its own.
        stack = moved(self.relocated.guest.start[Register.RSP]) + WORD
        return harness.HarnessRequest(PRELUDE, 0, stack, batches, repeats, self.log.address, self.log.end)

    @cached_property
    def ops(self) -> dict[int, tuple[Place, Op]]:
        """The programs' instructions that can run, by address."""
        return {
            self.address_of(place := Place(routine.index, op.label)): (place, op)
            for routine in self._functions
            for op in routine.filled
            if op.code and (op.label < 0 or op.line.instruction.ip in self.relocated.programs.places)
        }

    @cached_property
    def origins(self) -> dict[int, int | None]:
        """The guest's address of each instruction that can run. None for one that was added."""
        relocated = self.relocated
        kernel = relocated.guest.lines.keys() - relocated.programs.places.keys()
        return {
            **{moved(at): None if at in relocated.replaced.diverted else at for at in kernel},
            **{address: origin for address, (_, origin) in relocated.replaced.detours.items()},
            **{
                address: None if op.label < 0 else op.line.instruction.ip
                for address, (_, op) in self.ops.items()
            },
            **dict.fromkeys([*self.prelude, *self._added]),
        }

    def guest_steps(self, path: Sequence[int]) -> list[int | None]:
        """Give the guest's step that each address of a run is, or stands in for. The harness's have None.

        The path goes from the harness's call to the instruction after it.
        """
        steps: list[int | None] = [None] * (1 + len(self.prelude))
        step = -1
        for address in path[len(steps) : -1]:
            step += self.origins[address] is not None
            steps.append(max(step, 0))
        return [*steps, None]

    def prelude_clock(self) -> tuple[int, int]:
        """Give the ticks that evicting preludes have taken in all, and the tick at which the last ended."""
        spent, last = struct.unpack("<2Q", self.read(_CLOCK))
        return spent, last

    def left_behind(self) -> bytes:
        return bytes(self._map[self._offset(address)] for address in self.relocated.left)


def _pages(start: int, routine: Routine) -> set[int]:
    return pages_of([*range(start, start + routine.size, PAGE_SIZE), start + routine.size])
