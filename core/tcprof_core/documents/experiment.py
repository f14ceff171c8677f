"""The raw result of `explain`: two kernels' code, edits of it, and the rounds of each."""

from enum import IntEnum
from typing import Annotated, ClassVar, Literal

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Round
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.saved import Document

SideName = Literal["a", "b"]
SIDES: tuple[SideName, SideName] = ("a", "b")
#: Tail calls are no hazard, but the edit that removes a packet's is saved as a suspect of this name.
TAIL_CALLS = "tail calls"
#: The edits that take a mitigation out of a packet's whole path, helpers included, and why it costs time.
RETURN_THUNKS, RETPOLINES = "all return thunks", "all retpolines"
MITIGATIONS = {
    RETURN_THUNKS: "Every function returns through a thunk, which keeps the CPU from predicting where to.",
    RETPOLINES: "Every indirect call or jump is made by a return, which is always mispredicted.",
}

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class Extent(IntEnum):
    """How much of a traced packet's replay runs.

    A trial saves it as a batch's `depth`, which makes the slope of a round the time of the packet alone.
    """

    #: Only what puts memory and registers back before each run.
    PRELUDE = 0
    PACKET = 1


class ExperimentSide(msgspec.Struct, kw_only=True):
    kernel: str
    release: str
    kind: str
    instructions_per_call: int | None
    taken_branches_per_call: int | None
    mitigations: Mitigations | None = None


class Trial(msgspec.Struct, kw_only=True):
    """One version of one side's code. Round N of every trial was taken in the same sweep.

    A trial ends once nothing that it bears on is in doubt, so some have more rounds than others.
    """

    #: With speculative store bypass as the host has it.
    rounds: list[Round]
    #: With it disabled. Empty where the host has it so already, or cannot disable it.
    ssbd_rounds: list[Round] = []


class Suspect(msgspec.Struct, kw_only=True):
    """One hazard on one side, or all the tail calls or thunks of a traced packet."""

    side: SideName
    hazard: str
    #: In one typical call.
    instructions: list[str]
    #: Whether the other side has it too, in instructions of the same kinds. It is then not timed.
    shared: bool = False
    #: Why else it was not timed.
    reason: str = ""
    #: Lines that start with "-", "+" or a space.
    edit: list[str] = []
    control: list[str] = []
    proofs: list[str] = []
    #: The names of three trials: the code that was edited, the edit, and the control.
    trials: tuple[str, str, str] | None = None
    #: The hazard that was removed first, because this edit would have removed it too.
    after: str = ""

    @property
    def removes_tail_calls(self) -> bool:
        """Whether its edit is of a packet's tail calls as a whole, and not of a hazard."""
        return self.hazard == TAIL_CALLS


class FunctionWork(msgspec.Struct, array_like=True):
    """A function's own part of a packet, without that of the functions which it calls."""

    name: str
    instructions: _Count
    #: Of the replay's time. 0 where perf could not sample it.
    samples: _Count = 0


class TracedPacket(msgspec.Struct, kw_only=True):
    """The packet of a trace that is edited: side a's most common one, and on side b the same if it can be."""

    path: list[str]
    returned: int
    program_type: str
    instructions: _Count
    functions: list[FunctionWork] = []
    #: The same by map, by helper that takes none, and by program, which no inlining in the kernel changes.
    parts: list[FunctionWork] = []
    #: Its number among the trace's packets, and the part of them that it stands for.
    number: int = 1
    share: float = 1


class Experiment(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-explanation"

    shape: str
    a: ExperimentSide
    b: ExperimentSide
    #: The host, with the state of store bypass that the replay had.
    machine: KernelFacts
    suspects: list[Suspect]
    #: By name. "a" and "b" are the originals, and "a, all edits" and "b, all edits" have every edit.
    #: Empty if the code cannot be replayed.
    trials: dict[str, Trial] = {}
    #: Whether a call runs the same instructions on both sides.
    same_instructions: bool = False
    #: One for each trace. A round's slope is then the time of a packet. With one trace, b repeats a.
    packets: Annotated[list[TracedPacket], msgspec.Meta(max_length=2)] = []
    notes: list[str] = []
    #: False if the run was interrupted.
    complete: bool = True


def all_edits(side: SideName) -> str:
    return f"{side}, all edits"
