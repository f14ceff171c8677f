"""What is measured: a kernel's chain of tail calls, or the packets of a trace. `engine.open` makes them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

from tcprof_analyze.calls import attribution, samples
from tcprof_analyze.regressions import barriers, code_gates, gates, site_gates, trace_gates
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import Judgement
from tcprof_analyze.traces import behaviour, cache_lines, changes, counts, sampled_time
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import BUILT_IN, OBJECT, Recording
from tcprof_core.documents.trace import Trace, TracedRun
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import CannotMeasure, TcprofError
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import traced
from tcprof_jit.image.listing import Image
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_profile.experiment import chain, packet
from tcprof_profile.replay import series
from tcprof_profile.replay.chain import symbols
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.replay.interface import Replay
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timers
from tcprof_profile.sampling import replayed
from tcprof_profile.sampling.perf_record import Sampling
from tcprof_profile.sampling.replayed import SampledReplay


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """How subjects are to be timed on this CPU."""

    conditions: Conditions
    #: With none, each recording's default shape is timed. With no depths, all are.
    shapes: Sequence[str] = ()
    depths: Sequence[int] | None = None
    budget_s: float | None = None


#: Tells whether the rounds so far answer the caller's question. Without one, rounds go on until precise.
Answered = Callable[[list[Series]], bool] | None


class OtherResults(CannotMeasure):
    """Packets return other values than in the baseline. Work that is left undone looks fast."""

    #: All that `check` had found, once it has been through every scenario.
    check: Check | None = None

    def __init__(self, results: str, checks: Sequence[Judgement] = (), warnings: Sequence[str] = ()) -> None:
        super().__init__(
            f"{results}, so their figures are not of the same work",
            "If that change is intended, make a new baseline.",
        )
        self.results, self.checks, self.warnings = results, list(checks), list(warnings)


class Subject(ABC):
    """Code whose kernel has passed every check that could be made. Subjects of one job are of one kind."""

    #: What its figures are per.
    unit: ClassVar[Literal["call", "packet"]]
    #: What a file of its document is called.
    saved_as: ClassVar[str]
    #: Whether an experiment on it tells something with no second subject, and divides its time by function.
    explained_alone: ClassVar[bool]
    #: The most seconds that an experiment is timed for. Over half go only to verdicts that are in doubt.
    experiment_budget_s: ClassVar[float]
    #: The seconds for which `investigate` samples it. A chain's few instructions need fewer samples.
    sampled_s: ClassVar[float]
    #: The shape that is measured unless another is chosen.
    default_shape: str
    #: A sentence on why the user's programs were not traced, if that was tried.
    untraced_note = ""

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

    @abstractmethod
    def other_results(self, baseline: Self) -> str:
        """Say how its packets return other values than a baseline's, if they do."""

    @abstractmethod
    def count(self, baseline: Self, shape: str, limit: float) -> tuple[list[Judgement], list[str]]:
        """Judge its instructions, and the barriers among them, by a baseline's. Give warnings too."""

    def holds(self, shape: str) -> bool:
        """Tell whether its kernel loaded a shape."""
        return True

    @classmethod
    def common_shape(cls, subjects: Sequence[Self], asked: str | None) -> str:
        """Choose the shape in which to compare the subjects. Raise BadInput if there is none."""
        return subjects[0].default_shape

    @abstractmethod
    def replay(self, shape: str, depths: Sequence[int] | None = None) -> Replay[Any]:
        """Prove that it runs natively as it did in its kernel. The proof is made once."""

    @abstractmethod
    def profile(self, taken: SampledReplay[Any]) -> Profile:
        """Attribute the samples of its replay to its code."""

    @classmethod
    def warnings(cls, subjects: Sequence[Self]) -> list[str]:
        """Give what every figure of these subjects should be read with."""
        return [warning for subject in subjects for warning in subject.verification.warnings]

    @classmethod
    def time(cls, subjects: Sequence[Self], timing: ReplaySettings, answered: Answered = None) -> Measurement:
        """Replay the subjects on this CPU, all in the same rounds."""
        replays, notes = [], []
        for subject in subjects:
            shapes = timing.shapes or [subject.default_shape]
            # Among several, a shape that a kernel cannot load is left out. By itself, it is an error.
            rejected = subject._rejected(shapes)
            left_out = rejected if set(shapes) - set(rejected) else {}
            replays += [subject.replay(shape, timing.depths) for shape in shapes if shape not in left_out]
            notes += [f"{subject.name} has no {shape} shape: {reason}" for shape, reason in left_out.items()]
        measurement = series.measure(replays, timing.conditions, timing.budget_s, answered)
        measurement.series[0].notes += notes + cls.warnings(subjects)
        return measurement

    @classmethod
    @abstractmethod
    def edit(
        cls,
        subjects: Sequence[Self],
        timing: ReplaySettings,
        timers: Timers,
        taken: Sequence[SampledReplay[Any]],
    ) -> Experiment:
        """Prove an edit and a control for each suspect, and add them to the timers, which fill the result.

        `taken` is the samples of each subject, or empty.
        """

    def sample(self, shape: str, sampling: Sampling) -> Profile:
        """Profile its replay with perf."""
        with replayed.sampler(sampling) as sampler:
            return self.profile(sampler.sample(self.replay(shape)))

    def _rejected(self, shapes: Sequence[str]) -> dict[str, str]:
        """Give the verifier's reason for each of these shapes that its kernel refused."""
        return {}


class ChainSubject(Subject):
    """The JIT code of a recording, which runs without its kernel and at any depth."""

    unit = "call"
    saved_as = "recording"
    explained_alone = False
    experiment_budget_s = 24.0
    sampled_s = 0.5

    def __init__(self, recording: Recording, verification: Verification, untraced: str = "") -> None:
        super().__init__(recording, verification)
        self.recording = recording
        self.default_shape = recording.default_shape
        #: Why the user's programs were not traced, if that was tried.
        self.untraced = untraced
        self.untraced_note = untraced and f"A trace could be replayed, but {untraced}"
        self._replays: dict[tuple[object, ...], ChainReplay] = {}

    def image(self, shape: str) -> Image:
        return Image(self.recording, shape)

    def beside(self, baseline: Self, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
        return code_gates.comparable_shapes(baseline.recording, self.recording, shapes)

    def other_results(self, baseline: Self) -> str:
        return code_gates.other_results(baseline.recording, self.recording)

    def count(self, baseline: Self, shape: str, limit: float) -> tuple[list[Judgement], list[str]]:
        return [
            *self._count(baseline, shape, limit),
            *barriers.added(baseline.image(shape), self.image(shape)),
        ], []

    def _count(self, baseline: Self, shape: str, limit: float) -> list[Judgement]:
        if shape in BUILT_IN:
            return [code_gates.by_call(baseline.recording, self.recording, shape, limit)]
        try:
            before, after = (len(side.replay(shape).proven.trace) for side in (baseline, self))
        except TcprofError:
            # A helper hides which instructions the packet runs, so all are counted.
            return site_gates.by_size(baseline.image(shape), self.image(shape), limit)
        return [gates.by_count(f"{shape}, per run", before, after, limit)]

    def holds(self, shape: str) -> bool:
        return shape in self.recording.shapes

    @classmethod
    def common_shape(cls, subjects: Sequence[Self], asked: str | None) -> str:
        recordings = [subject.recording for subject in subjects]
        shape = asked or next(iter(diff(*recordings[:2]).shapes))
        for a, b in itertools.pairwise(recordings):
            diff(a, b, shape=shape)
        return shape

    def replay(self, shape: str, depths: Sequence[int] | None = None) -> ChainReplay:
        if (key := (shape, *(depths or ()))) not in self._replays:
            try:
                self._replays[key] = ChainReplay(self.recording, shape, depths)
            except (NoPath, Unreplayable) as error:
                error.remedy = f"{error.remedy} {self.untraced_note}".rstrip()
                raise
        return self._replays[key]

    def profile(self, taken: SampledReplay[Any]) -> Profile:
        [path], shape = taken.paths, taken.profile.shape
        proven = self.replay(shape).proven
        taken.profile.depth = proven.whole or None
        code = attribution.CodeMap(
            self.recording, shape, placed=symbols.placed(path.memory), executed=symbols.executed(proven)
        )
        return samples.fill(taken.profile, path.text, code, path.addresses)

    def _rejected(self, shapes: Sequence[str]) -> dict[str, str]:
        return {shape: reason for shape, reason in self.recording.rejected.items() if shape in shapes}

    @classmethod
    def edit(
        cls,
        subjects: Sequence[Self],
        timing: ReplaySettings,
        timers: Timers,
        taken: Sequence[SampledReplay[Any]],
    ) -> Experiment:
        """The user's code gives its suspects and no timings if it cannot be replayed."""
        a, b = subjects
        shape = timing.shapes[0] if timing.shapes else a.default_shape
        try:
            experiment = chain.prepare(a.replay(shape, timing.depths), b.replay(shape, timing.depths), timers)
        except (NoPath, Unreplayable) as error:
            if shape != OBJECT:
                raise
            experiment = chain.untested([a.recording, b.recording], error.message)
        experiment.notes += filter(None, [*cls.warnings(subjects), a.untraced_note])
        return experiment


class PacketSubject(Subject):
    """The packets of a trace, each with its whole path through helpers and maps."""

    unit = "packet"
    saved_as = "trace"
    explained_alone = True
    experiment_budget_s = 12.0
    sampled_s = 1.0
    default_shape = OBJECT

    def __init__(self, trace: Trace, verification: Verification, first_side: "PacketSubject | None") -> None:
        super().__init__(trace, verification)
        self.trace, self._first_side = trace, first_side

    def image(self, shape: str) -> Image:
        return traced.image(self.trace)

    def beside(self, baseline: Self, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
        return [OBJECT], list(changes.warnings(baseline.trace, self.trace))

    def other_results(self, baseline: Self) -> str:
        return behaviour.other_results(baseline.trace, self.trace)

    def count(self, baseline: Self, shape: str, limit: float) -> tuple[list[Judgement], list[str]]:
        return trace_gates.by_packet(baseline.trace, self.trace, limit)

    @cached_property
    def _replay(self) -> PacketReplay:
        return PacketReplay(self.trace, partial(cache_lines.cold_lines, self.trace), self._like_first_side())

    def _like_first_side(self) -> list[TracedRun]:
        """Find the runs of the packet that the first side replays first, on which experiments are made."""
        with suppress(TcprofError):
            if first := self._first_side:
                edited = first._replay.trace.runs[0]
                runs = behaviour.counterparts(edited, first.trace, self.trace) or []
                return [run for run in runs if run.returned == edited.returned]
        return []

    def replay(self, shape: str, depths: Sequence[int] | None = None) -> PacketReplay:
        return self._replay

    def profile(self, taken: SampledReplay[Any]) -> Profile:
        taken.profile.warnings += self._replay.warnings()
        return sampled_time.fill(taken.profile, self._replay.trace, taken.paths)

    @classmethod
    def warnings(cls, subjects: Sequence[Self]) -> list[str]:
        traces = [subject.trace for subject in subjects]
        unused = [
            f"only the first scenario of {trace.name} was used: {trace.scenario}. "
            "`tcprof trace FILE --scenario NAME -o ONE` saves another by itself."
            for trace in traces
            if trace.further_scenarios
        ]
        unexpected = itertools.chain(*map(counts.unexpected, traces))
        return [*super().warnings(subjects), *changes.notes(traces), *unexpected, *unused]

    @classmethod
    def edit(
        cls,
        subjects: Sequence[Self],
        timing: ReplaySettings,
        timers: Timers,
        taken: Sequence[SampledReplay[Any]],
    ) -> Experiment:
        experiment = packet.prepare([subject._replay for subject in subjects], timers)
        for a, b in itertools.pairwise(subjects):
            experiment.notes += b.beside(a, ())[1]
        experiment.notes += cls.warnings(subjects)
        for index, subject in enumerate(subjects):
            sampled_time.divide(
                experiment.packets[index], subject._replay.trace, taken[index].paths[0] if taken else None
            )
        return experiment
