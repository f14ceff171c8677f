"""Packets from the user's files: one frame, or a capture."""

import io
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tcprof_bpf import pcap
from tcprof_bpf.spool import PacketSpool
from tcprof_core import compression, escaping, files
from tcprof_core.errors import BadInput

#: From an Ethernet header to the most that libpcap captures. A kernel's test run takes less, and is asked.
FRAME_SIZES = range(14, (256 << 10) + 1)
#: The most that an XDP program without fragments can see: a page less the kernel's head and tail room.
ONE_BUFFER = 3520

_LINK_TYPES = {9: "PPP", 105: "802.11", 113: "Linux cooked", 127: "802.11", 276: "Linux cooked v2"}
OFFLOAD = (
    "Segmentation and receive offload (TSO, GSO, GRO) make such frames, as does a jumbo MTU. "
    "Capture after `ethtool -K INTERFACE tso off gso off gro off`."
)
_NO_FRAGMENTS = "An XDP program takes larger frames only if its section is xdp.frags."
_HEX = re.compile(r"(?:(?:[0\\]x)?[0-9a-f]{2}[\s:,-]*+)++", re.IGNORECASE)
#: How Wireshark, tcpdump, xxd, hexdump and gdb begin a dump. Its offsets would pass for bytes.
_OFFSET = re.compile(r"(?:0x)?(?:0{4,8}(?::|\s\s|\s\S\S\s|(?<=0{7})\s)|[0-9a-f]{4,16}:\s)", re.IGNORECASE)
# 0x0010:  0032 0000 4000 4011  .2..@.@.
# 00000010  00 32 00 00 40 00 40 11  b6 b7 c0 00  |.2..@.@.....|
# [   12.345678] skb linear:   00000010: 00 32 00 00
# Pairs of bytes after an offset with no colon are plain hexdump's, which swaps them.
_DUMP_LINE = re.compile(
    r"(?:\[[ \d.]+\][^:]*?(?::(?= ))??)?\s*(?:0x)?(?P<offset>[0-9a-f]{4,16})"
    r"(?P<bytes>:(?:\s+0x[0-9a-f]{2}\b)+|:\s+(?:[0-9a-f]{4}(?: |$)){1,8}(?:[0-9a-f]{2}(?: |$))?"
    r"|:?\s+(?:(?:[0-9a-f]{2} ){8} )?(?:[0-9a-f]{2}(?: |$)){1,16}|$)",
    re.IGNORECASE,
)
#: The initialiser of an array in C or Go, as Wireshark and `xxd -i` write it.
_ARRAY = re.compile(r"[^{}]*\{((?:\s*0x[0-9a-f]{1,2}\s*(?:,|(?=\})))++)\s*\}[^{}]*", re.IGNORECASE)
_REMARK = re.compile(r"/\*.*?\*/|//.*|^#.*", re.MULTILINE)
#: A frame of IPv4 or IPv6 in hexadecimal, and one whose pairs of bytes are swapped.
_IP_FRAME = re.compile(r"^[0-9a-f]{24}(?:080045|86dd6)", re.IGNORECASE | re.MULTILINE)
_SWAPPED = re.compile(rb".{12}(?:\x00\x08.\x45|\xdd\x86.\x60)", re.DOTALL)
_DUMP_WIDTH = 16
#: Enough bytes to hold an Ethernet header and the start of the next.
_HEADERS = 32
#: No offset in a dump starts this high, so such a number is an address.
_LOWEST_ADDRESS = 1 << 16
_LONGEST_DUMP = 4 * files.MIB


@dataclass(frozen=True)
class Sample:
    """Some of a capture's packets, each as likely to be here as any other."""

    #: The packets by their number in the capture, which counts from 1, in order.
    packets: dict[int, bytes]
    total: int
    #: How many packets of `total` a test run cannot take.
    unfit: int = 0
    #: What was left out or made up, for the user.
    notes: tuple[str, ...] = ()


def read_frame(path: Path, longest: int = ONE_BUFFER) -> bytes:
    """Read one Ethernet frame of up to `longest` bytes: raw, in hexadecimal, or as a dump with offsets."""
    with compression.unpacked(io.BytesIO(files.head(path, _LONGEST_DUMP)), path) as stream:
        data = stream.read(_LONGEST_DUMP)
    if len(data) == _LONGEST_DUMP and not pcap.is_capture(data):
        raise BadInput(f"{path} is far too large for one frame", "Check that it is the right file.")
    if (text := escaping.without_colours(files.decode_text(data)).strip()) and _is_prose(text):
        data = _from_text(text, path)
    if pcap.is_capture(data):
        raise BadInput(f"{path} is a capture, not one raw frame", "Give it with --pcap.")
    if _SWAPPED.match(data):
        raise BadInput(f"{path} has each pair of bytes swapped", "Dump it with `xxd` or `hexdump -C`.")
    if not FRAME_SIZES.start <= len(data) <= longest:
        raise BadInput(
            f"{path} holds {len(data)} bytes, and a frame must have {FRAME_SIZES.start} to {longest}",
            _advice_on_size(longest) if len(data) > longest else "Give one whole Ethernet frame.",
        )
    if _is_bare_ip(data):
        raise BadInput(
            f"{path} holds an IP packet without its Ethernet header",
            "Give the whole frame, as `tcpdump -xx` prints it on an Ethernet interface, or use --pcap.",
        )
    return data


def _advice_on_size(longest: int) -> str:
    return f"{OFFLOAD} {_NO_FRAGMENTS}" if longest == ONE_BUFFER else OFFLOAD


def _from_text(text: str, path: Path) -> bytes:
    bare = _REMARK.sub("", text)
    if array := _ARRAY.fullmatch(bare):
        return bytes(int(byte, 16) for byte in re.findall(r"\w+", array[1]))
    bare = re.sub(r"""["']|\\$""", "", bare, flags=re.MULTILINE).strip()
    if not _HEX.fullmatch(bare) or _OFFSET.match(bare):
        return _from_dump(text, path)
    if (count := len(_IP_FRAME.findall(bare))) > 1:
        raise BadInput(f"{path} holds {count} frames, one to a line", "Keep one, or use --pcap.")
    return bytes.fromhex(re.sub(r"[0\\][xX]|[\s:,-]", "", bare))


def _is_prose(text: str) -> bool:
    """Tell text from a frame, whose headers are not printable. As UTF-16 they may be, but as ideographs."""
    printable = "".join(text[:_HEADERS].split()).isprintable()
    return printable and 2 * sum(map(str.isascii, text)) >= len(text)


def _is_bare_ip(data: bytes) -> bool:
    """Whether an IP packet fills the data from the start, or from the end of either cooked header."""
    if data[12:14] in (b"\x08\x00", b"\x86\xdd", b"\x81\x00"):
        return False
    # No card has an address that begins so, and the snapshot length may have cut the packet short.
    return data.startswith(b"\x45\0") or any(
        len(ip) == {4: int.from_bytes(ip[2:4]), 6: 40 + int.from_bytes(ip[4:6])}.get(ip[0] >> 4)
        for ip in filter(None, (data, data[16:], data[20:]))
    )


def _from_dump(text: str, path: Path) -> bytes:
    """Parse a hex dump. Each line must begin where the last ended, so that none can go missing unseen."""
    refusal = BadInput(
        f"{path} holds text, which is not just one frame's bytes in hexadecimal",
        "Give the raw bytes, their digits as `xxd -p` prints them, or one packet of `tcpdump -xx`.",
    )
    data, repeats, ended = b"", False, False
    base = 0
    for line in text.replace("\N{NO-BREAK SPACE}", " ").splitlines():
        if not (match := _DUMP_LINE.match(line.rstrip())):
            repeats = line.strip() == "*"
            if data and re.match(r"\s*(0x)?[0-9a-f]{4,8}\b", line):
                raise refusal
            continue
        offset = int(match["offset"], 16)
        if not data and offset >= _LOWEST_ADDRESS and match["bytes"].startswith(":"):
            # A debugger gives addresses.
            base = offset
        offset -= base
        if repeats and offset in FRAME_SIZES:
            data += data[-_DUMP_WIDTH:] * ((offset - len(data)) // _DUMP_WIDTH)
        if offset != len(data) or ended:
            raise refusal
        data += bytes.fromhex(match["bytes"].lstrip(":").replace("0x", ""))
        repeats, ended = False, not match["bytes"]
    if not data or repeats:
        raise refusal
    return data


class PacketCapture:
    """A pcap or pcapng file, compressed or not. The counts are whole once its frames have been read."""

    def __init__(self, path: Path, longest: int = ONE_BUFFER) -> None:
        self.path = path
        self._longest = longest
        self.total = self.fit = 0
        self._short = self._long = self._snapped = self._rebuilt = self._after_program = 0
        self._foreign: Counter[int] = Counter()

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Yield the Ethernet frames that a test run takes, each with its number in the capture."""
        for link_type, data, length, after_program in self._records():
            self.total += 1
            if after_program:
                self._after_program += 1
                continue
            if (frame := pcap.as_ethernet(link_type, data)) is None:
                self._foreign[link_type] += 1
                continue
            missing = max(0, length - len(data))
            if len(frame) + missing > self._longest:
                self._long += 1
            elif len(frame) < FRAME_SIZES.start:
                self._short += 1
            else:
                self.fit += 1
                self._snapped += missing > 0
                self._rebuilt += link_type != pcap.ETHERNET
                yield self.total, frame + bytes(missing)
        if not self.fit:
            tool = "xdpdump --rx-capture entry" if self._after_program else "tcpdump"
            raise BadInput(
                f"{self.path} holds no packet{' that a test run takes' * bool(self.total)}",
                " ".join(
                    [*self.notes(), *([] if self._long else [f"Capture again: {tool} -i eth0 -w FILE"])]
                ),
            )

    def _records(self) -> Iterator[pcap.Record]:
        with files.opened(self.path) as stream:
            if not pcap.is_capture(magic := stream.read(4)):
                raise BadInput(
                    f"{self.path} is not a whole pcap or pcapng capture",
                    "Make one with `tcpdump -i INTERFACE -w FILE`, or convert another format with editcap.",
                )
            try:
                yield from pcap.records(stream, magic)
            except pcap.Damaged as error:
                keep = f", or keep its whole packets: tcpdump -r FILE -c {self.total} -w NEW"
                raise BadInput(
                    f"{self.path} is cut off or corrupt after {self.total} packets: {error}",
                    f"Copy it again{keep if self.total else '.'}",
                ) from error

    def notes(self) -> Iterator[str]:
        if self._after_program:
            yield (
                f"Packets left out for being xdpdump's copies from after a program: {self._after_program:,}. "
                "Only those from before it are used."
            )
        if self._long:
            advice = _advice_on_size(self._longest)
            yield f"Packets left out for being over {self._longest} bytes: {self._long:,}. {advice}"
        if self._short:
            yield f"Packets left out for being shorter than an Ethernet header: {self._short:,}."
        for link_type, count in self._foreign.items():
            name = f" ({_LINK_TYPES[link_type]})" if link_type in _LINK_TYPES else ""
            yield f"Packets of link type {link_type}{name} left out for having no Ethernet form: {count:,}."
        if self._rebuilt:
            yield f"Packets that were captured without an Ethernet header, and given one: {self._rebuilt:,}."
        if self._snapped:
            yield f"Packets that the snapshot length cut short, filled up with zeros: {self._snapped:,}."


def sample(
    path: Path, most: int, seed: int = 1, *, longest: int = ONE_BUFFER, spool: PacketSpool | None = None
) -> Sample:
    """Draw up to `most` packets from a capture. No others are held in memory, but all go to `spool`."""
    rng = random.Random(seed)
    capture = PacketCapture(path, longest)
    kept: list[tuple[int, bytes]] = []
    for numbered in capture.frames():
        if spool:
            spool.add(*numbered)
        place = capture.fit - 1 if capture.fit <= most else int(rng.random() * capture.fit)
        if place < most:
            kept[place : place + 1] = [numbered]
    return Sample(dict(sorted(kept)), capture.total, capture.total - capture.fit, tuple(capture.notes()))
