"""Makes a portable chain of a recording, and refuses code that a replay may not run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from iced_x86 import Mnemonic, OpKind

from tcprof_core.documents.recording import (
    ALTERNATIVES,
    HELPER,
    IMPORTED,
    JUMP_TABLE,
    LOADED,
    OBJECT,
    Recording,
    Shape,
)
from tcprof_core.errors import BadInput
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.path import first_path
from tcprof_jit.image.stages import stages
from tcprof_jit.relink import vetting
from tcprof_jit.relink.portable import (
    CALL_LIMIT,
    MAP_WINDOW,
    Chain,
    Link,
    NoPath,
    Offsets,
    Unreplayable,
    refused,
)
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import TRAP, Op, Place, Routine, new_op

_LOW_HALF = 0xFFFFFFFF
_CODE_LIMIT = 8 << 20
_INDEX_LIMIT = 1 << 20
_OFFSET_LIMIT = 2048
_RECORD_AGAIN = "Record it again with `tcprof dump-jit KERNEL -o FILE`."
#: A jump table is an array of targets, and nothing else.
_TABLE = Offsets(max_entries=None, slots=0, bpf_func=None, added=0)


def from_recording(recording: Recording, shape: str) -> Chain:
    """Build a shape's chain. Raise BadInput for code that no JIT makes, Unreplayable if it needs a kernel."""
    # Programs that were imported or found loaded are refused as such, whichever shape is asked for.
    shape = next((name for name in (IMPORTED, LOADED) if name in recording.shapes), shape)
    recorded = recording.shape(shape)
    _check_whole(recorded, f"the {shape} shape of {recording.name}", has_slots=shape not in ALTERNATIVES)
    builder = _Builder(recording, shape)
    routines = builder.routines()
    path = first_path(builder.filled, recorded.entry)
    links = builder.links(path.landing) if path else []
    landings = [link.landing for link in links]
    if path is None or any(to.label not in routines[to.routine].bodies[True].offsets for to in landings):
        raise BadInput(f"the calls of {recording.name} have nowhere to land", _RECORD_AGAIN)
    chain = Chain(
        kernel=recording.name,
        shape=shape,
        kind=path.kind,
        routines=routines,
        links=links,
        offsets=_TABLE if shape == JUMP_TABLE else _offsets(builder.listings, recording.name),
        maps={program: frozenset(maps) for program, maps in builder.maps.items()},
        retvals=recorded.retvals,
        packet=recorded.packet,
        context_given=any(recorded.context),
        notes=[
            *recorded.notes,
            *(
                f"{recording.name} returns through {name}, and replay by a plain ret."
                for name in builder.skipped
            ),
        ],
        depth_field=builder.context_field() if shape in ALTERNATIVES else None,
    )
    # Only an object has code that its packet does not reach.
    for routine in routines if shape != OBJECT else ():
        for op in (*routine.filled, *routine.empty):
            if op.refusal:
                raise refused(chain, routine, op)
    return chain


def _check_whole(shape: Shape, what: str, *, has_slots: bool) -> None:
    if not shape.empty:
        raise BadInput(
            f"{what} holds no return values, so a replay of it could not be proven right",
            "Replay a recording that `tcprof dump-jit KERNEL -o FILE` made by loading the programs itself.",
        )
    if not shape.depth:
        raise NoPath(
            f"cannot replay {what}: {shape.notes[-1] if shape.notes else 'its packet makes no tail call'}",
            "Check --entry, the slots and the packet. `tcprof audit` draws the calls.",
        )
    wanted = {shape.entry, *(slot.program for slot in shape.slots[: shape.depth])}
    most = min(len(shape.slots), CALL_LIMIT) if has_slots else CALL_LIMIT
    sizes = [
        {p.name: [(f.address, len(f.code)) for f in p.functions] for p in programs}
        for programs in (shape.filled, shape.empty)
    ]
    if shape.depth > most or sizes[0] != sizes[1] or not wanted <= sizes[0].keys():
        raise BadInput(f"{what} is corrupt: its programs, slots and return values disagree", _RECORD_AGAIN)
    if not all(0 <= slot.index < _INDEX_LIMIT for slot in shape.slots[: shape.depth]):
        raise Unreplayable(f"{what} uses a slot beyond replay's limit of {_INDEX_LIMIT}")
    if sum(size for functions in sizes[0].values() for _, size in functions) > _CODE_LIMIT:
        raise Unreplayable(f"{what} is over replay's limit of {_CODE_LIMIT >> 20} MiB of code")


def _offsets(listings: Sequence[Listing], name: str) -> Offsets | None:
    layouts = {
        (site.max_entries_offset, site.slots_offset, site.bpf_func_offset, site.landing_offset)
        for listing in listings
        for site in listing.sites
        if not site.kind.direct
    }
    if not layouts:
        return None
    bounds, slots, function, added = first = layouts.pop()
    if layouts or slots is None or not all(0 <= (value or 0) < _OFFSET_LIMIT for value in first):
        raise BadInput(f"the sites of {name} do not agree on how a prog array is laid out", _RECORD_AGAIN)
    return Offsets(bounds, slots, function, added)


class _Builder:
    def __init__(self, recording: Recording, shape: str) -> None:
        self.name = recording.name
        self.filled, self.empty = Image(recording, shape), Image(recording, shape, filled=False)
        recorded = self.filled.shape
        on_path = dict.fromkeys(
            [recorded.entry, *(slot.program for slot in recorded.slots[: recorded.depth])]
        )
        self.listings = list(itertools.chain.from_iterable(map(self.filled.functions, on_path)))
        self.indexes = {(listing.program, listing.index): n for n, listing in enumerate(self.listings)}
        self.thunk_indexes: dict[int, int] = {}
        self.thunks: list[Routine] = []
        self.skipped: set[str] = set()
        self.maps: dict[str, set[int]] = {listing.program: set() for listing in self.listings}

    def links(self, landing: int) -> list[Link]:
        shape = self.filled.shape
        if self.filled.name in ALTERNATIVES:
            starts = (Place(stage.function, stage.offset) for stage in stages(self.filled)[: shape.depth])
            return [Link("stages", index, place) for index, place in enumerate(starts)]
        slots = shape.slots[: shape.depth]
        return [Link(slot.map, slot.index, Place(self.indexes[slot.program, 0], landing)) for slot in slots]

    def context_field(self) -> int:
        """Return the offset of the first context field that the entry program reads."""
        read = (
            line.instruction.memory_displacement for line in self.listings[0].lines if line.structure_offset
        )
        if (offset := next(read, _OFFSET_LIMIT)) >= _OFFSET_LIMIT:
            raise BadInput(
                f"the {self.filled.name} shape of {self.name} does not read its mark", _RECORD_AGAIN
            )
        return offset

    def routines(self) -> list[Routine]:
        routines = []
        for index, filled in enumerate(self.listings):
            empty = self.empty.functions(filled.program)[filled.index]
            if filled.index_at != empty.index_at:
                raise BadInput(f"{filled.name} in {self.name} changes as its slots are filled", _RECORD_AGAIN)
            ops = self._function(filled, index), self._function(empty, index)
            routines.append(Routine(index, filled.name, filled.program, filled.index, filled.address, *ops))
        return routines + sorted(self.thunks, key=lambda thunk: thunk.index)

    def _function(self, listing: Listing, index: int) -> list[Op]:
        moved = {}
        for offset, code, address in _pointers(listing.lines):
            moved[offset] = code
            self.maps[listing.program].add(address)
        ops = self._ops(listing.lines, listing.name, index, placed=listing.address is not None)
        return [replace(op, code=moved[op.label]) if op.label in moved else op for op in ops]

    def _ops(self, lines: Sequence[Line], name: str, index: int, *, placed: bool) -> list[Op]:
        ops, offsets = [], {line.offset for line in lines}
        for line in lines:
            where = f"{name}+{line.offset:#x} in {self.name}"
            if not vetting.is_harmless(line):
                raise BadInput(f"{where} is `{text.text(line)}`, which no BPF JIT emits there", _RECORD_AGAIN)
            returns = line.role is Role.RETURN and line.instruction.is_jmp_near
            if returns and not self._can_run(line.instruction.near_branch_target):
                self.skipped.add(line.symbol or "a thunk that was not recorded")
                plain = new_op("ret", role=Role.RETURN)
                ops.append(replace(plain, label=line.offset, code=plain.code.ljust(len(line.code), TRAP)))
                continue
            target: Place | str | None = None
            if vetting.reads_kernel_data(line):
                target = f"uses a variable of the kernel's: `{text.text(line)}`"
            elif line.target_offset in offsets:
                target = Place(index, line.target_offset)
            elif line.target is not None:
                target = self._outside(line, where) if placed else "branches to code of unknown address"
            if isinstance(target, str):
                ops.append(Op(line.offset, line, TRAP * len(line.code), refusal=target))
            else:
                ops.append(Op(line.offset, line, line.code, target))
        return ops

    def _can_run(self, thunk: int) -> bool:
        """Return whether replay can run a return thunk. One that tracks call depth uses per-CPU data."""
        run = self.filled.thunks.run(thunk)
        return run is not None and not any(vetting.reads_kernel_data(line) for _, line in run)

    def _outside(self, branch: Line, where: str) -> Place | str:
        """Return where a branch out of its routine leads, or why replay cannot follow it."""
        address = branch.instruction.near_branch_target
        if place := self.filled.locate(address):
            program, function, offset = place
            if (program, function) not in self.indexes:
                return f"calls {program}, which is not on the packet's path"
            index = self.indexes[program, function]
            if offset not in self.listings[index].index_at:
                raise BadInput(f"{where} branches into the middle of an instruction", _RECORD_AGAIN)
            return Place(index, offset)
        name = self.filled.thunks.name(address) or f"at {address:#x}"
        if branch.does(Mnemonic.CALL) and branch.role is not Role.THUNK:
            return self._stand_in(address, name) if self.filled.name == HELPER else f"calls the helper {name}"
        return self._thunk(address) or f"jumps to the thunk {name}, whose code was not recorded"

    def _stand_in(self, address: int, name: str) -> Place:
        """Return a bare `ret` in place of the helper shape's helper, whose result is not used."""
        if address not in self.thunk_indexes:
            index = self.thunk_indexes[address] = len(self.listings) + len(self.thunk_indexes)
            ops = [new_op("ret", role=Role.THUNK), new_op(TRAP, role=Role.TRAP)]
            self.thunks.append(Routine(index, name, None, 0, address, ops, ops))
        routine = next(thunk for thunk in self.thunks if thunk.address == address)
        return Place(routine.index, routine.filled[0].label)

    def _thunk(self, address: int) -> Place | None:
        thunk = self.filled.thunks.at(address)
        if thunk is None:
            return None
        if address not in self.thunk_indexes:
            if len(self.thunk_indexes) > CALL_LIMIT:
                raise BadInput(f"{self.name} has more thunks than any kernel", _RECORD_AGAIN)
            index = self.thunk_indexes[address] = len(self.listings) + len(self.thunk_indexes)
            name = thunk.name or "thunk"
            lines = thunk.lines()
            for line in lines:
                if line.target is not None:
                    line.label, line.symbol = "<thunk>", self.filled.thunks.name(line.target)
            ops = [*self._ops(lines, name, index, placed=True), new_op(TRAP, role=Role.TRAP)]
            self.thunks.append(Routine(index, name, None, 0, address, ops, ops))
        return Place(self.thunk_indexes[address], 0)


def _pointers(lines: Sequence[Line]) -> Iterator[tuple[int, bytes, int]]:
    """For each kernel pointer, yield its instruction's offset, the code that moves it, and its new value."""
    high = MAP_WINDOW >> 32
    halves = []
    for line, following in itertools.pairwise(lines):
        if line.label not in ("<map>", "<address>") or line.immediate is None:
            continue
        if line.instruction.op1_kind == OpKind.IMMEDIATE64:
            code = line.code[:-4] + high.to_bytes(4, "little")
            yield line.offset, code, MAP_WINDOW | line.immediate & _LOW_HALF
        else:
            halves.append((line, (following.immediate or 0) & _LOW_HALF))
    # A blinded pointer is built from its high half and then its low half, each XORed with a mask.
    for (first, first_mask), (second, second_mask) in zip(halves[::2], halves[1::2], strict=False):
        code = first.code[:-4] + (high ^ first_mask).to_bytes(4, "little")
        yield first.offset, code, MAP_WINDOW | ((second.immediate or 0) ^ second_mask) & _LOW_HALF
