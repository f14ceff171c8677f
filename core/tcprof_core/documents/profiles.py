"""The raw result of `flame`: sampled stacks, the code that they hit, and how many runs they cover."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, ClassVar, Literal

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.saved import Document

#: A BPF function's frame is this and its name, without the tag, which differs between kernels.
BPF_PREFIX = "bpf:"
#: The frames that stand below a BPF function for the part of its code that was hit.
PARTS = ("prologue", "body", "counter", "unwind", "transfer", "thunk", "epilogue")
MAX_FRAMES = 4096

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class Attribution(StrEnum):
    """Which instruction a sample is charged to."""

    #: The one whose address the interrupt saved, which is after the one that took the time.
    RAW = "raw"
    #: The one that ran before that, on a path that is known.
    PREVIOUS = "previous"
    #: The one that the CPU itself named.
    PRECISE = "precise"


class Stack(msgspec.Struct, kw_only=True):
    #: The outermost caller comes first.
    frames: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_FRAMES)]
    event: str
    samples: Count
    #: The sum of the samples' periods: nanoseconds for a software clock, else events.
    weight: Amount


class Location(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One instruction of a profiled function or thunk."""

    #: Its function's frame.
    frame: str
    offset: int
    text: str
    part: str
    #: The samples that are charged to it, by event.
    samples: dict[str, Count] = {}
    #: The samples that landed on it, if the profile has `raw_stacks`.
    raw_samples: dict[str, Count] = {}
    #: How often one run executes it, where that was counted exactly.
    executed: Count | None = None


class Profile(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-profile"

    #: The KERNEL argument or the file's name, and the release of the kernel whose code ran.
    kernel: str
    release: str = ""
    shape: str = ""
    #: Run inside the kernel, replayed, watched while someone else ran it, read from perf's output,
    #: or not sampled at all, but counted in a trace.
    method: Literal["kernel", "replay", "watch", "file", "trace"]
    #: The machine that was sampled: for a replay, the host.
    machine: KernelFacts | None = None
    #: Of the kernel whose code ran, where they are known.
    mitigations: Mitigations | None = None
    #: The first event is the one that is drawn.
    events: Annotated[list[str], msgspec.Meta(min_length=1)]
    stacks: Sequence[Stack]
    code: list[Location] = []
    #: Whether its last event, the instructions, was counted in a trace and not sampled.
    exact_instructions: bool = False
    attribution: Attribution = Attribution.RAW
    #: Where the samples landed, if they are charged to the previous instruction.
    raw_stacks: Sequence[Stack] = []
    #: The runs that the samples cover, and the calls in each.
    runs: Annotated[int, msgspec.Meta(gt=0, le=1 << 62)] | None = None
    depth: Count | None = None
    #: For the user's object: the programs that the packet went through, what it returned, and their type.
    path: list[str] = []
    returned: int | None = None
    program_type: str = ""
    #: The CPU time that those runs took, by the kernel's own accounts.
    cpu_ns: Count | None = None
    clock_ghz: Annotated[float, msgspec.Meta(ge=1e-4)] | None = None
    #: Samples that perf dropped, that hit code without a symbol, and that have no frame at all.
    lost: Count = 0
    unresolved: Count = 0
    empty: Count = 0
    warnings: list[str] = []

    @property
    def emulated(self) -> bool:
        return self.machine is not None and self.machine.emulated
