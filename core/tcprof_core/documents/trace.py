"""A trace: the instructions of every packet on one kernel, and the registers and memory of some of them."""

import bisect
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import msgspec

from tcprof_core.compression import inflated
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.object_facts import ObjectFacts
from tcprof_core.documents.packet_counts import PACKET_LIMIT, CountedPackets, CountSpread, MapDigest
from tcprof_core.documents.recording import NotLoaded, Program, Slot, SourceFrame, SourceLine
from tcprof_core.documents.verification import Observation
from tcprof_core.saved import Address, Body, Document, Hex

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

#: The columns of `TracedRun.registers`.
REGISTERS = (
    *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"),
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip", "rflags"),
)
RSP, RIP = REGISTERS.index("rsp"), REGISTERS.index("rip")
ROW_SIZE = 8 * len(REGISTERS)
PAGE_SIZE = 4096
#: The most instructions and pages of one run, and the most runs of one trace.
INSTRUCTION_LIMIT, PAGE_LIMIT, RUN_LIMIT = 1_000_000, 16384, 32
#: What tables and flame graphs call the instructions that were counted, and that no run accounts for.
NOT_STEPPED = "[not stepped]"


class CodeRange(msgspec.Struct, frozen=True, omit_defaults=True):
    """A function that ran: one of the kernel's, a thunk, or a BPF program or subprogram."""

    address: Address
    size: int
    name: str
    #: The BPF program that it is part of. Empty for the kernel's own code.
    program: str = ""


class CodePlace(msgspec.Struct, frozen=True, omit_defaults=True):
    """The machine code of one BPF instruction that ran. A function's first one includes its prologue."""

    address: Address
    size: int
    #: Innermost first, and ending with the function itself.
    frames: tuple[SourceFrame, ...] = ()
    #: The helper that the instruction calls, which the kernel may have inlined or replaced.
    helper: str = ""


class TracedRun(msgspec.Struct, kw_only=True, dict=True):
    """One packet's run, from the entry program's first instruction to the return from the last program."""

    packet: Hex
    #: The bytes that it left with. None in a trace of version 1.
    packet_out: Hex | None = None
    #: Its number among the packets, and how many of them it stands for.
    number: int = 1
    weight: int = 1
    #: The programs that it went through, from the entry on.
    path: list[str]
    returned: int
    #: A string instruction with a `rep` prefix is one instruction, as it is to a hardware counter.
    instructions: int
    gs_base: Address
    #: The address of each page that was read, written or executed, in the order of `packed_pages`.
    page_addresses: list[Address]
    #: See `pack_registers` and `pack_pages`.
    packed_registers: bytes
    packed_pages: bytes
    #: Pages of the same layout, with 1 for each byte that was kept. The others are 0 in both. Only what the
    #: run executed, or read before it wrote there, is kept. None in a trace of version 1, which kept all.
    packed_kept: bytes | None = None

    def __post_init__(self) -> None:
        if not 0 < self.instructions <= INSTRUCTION_LIMIT:
            raise ValueError(f"a run has {self.instructions} instructions, not 1 to {INSTRUCTION_LIMIT}")
        if len(self.page_addresses) > PAGE_LIMIT or any(at % PAGE_SIZE for at in self.page_addresses):
            raise ValueError(f"a run must have at most {PAGE_LIMIT} pages, each at a multiple of {PAGE_SIZE}")
        if self.weight < 1 or not self.path:
            raise ValueError("a run has no weight or no path")
        _inflate(self.packed_registers, (self.instructions + 1) * ROW_SIZE)
        _inflate(self.packed_pages, len(self.page_addresses) * PAGE_SIZE)
        if self.packed_kept is not None:
            _inflate(self.packed_kept, len(self.page_addresses) * PAGE_SIZE)

    @cached_property
    def registers(self) -> "NDArray[np.uint64]":
        """A row of `REGISTERS` before each instruction, and a last row after the return."""
        import numpy as np

        changes = np.frombuffer(zlib.decompress(self.packed_registers), "<u8").reshape(len(REGISTERS), -1)
        return np.bitwise_xor.accumulate(changes, axis=1).T

    @cached_property
    def addresses(self) -> list[int]:
        """The address of each instruction, in the order in which they ran."""
        addresses: list[int] = self.registers[:-1, RIP].tolist()
        return addresses

    @cached_property
    def pages(self) -> dict[int, bytes]:
        """Each page as it was before the run, with zeros for the bytes that were not kept."""
        return self._unpacked(self.packed_pages)

    @cached_property
    def _kept(self) -> dict[int, bytes]:
        if self.packed_kept is None:
            return dict.fromkeys(self.pages, b"\1" * PAGE_SIZE)
        return self._unpacked(self.packed_kept)

    def _unpacked(self, packed: bytes) -> dict[int, bytes]:
        data = zlib.decompress(packed)
        return {
            int(at): data[n * PAGE_SIZE : (n + 1) * PAGE_SIZE] for n, at in enumerate(self.page_addresses)
        }

    def is_kept(self, address: int, size: int = 1) -> bool:
        """Tell whether `read` gives the true value of all these bytes."""
        return read_pages(self._kept, address, size).count(1) == size

    def read(self, address: int, size: int) -> bytes:
        """Read memory as it was before the run, within the limits of `read_pages`."""
        return read_pages(self.pages, address, size)


def _keep_whole_pages(body: Body) -> None:
    """Upgrade version 1, which holds whole pages, and counts only the packets that its runs stand for."""
    body["packets"] = None
    for run in body["runs"]:
        run["packed_kept"] = None


class Trace(Document, kw_only=True, dict=True):
    FORMAT: ClassVar[str] = "tcprof-trace"
    UPGRADES = (_keep_whole_pages,)

    #: The KERNEL argument that it was made from.
    name: str
    #: The guest: its QEMU, CPU, boot settings and mitigations, on which the counts depend.
    kernel: KernelFacts
    #: The file names of the objects.
    objects: list[str]
    bytecode_sha256: str
    program_type: str
    #: Whether each run is the first after loading, and not one of the steady state.
    first_packet: bool = False
    #: The packets that were stepped. The one that stands for the most comes first.
    runs: list[TracedRun]
    #: Every packet that was counted. None in a trace of version 1, which has only its runs.
    packets: CountedPackets | None = None
    #: The command of --trigger. Each run is then an event, and has no packet.
    trigger: str = ""
    #: What the user expects the packets to return.
    expected: int | None = None
    #: What each map held after the last packet, by name. Rings and prog arrays are not among them.
    map_digests: dict[str, MapDigest] = {}
    #: The source lines that any counted packet ran, stepped or not. None in a trace of version 1.
    covered: list[SourceLine] | None = None
    #: Both are sorted by address. An object without BTF has no places.
    functions: list[CodeRange]
    places: list[CodePlace] = []
    #: The text of the lines that `places` name, where the object has it.
    lines: list[SourceLine] = []
    #: The address of each `struct bpf_map`, by the map's name.
    maps: dict[str, Address] = {}
    #: The images of the programs that ran, and the slots that hold them.
    programs: list[Program] = []
    slots: list[Slot] = []
    #: The programs that the kernel refused, and that the events of a trigger may have fallen through.
    not_loaded: list[NotLoaded] = []
    notes: list[str] = []
    provenance: dict[str, str] = {}
    #: The checks of `verify`, made in the boot that traced it. Older traces have none.
    verification: list[Observation] = []
    #: A short digest of each part of the state that the objects were given. None in older traces.
    state: dict[str, str] | None = None
    #: The scenario of the setup file that it is of, if that has any.
    scenario: str = ""
    #: What the objects declare, so that they need not be at hand. Older traces have none.
    declared: ObjectFacts | None = None
    #: The traces of the other scenarios of the setup file, on the same kernel.
    further_scenarios: list["Trace"] = []

    def __post_init__(self) -> None:
        if not 0 < len(self.runs) <= RUN_LIMIT:
            raise ValueError(f"it has {len(self.runs)} runs, not 1 to {RUN_LIMIT}")
        if self.stepped_packets > (self.packets.count if self.packets else PACKET_LIMIT):
            raise ValueError("its runs stand for more packets than it has")

    @property
    def stepped_packets(self) -> int:
        """How many packets the runs stand for."""
        return sum(run.weight for run in self.runs)

    @property
    def shares(self) -> list[float]:
        """Each run's part of the packets that the runs stand for."""
        return [run.weight / self.stepped_packets for run in self.runs]

    @property
    def packet_instructions(self) -> "NDArray[np.int64]":
        """The instructions of each packet. In a trace of version 1 they are not in the packets' order."""
        import numpy as np

        if self.packets:
            return self.packets.instructions
        return np.repeat([run.instructions for run in self.runs], [run.weight for run in self.runs])

    @property
    def packet_count(self) -> int:
        return self.packets.count if self.packets else self.stepped_packets

    @property
    def instructions(self) -> float:
        """The mean of all packets, which is a whole number if they are all alike."""
        return self.per_packet(int(self.packet_instructions.sum()))

    @property
    def spread(self) -> CountSpread:
        return CountSpread.of(self.packet_instructions)

    @property
    def unstepped_total(self) -> int:
        """The instructions of all packets together that no run accounts for."""
        return int(self.packet_instructions.sum()) - sum(run.instructions * run.weight for run in self.runs)

    def per_packet(self, total: int, packets: int | None = None) -> float:
        """Divide a total by a number of packets, by default all. A whole result is an int."""
        packets = packets or self.packet_count
        return total / packets if total % packets else total // packets

    def function_at(self, address: int) -> CodeRange | None:
        at = _holder(self.functions, address)
        return None if at is None else self.functions[at]

    def place_at(self, address: int) -> CodePlace | None:
        at = _holder(self.places, address)
        return None if at is None else self.places[at]


def _holder(ranges: Sequence[CodeRange | CodePlace], address: int) -> int | None:
    at = bisect.bisect_right(ranges, address, key=lambda code: code.address) - 1
    return at if at >= 0 and address - ranges[at].address < ranges[at].size else None


def read_pages(pages: Mapping[int, bytes], address: int, size: int) -> bytes:
    """Read up to a page of memory. The result is cut short where a page is missing."""
    offset = address % PAGE_SIZE
    data = pages.get(address - offset, b"")[offset : offset + size]
    return data + pages.get(address - offset + PAGE_SIZE, b"")[: size - len(data)] if data else b""


def pack_registers(rows: bytes | bytearray) -> bytes:
    """Pack rows of little-endian `REGISTERS` one register at a time, as the bits that each step changed."""
    import numpy as np

    columns = np.frombuffer(rows, "<u8").reshape(-1, len(REGISTERS)).T
    changes = columns.copy()
    changes[:, 1:] ^= columns[:, :-1]
    return zlib.compress(changes.tobytes())


def pack_pages(pages: Mapping[int, bytes]) -> bytes:
    return zlib.compress(b"".join(pages.values()))


def _inflate(packed: bytes, size: int) -> None:
    """Raise ValueError unless the data unpacks to exactly that size."""
    if (content := inflated(packed, size)) is None or len(content) != size:
        raise ValueError("a run's registers or pages are not of the size that it states")
