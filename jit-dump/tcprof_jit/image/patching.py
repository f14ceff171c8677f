"""The patch points of a site: the instructions that the kernel rewrites when the slot changes."""

from dataclasses import dataclass

from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import CallPath
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role


@dataclass(frozen=True)
class PatchPoint:
    """A patch point in both states. One is None for a loaded or imported program, which shows only one."""

    offset: int
    empty: Line | None
    filled: Line | None


def patch_points(image: Image, path: CallPath) -> list[PatchPoint]:
    sites = [path.site]
    if image.shape.empty and path.site in path.listing.sites:
        position = path.listing.sites.index(path.site)
        for filled in (True, False):
            other = Image(image.recording, image.name, filled=filled, lenient=True).functions(
                path.listing.program
            )
            sites += other[path.listing.index].sites[position : position + 1]
    by_kind = {site.kind: {line.offset: line for line in site.with_role(Role.PATCH)} for site in sites}
    empty, jumping = by_kind.get(Kind.DIRECT_NOP, {}), by_kind.get(Kind.DIRECT_JMP, {})
    return [PatchPoint(offset, empty.get(offset), jumping.get(offset)) for offset in sorted(empty | jumping)]
