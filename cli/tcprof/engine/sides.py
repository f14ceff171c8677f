"""KERNEL arguments as the sides of `compare`, `check` and `bisect`."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import msgspec

from tcprof import inputs
from tcprof.engine import resolve, run, trace
from tcprof_analyze.regressions.accounts import NO_CODE
from tcprof_analyze.regressions.sides import Answered, Side, Timed, default_shapes, of_shapes, series_of
from tcprof_bpf import chain
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, Series, parse_depths
from tcprof_core.documents.recording import BUILT_IN, OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.errors import BadInput, CannotMeasure, all_or_nothing
from tcprof_jit.image.importing import opened
from tcprof_jit.verify import verdict


class KernelSide(Side):
    """A KERNEL argument. Unless it is timed in step, it boots at most once."""

    def __init__(
        self,
        spec: str,
        settings: run.RunSettings,
        access: resolve.Access,
        prefer: str = "",
        choice: ObjectChoice = NO_OBJECT,
    ) -> None:
        """From a saved result of several kernels, this takes the one named `prefer`.

        With the `choice` that made the other side's workload, a saved result's objects can be loaded again.
        """
        self.settings, self.access, self.choice = settings, access, choice
        #: What to load, if it is a kernel that can run.
        self.workloads: Sequence[Workload] = ()
        self._trace: Trace | None = None
        self.measurement = inputs.document(spec, Measurement)
        #: The recording that `verification` looked at, once it has.
        self.verified: Recording | None = None
        kernel = None if self.measurement else resolve.kernel_or_none(spec, access)
        series = series_of(self.measurement, spec, prefer) if self.measurement else []
        super().__init__(spec, series, live=kernel is not None, emulated=bool(kernel and kernel.emulated))
        if not (self.measurement or kernel):
            # Reading it now reports a bad name before any other side is booted.
            _ = self.recording

    @cached_property
    def recording(self) -> Recording:
        if self.measurement is None:
            found = resolve.recording(self.spec, self._recorded(), self.access)
            return found if self.name == self.spec else msgspec.structs.replace(found, name=self.name)
        kernel = self.series[0].kernel
        if kernel not in self.measurement.recordings:
            raise (CannotMeasure if self.live else BadInput)(
                f"{self.spec} gave times but no JIT code, which is needed to read or to replay it",
                "Use a result or a recording of a kernel whose JIT is on and shows its images.",
            )
        return opened(self.measurement.recording(self.spec, kernel), self.name)

    @property
    def needs_trace(self) -> bool:
        return self.live and any(each.leaves_jit_code for each in self.workloads)

    def trace(self, like: Trace | None = None) -> Trace:
        if not self.live:
            return super().trace(like)
        if self._trace is None:
            access = dataclasses.replace(
                self.access, cpu=self.access.cpu or (like.kernel.guest_cpu if like else None)
            )
            [self._trace] = trace.trace(
                [self.spec], self.workloads, access, first_packet=bool(like and like.first_packet)
            )
        return msgspec.structs.replace(self._trace, name=self.name)

    def _recorded(self) -> Sequence[Workload] | None:
        """Every built-in shape in place of some: `verify` needs them, and its recording may be cached."""
        given = {each.shape: each for each in self.workloads}
        if not (self.live and given.keys() & BUILT_IN):
            return self.workloads or None
        return list(({shape: chain.workload(shape) for shape in BUILT_IN} | given).values())

    @cached_property
    def verification(self) -> Verification:
        if self.measurement and self.series[0].kernel not in self.measurement.recordings:
            return verdict.untried(self.name, NO_CODE)
        # A large object is slow to load, and neither its trace nor its time needs a recording of it.
        apart = self.live and (self.needs_trace or self.in_kernel) and self.workloads[0].shape == OBJECT
        try:
            self.verified = resolve.recording(self.spec, None, self.access) if apart else self.recording
        except BrokenKernel as crashed:
            return crashed.verification
        except CannotMeasure as error:
            # A kernel can be timed even if its JIT is off, or hides its images.
            if not (self.live and self.in_kernel):
                raise
            return verdict.untried(self.name, error.message)
        return verdict.verify(self.verified)

    def _at(self, depths: Sequence[int] | None) -> run.RunSettings:
        listed = self.settings.depths or (",".join(map(str, depths)) if depths else None)
        return dataclasses.replace(self.settings, depths=listed)

    def time_in_step(self, other: Side, depths: Sequence[int] | None, answered: Answered) -> Timed | str:
        from tcprof.engine import baselines
        from tcprof_profile.in_kernel.in_step import Contender, time_both

        if not isinstance(other, KernelSide):
            return ""
        kernels = {side: resolve.runnable(side.spec, side.access) for side in (self, other) if side.live}
        if len({kernel.remote for kernel in kernels.values()}) != 1:
            return ""
        contenders = []
        for side, beside in (self, other), (other, self):
            kernel, workloads = kernels.get(side) or kernels[beside], side.workloads
            if side.measurement and not side.live:
                series = of_shapes(side, [each.shape for each in beside.workloads])
                try:
                    workloads = baselines.workloads(side.measurement, series, kernel, side.choice)
                except baselines.CannotRepeat as reason:
                    return f"{side.spec} was not timed again, because {reason}. Its saved times were used."
            contenders.append(Contender(kernel, side.name, workloads))
        if answered and not self.settings.depths and contenders[0].workloads[0].shape != OBJECT:
            depths = _thinned(depths or range(chain.MAX_DEPTH + 1))
        results = time_both(contenders, self._at(depths), answered)
        for side, result in zip((self, other), results, strict=True):
            if side.live:
                side.measurement, side.series = result, result.series
        return Timed(results[0].series, results[1].series, interleaved=True)

    def time(self, depths: Sequence[int] | None, share: float) -> None:
        budget_s = self.settings.budget_s and self.settings.budget_s * share
        settings = dataclasses.replace(self._at(depths), budget_s=budget_s)
        with all_or_nothing():
            self.measurement = run.run([self.spec], self.workloads, settings, self.access)
        self.series = self.measurement.series


def _thinned(depths: Sequence[int]) -> Sequence[int]:
    """Five, evenly spaced. A verdict takes many short rounds, in which the machine drifts little."""
    calls = [depth for depth in depths if depth]
    return [calls[step * (len(calls) - 1) // 4] for step in range(5)] if len(calls) > 5 else depths


class TraceSide(Side):
    """A saved trace."""

    is_trace = True

    def __init__(self, spec: str) -> None:
        super().__init__(spec, [], live=False, emulated=False)
        self._trace = msgspec.structs.replace(trace.trace([spec])[0], name=spec)

    @property
    def verification(self) -> Verification:
        return verdict.untried(self.name, "it is a trace")

    @property
    def shapes(self) -> list[str]:
        return [OBJECT]

    @property
    def recording(self) -> Recording:
        raise self._only_counts()

    def time(self, depths: Sequence[int] | None, share: float) -> None:
        raise self._only_counts()

    def trace(self, like: Trace | None = None) -> Trace:
        return self._trace

    def _only_counts(self) -> BadInput:
        return BadInput(
            f"{self.spec} is a trace, which is judged by its instructions or by the time of its replay",
            "Use --measure instructions or --measure time.",
        )


def open_side(
    spec: str,
    settings: run.RunSettings,
    access: resolve.Access,
    prefer: str = "",
    choice: ObjectChoice = NO_OBJECT,
) -> Side:
    return TraceSide(spec) if trace.is_trace(spec) else KernelSide(spec, settings, access, prefer, choice)


@dataclasses.dataclass(frozen=True)
class HostMeter:
    settings: run.RunSettings

    @property
    def depths(self) -> Sequence[int] | None:
        return None if self.settings.depths is None else parse_depths(self.settings.depths, chain.MAX_DEPTH)

    def replay(
        self,
        code: Sequence[Recording | Trace],
        shapes: Sequence[str],
        depths: Sequence[int] | None,
        answered: Answered,
    ) -> list[Series]:
        from tcprof.engine.replay import replay

        # The sides were verified under their shapes' true names, which these recordings may not have.
        budget_s, cpu_id = self.settings.budget_s, self.settings.cpu_id
        asked = (lambda both: answered(both[: len(shapes)], both[len(shapes) :])) if answered else None
        with all_or_nothing():
            return replay(
                code,
                shapes=shapes,
                depths=depths,
                budget_s=budget_s,
                cpu_id=cpu_id,
                answered=asked,
                verify=False,
            ).series

    def instructions_per_run(self, recording: Recording, shape: str) -> int:
        from tcprof.engine.replay import instructions_per_run

        return instructions_per_run(recording, shape)


def of_builds(
    spec: str, before: Workload, after: Sequence[Workload], settings: run.RunSettings, access: resolve.Access
) -> tuple[KernelSide, KernelSide]:
    """Two builds of an object, each on the one kernel."""
    if [each.shape for each in after] != [OBJECT]:
        raise BadInput(f"there is no other build to hold against {before.object}", "Add --object FILE.")
    found = KernelSide(spec, settings, access), KernelSide(spec, settings, access)
    if not found[0].live:
        raise BadInput(
            f"{spec} is a recording, so it cannot load {before.object}",
            "Use a kernel that runs, such as host or debian:bookworm.",
        )
    for side, workload, path in zip(found, (before, after[0]), before.differing(after[0]), strict=True):
        side.workloads, side.name = [workload], f"{path} on {spec}"
    return found


def agree_on_shapes(
    sides: Sequence[Side], workloads: Sequence[Workload] | None, *, every: bool = False
) -> list[str]:
    """The shapes to look at, whose workloads it gives to the sides that can run."""
    shapes = [each.shape for each in workloads] if workloads else default_shapes(sides, every=every)
    if workloads and shapes == [OBJECT]:
        _check_object(sides, workloads[0])
    if not workloads and any(side.live for side in sides):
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
        if isinstance(side, KernelSide):
            side.workloads = workloads or ()
    return shapes


def _check_object(sides: Sequence[Side], workload: Workload) -> None:
    for side in sides:
        if side.shapes and OBJECT not in side.shapes:
            raise BadInput(
                f"{side.spec} was saved with other programs, and cannot load {workload.object}",
                "Use a kernel that can run, or a result that was saved with --object.",
            )
    if not any(side.live for side in sides):
        raise BadInput(
            f"neither side can run, so nothing would load {workload.object}", "Leave --object out."
        )
