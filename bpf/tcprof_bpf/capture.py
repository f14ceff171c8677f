"""Packets from the user's files: one raw frame, or a capture that libpcap reads."""

import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tcprof_core import files
from tcprof_core.errors import BadInput

#: What a test run takes: an Ethernet header at least, and a page less the kernel's head and tail room.
FRAME_SIZES = range(14, 3521)

_ETHERNET = 1
_LINK_TYPES = {
    0: "BSD loopback",
    12: "raw IP",
    105: "802.11",
    113: "Linux cooked (tcpdump -i any)",
    127: "802.11 with radiotap",
    228: "raw IPv4",
    229: "raw IPv6",
    276: "Linux cooked v2 (tcpdump -i any)",
}
_CAPTURE_MAGIC = ("d4c3b2a1", "a1b2c3d4", "4d3cb2a1", "a1b23c4d", "0a0d0d0a")
_HEX = re.compile(r"(?:(?:0x)?[0-9a-f]{2}[\s:,]*+)++", re.IGNORECASE)
#: How Wireshark, tcpdump, xxd and hexdump begin a dump. Its offsets would pass for bytes.
_OFFSET = re.compile(r"(?:0x)?0{4,8}(?::|\s\s|\s\S\S\s)")


@dataclass(frozen=True)
class Sample:
    """Some of a capture's packets, each as likely to be here as any other."""

    #: By their number in the capture, from 1, in order.
    packets: dict[int, bytes]
    total: int
    #: Those of `total` that are too short or too long for a test run.
    unfit: int = 0


def read_frame(path: Path) -> bytes:
    """One Ethernet frame, as raw bytes or in hexadecimal."""
    data = files.read_bytes(path, limit=files.MIB)
    if data[:4].hex() in _CAPTURE_MAGIC:
        raise BadInput(f"{path} is a capture, not one raw frame", "Give it with --pcap.")
    text = files.decode_text(data).strip()
    if _HEX.fullmatch(text) and not _OFFSET.match(text):
        data = bytes.fromhex(re.sub(r"0[xX]|[\s:,]", "", text))
    elif _is_prose(text, data):
        raise BadInput(
            f"{path} holds text, which is not just a frame's bytes in hexadecimal",
            "Give the raw bytes, or their hexadecimal digits without offsets, as `xxd -p` prints them.",
        )
    if len(data) not in FRAME_SIZES:
        raise BadInput(
            f"{path} holds {len(data)} bytes, and a test run takes {FRAME_SIZES[0]} to {FRAME_SIZES[-1]}",
            "Give one whole Ethernet frame.",
        )
    return data


def _is_prose(text: str, data: bytes) -> bool:
    """A frame for an address such as 00:50:56:... also reads as UTF-16, but then as ideographs."""
    printable = "\N{REPLACEMENT CHARACTER}" not in text and "".join(text.split()).isprintable()
    return printable and (0 not in data or 2 * sum(map(str.isascii, text)) >= len(text))


def sample(path: Path, most: int, seed: int = 1) -> Sample:
    """Up to `most` packets of a pcap or pcapng file. Only they are ever held in memory."""
    rng = random.Random(seed)
    kept: list[tuple[int, bytes]] = []
    total = fit = 0
    for total, (frame, length) in enumerate(_frames(path), 1):
        if length not in FRAME_SIZES or len(frame) < FRAME_SIZES.start:
            continue
        fit += 1
        place = fit - 1 if fit <= most else int(rng.random() * fit)
        if place < most:
            # Zeros stand in for what a short snapshot length left out.
            kept[place : place + 1] = [(total, frame[:length].ljust(length, b"\0"))]
    if not kept:
        sizes = f" of {FRAME_SIZES[0]} to {FRAME_SIZES[-1]} bytes, as a test run needs" if total else ""
        raise BadInput(f"{path} holds no packet{sizes}", "Capture again.")
    return Sample(dict(sorted(kept)), total, total - fit)


def _frames(path: Path) -> Iterator[tuple[bytes, int]]:
    """Each packet's captured bytes, and its length on the wire."""
    import pcapy

    with files.reading(path):
        stream = path.open("rb")
    with stream:
        try:
            # By descriptor, because the binding takes no name that is not UTF-8.
            reader = pcapy.open_offline(f"/dev/fd/{stream.fileno()}")
        except pcapy.PcapError as error:
            compressed = os.fspath(path).endswith((".gz", ".xz", ".zst", ".bz2"))
            raise BadInput(
                f"{path} is not a whole pcap or pcapng capture: {error}",
                "Decompress it first." if compressed else "Make one with `tcpdump -i INTERFACE -w FILE`.",
            ) from error
    with reader:
        _check_link_type(path, reader.datalink())
        count = 0
        try:
            while (packet := reader.next())[0] is not None:
                count += 1
                yield packet[1], packet[0].getlen()
        except pcapy.PcapError as error:
            raise _unreadable(path, count, str(error)) from error


def _check_link_type(path: Path, link_type: int) -> None:
    if link_type != _ETHERNET:
        name = f", {_LINK_TYPES[link_type]}" if link_type in _LINK_TYPES else ""
        raise BadInput(
            f"{path} has link type {link_type}{name}, and a test run takes Ethernet frames",
            "Capture on one Ethernet interface: tcpdump -i eth0 -w FILE",
        )


def _unreadable(path: Path, count: int, reason: str) -> BadInput:
    if "different from" in reason:
        return BadInput(
            f"{path} mixes interfaces that cannot be read together: {reason}",
            "Capture on one Ethernet interface: tcpdump -i eth0 -w FILE",
        )
    keep = f", or keep its whole packets: tcpdump -r FILE -c {count} -w NEW" if count else "."
    return BadInput(f"{path} is cut off or corrupt after {count} packets: {reason}", f"Copy it again{keep}")
