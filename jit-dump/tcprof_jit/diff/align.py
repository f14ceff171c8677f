"""Lines up two runs of instructions, and says how each pair differs."""

import difflib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from iced_x86 import Mnemonic, Register

from tcprof_jit.image.listing import Listing
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Role

#: difflib pairs up as a reader would, but takes cubic time on repetitive code. Longer runs get an LCS.
_SHORT = 100
#: An LCS is quadratic, so it takes a window at a time. An insertion of up to half a window is bridged.
_WINDOW = 8192


class Status(StrEnum):
    SAME = "same"
    COSMETIC = "cosmetic"
    CHANGED = "changed"
    REMOVED = "removed"
    ADDED = "added"
    #: On one side's path, in a stretch that the other side's input does not show.
    UNKNOWN = "unknown"


_ALIKE = frozenset((Status.SAME, Status.COSMETIC, Status.UNKNOWN))
_BODY = frozenset(role for role in Role if role.part == "body")


class Cosmetic(StrEnum):
    """Differences that come from the build, the CPU model or the address, and not from the JIT's choices."""

    NOP = "nop encodings"
    OFFSET = "structure offsets"
    ENCODING = "instruction encodings"
    PADDING = "int3 padding"
    ITS_RETURN = "returns that need the ITS thunk at one address only"


@dataclass(slots=True)
class Row:
    a: Line | None
    b: Line | None
    status: Status
    cosmetic: Cosmetic | None = None

    @property
    def differs(self) -> bool:
        return self.status not in _ALIKE

    @property
    def is_shared_body(self) -> bool:
        """Whether it is the program's own code, on both sides alike."""
        return bool(self.a and self.b and self.status in _ALIKE and self.a.role in _BODY)


class Aligner:
    """Pairs up instructions. `same_bytecode` says whether both sides ran the same, or is None if unknown."""

    def __init__(self, same_bytecode: bool | None) -> None:
        self._same_bytecode = same_bytecode
        # A large image repeats few instructions many times, and formatting one is slow.
        self._known: dict[Hashable, tuple[str, str]] = {}

    def lines(self, a: Sequence[Line], b: Sequence[Line]) -> list[Row]:
        keys_a, keys_b = self._keys(a), self._keys(b)
        rows: list[Row] = []
        for equal, from_a, from_b in _blocks(keys_a, keys_b):
            left, right = a[from_a], b[from_b]
            rows += map(_compare, left, right) if equal else _excusing_its(_unmatched(left, right))
        return rows

    def functions(self, a: Listing, b: Listing) -> list[Row]:
        """Align two whole functions, a piece at a time between sites, so that the time stays linear."""
        pieces = itertools.zip_longest(_pieces(a), _pieces(b), fillvalue=())
        rows = [row for left, right in pieces for row in self.lines(left, right)]
        targets = {line.target_offset for line in a.lines if line.label == "<local>"}
        partner = {row.a.offset: row.b.offset for row in rows if row.a and row.b and row.a.offset in targets}
        for row in rows:
            if row.a and row.b and row.a.label == "<local>" == row.b.label:
                expected = partner.get(row.a.target_offset or 0)
                if expected is not None and expected != row.b.target_offset:
                    row.status, row.cosmetic = Status.CHANGED, None
        return rows

    def _keys(self, lines: Sequence[Line]) -> list[tuple[str, str]]:
        keys = []
        for line in lines:
            traits = line.code, line.role, line.label, line.structure_offset, line.may_be_address
            if (key := self._known.get(traits)) is None:
                key = self._key(line)
                # A branch without a label shows its target, which depends on where it is.
                if len(self._known) < _WINDOW and (line.label or line.target is None):
                    self._known[traits] = key
            keys.append(key)
        return keys

    def _key(self, line: Line) -> tuple[str, str]:
        if line.role is Role.THUNK and line.target is not None:
            # The same sequence may be inline, in one thunk, or spread over two.
            return line.role, str(line.instruction.mnemonic)
        in_body = line.role.part == "body"
        if not in_body:
            masked = line.structure_offset
        elif self._same_bytecode:
            # The same bytecode has the same offsets, except those that the kernel filled in.
            masked = line.has_memory() and line.instruction.memory_base != Register.RBP
        else:
            masked = line.structure_offset and self._same_bytecode is None
        key = text.key(line, mask_displacement=masked, mask_address=bool(self._same_bytecode))
        return "body" if in_body else line.role, key


def _pieces(listing: Listing) -> Iterator[Sequence[Line]]:
    edges = [0, listing.prologue_end]
    for site in listing.sites:
        start = listing.index_at[site.offset]
        edges += [start, start + len(site.lines)]
    return (listing.lines[a:b] for a, b in itertools.pairwise([*edges, len(listing.lines)]))


def _blocks(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[bool, slice, slice]]:
    """Split two sequences into runs, and yield whether each is equal, with its slice of either side."""
    i = j = 0
    while i < len(a) and j < len(b):
        same, most = 0, min(len(a) - i, len(b) - j)
        while same < most and a[i + same] == b[j + same]:
            same += 1
        if same:
            yield True, slice(i, i + same), slice(j, j + same)
        i, j = i + same, j + same
        is_last = max(len(a) - i, len(b) - j) <= _WINDOW
        start_a, start_b = i, j
        for x, y, size in _matches(a[i : i + _WINDOW], b[j : j + _WINDOW]):
            x, y = start_a + x, start_b + y
            if (x, y) != (i, j):
                yield False, slice(i, x), slice(j, y)
            if size:
                yield True, slice(x, x + size), slice(y, y + size)
            i, j = x + size, y + size
            # What is matched near a window's end may have a better match beyond it.
            if not is_last and max(i - start_a, j - start_b) >= _WINDOW // 2:
                break
    if i < len(a) or j < len(b):
        yield False, slice(i, len(a)), slice(j, len(b))


def _matches(a: Sequence[Hashable], b: Sequence[Hashable]) -> Sequence[tuple[int, int, int]]:
    """Return each equal run's start on either side, and its length. An empty run marks the end."""
    if set(a).isdisjoint(b):
        return [(len(a), len(b), 0)]
    if max(len(a), len(b)) <= _SHORT:
        return difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    from rapidfuzz.distance import Indel  # Slow to import, and most diffs never get here.

    numbers: dict[Hashable, int] = {}
    left, right = ([numbers.setdefault(key, len(numbers)) for key in side] for side in (a, b))
    return [(block.a, block.b, block.size) for block in Indel.editops(left, right).as_matching_blocks()]


def _compare(a: Line, b: Line) -> Row:
    """Say how two instructions with the same key differ, if they do."""
    named = a.symbol and b.symbol and a.role is not Role.PATCH
    # A subprogram is named after its program, which may be called anything.
    if named and a.symbol.rpartition(".sub")[2] != b.symbol.rpartition(".sub")[2]:
        return Row(a, b, Status.CHANGED)
    if a.code == b.code or ((a.label or a.may_be_address or a.names_address) and len(a.code) == len(b.code)):
        return Row(a, b, Status.SAME)
    if a.does(Mnemonic.NOP):
        return Row(a, b, Status.COSMETIC, Cosmetic.NOP)
    moved = a.instruction.memory_displacement != b.instruction.memory_displacement and a.has_memory()
    return Row(a, b, Status.COSMETIC, Cosmetic.OFFSET if moved else Cosmetic.ENCODING)


def _unmatched(a: Sequence[Line], b: Sequence[Line]) -> Iterator[Row]:
    """Pair up instructions that have the same role and, where possible, the same operation."""
    for equal, from_a, from_b in _blocks(_operations(a), _operations(b)):
        left, right = a[from_a], b[from_b]
        if equal:
            yield from (Row(x, y, Status.CHANGED) for x, y in zip(left, right, strict=True))
            continue
        for same_role, part_a, part_b in _blocks([x.role for x in left], [y.role for y in right]):
            if same_role:
                yield from (
                    Row(x, y, Status.CHANGED) for x, y in zip(left[part_a], right[part_b], strict=True)
                )
            else:
                yield from (_alone(x, None, Status.REMOVED) for x in left[part_a])
                yield from (_alone(None, y, Status.ADDED) for y in right[part_b])


def _excusing_its(rows: Iterable[Row]) -> Iterator[Row]:
    """Make cosmetic each pair of returns that differ by address alone, and the thunk that one goes on to."""
    excused = False
    for row in rows:
        lines = [line for line in (row.a, row.b) if line]
        in_thunk = excused and [line.role for line in lines] == [Role.THUNK]
        excused = [line.follows_address for line in lines] == [True, True]
        yield Row(row.a, row.b, Status.COSMETIC, Cosmetic.ITS_RETURN) if excused or in_thunk else row


def _operations(lines: Sequence[Line]) -> list[tuple[Role, int]]:
    return [(line.role, line.instruction.mnemonic) for line in lines]


def _alone(a: Line | None, b: Line | None, status: Status) -> Row:
    line = a or b
    if line and line.does(Mnemonic.INT3):
        return Row(a, b, Status.COSMETIC, Cosmetic.PADDING)
    return Row(a, b, status)
