"""The two sides of `compare`, `check` and `bisect`, and how to time them alike."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from tcprof import inputs
from tcprof.workflows import resolve, run
from tcprof_analyze.calls import figures
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import REPLAY, Measurement, Series, parse_depths
from tcprof_core.documents.recording import OBJECT, SHAPES, Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.importing import opened


class Side:
    """A KERNEL argument: a kernel that can run, a recording, or a saved result. It boots at most once."""

    def __init__(self, spec: str, access: resolve.Access = resolve.DEFAULT_ACCESS, prefer: str = "") -> None:
        """From a saved result of several kernels, this takes the one named `prefer`."""
        self.spec = spec
        #: What the output calls it.
        self.name = spec
        self.access = access
        self.measurement = inputs.document(spec, Measurement)
        self.kernel = None if self.measurement else resolve.kernel_or_none(spec, access)
        #: What to load, if it is a kernel that can run.
        self.workloads: Sequence[Workload] = ()
        self.series: list[Series] = []
        if self.measurement:
            names = list(dict.fromkeys(each.kernel for each in self.measurement.series))
            if len(names) != 1 and prefer not in names:
                raise BadInput(
                    f"{spec} holds results of {len(names)} kernels, not of one: {', '.join(names)}",
                    "Save each kernel's result in a file of its own.",
                )
            name = names[0] if len(names) == 1 else prefer
            found = [each for each in self.measurement.series if each.kernel == name]
            # A validation holds each shape both ways.
            self.series = [each for each in found if each.method != REPLAY] or found
        elif self.kernel is None:
            # Reading it now reports a bad name before any other side is booted.
            _ = self.recording

    @property
    def shapes(self) -> list[str]:
        """The shapes that were saved. Empty for a kernel that can run, which can load any."""
        if self.kernel:
            return []
        return [each.shape for each in self.series] or list(self.recording.shapes)

    @property
    def in_kernel(self) -> bool:
        """Whether it has, or can give, times from inside a kernel on real hardware."""
        if self.series:
            return self.series[0].method != REPLAY and not self.series[0].emulated
        return self.kernel is not None and not self.kernel.emulated

    @cached_property
    def recording(self) -> Recording:
        if self.measurement is None:
            found = resolve.recording(self.spec, self.workloads or None, self.access)
            return found if self.name == self.spec else msgspec.structs.replace(found, name=self.name)
        kernel = self.series[0].kernel
        if kernel not in self.measurement.recordings:
            raise (CannotMeasure if self.kernel else BadInput)(
                f"{self.spec} gave times but no JIT code, which is needed to read or to replay it",
                "Use a result or a recording of a kernel whose JIT is on and shows its images.",
            )
        return opened(self.measurement.recording(self.spec, kernel), self.name)

    def timed(self, settings: run.RunSettings) -> list[Series]:
        """The saved series, or else those of a run now."""
        if not self.series:
            self.measurement = run.run([self.spec], self.workloads, settings, self.access)
            self.series = self.measurement.series
        return self.series


@dataclass(frozen=True)
class Timed:
    a: list[Series]
    b: list[Series]
    interleaved: bool
    notes: list[str]


def of_builds(
    spec: str, before: Workload, after: Sequence[Workload], access: resolve.Access
) -> tuple[Side, Side]:
    """Two builds of an object, each on the one kernel."""
    if [each.shape for each in after] != [OBJECT]:
        raise BadInput(f"there is no other build to hold against {before.object}", "Add --object FILE.")
    found = Side(spec, access), Side(spec, access)
    if found[0].kernel is None:
        raise BadInput(
            f"{spec} is a recording, so it cannot load {before.object}",
            "Use a kernel that runs, such as host or debian:bookworm.",
        )
    pairs = zip(before.objects, after[0].objects, strict=False)
    differing = [(x.path, y.path) for x, y in pairs if x.path != y.path] or [(before.object, after[0].object)]
    for side, workload, path in zip(found, (before, after[0]), differing[0], strict=True):
        side.workloads, side.name = [workload], f"{path} on {spec}"
    return found


def agree_on_shapes(
    sides: Sequence[Side], workloads: Sequence[Workload] | None, *, every: bool = False
) -> list[str]:
    """The shapes to look at, whose workloads it gives to the sides that can run.

    They are those of `workloads`, or else those that the first saved result timed. Failing both it is
    the direct shape, or with `every`, all that the recordings share.
    """
    held = [side.shapes for side in sides if side.shapes]
    common = [shape for shape in held[0] if all(shape in each for each in held)] if held else []
    if workloads:
        shapes = [each.shape for each in workloads]
    elif any(side.series for side in sides):
        shapes = common or next(side.shapes for side in sides if side.series)
    else:
        shapes = common if common and (every or "direct" not in common) else ["direct"]
    if workloads and shapes == [OBJECT]:
        _check_object(sides, workloads[0])
    if not workloads and any(side.kernel for side in sides):
        if foreign := [shape for shape in shapes if shape not in SHAPES]:
            saved_side = next(side for side in sides if foreign[0] in side.shapes)
            remedy = (
                "Give --object and its options again." if foreign == [OBJECT] else "Save both sides first."
            )
            raise BadInput(
                f"{saved_side.spec} is not of the reference chain, so no kernel can repeat it", remedy
            )
        workloads = [chain.workload(shape) for shape in shapes]
    for side in sides:
        side.workloads = workloads or ()
    return shapes


def _check_object(sides: Sequence[Side], workload: Workload) -> None:
    for side in sides:
        if side.shapes and OBJECT not in side.shapes:
            raise BadInput(
                f"{side.spec} was saved with other programs, and cannot load {workload.object}",
                "Use a kernel that can run, or a result that was saved with --object.",
            )
    if not any(side.kernel for side in sides):
        raise BadInput(
            f"neither side can run, so nothing would load {workload.object}", "Leave --object out."
        )


def time_alike(
    a: Side, b: Side, shapes: Sequence[str], settings: run.RunSettings, *, replay: bool = False
) -> Timed:
    """Both inside their kernels if that gives real times for both, or else both by replay. Never a mix."""
    saved_replays = all(side.series and side.series[0].method == REPLAY for side in (a, b))
    if replay or not (saved_replays or (a.in_kernel and b.in_kernel)):
        return replay_both(a, b, shapes, settings)
    model = next((each for side in (a, b) for each in side.series), None)
    if model and model.shape != OBJECT and settings.depths is None:
        settings = dataclasses.replace(settings, depths=",".join(map(str, model.curves()[0])))
    if settings.budget_s and not model:
        settings = dataclasses.replace(settings, budget_s=settings.budget_s / 2)
    first, second = _of_shapes(a, shapes, settings), _of_shapes(b, shapes, settings)
    if first[0].shape != OBJECT:
        # The curve is not a line, so slopes over different depths would differ by themselves.
        depths = set(parse_depths(settings.depths, chain.MAX_DEPTH))
        depths &= first[0].curves()[0].keys() & second[0].curves()[0].keys()
        first, second = ([figures.at_depths(each, depths) for each in side] for side in (first, second))
    return Timed(first, second, interleaved=False, notes=[])


def _of_shapes(side: Side, shapes: Sequence[str], settings: run.RunSettings) -> list[Series]:
    series = side.timed(settings)
    # A lone other shape stands, so that one shape can be held against another.
    found = [each for each in series if each.shape in shapes or len(series) == len(shapes) == 1]
    if not found:
        raise BadInput(
            f"{side.spec} holds no times of the {shapes[0]} shape", f"It holds: {', '.join(side.shapes)}."
        )
    return found


def replay_both(a: Side, b: Side, shapes: Sequence[str], settings: run.RunSettings) -> Timed:
    timed = replay_recordings(a.recording, b.recording, shapes, settings)
    timed.notes.extend(
        f"the times in {side.spec} were not used: its code was replayed, so that both sides are timed alike."
        for side in (a, b)
        if side.series and not side.kernel
    )
    return timed


def replay_recordings(a: Recording, b: Recording, shapes: Sequence[str], settings: run.RunSettings) -> Timed:
    from tcprof.workflows.replay import replay

    depths = None if settings.depths is None else parse_depths(settings.depths, chain.MAX_DEPTH)
    shapes, notes = loadable_shapes(a, b, shapes)
    made = replay([a, b], shapes=shapes, depths=depths, budget_s=settings.budget_s, cpu_id=settings.cpu_id)
    return Timed(made.series[: len(shapes)], made.series[len(shapes) :], interleaved=True, notes=notes)


def loadable_shapes(a: Recording, b: Recording, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
    """The shapes that neither kernel rejected, and a note on each other one. If that is none, all."""
    notes = {
        shape: f"{each.name} rejected the {shape} shape, which was left out: {each.rejected[shape]}"
        for each in (a, b)
        for shape in shapes
        if shape in each.rejected
    }
    return [shape for shape in shapes if shape not in notes] or list(shapes), list(notes.values())
