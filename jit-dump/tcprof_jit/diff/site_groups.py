"""The sites of a diff, grouped by how they changed."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tcprof_jit.diff.align import Aligner
from tcprof_jit.diff.calls import CallPair, LocatedSite, counted
from tcprof_jit.x86.roles import Role


@dataclass(frozen=True)
class Change:
    #: The kind on each side, or "none" where it has no such site.
    a: str
    b: str
    #: The parts of the site's own code that differ, and by how many instructions that code grew.
    roles: tuple[Role, ...] = ()
    growth: int = 0

    def __str__(self) -> str:
        if "none" in (self.a, self.b):
            return f"{self.b}, only in B" if self.a == "none" else f"{self.a}, only in A"
        kind = self.a if self.a == self.b else f"{self.a} -> {self.b}"
        if not self.roles:
            return f"{kind}, the same code" if self.a == self.b else kind
        size = f"{counted(abs(self.growth), 'instruction')} {'longer' if self.growth > 0 else 'shorter'}, "
        return f"{kind}, {size if self.growth else ''}differs in {', '.join(self.roles)}"


class SiteGroup(msgspec.Struct, frozen=True):
    change: Change
    #: The sites, by the number that `--site` takes. Each is as side A has it, if A does.
    calls: dict[int, LocatedSite]


def groups(pairs: Sequence[CallPair], same_bytecode: bool | None) -> list[SiteGroup]:
    """Group the sites by how they changed. Changes of kind come first, and then the largest groups."""
    aligner = Aligner(same_bytecode)
    sites: dict[Change, dict[int, LocatedSite]] = {}
    for number, (a, b) in enumerate(pairs, 1):
        if call := a or b:
            sites.setdefault(_change(a, b, aligner), {})[number] = call
    order = sorted(sites, key=lambda change: (change.a == change.b, not change.roles, -len(sites[change])))
    return [SiteGroup(change, sites[change]) for change in order]


def _change(a: LocatedSite | None, b: LocatedSite | None, aligner: Aligner) -> Change:
    if not (a and b):
        return Change(a.site.kind if a else "none", b.site.kind if b else "none")
    left, right = ([line for line in call.site.lines if line.role is not Role.TRAP] for call in (a, b))
    rows = (row for row in aligner.lines(left, right) if row.differs)
    roles = {line.role for row in rows for line in (row.a, row.b) if line}
    return Change(a.site.kind, b.site.kind, tuple(sorted(roles)), len(right) - len(left))
