"""Timing two sides alike: both inside their kernels, or both by replay, and never a mix."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tcprof.engine import baselines, open, run
from tcprof.engine.sides import Side
from tcprof.engine.subjects import OtherResults, ReplaySettings, Subject
from tcprof_analyze.calls import figures
from tcprof_analyze.regressions import comparison
from tcprof_bpf import chain
from tcprof_core.documents.measurement import REPLAY, Series, parse_depths
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import CannotMeasure, all_or_nothing
from tcprof_profile.in_kernel.in_step import Contender, time_both
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.sandbox import process
from tcprof_profile.replay.sandbox.confinement import Conditions


@dataclass(frozen=True)
class Timed:
    """The series of two sides."""

    a: list[Series]
    b: list[Series]
    interleaved: bool
    notes: list[str] = field(default_factory=list)
    #: What was replayed, if the sides were.
    subjects: Sequence[Subject] = ()

    def compare(self) -> comparison.Comparisons:
        a, b = ([figures.quantity(series) for series in side] for side in (self.a, self.b))
        report = comparison.compare(a, b, interleaved=self.interleaved)
        of_replays = (note for series in (*self.a, *self.b) if series.traced for note in series.notes)
        report.warnings = list(dict.fromkeys([*self.notes, *of_replays, *report.warnings]))
        return report


@dataclass(frozen=True)
class PairTimer:
    """Times pairs of sides in these shapes. It raises BrokenKernel if a side fails a check."""

    shapes: Sequence[str]
    settings: run.RunSettings
    #: Tells whether the rounds so far of two interleaved sides are enough. Without it, precision does.
    answered: Callable[[list[Series], list[Series]], bool] | None = None

    @property
    def depths(self) -> Sequence[int] | None:
        """The depths that the user chose."""
        return None if self.settings.depths is None else parse_depths(self.settings.depths, chain.MAX_DEPTH)

    def depths_like(self, model: Series | None) -> Sequence[int] | None:
        """Give the depths at which to time something that is to be held against `model`."""
        return list(model.curves()[0]) if model and model.shape != OBJECT else self.depths

    def time(self, a: Side, b: Side, *, in_step: bool = True) -> Timed:
        """Use the sides' own times if both have real ones. Interleave them where both run on one computer."""
        if self.settings.flows is None and (flows := a.flows or b.flows):
            alike = dataclasses.replace(self, settings=dataclasses.replace(self.settings, flows=flows))
            return alike.time(a, b, in_step=in_step)
        saved_replays = all(side.series and side.series[0].method == REPLAY for side in (a, b))
        if not (saved_replays or (a.in_kernel and b.in_kernel)):
            return self.replay(a, b)
        for verification in [side.verify_for_times() for side in (a, b)]:
            if verification.broken:
                raise BrokenKernel(verification)
        model = next((series for side in (a, b) for series in side.series), None)
        depths, notes = self.depths or self.depths_like(model), []
        try:
            if in_step and (timed := self._in_step(a, b, depths)):
                return timed
        except baselines.CannotRepeat as reason:
            saved = a.spec if b.kernel else b.spec
            notes.append(f"{saved} was not timed again, because {reason}. Its saved times were used.")
        for side in a, b:
            if not side.series:
                self._in_kernel(side, depths, 1 if model else 1 / 2)
        first, second = a.series_of_shapes(self.shapes), b.series_of_shapes(self.shapes)
        if first[0].shape != OBJECT:
            common = figures.common_depths([first[0], second[0]], depths)
            first, second = ([figures.at_depths(one, common) for one in side] for side in (first, second))
        return Timed(first, second, interleaved=False, notes=notes)

    def replay(self, a: Side, b: Side, purpose: open.Purpose = "time") -> Timed:
        """Replay both sides on this CPU, whatever times they hold."""
        if self.settings.flows or a.flows or b.flows:
            raise CannotMeasure(
                f"{a.name} and {b.name} are not both timed inside a kernel on one real CPU, which flows need",
                "Use the host, a KVM guest or an SSH host for both, or use --measure instructions.",
            )
        process.check_platform()
        baseline, candidate = open.subjects([a, b], purpose, depths=self.depths)
        if candidate.unit == "packet" and (results := candidate.other_results(baseline)):
            raise OtherResults(results)
        shapes, notes = candidate.beside(baseline, self.shapes)
        notes += [
            f"the times in {side.spec} were not used: its code was replayed, so that both sides are timed "
            "alike."
            for side in (a, b)
            if side.series and not side.kernel
        ]
        return dataclasses.replace(
            self.replay_subjects([baseline, candidate], shapes, self.depths), notes=notes
        )

    def replay_subjects(
        self, subjects: Sequence[Subject], shapes: Sequence[str], depths: Sequence[int] | None
    ) -> Timed:
        """Replay two subjects in the same rounds."""

        def halves(series: list[Series]) -> tuple[list[Series], list[Series]]:
            return series[: len(shapes)], series[len(shapes) :]

        answered, conditions = self.answered, Conditions(choose_cpu(self.settings.cpu_id))
        timing = ReplaySettings(
            conditions=conditions, shapes=shapes, depths=depths, budget_s=self.settings.budget_s
        )
        with all_or_nothing():
            measurement = subjects[0].time(
                subjects, timing, (lambda series: answered(*halves(series))) if answered else None
            )
        return Timed(*halves(measurement.series), interleaved=True, subjects=subjects)

    def _settings_at(self, depths: Sequence[int] | None) -> run.RunSettings:
        listed = self.settings.depths or (",".join(map(str, depths)) if depths else None)
        return dataclasses.replace(self.settings, depths=listed)

    def _in_kernel(self, side: Side, depths: Sequence[int] | None, share: float) -> None:
        budget_s = self.settings.budget_s and self.settings.budget_s * share
        settings = dataclasses.replace(self._settings_at(depths), budget_s=budget_s)
        with all_or_nothing():
            side.measurement = run.run([side.spec], side.workloads, settings, side.access)
        side.series = side.measurement.series

    def _in_step(self, a: Side, b: Side, depths: Sequence[int] | None) -> Timed | None:
        """Time both inside their kernels in the same rounds, if those run on one computer."""
        kernels = [side.kernel for side in (a, b) if side.kernel]
        if len({kernel.remote for kernel in kernels}) != 1:
            return None
        contenders = []
        for side, other in (a, b), (b, a):
            workloads = side.workloads
            if side.measurement and not side.kernel:
                series = side.series_of_shapes([workload.shape for workload in other.workloads])
                workloads = baselines.workloads(side.measurement, series, kernels[0], side.choice)
            contenders.append(Contender(side.kernel or kernels[0], side.name, workloads))
        if self.answered and not self.settings.depths and contenders[0].workloads[0].shape != OBJECT:
            depths = _thinned(depths or range(chain.MAX_DEPTH + 1))
        results = time_both(contenders, self._settings_at(depths), self.answered)
        for side, result in zip((a, b), results, strict=True):
            if side.kernel:
                side.measurement, side.series = result, result.series
        return Timed(results[0].series, results[1].series, interleaved=True)


def _thinned(depths: Sequence[int]) -> Sequence[int]:
    """Keep five depths, evenly spaced. A verdict takes many short rounds, with little drift in each."""
    calls = [depth for depth in depths if depth]
    return [calls[step * (len(calls) - 1) // 4] for step in range(5)] if len(calls) > 5 else depths
