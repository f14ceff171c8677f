"""The sides of `compare`, `check` and `bisect`: sources that may also have times of their own."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tcprof import inputs
from tcprof.engine import open, resolve
from tcprof.engine.sources import Source
from tcprof_analyze.regressions.accounts import NO_CODE
from tcprof_bpf import chain
from tcprof_bpf.objects import setup
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.workload import Workload
from tcprof_core.documents.flows import Flows
from tcprof_core.documents.measurement import REPLAY, Measurement, Series
from tcprof_core.documents.recording import ALTERNATIVES, BUILT_IN, OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.importing import opened
from tcprof_jit.record.case_runner import CasesLost
from tcprof_jit.verify import verdict


class Side(Source):
    """A kernel that can run, a recording, a trace or a saved result."""

    def __init__(
        self,
        spec: str,
        access: resolve.Access,
        prefer: str = "",
        choice: ObjectChoice = NO_OBJECT,
        scenario: str | None = None,
    ) -> None:
        """From a saved result of several kernels, take the one named `prefer`.

        With the `choice` that made the other side's workload, a saved result's objects can be loaded again.
        """
        super().__init__(spec, None, access, scenario)
        self.choice = choice
        #: Its times so far: those that were saved, or those that were taken in its kernel.
        self.measurement = inputs.document(spec, Measurement)
        self.series = _series_of(self.measurement, spec, prefer) if self.measurement else []
        if not (self.measurement or self.kernel or self.trace):
            # Reading it now reports a bad name before any other side is booted.
            _ = self.recording

    def named(self, trace: Trace) -> Trace:
        return replace(trace, name=self.name)

    def _read_or_record(self) -> Recording:
        if self.measurement is None:
            return super()._read_or_record()
        # A replay of traces has no code either, and gives its own reason.
        if not (self._holds_code or self.series[0].traced):
            raise (CannotMeasure if self.kernel else BadInput)(
                f"{self.spec} gave times but no JIT code, which is needed to read or to replay it",
                "Use a result or a recording of a kernel whose JIT is on and shows its images.",
            )
        return opened(self.measurement.recording(self.spec, self.series[0].kernel), self.name)

    @property
    def _holds_code(self) -> bool:
        return self.measurement is None or self.series[0].kernel in self.measurement.recordings

    @property
    def shapes(self) -> list[str]:
        """The shapes that were saved. There are none for a kernel that can run, as it can load any."""
        if self.kernel or self.trace:
            return [] if self.kernel else [OBJECT]
        return list(dict.fromkeys(series.shape for series in self.series)) or list(self.recording.shapes)

    @property
    def flows(self) -> Flows | None:
        """The traffic that its times are of, if `run --flows` took them."""
        asked = self.measurement.request.get("flows") if self.measurement else None
        try:
            return msgspec.convert(asked, Flows) if asked else None
        except msgspec.ValidationError as error:
            raise BadInput(f"{self.spec} is corrupt: {error}", "Copy or produce it again.") from error

    @property
    def in_kernel(self) -> bool:
        """Whether it has, or can give, times from inside a kernel on real hardware."""
        if self.series:
            return self.series[0].method != REPLAY and not self.series[0].emulated
        return bool(self.kernel and not self.kernel.emulated)

    def verify_for_times(self) -> Verification:
        """Check its kernel where its own times are to be used, so that no subject is opened."""
        if self.verification is None and not self._holds_code:
            self.verification = verdict.untried(self.name, NO_CODE)
        try:
            return self.verification or open.verified(self, self._code_to_check)
        except CasesLost:
            raise
        except CannotMeasure as error:
            # A kernel can be timed even if its JIT is off, or hides its images.
            self.verification = verdict.untried(self.name, error.message)
            return self.verification

    def _code_to_check(self) -> Recording:
        # A large object is slow to load, and its time needs no recording of it.
        apart = self.kernel and self.own_object
        return resolve.recording(self.spec, None, self.access) if apart else self.recording

    def series_of_shapes(self, shapes: Sequence[str]) -> list[Series]:
        """Give its times of these shapes. A lone other shape stands, so that two shapes can be compared."""
        lone = len(self.series) == len(shapes) == 1
        chosen = [series for series in self.series if lone or series.shape in shapes]
        if not chosen:
            raise BadInput(
                f"{self.spec} holds no times of the {shapes[0]} shape", f"It holds: {', '.join(self.shapes)}."
            )
        return chosen


def _series_of(measurement: Measurement, spec: str, prefer: str) -> list[Series]:
    names = list(dict.fromkeys(series.kernel for series in measurement.series))
    if len(names) != 1 and prefer not in names:
        raise BadInput(
            f"{spec} holds results of {len(names)} kernels, not of one: {', '.join(names)}",
            "Save each kernel's result in a file of its own.",
        )
    chosen = [series for series in measurement.series if len(names) == 1 or series.kernel == prefer]
    # A validation holds each shape both ways.
    return [series for series in chosen if series.method != REPLAY] or chosen


def other_build(baseline: str, choice: ObjectChoice, *, any_entry: bool = False) -> Workload:
    """Load `baseline` with the same options, in place of the object of its file name, or of the first."""
    named_objects, path = setup.resolve(choice).objects, Path(baseline)
    if not named_objects:
        raise BadInput(
            f"the baseline {path} is a BPF object, and no other build is named", "Add --object FILE."
        )
    replaced = next((named for named in named_objects if named.name == path.name), named_objects[0])
    objects = [path if named == replaced else named for named in named_objects]
    return from_object(dataclasses.replace(choice, object=objects), any_entry=any_entry)


def other_builds(baseline: str, choice: ObjectChoice, *, any_entry: bool = False) -> list[Workload]:
    """Load `baseline` as `other_build` does, in each scenario."""
    return [other_build(baseline, one, any_entry=any_entry) for one in setup.split(choice)]


def of_builds(
    spec: str, before: Workload, after: Sequence[Workload] | None, access: resolve.Access
) -> tuple[Side, Side]:
    """Make the sides for two builds of an object on one kernel."""
    if not after or [workload.shape for workload in after] != [OBJECT]:
        raise BadInput(f"there is no other build to hold against {before.object}", "Add --object FILE.")
    both = Side(spec, access), Side(spec, access)
    if not both[0].kernel:
        raise BadInput(
            f"{spec} is a recording, so it cannot load {before.object}",
            "Use a kernel that runs, such as host or debian:bookworm.",
        )
    for side, workload, path in zip(both, (before, after[0]), before.differing(after[0]), strict=True):
        side.workloads, side.name = [workload], f"{path} on {spec}"
    return both


def agree_on_shapes(
    sides: Sequence[Side], workloads: Sequence[Workload] | None, *, every: bool = False
) -> list[str]:
    """Choose the shapes to look at, and give their workloads to the sides that can run."""
    shapes = [workload.shape for workload in workloads] if workloads else _default_shapes(sides, every=every)
    if workloads and shapes == [OBJECT]:
        _check_object(sides, workloads[0])
    if not workloads and any(side.kernel for side in sides):
        if foreign := [shape for shape in shapes if shape not in BUILT_IN]:
            saved_side = next(side for side in sides if foreign[0] in side.shapes)
            remedy = (
                "Give --object and its options again." if foreign == [OBJECT] else "Save both sides first."
            )
            raise BadInput(
                f"{saved_side.spec} is not of the reference chain, so no kernel can repeat it", remedy
            )
        workloads = [chain.workload(shape) for shape in shapes]
    for side in sides:
        side.workloads = (workloads or ()) if side.kernel else ()
    return shapes


def _default_shapes(sides: Sequence[Side], *, every: bool) -> list[str]:
    """Take the shapes that a saved result timed, or else the direct one, or with `every`, all tail calls."""
    held = [side.shapes for side in sides if side.shapes]
    common = [shape for shape in held[0] if all(shape in shapes for shapes in held)] if held else []
    if any(side.series for side in sides):
        return common or next(side.shapes for side in sides if side.series)
    common = [shape for shape in common if shape not in ALTERNATIVES] or common
    return common if common and (every or "direct" not in common) else ["direct"]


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
