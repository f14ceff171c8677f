"""Seeded XDP drop rules. programs/rulesets.h holds the C of each kind.

No rule matches TCP, UDP or ICMP between addresses that are not public, as long as both ports are
`SPARED_PORTS` and TCP's flags are legal. Real test traffic can so pass every rule of every seed.
"""

import ipaddress
import random
import socket
from dataclasses import dataclass

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_core.errors import BadInput

#: Rulesets, and rules in each, as in Joly and Serman's first benchmark.
PAPER_CASES = ((20, 1), (2, 300))
#: A rule is a little over four instructions, and a jump in the merged program spans at most 32,767.
MAX_RULES = 7000
KINDS = ("source", "port", "length", "tcp_flags", "payload", "destination", "protocol")
SPARED_PORTS = range(5000, 1 << 16)

_RULE_PORTS = range(10, SPARED_PORTS.start)
# No flags; SYN with FIN; SYN with RST; FIN alone; the two "Christmas trees".
_ILLEGAL_FLAGS = (0x00, 0x03, 0x06, 0x01, 0x29, 0x3F)
_PROTOCOLS = [n for n in range(2, 143) if n not in (socket.IPPROTO_TCP, socket.IPPROTO_UDP)]


@dataclass(frozen=True)
class Rule:
    kind: str
    #: The arguments of the kind's macro in rulesets.h.
    arguments: tuple[int, ...]


#: The rules of each ruleset.
Rules = tuple[tuple[Rule, ...], ...]


def generate(rulesets: int, rules: int, seed: int = 1) -> Rules:
    """Generate `rulesets` lists of `rules` rules, with the kinds in turn so that even a few are varied."""
    if not 1 <= rulesets <= MAX_DEPTH + 1:
        raise BadInput(
            f"{rulesets} rulesets cannot be chained: the kernel allows {MAX_DEPTH} calls in one run",
            f"Give --rulesets from 1 to {MAX_DEPTH + 1}.",
        )
    if not 0 <= rulesets * rules <= MAX_RULES:
        raise BadInput(
            f"{rulesets} rulesets of {rules} rules cannot be merged: one program holds {MAX_RULES} rules",
            f"Give --rules up to {MAX_RULES // rulesets}.",
        )
    rng = random.Random(seed)
    kinds = (KINDS[n % len(KINDS)] for n in range(rulesets * rules))
    drawn = [Rule(kind, _arguments(kind, rng)) for kind in kinds]
    return tuple(tuple(drawn[n * rules : (n + 1) * rules]) for n in range(rulesets))


def _arguments(kind: str, rng: random.Random) -> tuple[int, ...]:
    match kind:
        case "source" | "destination":
            network = _public_network(rng)
            return int(network.network_address), int(network.netmask)
        case "port":
            return rng.choice((socket.IPPROTO_TCP, socket.IPPROTO_UDP)), rng.choice(_RULE_PORTS)
        case "length":
            return rng.randrange(50, 1500), rng.choice(_RULE_PORTS)
        case "tcp_flags":
            return (rng.choice(_ILLEGAL_FLAGS),)
        case "payload":
            return rng.choice((0, 4, 8)), rng.getrandbits(32), rng.choice(_RULE_PORTS)
        case _:
            return (rng.choice(_PROTOCOLS),)


def _public_network(rng: random.Random) -> ipaddress.IPv4Network:
    while True:
        address = rng.getrandbits(32)
        # These first octets hold every private, shared, documentation and multicast range.
        if address >> 24 not in (0, 10, 100, 127, 169, 172, 192, 198, 203, *range(224, 256)):
            return ipaddress.IPv4Network((address, rng.choice((16, 24, 24, 32))), strict=False)
