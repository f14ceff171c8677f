"""Finding the fields that make a frame's flow, and the checksums that cover them."""

import struct
from dataclasses import dataclass
from socket import IPPROTO_ICMPV6, IPPROTO_TCP, IPPROTO_UDP

#: 802.1Q, 802.1ad, and the outer tag that switches used before that.
VLAN_TYPES = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")

_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _DESTINATION = 0, 43, 44, 60
#: Where each protocol whose checksum covers the addresses keeps it.
_CHECKSUM_AT = {IPPROTO_TCP: 16, IPPROTO_UDP: 6, IPPROTO_ICMPV6: 2}


@dataclass(frozen=True, slots=True)
class Headers:
    """Offsets in an IP frame. 0 stands for a field that the frame does not have."""

    ip_at: int
    #: 4 or 16.
    address_size: int
    protocol: int
    transport_at: int
    #: Where the IP packet ends, or 0 if the frame lacks some of what the transport's checksum covers.
    end: int

    @property
    def source_at(self) -> int:
        return self.ip_at + (12 if self.address_size == 4 else 8)

    @property
    def ip_checksum_at(self) -> int:
        return self.ip_at + 10 if self.address_size == 4 else 0

    @property
    def port_at(self) -> int:
        return self.transport_at if self.protocol in (IPPROTO_TCP, IPPROTO_UDP) else 0

    def transport_checksum_at(self, frame: bytes) -> int:
        """Locate the checksum that covers the source. UDP over IPv4 may go without."""
        if not self.transport_at:
            return 0
        at = self.transport_at + _CHECKSUM_AT[self.protocol]
        is_optional = self.protocol == IPPROTO_UDP and self.address_size == 4
        return 0 if is_optional and frame[at : at + 2] == b"\0\0" else at


def parse(frame: bytes) -> Headers | None:
    """Find the outermost IP header, behind any VLAN tags. Return None if the frame has no whole one."""
    at = 12
    while frame[at : at + 2] in VLAN_TYPES:
        at += 4
    kind, ip_at = frame[at : at + 2], at + 2
    if kind == _IPV4 and len(frame) >= ip_at + 20 and frame[ip_at] & 15 >= 5:
        length, fragment, protocol = struct.unpack_from(">2xH2xHxB", frame, ip_at)
        size, at, end = 4, ip_at + 4 * (frame[ip_at] & 15), 0 if fragment & 0x3FFF else ip_at + length
        is_first = not fragment & 0x1FFF
    elif kind == _IPV6 and len(frame) >= ip_at + 40:
        length, protocol = struct.unpack_from(">4xHB", frame, ip_at)
        size, at, end, is_first = 16, ip_at + 40, ip_at + 40 + length, True
        while (
            is_first and protocol in (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _DESTINATION) and len(frame) >= at + 8
        ):
            # With a routing header, the checksum covers another destination than the IP header's.
            end = 0 if protocol in (_ROUTING, _FRAGMENT) else end
            is_first = protocol != _FRAGMENT or int.from_bytes(frame[at + 2 : at + 4]) < 8
            protocol, at = frame[at], at + 8 + 8 * frame[at + 1]
    else:
        return None
    needed = at + _CHECKSUM_AT.get(protocol, len(frame)) + 2
    transport_at = at if is_first and needed <= len(frame) else 0
    return Headers(ip_at, size, protocol, transport_at, end if needed <= end <= len(frame) else 0)


def flow_of(frame: bytes) -> bytes:
    """Name a frame's flow by its protocol, addresses and ports. A frame that is not IP goes by its MACs."""
    if (headers := parse(frame)) is None:
        return frame[:14]
    addresses = frame[headers.source_at : headers.source_at + 2 * headers.address_size]
    ports = frame[headers.port_at : headers.port_at + 4] if headers.port_at else b""
    return bytes([headers.protocol]) + addresses + ports


def with_checksums(frame: bytes, headers: Headers) -> bytes:
    """Compute a frame's checksums again, since a capture on a host that offloads them has wrong ones."""
    fixed = bytearray(frame)

    def put(at: int, start: int, end: int, pseudo_header: bytes = b"") -> None:
        fixed[at : at + 2] = bytes(2)
        covered = pseudo_header + fixed[start:end] + bytes((end - start) % 2)
        checksum = -int.from_bytes(covered) % 0xFFFF
        is_udp = pseudo_header and headers.protocol == IPPROTO_UDP
        fixed[at : at + 2] = (checksum or (0xFFFF if is_udp else 0)).to_bytes(2)

    if headers.ip_checksum_at:
        put(headers.ip_checksum_at, headers.ip_at, headers.ip_at + 4 * (frame[headers.ip_at] & 15))
    if headers.end and (at := headers.transport_checksum_at(frame)):
        addresses = frame[headers.source_at : headers.source_at + 2 * headers.address_size]
        rest = struct.pack(">HH", headers.protocol, headers.end - headers.transport_at)
        put(at, headers.transport_at, headers.end, addresses + rest)
    return bytes(fixed)
