"""Where the packets of a workload's flows come from, and the requests that offer them to the runner."""

import functools
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from socket import IPPROTO_UDP

from tcprof_bpf import build, capture
from tcprof_bpf.flows import headers
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import files
from tcprof_core.documents.flows import Flows, Offer, network_of
from tcprof_core.errors import BadInput

FEEDER_FILE, STREAM_FILE, FRAME_FILE = "feeder.o", "flows.stream", "flows.frame"
#: The name that the runner gives to an empty program of the entry's type.
EMPTY_PROGRAM = "tcprof.empty"
#: The size of `struct ring` in programs/feeder.h, rounded up.
RING_BYTES = 272 << 10
#: More than the new flows of any round.
MOST_NEW_FLOWS = 1 << 22

_LARGEST_STREAM = 1024 * files.MIB
#: As in runner/src/offer.c.
_PORTS, _CERTAIN = 65536 - 1024, 1 << 32
#: Each band of equally popular flows ends at a rank this many times that at which it starts.
_BAND_GROWTH = 1.03


@dataclass(frozen=True)
class Stream:
    """A capture's packets, as the runner reads them."""

    packed: bytes
    packets: int
    #: The hash of each flow, which decides its CPU.
    hashes: Sequence[int]
    notes: tuple[str, ...]

    def reaches_all(self, cpus: int) -> bool:
        return len({flow % cpus for flow in self.hashes}) == cpus


def feeder_files() -> dict[str, Path | bytes]:
    return {FEEDER_FILE: build.compile_bpf(build.PROGRAMS / "feeder.bpf.c")}


def read_stream(path: Path) -> Stream:
    source, packed, packets, long_frames = (
        capture.PacketCapture(path, capture.FRAME_SIZES[-1]),
        bytearray(),
        0,
        0,
    )
    hashes: dict[bytes, int] = {}
    for _, frame in source.frames():
        if len(frame) > capture.ONE_BUFFER:
            long_frames += 1
            continue
        flow = headers.flow_of(frame)
        # A CRC is linear, so flows that count up could all have the same low bits.
        packed += (
            struct.pack("<II", len(frame), hashes.setdefault(flow, zlib.crc32(flow) % 1_000_003)) + frame
        )
        packets += 1
        if len(packed) > _LARGEST_STREAM:
            raise BadInput(
                f"{path} holds over {_LARGEST_STREAM >> 20} MiB of packets, which is too much for --stream",
                f"Keep its start: tcpdump -r FILE -c {packets - 1} -w NEW",
            )
    too_long = f"Packets left out of the stream for being over {capture.ONE_BUFFER} bytes: {long_frames:,}."
    if not packets:
        raise BadInput(f"{path} holds no packet that --stream takes", f"{too_long} {capture.OFFLOAD}")
    notes = (*source.notes(), *([too_long] if long_frames else []))
    return Stream(bytes(packed), packets, list(hashes.values()), notes)


class Supply:
    """The traffic that `flows` asks of a user's workload, before it is settled."""

    def __init__(self, workload: Workload, flows: Flows) -> None:
        if workload.traffic is None:
            raise BadInput(
                "flows are fed to your own programs, and the reference chain reads no packet",
                "Add --object FILE or --setup FILE.",
            )
        if flows.stream and not workload.traffic.capture:
            raise BadInput("--stream feeds the packets of a capture, and none is named", "Add --pcap FILE.")
        self.workload, self.traffic, self.flows = workload, workload.traffic, flows

    @functools.cached_property
    def stream(self) -> Stream | None:
        return read_stream(self.traffic.capture) if self.flows.stream and self.traffic.capture else None

    @property
    def files(self) -> dict[str, Path | bytes]:
        return feeder_files() | ({STREAM_FILE: self.stream.packed} if self.stream else {})

    @property
    def counts(self) -> list[int]:
        return [len(self.stream.hashes)] if self.stream else sorted(set(self.flows.counts))

    def offers(self, cpu_ids: Sequence[int]) -> list[Offer]:
        """List the traffic of each series. One on N CPUs gets the first N of these."""
        flows, stream = self.flows, self.stream

        def must_share(count: int, cpus: int) -> bool:
            return not stream.reaches_all(cpus) if stream else count < cpus

        return [
            Offer(
                flows=count,
                cpu_ids=list(cpu_ids[:cpus]),
                shared=cpus > 1 and (flows.shared or must_share(count, cpus)),
                zipf=flows.zipf,
                new_share=flows.new_share,
                sources=str(network_of(flows.sources)) if flows.sources else "",
                capture=self.traffic.capture.name if stream and self.traffic.capture else "",
                packets=stream.packets if stream else 0,
                expect=self.traffic.expect,
            )
            for count in self.counts
            for cpus in sorted(set(flows.cpus))
        ]


def frame_for(packet: bytes) -> bytes:
    """Return the content of `FRAME_FILE`, which is the packet with correct checksums."""
    fields = headers.parse(packet)
    return headers.with_checksums(packet, fields) if fields else packet


def offering(offer: Offer, packet: bytes) -> Iterator[RunnerRequest]:
    """Make the requests that offer this traffic. Raise BadInput if the packet cannot give so many flows."""
    if offer.capture:
        yield requests.OfferStream(STREAM_FILE)
        return
    yield requests.OfferFlows(FRAME_FILE, offer.flows, round(offer.new_share * _CERTAIN))
    if offer.flows > 1 or offer.new_share or offer.sources:
        yield _varying(offer, packet)
    if offer.zipf:
        yield from (requests.AddBand(*band) for band in zipf_bands(offer.flows, offer.zipf))


def _varying(offer: Offer, packet: bytes) -> RunnerRequest:
    if (fields := headers.parse(packet)) is None:
        raise BadInput(
            "flows are made by varying the packet's source, and it is neither IPv4 nor IPv6",
            "Choose another with --packet, or feed a capture with --pcap FILE --stream.",
        )
    network: list[str] = []
    if offer.sources:
        sources = network_of(offer.sources)
        if sources.max_prefixlen != 8 * fields.address_size:
            raise BadInput(
                f"--sources {sources} is IPv{sources.version}, and the packet is not",
                "Give a network of its kind.",
            )
        room = sources.num_addresses * (_PORTS if fields.port_at else 1)
        if offer.flows + (MOST_NEW_FLOWS if offer.new_share else 0) > room:
            wanted = f"{offer.flows:,}{' and the new ones' if offer.new_share else ''}"
            raise BadInput(
                f"--sources {sources} has room for {room:,} flows of this packet, and not for {wanted}",
                "Give a larger network.",
            )
        network = str(sources).split("/")
    return requests.VarySource(
        fields.source_at,
        fields.address_size,
        fields.port_at,
        fields.ip_checksum_at,
        fields.transport_checksum_at(packet),
        int(fields.protocol == IPPROTO_UDP),
        network,
    )


def zipf_bands(flows: int, exponent: float) -> list[tuple[int, int]]:
    """Cut the ranks into narrow bands. Give each one's end, and the chance of it or an earlier one."""
    ends, totals = [0], [0.0]
    while (start := ends[-1]) < flows:
        ends.append(min(flows, max(start + 1, math.floor(start * _BAND_GROWTH))))
        totals.append(totals[-1] + (ends[-1] - start) * ((start + 1 + ends[-1]) / 2) ** -exponent)
    return [
        (end, round(_CERTAIN * total / totals[-1])) for end, total in zip(ends[1:], totals[1:], strict=True)
    ]
