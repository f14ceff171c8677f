"""Traffic of many flows: what is asked for, what one series was offered, and what came of a round of it."""

import ipaddress
import itertools
import math
from collections.abc import Sequence
from typing import Annotated

import msgspec

from tcprof_core.errors import BadInput

MOST_FLOWS = 100_000_000
MOST_CPUS = 1024
_MOST_SKEW = 4


class Flows(msgspec.Struct, frozen=True):
    """The options of `run --flows`. Each number of flows is timed on each number of CPUs."""

    counts: Sequence[int] = (1,)
    cpus: Sequence[int] = (1,)
    #: The flow of rank K gets packets in proportion to 1 / K ** zipf, so 0 is uniform.
    zipf: float = 0.0
    #: The share of packets that are each of a flow that was never seen before.
    new_share: float = 0.0
    #: The network that the flows come from. By default, any unicast address.
    sources: str = ""
    #: Whether every CPU gets every flow.
    shared: bool = False
    #: Feed the object's capture, in order, in place of flows that are made from one packet.
    stream: bool = False

    def __post_init__(self) -> None:
        for option, numbers, most in ("--flows", self.counts, MOST_FLOWS), ("--cpus", self.cpus, MOST_CPUS):
            if not numbers or not all(isinstance(number, int) and 1 <= number <= most for number in numbers):
                listed = ",".join(map(str, numbers)) or "empty"
                raise BadInput(f"{option} cannot be {listed}", f"Give whole numbers from 1 to {most:,}.")
        if not (math.isfinite(self.zipf) and 0 <= self.zipf <= _MOST_SKEW):
            raise BadInput(f"Zipf's exponent cannot be {self.zipf:g}", f"Give one from 0 to {_MOST_SKEW}.")
        if not 0 <= self.new_share <= 1:
            raise BadInput(f"--new-flows cannot be {self.new_share * 100:g}%", "Give from 0% to 100%.")
        if self.stream and (tuple(self.counts) != (1,) or self.zipf or self.new_share or self.sources):
            raise BadInput(
                "--stream takes its flows from the capture",
                "Leave out --flows, --popularity, --new-flows and --sources.",
            )
        if self.sources:
            network_of(self.sources)

    def one_by_one(self) -> list["Flows"]:
        """Split these into one for each number of flows and of CPUs."""
        pairs = itertools.product(sorted(set(self.counts)), sorted(set(self.cpus)))
        return [msgspec.structs.replace(self, counts=(count,), cpus=(cpus,)) for count, cpus in pairs]


class FullMap(msgspec.Struct, frozen=True):
    """A hash map that took the flows, and how full it then was."""

    name: str
    entries: int
    max_entries: int


class Offer(msgspec.Struct, kw_only=True):
    """The traffic of one series. The fields that `Flows` has too mean the same."""

    flows: Annotated[int, msgspec.Meta(ge=1)]
    cpu_ids: Annotated[list[int], msgspec.Meta(min_length=1)]
    #: Also true where there are too few flows to give each CPU its own.
    shared: bool = False
    zipf: float = 0.0
    new_share: float = 0.0
    sources: str = ""
    #: For a stream, the name of its capture and the number of its packets.
    capture: str = ""
    packets: int = 0
    #: What every packet was to return, if the user said.
    expect: int | None = None
    full_maps: list[FullMap] = []
    #: The LRU maps that took the new flows without evicting.
    roomy_maps: list[FullMap] = []

    @property
    def cpus(self) -> int:
        return len(self.cpu_ids)

    @property
    def flows_label(self) -> str:
        flows = "the stream" if self.capture else f"{self.flows:,} flow{'s' if self.flows > 1 else ''}"
        manner = [f"Zipf {self.zipf:g}"] if self.zipf else []
        manner += [f"{self.new_share * 100:g}% new"] if self.new_share else []
        manner += [f"from {self.sources}"] if self.sources else []
        return f"{flows} ({', '.join(manner)})" if manner else flows

    @property
    def label(self) -> str:
        """Tell this traffic from any other, as in "1,000 flows (Zipf 1, 5% new) shared by 2 CPUs"."""
        cpus = f"{self.cpus} CPUs" if self.cpus > 1 else "1 CPU"
        return f"{self.flows_label} {'shared by' if self.shared else 'on'} {cpus}"

    def map_warnings(self) -> list[str]:
        return [
            f"With {self.flows_label}, the flows outnumber the room in the map {full.name}, which has "
            f"{full.max_entries:,} entries. So the time includes misses, and evictions or failed updates. "
            f"If production's is larger, give --max-entries {full.name}=N."
            for full in self.full_maps
        ] + [
            f"With {self.flows_label}, the LRU map {roomy.name} held {roomy.entries:,} of its "
            f"{roomy.max_entries:,} entries, so no new flow evicted one, as in production each will. To time "
            f"that, give --max-entries {roomy.name}={max(self.flows, 1024)}."
            for roomy in self.roomy_maps
        ]


class FedRound(msgspec.Struct, kw_only=True):
    """What a round shows beside the program's time, when each run gets a fresh packet."""

    #: A run of the feeder with an empty program. It was taken out of the program's time.
    feeder_ns: float
    #: A second empty program, measured just as the user's was. It should be 0.
    empty_ns: float
    #: Each return value with its number of packets, and the packets whose value there was no room to list.
    returned: list[tuple[int, int]]
    untold: int = 0
    #: The batches that each CPU kept, and those of them that came soon after another task's turn.
    batches: int = 1
    cold_batches: int = 0
    #: Whether each packet took a test run of its own, because the feeder could not restore it.
    singly: bool = False


def network_of(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)
    except ValueError as error:
        raise BadInput(
            f"--sources {text} is not a network", "Write it like 10.0.0.0/8 or 2001:db8::/32."
        ) from error
