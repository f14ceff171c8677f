"""Generate lists of IPv4 CIDRs from a seed, and find addresses that a list does or does not cover."""

import random
import socket
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network

from tcprof_core.errors import BadInput
from tcprof_profile.rig.script import CLIENT, SERVER

#: A network's address and prefix length in one number, because a list may hold millions.
Cidr = int

SMALLEST, LARGEST = 10, 1_000_000
_MOST_PROBES = 12
#: One CIDR in this many is a /16. There are too few of those for a larger share of a million.
_SHORT_EVERY = 100
#: The server's ranges, best first: benchmarking, documentation, private, and then any unicast.
_SERVER_RANGES = (
    (SERVER, "198.19.255.254"),
    ("192.0.2.1", "192.0.2.254"),
    ("198.51.100.1", "198.51.100.254"),
    ("203.0.113.1", "203.0.113.254"),
    ("10.0.0.1", "10.255.255.254"),
    ("1.0.0.1", "126.255.255.254"),
    ("128.0.0.1", "223.255.255.254"),
)


def pack(address: int, length: int) -> Cidr:
    """Return the CIDR of this length that covers the address."""
    return address >> (32 - length) << (40 - length) | length


def from_network(network: IPv4Network) -> Cidr:
    return pack(int(network.network_address), network.prefixlen)


def covering(first: int, last: int) -> Iterator[Cidr]:
    """Yield the fewest CIDRs that hold exactly the addresses from `first` to `last`."""
    if not first <= last < 1 << 32:
        raise ValueError("not a range")
    while first <= last:
        bits = min((first & -first or 1 << 32).bit_length(), (last - first + 1).bit_length()) - 1
        yield pack(first, 32 - bits)
        first += 1 << bits


def _length(cidr: Cidr) -> int:
    return cidr & 0xFF


def _last_address(cidr: Cidr) -> int:
    return cidr >> 8 | (1 << 32 - _length(cidr)) - 1


def dotted(address: int) -> str:
    return socket.inet_ntoa(address.to_bytes(4))


def _is_unicast(address: int) -> bool:
    return 0 < address >> 24 < 224 and address >> 24 != 127


@dataclass(frozen=True)
class Denylist:
    """Distinct CIDRs, in the order in which they are loaded."""

    cidrs: Sequence[Cidr]

    def __len__(self) -> int:
        return len(self.cidrs)

    @cached_property
    def text(self) -> bytes:
        return "".join([f"{dotted(cidr >> 8)}/{_length(cidr)}\n" for cidr in self.cidrs]).encode()

    @cached_property
    def counts(self) -> dict[int, int]:
        """The number of CIDRs of each prefix length, longest first."""
        return dict(sorted(Counter(map(_length, self.cidrs)).items(), reverse=True))

    @cached_property
    def probes(self) -> list[str]:
        """Denied addresses to prove a filter with: from the first CIDR, and the last of each length."""
        client = int(IPv4Address(CLIENT))
        usable = [c for c in self.cidrs if _is_unicast(last := _last_address(c)) and last != client]
        if not usable:
            raise BadInput(
                "no CIDR of the list ends in a unicast address, so no filter can be shown to block one",
                "Add one such as 203.0.113.0/24.",
            )
        chosen = [usable[0], usable[-1], *{_length(cidr): cidr for cidr in usable}.values()]
        return list(dict.fromkeys(dotted(_last_address(cidr)) for cidr in chosen))[:_MOST_PROBES]

    def allowed(self) -> str:
        """Choose an address for the server that the list does not cover."""
        members = set(self.cidrs)
        for first, last in _SERVER_RANGES:
            address, end = int(IPv4Address(first)), int(IPv4Address(last))
            while address <= end:
                holding = [cidr for length in self.counts if (cidr := pack(address, length)) in members]
                if not holding and dotted(address) != CLIENT:
                    return dotted(address)
                address = max(map(_last_address, holding), default=address) + 1
        raise BadInput(
            "the list denies every unicast address, so no traffic could pass", "Leave some addresses out."
        )


def _cidrs(*networks: str) -> list[Cidr]:
    return [from_network(IPv4Network(network)) for network in networks]


def generate(sizes: Iterable[int], seed: int) -> list[Denylist]:
    """Make lists of random /24 and /16 networks. Each list holds all that the smaller ones do.

    Each begins and ends with networks reserved for documentation and benchmarks, where its probes lie.
    """
    sizes = sorted(set(sizes))
    for size in sizes:
        if not SMALLEST <= size <= LARGEST:
            raise BadInput(
                f"cannot make a list of {size:,} CIDRs", f"Give --cidrs from {SMALLEST} to {LARGEST}."
            )
    head, tail = _cidrs("198.51.100.0/24"), _cidrs("198.19.0.0/16", "203.0.113.0/24")
    # Nothing may cover the server, nor a probe: each map must be the only one to block its own.
    taken = {*head, *tail, *_cidrs("198.18.0.0/24", "198.18.0.0/16")}
    taken.update(_cidrs("198.51.0.0/16", "198.19.255.0/24", "203.0.0.0/16"))
    generator = random.Random(seed)
    drawn: list[Cidr] = []
    while len(drawn) < sizes[-1]:
        address = generator.getrandbits(32)
        cidr = pack(address, 24 if (len(drawn) + 1) % _SHORT_EVERY else 16)
        if _is_unicast(address) and cidr not in taken:
            taken.add(cidr)
            drawn.append(cidr)
    return [Denylist(head + drawn[: size - len(head) - len(tail)] + tail) for size in sizes]
