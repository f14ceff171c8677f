"""What gets loaded and run: objects, their state, an entry program, slots and a packet."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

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
    #: An ELF file that libbpf opens.
    prepared: bytes = field(repr=False)
    #: Every program, with the number of its tail calls.
    sites: Mapping[str, int]
    #: The maps that each program refers to.
    uses: Mapping[str, Collection[str]]
    maps: Mapping[str, MapShape]
    #: The name in the file of each program or map that `name_apart` renamed.
    own_names: Mapping[str, str] = field(default_factory=dict)
    #: What that file held, with its debug data. A pipe does not give it twice.
    original: bytes = field(default=b"", repr=False)
    #: By own name, the programs that use more of the kernel than tail calls, with their helpers' ids.
    use_kernel: Mapping[str, Collection[int]] = field(default_factory=dict)


def name_apart(objects: Sequence[Object]) -> tuple[Object, ...]:
    """Rename as STEM.NAME each program whose name an earlier object took, and each such map of another shape.

    Maps that still have one name are then shared.
    """
    programs: set[str] = set()
    maps: dict[str, MapShape] = {}
    result = []
    for each in objects:
        clashes = [name for name in each.sites if name in programs]
        clashes += [name for name, shape in each.maps.items() if maps.get(name, shape) != shape]
        new = {name: f"{each.path.stem}.{name}" for name in clashes}
        for name in new:
            while new[name] in programs or new[name] in maps:
                new[name] += "_"
        renamed = replace(
            each,
            sites={new.get(name, name): count for name, count in each.sites.items()},
            uses={new.get(name, name): [new.get(m, m) for m in used] for name, used in each.uses.items()},
            maps={new.get(name, name): shape for name, shape in each.maps.items()},
            own_names={name: own for own, name in new.items()},
        )
        programs.update(renamed.sites)
        maps.update(renamed.maps)
        result.append(renamed)
    return tuple(result)


class Global(msgspec.Struct, frozen=True):
    """Bytes to write into a data section before loading."""

    #: Its object's place in `Workload.objects`.
    object: int
    #: Such as ".rodata" or ".data.config".
    section: str
    offset: int
    value: bytes


@dataclass(frozen=True)
class State:
    """What a loader would give the objects."""

    globals: Sequence[Global] = ()
    #: max_entries, by map.
    sizes: Mapping[str, int] = field(default_factory=dict)
    #: Keys and values, by map. A per-CPU value is one or more values end to end, with no padding:
    #: of N values, CPU I gets number I modulo N.
    entries: Mapping[str, Sequence[tuple[bytes, bytes]]] = field(default_factory=dict)
    #: The context of each test run, such as a `struct __sk_buff`. The runner sets an XDP one's `data_end`.
    context: bytes | None = None


@dataclass(frozen=True)
class Unsettled:
    """What the user asked of an object, which only a run on a kernel can answer."""

    #: The packets to choose from, by their number in the capture.
    packets: Mapping[int, bytes]
    capture: Path | None = None
    expect: int | None = None


def marked(mark: int) -> bytes:
    """A `struct __sk_buff` as far as its mark, which sets the depth of an alternative to tail calls."""
    return bytes(8) + mark.to_bytes(4, "little")


def pack_packets(packets: Iterable[bytes]) -> bytes:
    """Many packets as one file for the runner: each follows its length."""
    return b"".join(len(packet).to_bytes(4, "little") + packet for packet in packets)


@dataclass(frozen=True)
class Workload:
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
    #: For a user's object until `path.settle` has found its depth, the order of its slots and its packet.
    unsettled: Unsettled | None = None
    #: What the user should know of how those were found.
    notes: tuple[str, ...] = ()
    #: The user's objects. With none, `object` is loaded as it is, whole or not at all.
    objects: tuple[Object, ...] = ()
    state: State = field(default_factory=State)
    #: The entry's type, such as "xdp", which gives names to what it returns.
    program_type: str = ""
    #: A guest's memory in bytes, in place of the size that the maps call for.
    memory: int | None = None
    #: Once settled, the programs that the packet went through, from the entry on, and what it returned.
    path: tuple[str, ...] = ()
    returned: int | None = None
    #: Once settled, the programs to load, where not all are needed, and those that the kernel refused.
    only: tuple[str, ...] | None = None
    not_loaded: tuple[NotLoaded, ...] = ()
    #: Whether the machine that settled it still holds that load, to be used in place of a new one.
    kept: bool = False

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
        return {name: count for each in self.objects for name, count in each.sites.items()}

    def reachable(self) -> "Workload":
        """Without the slots of prog arrays that the entry cannot get to, whatever the packet."""
        uses = {name: maps for each in self.objects for name, maps in each.uses.items()}
        if not uses:
            return self
        programs = [self.entry]
        for name in programs:
            called = dict.fromkeys(slot.program for slot in self.slots if slot.map in uses.get(name, ()))
            programs += [each for each in called if each not in programs]
        maps = {used for name in programs for used in uses.get(name, ())}
        return replace(self, slots=tuple(s for s in self.slots if s.map in maps), only=tuple(programs))

    @property
    def leaves_jit_code(self) -> bool:
        """Whether a program that the entry can get to uses more of the kernel than tail calls."""
        return bool(self._reached_helpers())

    def calls_helper(self, number: int) -> bool:
        """Whether a program that the entry can get to does."""
        return any(number in helpers for helpers in self._reached_helpers())

    def _reached_helpers(self) -> list[Collection[int]]:
        reached = self.reachable().only or ()
        names = (
            (each, each.own_names.get(n, n)) for each in self.objects for n in reached if n in each.sites
        )
        return [each.use_kernel[name] for each, name in names if name in each.use_kernel]

    def differing(self, other: "Workload") -> tuple[Path, Path]:
        """The files that tell two builds apart."""
        pairs = zip(self.objects, other.objects, strict=False)
        return next(((x.path, y.path) for x, y in pairs if x.path != y.path), (self.object, other.object))

    def left_out(self) -> list[NotLoaded]:
        """The programs that are neither to be loaded nor known to be refused."""
        known = {*(self.sites if self.only is None else self.only), *(n.program for n in self.not_loaded)}
        reason = f"the packet does not get to it from {self.entry}"
        return [
            NotLoaded(name, reason, n, refused=False) for name, n in self.sites.items() if name not in known
        ]

    def digest(self) -> bytes:
        """Changes with anything that is loaded or run, but not with where the objects lie."""
        digest = hashlib.sha256()
        for content in self.files.values():
            data = content if isinstance(content, bytes) else content.read_bytes()
            digest.update(hashlib.sha256(data).digest())
        names = [each.own_names for each in self.objects]
        state = replace(self.state, entries=dict.fromkeys(self.state.entries, ()))
        digest.update(repr((replace(self, object=Path(), objects=(), state=state), names)).encode())
        return digest.digest()

    @property
    def files(self) -> dict[str, Path | bytes]:
        """What the runner needs in its work folder."""
        needed: dict[str, Path | bytes] = {self.object_file: self.object, self.packet_file: self.packet}
        needed |= {self.member_file(n): each.prepared for n, each in enumerate(self.objects)}
        for name, entries in self.state.entries.items():
            needed[self.entries_file(name)] = pack_packets(key + value for key, value in entries)
        if self.unsettled:
            needed[self.candidates_file] = pack_packets(self.unsettled.packets.values())
        return needed
