"""What a measurement says of a trace that it replayed."""

from typing import Annotated

import msgspec

_Time = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]
#: A stepped packet stands for others that take this share more, so a smaller difference tells nothing.
_MOST_UNTIMED = 0.05


class StandIn(msgspec.Struct, frozen=True):
    """An instruction that does not run as it did in the guest."""

    instruction: str
    #: Completes "it runs as ...".
    runs_as: str
    #: How often one run executes it.
    count: int


class TimedPath(msgspec.Struct, kw_only=True):
    """The timing of one run of a trace, which stands for all packets that take its path."""

    #: Its packet's number in the capture, and its part of the packets.
    number: int
    share: float
    path: list[str]
    returned: int
    instructions: int
    stand_ins: list[StandIn]
    #: What is put back before each run.
    restored_bytes: int
    #: For each round: a packet's time, and what was taken out of that for preparing the run.
    ns: list[_Time] = []
    preparing_ns: list[_Time] = []


class MapLines(msgspec.Struct, frozen=True, kw_only=True):
    """The cache lines of one map that a packet touches, as a mean over the packets."""

    map: str
    lines: float
    #: Those whose address depends on the key, and those of them that the cold replay evicts.
    varying: float
    cold: float
    #: Roughly the memory that the varying lines of all packets are spread over. None if that is not known.
    bytes: int | None


class TraceTiming(msgspec.Struct, kw_only=True):
    """The timed paths of a trace. Each round of its series is their mean, weighted by their shares."""

    guest_cpu: str
    #: The mean number of instructions per packet.
    instructions: int | float
    paths: Annotated[list[TimedPath], msgspec.Meta(min_length=1)]
    cache_lines: list[MapLines] = []
    #: The bytes of each level of the data caches of the CPU that did the timing, where the kernel tells.
    caches: list[int] = []
    #: For each round with the cold lines evicted, a packet's time.
    cold_ns: list[_Time] = []
    #: What the trace has in place of the mitigations of the machine that did the timing, if they differ.
    other_mitigations: str = ""
    #: For each round with that machine's thunks in place of the trace's, a packet's time.
    own_mitigations_ns: list[_Time] = []
    #: The scenario of the setup file that was traced, if that has any.
    scenario: str = ""

    @property
    def timed_instructions(self) -> float:
        """The mean of the packets that were timed, which may be only some."""
        return sum(path.share * path.instructions for path in self.paths)

    def covers_like(self, other: "TraceTiming") -> bool:
        """Tell whether the timed packets stand for both traces about equally well."""
        ours, theirs = (
            self.timed_instructions * other.instructions,
            other.timed_instructions * self.instructions,
        )
        return abs(ours - theirs) <= _MOST_UNTIMED * ours
