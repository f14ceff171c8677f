"""A recording: what one kernel's JIT made of some programs."""

from pathlib import PurePosixPath
from typing import ClassVar, Literal

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.verification import Observation
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_core.saved import Address, Document, Hex

#: The shapes of the reference chain.
SHAPES = ("direct", "indirect", "framed", "subprog")
#: The direct shape with a helper call in each link. Recordings of earlier releases lack it.
HELPER = "helper"
JUMP_TABLE = "jump-table"
#: The shapes that do its work without tail calls.
ALTERNATIVES = ("static-call", "global-call", JUMP_TABLE)
BUILT_IN = (*SHAPES, HELPER, *ALTERNATIVES)
#: The shapes that are not of the reference chain.
OWN_PROGRAMS = OBJECT, LOADED, IMPORTED = "object", "loaded", "imported"

_LARGE = 100_000
#: Where `bpf_tail_call_static` is defined.
_LIBBPF_HEADER = "bpf_helpers.h"


class Slot(msgspec.Struct, frozen=True):
    """One entry of a prog array."""

    map: str
    index: int
    program: str

    @property
    def place(self) -> str:
        return f"{self.map}[{self.index}]"


class NotLoaded(msgspec.Struct, frozen=True):
    """A program that a kernel did not load."""

    program: str
    reason: str
    #: The number of tail calls in its bytecode.
    sites: int
    #: False if it was left out because the packet has no need of it.
    refused: bool = True


class SourceLine(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str
    #: False where the instruction has no line of the user's, and this is the last one before it.
    exact: bool = True

    @property
    def place(self) -> str:
        return f"{PurePosixPath(self.file).name}:{self.line}"

    @property
    def in_libbpf(self) -> bool:
        return PurePosixPath(self.file).name == _LIBBPF_HEADER


class SourceFrame(msgspec.Struct, frozen=True):
    function: str
    file: str
    #: 0 where the compiler merged the code of several lines.
    line: int


class Origin(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the object says of one tail call. Any of it may be unknown."""

    #: The program or subprogram that holds it.
    function: str = ""
    #: The one of `frames` that the programmer would call the site.
    source: SourceLine | None = None
    #: The functions that the call is inlined through, innermost first.
    frames: tuple[SourceFrame, ...] = ()
    #: The calls that the compiler merged into it.
    merged: tuple[SourceLine, ...] = ()
    #: The prog array and the key, which are known only where they are set just before the call.
    map: str = ""
    key: int | None = None


class SiteBounds(msgspec.Struct, frozen=True):
    """The offsets in a function between which the kernel says that the code of one tail call lies."""

    start: int
    end: int
    #: False where they hold other code too, such as the rest of the call's source line.
    exact: bool


class Function(msgspec.Struct, kw_only=True, omit_defaults=True):
    code: Hex
    #: None where the kernel or the imported text does not say.
    address: Address | None = None
    #: One for each of its tail calls. A program has none at all where the kernel does not say.
    bounds: list[SiteBounds] = []


class Program(msgspec.Struct, kw_only=True, omit_defaults=True):
    name: str
    #: The main function, then its subprograms.
    functions: list[Function]
    tag: str = ""
    #: The bytecode as the verifier left it.
    xlated: Hex = Hex()
    #: The kernel's ID, which is kept only for a program that someone else loaded.
    id: int | None = None
    #: One for each site, in the filled images of a user's object.
    origins: list[Origin] = []


class Symbol(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Kernel code that an image branches to: a helper or a thunk."""

    address: Address
    #: Empty for a thunk that the kernel made at run time.
    name: str = ""
    #: A thunk's bytes, where kernel text was readable.
    code: Hex | None = None


class Shape(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The images of one workload. A chain of K calls is K programs from `filled`, then one from `empty`."""

    entry: str
    #: Every program with all of `slots` filled. For loaded or imported programs, as they were found.
    filled: list[Program]
    #: The same programs at the same addresses with no slot filled, where tcprof did the loading.
    empty: list[Program] = []
    #: As in a Workload, the first `depth` slots are those that the packet goes through.
    slots: list[Slot] = []
    #: What the kernel's test run of `packet` returned at each depth from 0.
    retvals: list[int] = []
    packet: Hex = Hex()
    #: The context that the test runs were given, such as a `struct __sk_buff`, if any.
    context: Hex = Hex()
    bytecode_sha256: str = ""
    #: How the packet and its path were chosen, for the user's own object.
    notes: list[str] = []
    #: The programs that the kernel refused, or that a run left out. No slot here holds one.
    not_loaded: list[NotLoaded] = []
    #: The programs that `packet` went through, from the entry on, and what it returned, if it was traced.
    path: list[str] = []
    returned: int | None = None
    program_type: str = ""
    #: The offsets in the entry program's image that its jump table holds.
    jump_table: list[int] = []

    @property
    def depth(self) -> int:
        """The number of calls in the deepest test run, or 0 if there was none."""
        return max(len(self.retvals) - 1, 0)


class Recording(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-recording"

    #: The KERNEL argument that it was made from, or that it was just opened by.
    name: str
    kernel: KernelFacts
    #: "live" only in the run that made it.
    source: Literal["live", "recorded", "imported"]
    shapes: dict[str, Shape]
    #: The verifier's reason for each shape that this kernel did not load.
    rejected: dict[str, str] = {}
    symbols: list[Symbol] = []
    #: For a build tree, this holds `commit`, `config_sha256` and, if its image is stale, `newer_source`.
    provenance: dict[str, str] = {}
    #: The checks that were made in the kernel.
    verification: list[Observation] = []

    @property
    def is_large(self) -> bool:
        """Whether decoding and comparing it takes long enough to show progress."""
        programs = (program for shape in self.shapes.values() for program in shape.filled)
        return sum(len(function.code) for program in programs for function in program.functions) > _LARGE

    @property
    def reconstructed(self) -> str:
        """A note on what is uncertain in code that was assembled from a listing without bytes, or ""."""
        return self.provenance.get("reconstructed", "")

    @property
    def default_shape(self) -> str:
        """The direct shape, unless this holds only others, as a recording of an object does."""
        return "direct" if "direct" in (*self.shapes, *self.rejected) else next(iter(self.shapes), "direct")

    def shape(self, name: str) -> Shape:
        if name in self.rejected:
            raise CannotMeasure(
                f"{self.name} rejected the {name} shape: {self.rejected[name]}",
                "Choose another shape, or a newer kernel.",
            )
        if name not in self.shapes:
            raise BadInput(f"{self.name} holds no {name} shape", f"It holds: {', '.join(self.shapes)}.")
        return self.shapes[name]
