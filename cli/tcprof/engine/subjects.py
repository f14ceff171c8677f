"""What is measured: a kernel's chain of tail calls, or the packets of a trace. `engine.open` makes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from tcprof.engine import packet_explain
from tcprof_analyze.calls import attribution, samples
from tcprof_analyze.explanation import findings
from tcprof_analyze.regressions import code_gates, gates, site_gates, trace_gates
from tcprof_analyze.regressions.gates import Judgement
from tcprof_analyze.traces import changes, counts
from tcprof_core import progress
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import BUILT_IN, OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.image import traced
from tcprof_jit.image.listing import Image
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_profile.experiment import trials
from tcprof_profile.replay import series
from tcprof_profile.replay.packet import timing as packet_timing
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.sampling import sampled
from tcprof_profile.sampling.perf_record import Sampling


@dataclass(frozen=True, kw_only=True)
class Timing:
    """How subjects are to be timed on this CPU."""

    conditions: Conditions
    #: With none, each recording's default shape is timed. With no depths, all are.
    shapes: Sequence[str] = ()
    depths: Sequence[int] | None = None
    budget_s: float | None = None


#: Tells whether the rounds so far answer the caller's question. Without one, rounds go on until precise.
Answered = Callable[[list[Series]], bool] | None


class Subject(ABC):
    """Code whose kernel has passed every check that could be made. Subjects of one job are of one kind."""

    #: What its figures are per.
    unit: ClassVar[Literal["call", "packet"]]

    def __init__(self, document: Recording | Trace, verification: Verification) -> None:
        #: What to save, so that it can be opened again.
        self.document = document
        self.name = document.name
        self.verification = verification

    @abstractmethod
    def image(self, shape: str) -> Image:
        """Give the JIT code of one shape."""

    @abstractmethod
    def beside(self, baseline: Self, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
        """Give the shapes in which it can be held against a baseline, and warnings on how the two differ."""

    def require_same_work(self, baseline: Self) -> None:  # noqa: B027
        """Raise CannotMeasure if it does other work than a baseline. Work that is left undone looks fast."""

    @abstractmethod
    def count(self, baseline: Self, shape: str, limit: float) -> list[Judgement]:
        """Count its instructions and a baseline's, and judge the change."""

    @classmethod
    @abstractmethod
    def time(cls, subjects: Sequence[Self], timing: Timing, answered: Answered = None) -> Measurement:
        """Replay the subjects on this CPU, all in the same rounds."""

    @classmethod
    @abstractmethod
    def edit(cls, subjects: Sequence[Self], timing: Timing) -> Experiment:
        """Replay the subjects beside an edit and a control for each suspect."""

    @abstractmethod
    def sample(self, shape: str, sampling: Sampling) -> Profile:
        """Profile its replay with perf."""


class ChainSubject(Subject):
    """The JIT code of a recording, which runs without its kernel and at any depth."""

    unit = "call"

    def __init__(self, recording: Recording, verification: Verification, untraced: str = "") -> None:
        super().__init__(recording, verification)
        self.recording = recording
        #: Why the user's programs were not traced, if that was tried.
        self.untraced = untraced

    def image(self, shape: str) -> Image:
        return Image(self.recording, shape)

    def beside(self, baseline: Self, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
        return code_gates.comparable_shapes(baseline.recording, self.recording, shapes)

    def count(self, baseline: Self, shape: str, limit: float) -> list[Judgement]:
        if shape in BUILT_IN:
            return [code_gates.by_call(baseline.recording, self.recording, shape, limit)]
        try:
            before, after = (len(series.prove(side.recording, shape).trace) for side in (baseline, self))
        except TcprofError:
            # A helper hides which instructions the packet runs, so all are counted.
            return site_gates.by_size(baseline.image(shape), self.image(shape), limit)
        return [gates.by_count(f"{shape}, per run", before, after, limit)]

    @classmethod
    def time(cls, subjects: Sequence[Self], timing: Timing, answered: Answered = None) -> Measurement:
        recordings = [subject.recording for subject in subjects]
        with subjects[0]._saying_why_untraced():
            measurement = series.measure(
                recordings, timing.shapes, timing.depths, timing.conditions, timing.budget_s, answered
            )
        measurement.series[0].notes += [note for one in subjects for note in one.verification.warnings]
        return measurement

    @classmethod
    def edit(cls, subjects: Sequence[Self], timing: Timing) -> Experiment:
        untraced = subjects[0]._untraced_note
        if len(subjects) < 2:
            raise BadInput(f"only a trace is explained alone. {untraced}".rstrip(), "Name a second kernel.")
        recordings = [subject.recording for subject in subjects]
        shape = timing.shapes[0] if timing.shapes else recordings[0].default_shape
        experiment = trials.conduct(
            recordings, shape, timing.depths, timing.conditions, timing.budget_s, findings.in_doubt
        )
        experiment.notes += [note for one in subjects for note in one.verification.warnings]
        experiment.notes += filter(None, [untraced])
        return experiment

    def sample(self, shape: str, sampling: Sampling) -> Profile:
        with progress.task(f"profiling the replay of {self.name}"):
            return analysed(sampled.replayed(self.recording, shape, sampling))

    @property
    def _untraced_note(self) -> str:
        return self.untraced and f"A trace could be replayed, but {self.untraced}"

    @contextmanager
    def _saying_why_untraced(self) -> Iterator[None]:
        try:
            yield
        except (NoPath, Unreplayable) as error:
            error.remedy = f"{error.remedy} {self._untraced_note}".rstrip()
            raise


class PacketSubject(Subject):
    """The packets of a trace, each with its whole path through helpers and maps."""

    unit = "packet"

    def __init__(self, trace: Trace, verification: Verification) -> None:
        super().__init__(trace, verification)
        self.trace = trace

    def image(self, shape: str) -> Image:
        return traced.image(self.trace)

    def beside(self, baseline: Self, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
        return [OBJECT], list(changes.doubts(baseline.trace, self.trace))

    def require_same_work(self, baseline: Self) -> None:
        if results := changes.other_results(baseline.trace, self.trace):
            raise CannotMeasure(
                f"{results}, so their figures are not of the same work",
                "If that change is intended, make a new baseline.",
            )

    def count(self, baseline: Self, shape: str, limit: float) -> list[Judgement]:
        return [trace_gates.by_packet(baseline.trace, self.trace, limit)]

    @classmethod
    def time(cls, subjects: Sequence[Self], timing: Timing, answered: Answered = None) -> Measurement:
        traces = [subject.trace for subject in subjects]
        measurement = packet_timing.measure(traces, timing.conditions, timing.budget_s, answered)
        for timed, trace in zip(measurement.series, traces, strict=True):
            timed.notes += counts.failures(trace)
        return measurement

    @classmethod
    def edit(cls, subjects: Sequence[Self], timing: Timing) -> Experiment:
        return packet_explain.explain(
            [subject.trace for subject in subjects], timing.conditions, timing.budget_s
        )

    def sample(self, shape: str, sampling: Sampling) -> Profile:
        return packet_explain.profile(self.trace, packet_explain.sample(self.trace, sampling))


def analysed(taken: sampled.Sampled) -> Profile:
    """Turn what perf took into a profile, with each sample placed in the JIT's code where that is known."""
    code = None
    if taken.recording:
        code = attribution.CodeMap(
            taken.recording,
            taken.profile.shape,
            placed=taken.placed,
            executed=taken.executed,
            programs=taken.programs,
        )
    return samples.fill(taken.profile, taken.capture.text, code, taken.path)
