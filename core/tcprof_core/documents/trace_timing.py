"""What a measurement says of a trace that it replayed."""

from typing import Annotated

import msgspec

_Time = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]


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


class TraceTiming(msgspec.Struct, kw_only=True):
    """The timed paths of a trace. Each round of its series is their mean, weighted by their shares."""

    guest_cpu: str
    #: The mean number of instructions per packet.
    instructions: int | float
    paths: Annotated[list[TimedPath], msgspec.Meta(min_length=1)]
