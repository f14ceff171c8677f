"""The sites of a user's programs as the calls in their source: named, ranked, and paired across images."""

import itertools
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import msgspec

from tcprof_core.documents.recording import NotLoaded, Origin, SourceFrame, SourceLine
from tcprof_jit.diff.pairing import Pairs
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.sites import Site
from tcprof_jit.x86.roles import Kind


class LocatedSite(msgspec.Struct, frozen=True, eq=False):
    listing: Listing
    site: Site
    origin: Origin
    #: Its position among its program's sites, from 1.
    number: int
    #: The program that a direct site jumps to.
    target: str | None

    @property
    def place(self) -> str:
        lines = [self.origin.source] if self.origin.source else self.origin.merged
        return " and ".join(line.place if line.exact else f"after {line.place}" for line in lines)

    @property
    def name(self) -> str:
        """The site's name for people, such as "lb.c:42 in ingress"."""
        return f"{self.place or f'call {self.number}'} in {self.listing.program}"

    @property
    def slot(self) -> str:
        key = "?" if self.origin.key is None else self.origin.key
        return f"{self.origin.map}[{key}]" if self.origin.map else ""


CallPair = tuple[LocatedSite | None, LocatedSite | None]


def of_program(image: Image, program: str | None) -> list[LocatedSite]:
    if program is None:
        return []
    sites = [(listing, site) for listing in image.functions(program) for site in listing.sites]
    origins = image.programs[program].origins
    if len(origins) != len(sites):
        origins = [Origin()] * len(sites)
    return [
        LocatedSite(listing, site, origin, number, jump_target(image, site))
        for number, ((listing, site), origin) in enumerate(zip(sites, origins, strict=True), 1)
    ]


def of_image(image: Image) -> list[LocatedSite]:
    return [call for program in image.programs for call in of_program(image, program)]


def jump_target(image: Image, site: Site) -> str | None:
    place = image.locate(site.transfer.target) if site.kind.direct else None
    return place[0] if place else None


def interest(image: Image, call: LocatedSite) -> tuple[bool, bool, bool]:
    """Rank a site: highest if it leads along the packet's path, and lowest if its slot is empty."""
    shape = image.shape
    path = shape.path or [shape.entry, *(slot.program for slot in shape.slots[: shape.depth])]
    following = [to for at, to in itertools.pairwise(path) if at == call.listing.program]
    direct = call.site.kind.direct
    return call.target in following, bool(following) and not direct, call.site.kind is not Kind.DIRECT_NOP


def pair(a: Image, b: Image, programs: Pairs) -> list[CallPair]:
    """Pair every site of both sides with its counterpart, if it has one. Those of `a` keep their order."""
    paired: list[CallPair] = []
    same_object = a.shape.bytecode_sha256 == b.shape.bytecode_sha256
    for x, y in programs:
        left, right = of_program(a, x), of_program(b, y)
        # Without origins there is only their order to go by, and matching is quadratic.
        if (same_object and len(left) == len(right)) or {call.origin for call in left + right} == {Origin()}:
            paired += itertools.zip_longest(left, right)
            continue
        partners = _partners(left, right)
        paired += [(call, partners.get(call)) for call in left]
        paired += [(None, call) for call in right if call not in partners.values()]
    return paired


def _partners(left: list[LocatedSite], right: list[LocatedSite]) -> dict[LocatedSite, LocatedSite]:
    """Match the sites of two programs: first the best match in source order, then calls that only moved.

    A site's kind plays no part, or one that turned indirect could pass for another that always was.
    """
    if all(call.origin.frames for call in left + right):
        left, right = sorted(left, key=_source_order), sorted(right, key=_source_order)
    best = [[0] * (len(right) + 1) for _ in range(len(left) + 1)]
    for i, j in itertools.product(reversed(range(len(left))), reversed(range(len(right)))):
        together = _likeness(left[i].origin, right[j].origin) + best[i + 1][j + 1]
        best[i][j] = max(together, best[i + 1][j], best[i][j + 1])
    partners: dict[LocatedSite, LocatedSite] = {}
    i = j = 0
    while i < len(left) and j < len(right):
        if best[i][j] == _likeness(left[i].origin, right[j].origin) + best[i + 1][j + 1]:
            partners[left[i]] = right[j]
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            i += 1
        else:
            j += 1
    for one, other in itertools.product(left, right):
        moved = one.origin.source and _traits(one.origin) == _traits(other.origin)
        if moved and one not in partners and other not in partners.values():
            partners[one] = other
    return partners


def _source_order(call: LocatedSite) -> tuple[str, list[int]]:
    merged = [line.line for line in call.origin.merged[:1]]
    lines = [frame.line or sum(merged) for frame in reversed(call.origin.frames)]
    return call.origin.function if call.listing.index else "", lines


def _traits(origin: Origin) -> tuple[object, ...]:
    """Return the traits of a call that an edit elsewhere in the source leaves alone."""
    functions = [frame.function for frame in origin.frames]
    return origin.key, origin.map, functions, origin.source and origin.source.text


def _likeness(a: Origin, b: Origin) -> int:
    """Score a match. Two calls that only keep their order outweigh one that has the same constant key."""
    traits = zip((8, 2, 2, 1), _traits(a), _traits(b), strict=True)
    same_lines = 4 if a.frames and a.frames == b.frames else 0
    return 7 + same_lines + sum(weight for weight, x, y in traits if x == y and x not in (None, "", []))


class Allowed:
    """The indirect calls that the user knows of: patterns, as the shell writes them, for `names`."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._used = dict.fromkeys((pattern.strip() for pattern in patterns), False)

    def covers(self, program: str, origin: Origin) -> bool:
        known = names(program, origin)
        matching = [pattern for pattern in self._used if any(fnmatchcase(name, pattern) for name in known)]
        self._used |= dict.fromkeys(matching, True)
        return bool(matching)

    def warnings(self) -> list[str]:
        return [
            f"--allow-indirect {pattern} matches no indirect site. "
            "It takes a prog array, a program, a function or FILE:LINE."
            for pattern, used in self._used.items()
            if not used
        ]


def names(program: str, origin: Origin) -> set[str]:
    """Return a site's program and prog array, and each function and line that it is inlined through."""
    known = {program, origin.function, origin.map, *(frame.function for frame in origin.frames)}
    lines: list[SourceFrame | SourceLine | None] = [*origin.frames, *origin.merged, origin.source]
    for line in filter(None, lines):
        known |= {f"{line.file}:{line.line}", f"{PurePosixPath(line.file).name}:{line.line}"}
    return known - {""}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def unseen(missing: Iterable[NotLoaded]) -> int:
    return sum(program.sites for program in missing)


def not_loaded_summary(missing: Sequence[NotLoaded]) -> str:
    """Sum up what did not load, as in "2 programs did not load, so 5 sites are unseen"."""
    sites = unseen(missing)
    rest = f"so {counted(sites, 'site')} {'is' if sites == 1 else 'are'} unseen" if sites else "with no site"
    return f"{counted(len(missing), 'program')} did not load, {rest}"


def not_loaded_reasons(missing: Iterable[NotLoaded]) -> list[str]:
    """Return a line for each reason why programs did not load, which names those programs."""
    programs: dict[str, list[str]] = {}
    for absent in sorted(missing, key=lambda absent: not absent.sites):
        label = f"{absent.program} ({counted(absent.sites, 'tail call')})"
        programs.setdefault(absent.reason, []).append(label)
    return [f"{', '.join(named)}: {reason}" for reason, named in programs.items()]
