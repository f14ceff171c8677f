"""The raw result of `run` and `replay`: timed batches, and the machine that they ran on."""

import re
import statistics
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec.structs import replace

from tcprof_core import estimates
from tcprof_core.compression import inflated
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.flows import FedRound, Offer
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace_timing import TraceTiming
from tcprof_core.errors import BadInput
from tcprof_core.saved import Body, Document, encode, unpack

REPLAY = "replay"
#: The key of `request` that names the parts of a merged result, whose rounds were not taken together.
MERGED = "merged"

_NEVER_ZERO = {"cycles", "instructions", "branches", "l1d_loads"}

# Far beyond any real figure, and far from where arithmetic on a damaged file would overflow.
_Figure = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]
_Speed = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class Batch(msgspec.Struct, array_like=True):
    """`repeats` back-to-back runs of a chain that takes `depth` calls."""

    depth: Annotated[int, msgspec.Meta(ge=0, le=64)]
    repeats: Annotated[int, msgspec.Meta(gt=0)]
    #: Mean time of one run, with the fixed cost of starting the batch taken out.
    ns: _Figure
    #: Mean count per run, by event name. An event that was not counted is absent.
    counters: dict[str, _Figure] = {}

    def counts(self) -> dict[str, float]:
        """Return the counters that really counted. Some hypervisors open a counter that stays at 0."""
        dead = {name for name in _NEVER_ZERO if self.counters.get(name, 1) <= 0}
        # If `branches` is dead, or all of these counters are, then zero misses mean nothing either.
        suspect = "branches" in dead or (dead and dead == _NEVER_ZERO & self.counters.keys())
        return {
            name: count
            for name, count in self.counters.items()
            if name not in dead and not (suspect and name.endswith("_misses") and count <= 0)
        }


def medians(batches: Iterable[Batch], counter: str | None = None) -> dict[int, float]:
    """Return the median time of a run, or its median count of one event, by depth."""
    values: dict[int, list[float]] = {}
    for batch in batches:
        if (value := batch.counts().get(counter) if counter else batch.ns) is not None:
            values.setdefault(batch.depth, []).append(value)
    return {depth: statistics.median(values[depth]) for depth in sorted(values)}


class Round(msgspec.Struct, kw_only=True):
    """The batches of one load (`run`) or one placement (`replay`): the unit of sampling."""

    batches: list[Batch]
    #: The core clock, measured during this round.
    clock_ghz: _Speed | None = None
    #: The time of a fixed piece of work, which tells how fast the machine was during this round.
    control_ns: _Speed | None = None
    #: For a replay, "recorded" or "random".
    placement: str = ""
    #: Batches that were interrupted, thrown away and redone.
    discarded: int = 0
    #: Batches that ran under bpftool or the kernel's statistics, whose times include that overhead.
    instrumented: list[Batch] = []
    #: Set where each run got a fresh packet. A depth then has one batch, of all packets on all CPUs.
    fed: FedRound | None = None

    @property
    def batch_count(self) -> int:
        """How many batches were kept, before any were pooled."""
        return self.fed.batches * len(self.batches) if self.fed else len(self.batches)

    def times(self) -> dict[int, float]:
        return medians(self.batches)

    def slope(self) -> float | None:
        """Return the time per call. None if only one depth was timed."""
        return estimates.slope(self.times())


class Series(msgspec.Struct, kw_only=True):
    """One shape on one kernel, or with `offer`, one number of flows and of CPUs."""

    #: The KERNEL argument, and the release of the kernel whose code ran.
    kernel: str
    release: str
    #: Its name in an Ansible inventory, if it has one.
    host: str = ""
    shape: str
    #: "time", "perf", "bpftool" or "stats" inside a kernel, or "replay".
    method: str
    #: The machine that did the timing: for a replay, the host.
    machine: KernelFacts
    rounds: list[Round]
    #: For a replay, further rounds at the recorded addresses. They are no part of any estimate.
    recorded_rounds: list[Round] = []
    ssbd: bool | None = None
    #: For a run inside a kernel, its `uname -v`, which tells two builds of one release apart.
    kernel_build: str = ""
    bytecode_sha256: str = ""
    #: Read from the JIT image, so exact even under emulation. None where the image could not be read.
    kind: str | None = None
    instructions_per_call: int | None = None
    taken_branches_per_call: int | None = None
    #: Whether the kernel's indirect sites are retpolines, whatever this shape's are.
    retpoline: bool | None = None
    cpu_id: int | None = None
    #: How many rounds were decided on before the first, so that a resumed run takes no other number.
    planned_rounds: int | None = None
    #: Warnings that only the measuring could know of.
    notes: list[str] = []
    #: For the user's object, the programs that the packet went through, and what it returned.
    path: list[str] = []
    returned: int | None = None
    program_type: str = ""
    #: For the replay of a trace. Its batches then have the cost of preparing each run taken out.
    traced: TraceTiming | None = None
    #: The traffic that was fed to the user's object, if it was not one packet over and over.
    offer: Offer | None = None
    #: For a replay, the mitigations of the kernel that made the code, where they are known.
    replayed_mitigations: Mitigations | None = None

    @property
    def mitigations(self) -> Mitigations | None:
        """The mitigations of the code that was timed."""
        return self.replayed_mitigations if self.method == REPLAY else Mitigations.of(self.machine)

    @property
    def emulated(self) -> bool:
        return self.machine.emulated

    def curves(self) -> list[dict[int, float]]:
        """Return each round's times by depth. An interval needs two or more rounds of the same depths."""
        curves = [round_.times() for round_ in self.rounds]
        if len(curves) < 2 or not curves[0] or any(curve.keys() != curves[0].keys() for curve in curves):
            raise BadInput(
                f"the {self.shape} series of {self.kernel} does not hold two rounds of the same depths",
                "Measure it again.",
            )
        return curves

    def slopes(self) -> list[float]:
        """Return the time per call in each round."""
        return [slope for round_ in self.rounds if (slope := round_.slope()) is not None]


class FailedHost(msgspec.Struct):
    """A host of a fleet that could not be measured to the end."""

    kernel: str
    host: str
    reason: str


class SavedObject(msgspec.Struct):
    """One of the user's objects, so that a later `check` can time it again beside its successor."""

    #: The most that it may hold, before compression.
    LIMIT: ClassVar[int] = 16 << 20

    #: A file's name, without its folder.
    name: Annotated[str, msgspec.Meta(pattern=r"\A(?!\.\.?\Z)[^/\x00]{1,255}\Z")]
    deflated: bytes

    @classmethod
    def of(cls, name: str, content: bytes) -> "SavedObject":
        return cls(name, zlib.compress(content))

    def content(self) -> bytes:
        if (content := inflated(self.deflated, self.LIMIT)) is None:
            raise BadInput(f"the saved copy of {self.name} is corrupt", "Measure it again.")
        return content


class Measurement(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-measurement"

    series: list[Series]
    #: False if the run was interrupted, or a host failed.
    complete: bool = True
    failures: list[FailedHost] = []
    #: What was asked for. Only the same request resumes an interrupted run.
    request: dict[str, Any] = {}
    #: The code that was timed, by kernel, as `saved.pack` gives a recording.
    recordings: dict[str, Body] = {}
    #: Copies of the user's objects that `run` timed, unless they are too large.
    objects: list[SavedObject] = []

    def recording(self, name: str, kernel: str | None = None) -> Recording:
        """Return the recording of `kernel`, or the only one there is. Errors call the measurement `name`."""
        bodies = [body for key, body in self.recordings.items() if kernel in (None, key)]
        if len(bodies) == 1:
            return unpack(bodies[0], Recording, name)
        if bodies:
            raise BadInput(
                f"{name} holds the code of {len(bodies)} kernels, not of one: {', '.join(self.recordings)}",
                "Save a result of one kernel, or name the kernel itself.",
            )
        if any(series.traced for series in self.series):
            raise BadInput(
                f"{name} is a replay of traces, which keeps their times but no code",
                "Look at it with `tcprof show`. For the code, name the kernel with --object, or its trace.",
            )
        raise BadInput(
            f"{name} holds times but no JIT code{f' of {kernel}' if kernel else ''}",
            "Use a result or a recording of a kernel whose JIT is on and shows its images.",
        )

    def recording_text(self, name: str, kernel: str | None = None) -> str:
        """Return a recording as the text of a saved file. Only users of the public API call this."""
        return encode(self.recording(name, kernel)).decode()


def merge(parts: Mapping[str, Measurement]) -> Measurement:
    """Merge several results into one. A kernel that is in several gets its part's name as a suffix."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    uses = Counter(kernel for part in parts.values() for kernel in {series.kernel for series in part.series})
    complete = all(part.complete for part in parts.values())
    whole = Measurement(series=[], complete=complete, request={MERGED: list(parts)})
    for name, part in parts.items():
        names = {kernel: f"{kernel} ({name})" for kernel, count in uses.items() if count > 1}
        for series in part.series:
            whole.series.append(replace(series, kernel=names.get(series.kernel, series.kernel)))
        whole.failures += part.failures
        whole.recordings |= {names.get(kernel, kernel): body for kernel, body in part.recordings.items()}
    return whole


def store_bypass_disabled(facts: KernelFacts) -> bool | None:
    """Return whether SSBD is on, going by text such as "thread vulnerable" or "globally mitigated"."""
    if facts.store_bypass.endswith(("mitigated", "vulnerable")):
        return facts.store_bypass.endswith("mitigated")
    return None


def parse_depths(text: str | None, deepest: int) -> list[int]:
    """Parse a list of depths such as "0,1,8-33". With no text, return all depths up to `deepest`."""
    if text is None or text.strip().lower() == "all":
        return list(range(deepest + 1))
    depths: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*(?:-|\.\.)\s*([0-9]{1,9}))?\s*", part)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise BadInput(f"{part!r} is not a depth or a range of depths", "Write them as in 0,1,8-33.")
        last = int(span[2] or span[1])
        if last > deepest:
            raise BadInput(
                f"there is no depth {last}: the chain takes at most {deepest} calls",
                f"Choose depths from 0 to {deepest}.",
            )
        depths.update(range(int(span[1]), last + 1))
    return sorted(depths)
