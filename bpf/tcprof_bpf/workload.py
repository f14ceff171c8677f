"""A workload asks a kernel to load objects with some state, and to run traffic through them.

What the kernel then shows about the packet is a `Route`, which `objects/path.py` finds.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from tcprof_bpf.entries import Entries
from tcprof_bpf.spool import PacketSpool
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.recording import NotLoaded, Slot

#: Ethernet, IPv4 and UDP between two documentation addresses: 64 bytes, with a valid IP checksum.
DEFAULT_PACKET = bytes.fromhex(
    "020000000002 020000000001 08004500 0032 0000 4000 4011 b6b7 c0000201 c0000202c000 0009 001e 0000"
).ljust(64, b"\0")


class MapShape(msgspec.Struct, frozen=True):
    #: As libbpf and bpftool name it, such as "lru_hash".
    type: str
    key_size: int
    value_size: int
    max_entries: int
    flags: int = 0


@dataclass(frozen=True)
class Object:
    """One of the user's objects. Its programs and maps go by the names that they have in the workload."""

    #: The user's own file, for messages.
    path: Path
    #: A copy that plain libbpf opens, with every program typed, and every map sized and unpinned.
    prepared: bytes = field(repr=False)
    #: Every program, with the number of tail calls in it and in its subprograms.
    sites: Mapping[str, int]
    #: The maps that each program refers to, through subprograms too.
    uses: Mapping[str, Collection[str]]
    #: The maps that the object defines. Those that libbpf makes for globals are not among them.
    maps: Mapping[str, MapShape]
    #: The name in the file of each program or map that was renamed because an earlier object has its name.
    own_names: Mapping[str, str] = field(default_factory=dict)
    #: The contents of the user's file, with its debug data. A pipe cannot be read a second time.
    original: bytes = field(default=b"", repr=False)
    #: By own name, the programs that use more of the kernel than tail calls, with their helpers' ids.
    use_kernel: Mapping[str, Collection[int]] = field(default_factory=dict)

    #: The functions and types that it takes from the kernel, any of which may be in a module.
    kernel_names: Collection[str] = field(default=(), repr=False)


class Global(msgspec.Struct, frozen=True):
    """Bytes to write into a data section before loading."""

    #: The index of its object in `Workload.objects`.
    object: int
    #: Such as ".rodata" or ".data.config".
    section: str
    offset: int
    value: bytes
    #: As the user gave it. Another build may have the variable at another offset.
    name: str = ""

    def __repr__(self) -> str:
        """Leave the name out, since `Workload.digest` hashes this text."""
        place = f"object={self.object}, section={self.section!r}, offset={self.offset}"
        return f"Global({place}, value={self.value!r})"


class InnerMap(msgspec.Struct, frozen=True):
    """A map to make, and to put into the map of maps `outer` under `key`."""

    outer: str
    key: bytes
    shape: MapShape


@dataclass(frozen=True)
class State:
    """What the objects' own loader would give them before they run."""

    globals: Sequence[Global] = ()
    #: max_entries, by map.
    sizes: Mapping[str, int] = field(default_factory=dict)
    #: Keys and values, by map, laid out as `Entries` describes.
    entries: Mapping[str, Sequence[tuple[bytes, bytes]]] = field(default_factory=dict)
    #: The context of each test run, such as a `struct __sk_buff`. The runner sets an XDP one's `data_end`.
    context: bytes | None = None
    #: By the name that each has in `entries`, such as "by_cpu[0]".
    inner_maps: Mapping[str, InnerMap] = field(default_factory=dict)

    #: The text of a shell script that makes devices, routes and sockets in a guest.
    prepare: str = ""


@dataclass(frozen=True)
class Traffic:
    """The packets that the user offers, and the value that the programs must return for them."""

    #: The packets from which a chain takes its one, by their number in the capture.
    packets: Mapping[int, bytes]
    capture: Path | None = None
    expect: int | None = None
    #: How often a trace runs the whole capture before it counts.
    warm_up: int = 0
    #: All the packets of the capture, which is what a trace runs.
    spool: PacketSpool | None = field(default=None, compare=False)
    #: A shell command whose events at the entry's hook take the place of packets.
    trigger: str = ""

    def __repr__(self) -> str:
        """Spell the traffic as saved digests do. See `Workload.digest`."""
        return f"Unsettled({_spelled(self, 'packets capture expect')})"


@dataclass(frozen=True)
class Route:
    """What one kernel showed about a workload. It is empty until the workload has been run."""

    #: The programs that the packet went through, from the entry on, and the value that they returned.
    programs: tuple[str, ...] = ()
    returned: int | None = None
    #: The programs that a load needs, or None for all of them.
    needed: tuple[str, ...] | None = None
    refused: tuple[NotLoaded, ...] = ()
    #: Whether the machine still holds the loaded programs, so that they need not be verified again.
    kept: bool = False
    #: Whether each run needs a fresh packet, because the programs change it or its context.
    fresh: bool = False

    def refuses(self, program: str) -> bool:
        return any(refusal.program == program for refusal in self.refused)


def _spelled(record: "State | Traffic", released: str) -> str:
    """List the fields that digests have always covered, and any newer field that is set."""
    values = {member.name: getattr(record, member.name) for member in fields(record) if member.compare}
    return ", ".join(
        f"{name}={value!r}" for name, value in values.items() if value or name in released.split()
    )


def marked(mark: int) -> bytes:
    """Encode a `struct __sk_buff` up to its mark, which sets the depth of an alternative to tail calls."""
    return bytes(8) + mark.to_bytes(4, "little")


def pack_packets(packets: Iterable[bytes]) -> bytes:
    """Join packets into one file for the runner, in which each packet follows its length."""
    return b"".join(len(packet).to_bytes(4, "little") + packet for packet in packets)


@dataclass(frozen=True)
class Workload:
    """What to load and run: a shape of the reference chain, or the user's objects."""

    #: A shape of the reference chain, or "object" for the user's own. Also its handle in the runner.
    shape: str
    #: With `objects`, the path of the first, which names the workload in messages.
    object: Path
    entry: str
    #: Every slot to fill. The first `depth` are those that the packet goes through, in that order,
    #: so that with K of them filled a run takes K calls.
    slots: tuple[Slot, ...]
    depth: int
    #: What a run must return, by depth, where that is known beforehand.
    retvals: Mapping[int, int]
    bytecode_sha256: str
    packet: bytes = DEFAULT_PACKET
    #: The user's packets. `path.settle` replaces them with one packet, its slots in order, and its depth.
    traffic: Traffic | None = None
    #: What the user should know about how the objects were read and the packet was chosen.
    notes: tuple[str, ...] = ()
    #: The user's objects. With none, `object` is loaded as it is, whole or not at all.
    objects: tuple[Object, ...] = ()
    state: State = field(default_factory=State)
    #: The entry's type, such as "xdp", which gives names to what it returns.
    program_type: str = ""
    #: A guest's memory in bytes, in place of the size that the maps call for.
    memory: int | None = None
    route: Route = Route()
    #: The entry's section after any `--type`, which says where it attaches.
    section: str = ""
    #: The name of the setup file's scenario that it is, if that has any.
    scenario: str = ""
    #: The machine that a traced guest is to be like.
    machine: SavedMachine | None = None

    # `tcprof.api` released the traffic and the route under these names.
    path = property(lambda self: self.route.programs)
    returned = property(lambda self: self.route.returned)
    only = property(lambda self: self.route.needed)
    kept = property(lambda self: self.route.kept)

    @property
    def not_loaded(self) -> tuple[NotLoaded, ...]:
        return self.route.refused

    @property
    def unsettled(self) -> Traffic | None:
        return self.traffic

    @property
    def trigger(self) -> str:
        return self.traffic.trigger if self.traffic else ""

    @property
    def object_file(self) -> str:
        return f"{self.shape}.o"

    @property
    def packet_file(self) -> str:
        return f"{self.shape}.packet"

    @property
    def candidates_file(self) -> str:
        return f"{self.shape}.packets"

    def member_file(self, index: int) -> str:
        return f"{self.shape}{index or ''}.o"

    def entries_file(self, map_name: str) -> str:
        return f"{self.shape}.entries{list(self.state.entries).index(map_name)}"

    @property
    def sites(self) -> dict[str, int]:
        """The number of tail calls in each program of `objects`."""
        return {name: count for member in self.objects for name, count in member.sites.items()}

    def with_route(self, **facts: Any) -> "Workload":
        """Copy the workload, with these fields of its route changed."""
        return replace(self, route=replace(self.route, **facts))

    def reachable(self) -> "Workload":
        """Drop the slots and the programs that the entry cannot get to, whatever the packet."""
        uses = {name: maps for member in self.objects for name, maps in member.uses.items()}
        if not uses:
            return self
        programs = [self.entry]
        for name in programs:
            called = dict.fromkeys(slot.program for slot in self.slots if slot.map in uses.get(name, ()))
            programs += [callee for callee in called if callee not in programs]
        maps = {used for name in programs for used in uses.get(name, ())}
        slots = tuple(slot for slot in self.slots if slot.map in maps)
        return replace(self, slots=slots).with_route(needed=tuple(programs))

    @property
    def leaves_jit_code(self) -> bool:
        """Whether a program that the entry can get to uses more of the kernel than tail calls."""
        return bool(self._reached_helpers())

    def calls_helper(self, number: int) -> bool:
        """Whether a program that the entry can get to calls the helper with this id."""
        return any(number in helpers for helpers in self._reached_helpers())

    def _reached_helpers(self) -> list[Collection[int]]:
        return [
            member.use_kernel[own_name]
            for name in self.reachable().route.needed or ()
            for member in self.objects
            if name in member.sites and (own_name := member.own_names.get(name, name)) in member.use_kernel
        ]

    def differing(self, other: "Workload") -> tuple[Path, Path]:
        """Find the first pair of files that tells two builds apart."""
        pairs = zip(self.objects, other.objects, strict=False)
        return next(((a.path, b.path) for a, b in pairs if a.path != b.path), (self.object, other.object))

    def left_out(self) -> list[NotLoaded]:
        """List the programs that the route does not need, and that the kernel was never offered."""
        if self.route.needed is None:
            return []
        offered = {*self.route.needed, *(refusal.program for refusal in self.route.refused)}
        reason = f"the packet does not get to it from {self.entry}"
        return [
            NotLoaded(name, reason, sites, refused=False)
            for name, sites in self.sites.items()
            if name not in offered
        ]

    def digest(self) -> bytes:
        """Hash all that the workload asks to load or run, but not where its objects lie.

        An interrupted run resumes only if its saved digest matches, so the hashed text must never change.
        A new field of `State` or `Traffic` is covered once it is set, and needs no change here.
        """
        digest = hashlib.sha256()
        for content in self.files.values():
            data = content if isinstance(content, bytes) else content.read_bytes()
            digest.update(hashlib.sha256(data).digest())
        state = replace(self.state, entries=dict.fromkeys(self.state.entries, ()))
        spelled_state = _spelled(state, "globals sizes entries context")
        digest.update(
            f"(Workload(shape={self.shape!r}, object=PosixPath('.'), entry={self.entry!r}, "
            f"slots={self.slots}, depth={self.depth}, retvals={self.retvals}, "
            f"bytecode_sha256={self.bytecode_sha256!r}, packet={self.packet!r}, unsettled={self.traffic}, "
            f"notes={self.notes}, objects=(), state=State({spelled_state}), "
            f"program_type={self.program_type!r}, memory={self.memory}, path=(), returned=None, only=None, "
            f"not_loaded=(), kept=False), {[member.own_names for member in self.objects]})".encode()
        )
        return digest.digest()

    @property
    def files(self) -> dict[str, Path | bytes]:
        """The files that the runner needs in its work folder, by name."""
        needed: dict[str, Path | bytes] = {self.object_file: self.object, self.packet_file: self.packet}
        needed |= {self.member_file(n): member.prepared for n, member in enumerate(self.objects)}
        for name, entries in self.state.entries.items():
            needed[self.entries_file(name)] = Entries.of(entries).packed
        if self.traffic:
            needed[self.candidates_file] = pack_packets(self.traffic.packets.values())
        return needed
