"""The two sides of `compare`, `check` and `bisect`, and how to time them alike.

This decides what to measure. The caller's `Side` and `Meter` do the measuring.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from tcprof_analyze.calls import figures
from tcprof_analyze.regressions import comparison
from tcprof_analyze.traces import changes
from tcprof_core.documents.measurement import REPLAY, Measurement, Series
from tcprof_core.documents.recording import ALTERNATIVES, OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput, CannotMeasure

#: Whether the rounds so far of two interleaved sides answer the question. With none, precision does.
Answered = Callable[[list[Series], list[Series]], bool] | None


class Side(ABC):
    """A kernel that can run, a recording, a saved result or a trace."""

    #: Whether it is a saved trace.
    is_trace = False

    def __init__(self, spec: str, series: list[Series], *, live: bool, emulated: bool) -> None:
        self.spec = spec
        #: What the output calls it.
        self.name = spec
        #: Its times so far: those that were saved, or those of `time`.
        self.series = series
        #: Whether it is a kernel that can run, and whether that would be under emulation.
        self.live, self.emulated = live, emulated

    @property
    @abstractmethod
    def recording(self) -> Recording:
        """Its JIT code."""

    @property
    @abstractmethod
    def verification(self) -> Verification:
        """Whether its tail calls work. A kernel that can run is recorded for this."""

    @abstractmethod
    def time(self, depths: Sequence[int] | None, share: float) -> None:
        """Fills `series` by a run in the kernel, with this share of the budget."""

    def time_in_step(self, other: "Side", depths: Sequence[int] | None, answered: Answered) -> "Timed | str":
        """Both inside their kernels in the same rounds. If they cannot be, a note on why, or no text."""
        return ""

    @property
    def needs_trace(self) -> bool:
        """Whether it can run, and has programs whose instructions only a trace can count."""
        return False

    def trace(self, like: Trace | None = None) -> Trace:
        """Of its object, made as `like` was."""
        raise BadInput(
            f"{self.spec} is not a trace, and cannot make one", "Name a trace, or a kernel that boots."
        )

    @property
    def shapes(self) -> list[str]:
        """The shapes that were saved. Empty for a kernel that can run, which can load any."""
        return [] if self.live else [each.shape for each in self.series] or list(self.recording.shapes)

    @property
    def in_kernel(self) -> bool:
        """Whether it has, or can give, times from inside a kernel on real hardware."""
        if self.series:
            return self.series[0].method != REPLAY and not self.series[0].emulated
        return self.live and not self.emulated


class Meter(Protocol):
    """Measures recorded code on this CPU."""

    @property
    def depths(self) -> Sequence[int] | None:
        """Those that the user chose."""

    def replay(
        self,
        code: Sequence[Recording | Trace],
        shapes: Sequence[str],
        depths: Sequence[int] | None,
        answered: Answered,
    ) -> list[Series]:
        """Interleaved series of two recordings or traces, one after the other."""

    def instructions_per_run(self, recording: Recording, shape: str) -> int: ...


@dataclass(frozen=True)
class Timed:
    a: list[Series]
    b: list[Series]
    interleaved: bool
    notes: list[str] = field(default_factory=list)

    def compare(self) -> comparison.Comparisons:
        a, b = ([figures.quantity(each) for each in side] for side in (self.a, self.b))
        report = comparison.compare(a, b, interleaved=self.interleaved)
        report.warnings[:0] = self.notes
        return report


def series_of(measurement: Measurement, spec: str, prefer: str) -> list[Series]:
    """Those of a saved result's one kernel, or among several, of the one named `prefer`."""
    names = list(dict.fromkeys(each.kernel for each in measurement.series))
    if len(names) != 1 and prefer not in names:
        raise BadInput(
            f"{spec} holds results of {len(names)} kernels, not of one: {', '.join(names)}",
            "Save each kernel's result in a file of its own.",
        )
    found = [each for each in measurement.series if len(names) == 1 or each.kernel == prefer]
    # A validation holds each shape both ways.
    return [each for each in found if each.method != REPLAY] or found


def default_shapes(sides: Sequence[Side], *, every: bool) -> list[str]:
    """Those that a saved result timed, or else the direct shape, or with `every`, the tail calls of both."""
    held = [side.shapes for side in sides if side.shapes]
    common = [shape for shape in held[0] if all(shape in each for each in held)] if held else []
    if any(side.series for side in sides):
        return common or next(side.shapes for side in sides if side.series)
    common = [shape for shape in common if shape not in ALTERNATIVES] or common
    return common if common and (every or "direct" not in common) else ["direct"]


def loadable_shapes(a: Recording, b: Recording, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
    """The shapes that neither kernel rejected, and a note on each other one. If that is none, all."""
    notes = {
        shape: f"{each.name} rejected the {shape} shape, which was left out: {each.rejected[shape]}"
        for each in (a, b)
        for shape in shapes
        if shape in each.rejected
    }
    return [shape for shape in shapes if shape not in notes] or list(shapes), list(notes.values())


def depths_like(model: Series | None, meter: Meter) -> Sequence[int] | None:
    """The depths at which to time something that is to be held against `model`."""
    return list(model.curves()[0]) if model and model.shape != OBJECT else meter.depths


def time_alike(
    a: Side, b: Side, shapes: Sequence[str], meter: Meter, answered: Answered = None, *, in_step: bool = True
) -> Timed:
    """Both inside their kernels if that gives real times for both, or else both by replay. Never a mix.

    Their rounds are interleaved wherever both can run on one computer.
    """
    saved_replays = all(side.series and side.series[0].method == REPLAY for side in (a, b))
    if not (saved_replays or (a.in_kernel and b.in_kernel)):
        return replay_both(a, b, shapes, meter, answered)
    model = next((each for side in (a, b) for each in side.series), None)
    depths = meter.depths or depths_like(model, meter)
    both = a.time_in_step(b, depths, answered) if in_step else ""
    if isinstance(both, Timed):
        return both
    for side in a, b:
        if not side.series:
            side.time(depths, 1 if model else 1 / 2)
    first, second = of_shapes(a, shapes), of_shapes(b, shapes)
    if first[0].shape != OBJECT:
        common = figures.common_depths([first[0], second[0]], depths)
        first, second = ([figures.at_depths(each, common) for each in side] for side in (first, second))
    return Timed(first, second, interleaved=False, notes=[both] if both else [])


def of_shapes(side: Side, shapes: Sequence[str]) -> list[Series]:
    # A lone other shape stands, so that one shape can be held against another.
    found = [each for each in side.series if each.shape in shapes or len(side.series) == len(shapes) == 1]
    if not found:
        raise BadInput(
            f"{side.spec} holds no times of the {shapes[0]} shape", f"It holds: {', '.join(side.shapes)}."
        )
    return found


def traces_of(a: Side, b: Side) -> tuple[Trace, Trace]:
    """A side that has yet to be traced is traced as the other was."""
    if b.is_trace and not a.is_trace:
        return a.trace(like=b.trace()), b.trace()
    return (first := a.trace()), b.trace(like=first)


def _replay_traces(a: Trace, b: Trace, meter: Meter, answered: Answered) -> Timed:
    # A program that has stopped doing its work looks fast.
    if results := changes.other_results(a, b):
        raise CannotMeasure(
            f"{results}, so their times are not of the same work",
            "If that change is intended, make a new baseline.",
        )
    first, second = meter.replay([a, b], [OBJECT], meter.depths, answered)
    return Timed([first], [second], interleaved=True, notes=list(changes.doubts(a, b)))


def replay_both(a: Side, b: Side, shapes: Sequence[str], meter: Meter, answered: Answered = None) -> Timed:
    """Whole packets, from traces, if a side is one or the programs need one."""
    if a.is_trace or b.is_trace:
        return _replay_traces(*traces_of(a, b), meter, answered)
    if a.needs_trace and b.needs_trace and meter.depths is None:
        traces = None
        # The packet's own path may need no more than the JIT's code.
        with suppress(BadInput, CannotMeasure):
            traces = traces_of(a, b)
        if traces:
            return _replay_traces(*traces, meter, answered)
    shapes, notes = loadable_shapes(a.recording, b.recording, shapes)
    series = meter.replay([a.recording, b.recording], shapes, meter.depths, answered)
    notes += [
        f"the times in {side.spec} were not used: its code was replayed, so that both sides are timed alike."
        for side in (a, b)
        if side.series and not side.live
    ]
    return Timed(series[: len(shapes)], series[len(shapes) :], interleaved=True, notes=notes)
