"""Compares two recordings, shape by shape."""

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tcprof_core.documents.recording import ALTERNATIVES, HELPER, OWN_PROGRAMS, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.diff import calls, pairing, site_groups
from tcprof_jit.diff.align import Aligner, Cosmetic, Row, Status
from tcprof_jit.diff.side import DiffSide, side_of
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.path import CallPath, first_path, path_through, typical_program
from tcprof_jit.image.sites import Site
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role

_NAMED_THUNKS = {Kind.RETPOLINE_THUNK, Kind.ITS_THUNK}


@dataclass(frozen=True)
class FunctionDiff:
    a: Listing | None
    b: Listing | None
    rows: list[Row]

    @property
    def differs(self) -> bool:
        return any(row.differs for row in self.rows)

    def site_pairs(self) -> Iterator[tuple[Site | None, Site | None]]:
        """Pair the two functions' sites in order. This is part of the public API, through `diff_jit`."""
        return itertools.zip_longest(self.a.sites if self.a else (), self.b.sites if self.b else ())


@dataclass
class ShapeDiff:
    name: str
    a: DiffSide
    b: DiffSide
    #: None where the inputs do not say.
    same_bytecode: bool | None = None
    pairs: pairing.Pairs = ()
    notes: list[str] = field(default_factory=list)

    @cached_property
    def site_groups(self) -> list[site_groups.SiteGroup]:
        if not (self.a.image and self.b.image):
            return []
        return site_groups.groups(calls.pair(self.a.image, self.b.image, self.pairs), self.same_bytecode)

    @cached_property
    def path_rows(self) -> list[Row]:
        a, b = ([step.line for step in side.path.steps] if side.path else [] for side in (self.a, self.b))
        if not (a and b) and self.not_understood:
            return []
        rows = Aligner(self.same_bytecode).lines(a, b)
        if not (self.a.path and self.b.path) or (self.a.path.complete and self.b.path.complete):
            return rows
        # What one input does not show is no difference, so whole functions have the last word.
        changed = {line for f in self.functions for row in f.rows if row.differs for line in (row.a, row.b)}
        return [settled for row in rows for settled in _confirmed(row, changed)]

    @cached_property
    def functions(self) -> list[FunctionDiff]:
        return list(_function_diffs(self.a.image, self.b.image, self.pairs, self.same_bytecode))

    @property
    def not_understood(self) -> bool:
        return bool(self.a.not_understood or self.b.not_understood)

    @property
    def unseen(self) -> bool:
        """Whether some site is in a program that a side did not load."""
        return calls.unseen(self.a.not_loaded + self.b.not_loaded) > 0

    @property
    def identical(self) -> bool:
        """Whether no site is unseen, and all that was seen is alike."""
        return self.alike and not self.unseen

    @cached_property
    def alike(self) -> bool:
        """Whether every function, and every thunk on the path, does the same work."""
        if self.a.rejected is not None or self.b.rejected is not None:
            return self.a.rejected is not None and self.b.rejected is not None
        if any(row.differs for row in self.path_rows):
            return False
        return not any(function.differs for function in self.functions)

    @property
    def state(self) -> str:
        rejecting = [letter for letter, side in (("A", self.a), ("B", self.b)) if side.rejected is not None]
        if rejecting:
            return f"rejected by {' and '.join(rejecting)}"
        if self.alike:
            return "unchanged in what loaded" if self.unseen else "identical"
        return "changed"

    @property
    def cosmetic(self) -> list[Cosmetic]:
        rows = self.path_rows + ([row for f in self.functions for row in f.rows] if self.alike else [])
        return sorted({row.cosmetic for row in rows if row.cosmetic})


def _confirmed(row: Row, changed: Container[Line | None]) -> list[Row]:
    lines = [line for line in (row.a, row.b) if line]
    two_thunks = [line.role for line in lines] == [Role.THUNK] * 2
    if not row.differs or two_thunks or any(line in changed for line in lines):
        return [row]
    halves = Row(row.a, None, Status.UNKNOWN), Row(None, row.b, Status.UNKNOWN)
    return [half for half in halves if half.a or half.b]


@dataclass(frozen=True)
class Diff:
    a: Recording
    b: Recording
    shapes: dict[str, ShapeDiff]
    notes: list[str]

    @property
    def identical(self) -> bool:
        """Whether the tail-call shapes are identical. Alternatives count only if there is nothing else."""
        calls = [shape for name, shape in self.shapes.items() if name not in ALTERNATIVES]
        return all(shape.identical for shape in calls or self.shapes.values())


def diff(a: Recording, b: Recording, *, shape: str | None = None, site: int | None = None) -> Diff:
    """Compare every shape that both recordings hold.

    A side that holds only the user's programs is set against `shape` of the other, or the closest one.
    `site` picks the site whose path is shown, counted from 1 in the order of `Image.sites` on side A.
    """
    held_a, held_b = [*a.shapes, *a.rejected], [*b.shapes, *b.rejected]
    common = [name for name in held_a if name in held_b]
    if common:
        names = {name: (name, name) for name in common}
        left_out = [name for name in held_a + held_b if name not in (*common, HELPER, *ALTERNATIVES)]
    else:
        pair = pairing.counterpart(a, b, shape), pairing.counterpart(b, a, shape)
        names, left_out = {pair[1] if pair[0] in OWN_PROGRAMS else pair[0]: pair}, []
    if shape and shape not in names:
        raise BadInput(
            f"{a.name} and {b.name} do not both hold the {shape} shape", f"Both hold: {', '.join(names)}."
        )
    shown = shape or next(iter(names))
    shapes = {
        name: _shape_diff(name, a, b, *pair, site if name == shown else None) for name, pair in names.items()
    }
    notes = (
        [f"Only one side holds these shapes, so they are left out: {', '.join(left_out)}."]
        if left_out
        else []
    )
    notes += [f"{side.name}: {side.reconstructed}" for side in (a, b) if side.reconstructed]
    return Diff(a, b, shapes, notes)


def _shape_diff(
    name: str, a: Recording, b: Recording, shape_a: str, shape_b: str, site: int | None
) -> ShapeDiff:
    if shape_a in a.rejected or shape_b in b.rejected:
        return ShapeDiff(name, side_of(a, shape_a), side_of(b, shape_b))
    left, right = Image(a, shape_a, lenient=True), Image(b, shape_b, lenient=True)
    notes = []
    # Like is compared with like: a dump of a program whose slots were empty, with the same state.
    if _only_empty_sites(left) and right.shape.empty:
        right = Image(b, shape_b, filled=False, lenient=True)
        notes.append(f"The slots of {a.name} were empty, so {b.name} is shown with empty slots too.")
    elif _only_empty_sites(right) and left.shape.empty:
        left = Image(a, shape_a, filled=False, lenient=True)
        notes.append(f"The slots of {b.name} were empty, so {a.name} is shown with empty slots too.")
    pairs = pairing.pair_programs(left, right)
    same_bytecode = pairing.same_bytecode(left, right, pairs)
    path_a, path_b = _paths(left, right, pairs, site)
    result = ShapeDiff(name, DiffSide(left, path_a), DiffSide(right, path_b), same_bytecode, pairs, notes)
    notes += _notes(result, a.name, b.name)
    return result


def _only_empty_sites(image: Image) -> bool:
    if image.shape.empty:
        return False
    kinds = {site.kind for _, site in image.sites()}
    return Kind.DIRECT_NOP in kinds and Kind.DIRECT_JMP not in kinds


def _function_diffs(
    a: Image | None, b: Image | None, pairs: pairing.Pairs, same_bytecode: bool | None
) -> Iterator[FunctionDiff]:
    aligner = Aligner(same_bytecode)
    for name_a, name_b in pairs:
        left = a.functions(name_a) if a and name_a else []
        right = b.functions(name_b) if b and name_b else []
        for x, y in itertools.zip_longest(left, right):
            if x and y:
                yield FunctionDiff(x, y, aligner.functions(x, y))
            elif x:
                yield FunctionDiff(x, None, [Row(line, None, Status.REMOVED) for line in x.lines])
            else:
                yield FunctionDiff(None, y, [Row(None, line, Status.ADDED) for line in y.lines])


def _paths(
    a: Image, b: Image, pairs: pairing.Pairs, site: int | None
) -> tuple[CallPath | None, CallPath | None]:
    """Return both paths through the chosen site, else one whose kind changed, else one that is in use."""
    if site is None and a.name in ALTERNATIVES and b.name in ALTERNATIVES:
        return first_path(a), first_path(b)
    typical = typical_program(a)
    # The links of the reference chain are all alike, and decoding them all would double the main job's time.
    if site is None and a.name == b.name and a.name not in OWN_PROGRAMS and typical in b.programs:
        return first_path(a, typical), first_path(b, typical)
    candidates = calls.pair(a, b, pairs)
    if site is not None and not 1 <= site <= len(candidates):
        raise BadInput(f"there is no site {site}", f"Choose one from 1 to {len(candidates)}.")
    if not candidates:
        return None, None

    def interest(pair: calls.CallPair) -> tuple[bool, ...]:
        left, right = pair
        if not (left and right):
            # A site that came or went is news, unless its program is merely absent from one side.
            program = next(call.listing.program for call in pair if call)
            return a.name == b.name and program in a.programs and program in b.programs, False
        changed = of_another_kind(left.site, right.site)
        return changed, True, *calls.interest(a, left), left.listing.program == typical

    left, right = candidates[site - 1] if site else max(candidates, key=interest)
    return (
        path_through(a, left.listing, left.site) if left else None,
        path_through(b, right.listing, right.site) if right else None,
    )


def of_another_kind(a: Site | None, b: Site | None) -> bool:
    """Return whether two sites differ in kind. A thunk without a name may be any thunk."""
    if not (a and b):
        return True
    kinds = {a.kind, b.kind}
    return len(kinds) > 1 and not (Kind.UNKNOWN_THUNK in kinds and kinds & _NAMED_THUNKS)


def _notes(shape: ShapeDiff, name_a: str, name_b: str) -> Iterator[str]:
    if shape.same_bytecode is False and shape.alike:
        yield "The two sides ran different bytecode. Addresses are not compared, so it may differ in those."
    elif shape.same_bytecode is False:
        yield "The two sides ran different bytecode, so a difference may not be the JIT's doing."
    elif shape.same_bytecode is None:
        yield (
            "The inputs do not show whether the two sides ran the same bytecode. "
            "A change of helper, map or context field alone would not show."
        )
    for name, side in ((name_a, shape.a), (name_b, shape.b)):
        if side.not_loaded:
            reasons = ". ".join(calls.not_loaded_reasons(side.not_loaded))
            yield f"On {name}, {calls.not_loaded_summary(side.not_loaded)}. {reasons}"
    if any(side.path and side.path.kind is Kind.UNKNOWN_THUNK for side in (shape.a, shape.b)):
        yield "A thunk that an input does not name is not compared, and may be of any kind."
    a, b = shape.a.caveats, shape.b.caveats
    yield from (f"Both sides: {note}" for note in a if note in b)
    for name, own, other in ((name_a, a, b), (name_b, b, a)):
        yield from (f"{name}: {note}" for note in own if note not in other)
