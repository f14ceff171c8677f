"""Generated packets for the rulesets: ordinary traffic, and one packet aimed at each rule."""

import random
import struct
from dataclasses import dataclass
from socket import IPPROTO_ICMP, IPPROTO_TCP, IPPROTO_UDP

from tcprof_bpf.flows.headers import VLAN_TYPES
from tcprof_bpf.rulesets.rules import Rule, Rules
from tcprof_bpf.workload import DEFAULT_PACKET

_ETHERNET = DEFAULT_PACKET[:14]
_IP_HEADER = 20
#: TRANSPORT_BYTES in rulesets.h.
_TRANSPORT_BYTES = 20
#: IP lengths, and how common each is, after the "simple IMIX" of network testing.
_LENGTHS = {50: 7, 576: 4, 1500: 1}
_PROTOCOLS = {IPPROTO_TCP: 12, IPPROTO_UDP: 7, IPPROTO_ICMP: 1}
_SERVICES = (22, 25, 53, 80, 123, 443, 443, 443, 8080)
# ACK, PSH with ACK, SYN, FIN with ACK.
_TCP_FLAGS = (0x10, 0x10, 0x18, 0x18, 0x02, 0x11)


@dataclass(frozen=True)
class Fields:
    """The fields of a packet that the rules look at. The defaults match no rule."""

    source: int = 0xC0000201
    destination: int = 0xC0000202
    protocol: int = IPPROTO_UDP
    length: int = 50
    source_port: int = 49152
    port: int = 5201
    tcp_flags: int = 0x10
    payload: bytes = b""

    def frame(self) -> bytes:
        """Build the Ethernet frame. Checksums are zero, since no rule reads one."""
        ip = struct.pack(
            ">BxH2xHBB2xII", 0x45, self.length, 0x4000, 64, self.protocol, self.source, self.destination
        )
        if self.protocol == IPPROTO_TCP:
            transport = struct.pack(">HH8xBBH4x", self.source_port, self.port, 0x50, self.tcp_flags, 0xFFFF)
        elif self.protocol == IPPROTO_ICMP:
            transport = struct.pack(">B7x", 8)
        else:
            transport = struct.pack(">HHH2x", self.source_port, self.port, self.length - _IP_HEADER)
        return _ETHERNET + (ip + transport + self.payload).ljust(self.length, b"\0")


def traffic(count: int, seed: int) -> list[bytes]:
    """Generate TCP, UDP and ICMP packets from anywhere to one server."""
    rng = random.Random(f"traffic {seed}")
    return [
        Fields(
            source=rng.randrange(1 << 24, 224 << 24),
            protocol=rng.choices(list(_PROTOCOLS), list(_PROTOCOLS.values()))[0],
            length=rng.choices(list(_LENGTHS), list(_LENGTHS.values()))[0],
            source_port=rng.randrange(32768, 61000),
            port=rng.choice(_SERVICES),
            tcp_flags=rng.choice(_TCP_FLAGS),
            payload=rng.randbytes(10),
        ).frame()
        for _ in range(count)
    ]


def probes(rules: Rules) -> list[bytes]:
    """Generate, for each rule, a packet that it must drop."""
    return [aimed_at(rule).frame() for ruleset in rules for rule in ruleset]


def aimed_at(rule: Rule) -> Fields:
    first, *rest = rule.arguments
    match rule.kind:
        case "port":
            return Fields(protocol=first, port=rest[0])
        case "length":
            return Fields(length=first, source_port=rest[0])
        case "tcp_flags":
            return Fields(protocol=IPPROTO_TCP, tcp_flags=first)
        case "payload":
            return Fields(payload=bytes(first) + rest[0].to_bytes(4), port=rest[1])
        case "source":
            return Fields(source=first)
        case "destination":
            return Fields(destination=first)
        case _:
            return Fields(protocol=first)


def untagged(frame: bytes) -> bytes:
    """Remove a frame's VLAN tags, as a card that strips them does before XDP."""
    at = 12
    while frame[at : at + 2] in VLAN_TYPES and len(frame) >= at + 6:
        at += 4
    return frame[:12] + frame[at:]


def meets_the_rules(frame: bytes) -> bool:
    """Whether the rules are tried on a frame at all, as PARSE in rulesets.h decides."""
    if len(frame) < len(_ETHERNET) + _IP_HEADER or frame[12:14] != _ETHERNET[12:]:
        return False
    return len(frame) >= len(_ETHERNET) + (frame[14] & 15) * 4 + _TRANSPORT_BYTES
