"""Each tail-call site of the user's programs: its source, its kind, where it leads, and why."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import msgspec

from tcprof_bpf.bytecode import instructions
from tcprof_bpf.bytecode.arguments import TailCall, tail_calls
from tcprof_bpf.objects.debug_data.sources import SourceFile
from tcprof_bpf.objects.debug_data.sources import parse as parse_sources
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.recording import NotLoaded, Origin, Slot, SourceFrame, SourceLine
from tcprof_core.errors import CannotMeasure
from tcprof_core.estimates import Estimate
from tcprof_core.saved import Document
from tcprof_jit.diff import calls
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.sites import Site
from tcprof_jit.record import reasons, recorder
from tcprof_jit.record.reasons import IndirectReason
from tcprof_kernels.machine import Machine

_TIMEOUT_S = 600


class Target(msgspec.Struct, frozen=True):
    """Where a site can lead."""

    map: str
    #: None where any slot of the map may be used, or, at a direct site, where only the verifier knows which.
    index: int | None
    #: None for an empty slot, or for any slot.
    program: str | None


class AuditedSite(msgspec.Struct, kw_only=True):
    program: str
    #: The program itself, or one of its subprograms.
    function: str
    in_subprogram: bool
    #: Its place in the program's JIT image, as `dump-jit` gives it, and in its translated bytecode.
    offset: int
    instruction: int
    source: SourceLine | None
    kind: str
    direct: bool
    targets: list[Target]
    #: Why an indirect site is likely to be so.
    reasons: list[IndirectReason]
    #: The shape of the reference chain that is most like it, and what a call of that costs by replay.
    shape: str
    empty_chain_ns: Estimate | None = None
    #: The inlined functions that it lies in, innermost first, where the object has DWARF.
    frames: list[SourceFrame] = []
    #: The calls that the compiler merged into it, where the debug data shows them.
    merged: list[SourceLine] = []
    #: Whether it is indirect, and `--allow-indirect` names it.
    allowed: bool = False


class TimeShare(msgspec.Struct, frozen=True):
    """A program's part of its chain's time, with its subprograms and helpers."""

    program: str
    samples: int
    share: float
    ns_per_run: float | None


class Audit(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-audit"

    #: The object's path, or the option that chose a loaded program.
    subject: str
    kernel: str
    machine: KernelFacts
    #: The programs from the entry outwards, and then those that it cannot reach.
    programs: list[str]
    slots: list[Slot]
    sites: list[AuditedSite]
    #: The CPU that `empty_chain_ns` was timed on.
    replay_cpu: str = ""
    replay_cpu_name: str = ""
    time: list[TimeShare] = []
    warnings: list[str] = []
    not_loaded: list[NotLoaded] = []

    @property
    def unseen(self) -> int:
        """The number of sites in programs that did not load."""
        return calls.unseen(self.not_loaded)

    def allow(self, patterns: Sequence[str]) -> None:
        """Mark the indirect sites that the user knows of."""
        allowed = calls.Allowed(patterns)
        for site in self.indirect:
            known = Origin(
                function=site.function, source=site.source, frames=(*site.frames,), merged=(*site.merged,)
            )
            # A site that may use several arrays is known only if each of them is.
            arrays = {target.map.partition("#")[0] for target in site.targets} or {""}
            covered = [allowed.covers(site.program, msgspec.structs.replace(known, map=m)) for m in arrays]
            site.allowed = all(covered)
        self.warnings += allowed.warnings()

    @property
    def indirect(self) -> list[AuditedSite]:
        return [site for site in self.sites if not site.direct]

    @property
    def reachable(self) -> list[str]:
        """The entry program and those that it can lead to. A prog array may also hold other chains'."""
        sites: dict[str, list[AuditedSite]] = {name: [] for name in self.programs}
        for site in self.sites:
            sites[site.program].append(site)
        return _order(self.programs[:1], sites, self.slots)


def loaded_sources(machine: Machine, image: Image) -> dict[str, SourceFile]:
    """Read the source lines of programs that are already loaded on the machine."""
    script = [requests.DumpSourceOf(program.id or 0, name) for name, program in image.programs.items()]
    return parse_sources(runner.execute(machine, script, timeout=_TIMEOUT_S))


def audit(
    subject: str,
    image: Image,
    sources: Mapping[str, SourceFile],
    *,
    has_direct_calls: bool,
    wanted: Sequence[Slot] = (),
) -> Audit:
    """Audit every site. `has_direct_calls` says whether this kernel's reference chain has direct sites.

    The `wanted` slots may include those that stayed empty because their program did not load.
    """
    facts = image.recording.kernel
    hardened = facts.sysctls.get("net.core.bpf_jit_harden") == "2"
    kernel = reasons.KernelTraits(has_direct_calls, hardened)
    filled = {(slot.map, slot.index): slot.program for slot in (*wanted, *image.shape.slots)}
    sites = {name: list(_sites(image, name, sources[name], filled, kernel)) for name in image.programs}
    order = _order([image.shape.entry, *sites], sites, image.shape.slots)
    return Audit(
        subject=subject,
        kernel=image.recording.name,
        machine=facts,
        programs=order,
        slots=sorted(image.shape.slots, key=lambda slot: (slot.map, slot.index)),
        sites=[site for name in order for site in sites[name]],
        not_loaded=image.shape.not_loaded,
    )


def _sites(
    image: Image,
    name: str,
    source: SourceFile,
    filled: Mapping[tuple[str, int], str],
    kernel: reasons.KernelTraits,
) -> Iterator[AuditedSite]:
    code = instructions.decode(image.programs[name].xlated)
    located_sites, arguments = calls.of_program(image, name), tail_calls(code)
    if len(arguments) != len(located_sites):
        raise CannotMeasure(
            f"{name} has {len(located_sites)} sites in its JIT image, and {len(arguments)} tail calls "
            "in the bytecode that the kernel shows",
            "Run `sysctl kernel.kptr_restrict=1` there, and use root or CAP_SYSLOG.",
        )
    blinded = instructions.is_blinded(code)
    garbled = recorder.has_garbled_lines(image.programs[name], image.recording.kernel)
    for call, located in zip(arguments, located_sites, strict=True):
        listing, site, origin = located.listing, located.site, located.origin
        function = origin.function or source.function_at(call.offset)[1]
        why = [] if site.kind.direct else reasons.find(call, source, kernel, blinded=blinded)
        yield AuditedSite(
            program=name,
            function=(function if listing.index else "") or listing.name,
            in_subprogram=listing.index > 0,
            offset=listing.image_offset + site.offset,
            instruction=call.offset,
            source=origin.source or (None if garbled else source.line_at(call.offset)),
            frames=list(origin.frames),
            merged=list(origin.merged),
            kind=site.kind.value,
            direct=site.kind.direct,
            targets=_targets(call, source, filled, located.target, direct=site.kind.direct),
            reasons=why,
            shape=_shape(listing, site),
        )


def _shape(listing: Listing, site: Site) -> str:
    if not site.kind.direct:
        return "indirect"
    return "subprog" if listing.index else "direct"


def _targets(
    call: TailCall,
    source: SourceFile,
    filled: Mapping[tuple[str, int], str],
    jumps_to: str | None,
    *,
    direct: bool,
) -> list[Target]:
    ids = sorted(source.arrays.keys() & call.maps or source.arrays)
    maps = [source.arrays[map_id].name for map_id in ids]
    keys = sorted({key & 0xFFFFFFFF for key in call.keys})
    if direct and len(keys) != 1:
        # The verifier knew more, as it does of read-only data. The jump shows which program it chose.
        holding = [
            Target(*slot, name) for slot, name in filled.items() if name == jumps_to and slot[0] in maps
        ]
        return holding if len(holding) == 1 else [Target(name, None, jumps_to) for name in maps]
    if not keys:
        return [Target(name, None, None) for name in maps]
    return [Target(name, key, filled.get((name, key))) for name in maps for key in keys]


def _order(
    roots: Iterable[str], sites: Mapping[str, Sequence[AuditedSite]], slots: Sequence[Slot]
) -> list[str]:
    unvisited: dict[str, list[str]] = {}
    for slot in sorted(slots, key=lambda slot: slot.index):
        unvisited.setdefault(slot.map, []).append(slot.program)
    order: dict[str, None] = {}
    for root in roots:
        queue = deque([root])
        while queue:
            if (name := queue.popleft()) in order or name not in sites:
                continue
            order[name] = None
            for site in sites[name]:
                for target in site.targets:
                    if target.program:
                        queue.append(target.program)
                    elif target.index is None and not site.direct:
                        queue += unvisited.pop(target.map, [])
    return list(order)
