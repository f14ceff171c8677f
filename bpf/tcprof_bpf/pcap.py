"""The records of pcap and pcapng files, as Ethernet frames.

libpcap stops at a second link type or snapshot length, which any merged capture may have.
"""

import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from tcprof_bpf.workload import DEFAULT_PACKET

ETHERNET = 1
_COOKED, _COOKED_V2, _NFLOG = 113, 276, 239
#: The size of what stands before the IP header: on BSD's loopback, and on tunnels such as WireGuard.
_BEFORE_IP = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}
_ETHERTYPES = {4: b"\x08\x00", 6: b"\x86\xdd"}
#: Linux gives smaller protocol numbers to what is not an EtherType, such as netlink and CAN.
_FIRST_ETHERTYPE = b"\x06\x00"
_NFULA_PAYLOAD = 9

#: By magic number, the size of a record's header: microseconds, nanoseconds, and Kuznetzov's format.
_PCAP = {0xA1B2C3D4: 16, 0xA1B23C4D: 16, 0xA1B2CD34: 24}
_FILE_HEADER = 24
#: This flag lies beside a link type, whose top four bits then give the checksum's size in pairs of bytes.
_HAS_CHECKSUM = 1 << 26
_SECTION = b"\n\r\r\n"
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_LARGEST_RECORD = 16 << 20
_IF_NAME = 2
# xdpdump gives each program two interfaces, in the order in which the programs run:
# eth0:forward()@fentry
# eth0:forward()@fexit
# Its first versions left the program out of the name.
_XDPDUMP_POINT = re.compile(rb"(?P<device>[^:]+)(?::.*\(\))?@f(?P<side>entry|exit)\0*")


class Record(NamedTuple):
    link_type: int
    data: bytes
    #: The packet's length on the wire.
    length: int
    #: Whether xdpdump captured the packet after an XDP program had run on it.
    after_program: bool = False


class _Interface(NamedTuple):
    link_type: int
    snapshot: int
    after_program: bool


class Damaged(Exception):
    """The file breaks off, or contradicts itself."""


def is_capture(start: bytes) -> bool:
    magic = start[:4]
    return magic == _SECTION or int.from_bytes(magic) in _PCAP or int.from_bytes(magic, "little") in _PCAP


def records(stream: IO[bytes], magic: bytes) -> Iterator[Record]:
    """Read the records of a capture whose first four bytes, `magic`, have been read already."""
    try:
        yield from _pcapng(stream) if magic == _SECTION else _pcap(stream, magic)
    except (struct.error, LookupError) as error:
        raise Damaged("a header is incomplete or wrong") from error


def _take(stream: IO[bytes], size: int) -> bytes:
    if not 0 <= size <= _LARGEST_RECORD:
        raise Damaged(f"a record claims to hold {size:,} bytes")
    if len(data := stream.read(size)) < size:
        raise Damaged(f"the last record has {len(data):,} of its {size:,} bytes")
    return data


def _pcap(stream: IO[bytes], magic: bytes) -> Iterator[Record]:
    order = ">" if int.from_bytes(magic) in _PCAP else "<"
    header = struct.Struct(f"{order}8xII{_PCAP[struct.unpack(order + 'I', magic)[0]] - 16}x")
    head = magic
    while head:
        # Files that were joined with cat each keep their header.
        link = struct.unpack(order + "20xI", head + _take(stream, _FILE_HEADER - len(head)))[0]
        checksum = 2 * (link >> 28) if link & _HAS_CHECKSUM else 0
        while (head := stream.read(header.size)) and not head.startswith(magic + struct.pack(order + "H", 2)):
            captured, length = header.unpack(head)
            data = _take(stream, captured)
            length -= checksum
            yield Record(link & 0xFFFF, data[: max(0, length)] if checksum else data, length)


def _pcapng(stream: IO[bytes]) -> Iterator[Record]:
    order = "<"
    interfaces: list[_Interface] = []
    first_points: dict[bytes, bytes] = {}
    head = _SECTION + stream.read(8)
    while head:
        if head.startswith(_SECTION):
            order, interfaces, first_points = _BYTE_ORDERS[head[8:]], [], {}
        kind, size = struct.unpack(order + "II4x", head)
        body = head[8:] + _take(stream, size - len(head))
        if body[-4:] != head[4:8]:
            raise Damaged("a block's two lengths differ")
        if kind == _INTERFACE:
            link_type, snapshot = struct.unpack_from(order + "H2xI", body)
            name = _option(body[8:-4], order, _IF_NAME)
            interfaces.append(_Interface(link_type, snapshot, _is_after_program(name, first_points)))
        elif kind in (_PACKET, _OLD_PACKET):
            layout = "I8xII" if kind == _PACKET else "H10xII"
            interface, captured, length = struct.unpack_from(order + layout, body)
            if 20 + captured > len(body) - 4:
                raise Damaged("a packet is longer than its block")
            link_type, _, after_program = interfaces[interface]
            yield Record(link_type, body[20 : 20 + captured], length, after_program)
        elif kind == _SIMPLE_PACKET:
            link_type, snapshot, after_program = interfaces[0]
            (length,) = struct.unpack_from(order + "I", body)
            yield Record(link_type, body[4:-4][: min(length, snapshot or length)], length, after_program)
        head = stream.read(12)


def _option(options: bytes, order: str, code: int) -> bytes:
    """Return the value of a block's option, or nothing if the block lacks it."""
    at = 0
    while at + 4 <= len(options):
        kind, size = struct.unpack_from(order + "HH", options, at)
        if kind == code:
            return options[at + 4 : at + 4 + size]
        at += 4 + size + -size % 4
    return b""


def _is_after_program(name: bytes, first_points: dict[bytes, bytes]) -> bool:
    """Return whether an interface is one of xdpdump's, other than the entry of its device's first program.

    `first_points` holds the name of each device's first entry so far, and is updated.
    """
    if not (point := _XDPDUMP_POINT.fullmatch(name)):
        return False
    return point["side"] == b"exit" or first_points.setdefault(point["device"], name) != name


def as_ethernet(link_type: int, data: bytes) -> bytes | None:
    """Convert a record to Ethernet, with default addresses if it has none. Return None if that cannot be."""
    if link_type == ETHERNET:
        return data
    source = b""
    if link_type == _COOKED:
        source = data[6:12] if data[4:6] == b"\0\6" else b""
        ethertype, payload = data[14:16], data[16:]
    elif link_type == _COOKED_V2:
        source = data[12:18] if data[11:12] == b"\6" else b""
        ethertype, payload = data[:2], data[20:]
    elif link_type == _NFLOG or link_type in _BEFORE_IP:
        payload = _logged(data) if link_type == _NFLOG else data[_BEFORE_IP[link_type] :]
        ethertype = _ETHERTYPES.get(payload[0] >> 4, b"") if payload else b""
    else:
        return None
    if ethertype < _FIRST_ETHERTYPE:
        return None
    return DEFAULT_PACKET[:6] + (source or DEFAULT_PACKET[6:12]) + ethertype + payload


def _logged(data: bytes) -> bytes:
    """Find the packet among the attributes of netfilter's log, as a little-endian machine writes them."""
    at = 4
    while at + 4 <= len(data):
        size, kind = struct.unpack_from("<HH", data, at)
        if kind == _NFULA_PAYLOAD:
            return data[at + 4 : at + size]
        at += max(4, size + -size % 4)
    return b""
