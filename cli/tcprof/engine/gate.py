"""The gate of `check` and of each step of `bisect`: it measures two sides, and judges one by the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tcprof.engine import open, run
from tcprof.engine.alike import PairTimer, Timed
from tcprof.engine.sides import Side
from tcprof.engine.subjects import ChainSubject, OtherResults
from tcprof_analyze.regressions import code_gates, gates, trace_gates
from tcprof_analyze.regressions.gates import How, Judgement, Measure, Verdict
from tcprof_analyze.traces import changes
from tcprof_core.documents.facts import cpu_name, same_cpu
from tcprof_core.documents.measurement import Series
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.diff.calls import Allowed

#: Judgements, and warnings.
Judged = tuple[list[Judgement], list[str]]

PURPOSES: dict[Measure, open.Purpose] = {"time": "time", "instructions": "count", "kind": "code"}


@dataclass(frozen=True)
class Gate:
    """What a side is held to."""

    settings: run.RunSettings
    shapes: Sequence[str]
    measure: Measure
    limit: float
    allowed: Allowed = field(default_factory=Allowed)
    #: If set, every pair is opened for this, and time is never taken in a kernel.
    purpose: open.Purpose | None = None
    #: Give a time a second judgement if it leaves an improvement open, and not only a regression.
    either_way: bool = False
    #: Interleave two kernels that can both run. Without it, a side is timed once however often it is judged.
    in_step: bool = True

    @property
    def depths(self) -> Sequence[int] | None:
        """The depths that the user chose for a timing."""
        return self._timer.depths if self.measure == "time" else None

    def judge(self, a: Side, b: Side) -> Judged:
        """Judge `b` against `a`, shape by shape. Every verdict of `check` and `bisect` comes through here."""
        try:
            checks, notes = self._by_time(a, b) if self.measure == "time" else self._by_code(a, b)
        except TcprofError as error:
            if b.verification and b.verification.broken:
                return list(map(gates.by_fault, b.verification.faults)), list(b.verification.warnings)
            if isinstance(error, BrokenKernel):
                raise broken_baseline(error) from error
            raise
        stale = [note for side in (a, b) if side.verification for note in side.verification.warnings]
        if a.trace and b.trace and set(self.shapes) != {OBJECT}:
            notes += open.idle_options("a trace is of your own programs", {"--shape": self.shapes})
        if a.trace and b.trace and changes.do_other_work(a.trace, b.trace):
            checks = gates.without_improvements(checks)
        return checks, list(dict.fromkeys([*stale, *notes]))

    def _by_code(self, a: Side, b: Side) -> Judged:
        baseline, candidate = open.subjects([a, b], self.purpose or PURPOSES[self.measure])
        shapes, notes = candidate.beside(baseline, self.shapes)
        notes += candidate.warnings([baseline, candidate])
        checks = []
        if isinstance(candidate, ChainSubject) and candidate.untraced:
            notes.insert(0, f"no trace was made: {candidate.untraced}")
            checks += trace_gates.one_sided(a.trace, b.trace)
        for shape in shapes:
            images = baseline.image(shape), candidate.image(shape)
            if self.measure == "kind":
                judged = code_gates.by_kind(*images, shape, self.allowed)
            else:
                judged, warnings = candidate.count(baseline, shape, self.limit)
                notes += warnings
            checks += [replace(judgement, shape=shape) for judgement in judged]
            if any(judgement.verdict is Verdict.UNSEEN for judgement in judged):
                notes += [note for image in images for note in code_gates.why_unseen(image.recording, shape)]
        notes += open.idle_options("nothing is timed", timing_options(self.settings))
        results = candidate.other_results(baseline) if self.measure == "instructions" else ""
        return _of_same_results(results, checks, notes)

    def _answered(self, a: list[Series], b: list[Series]) -> bool:
        comparisons = Timed(a, b, interleaved=True).compare().comparisons
        return all(gates.is_settled(one, self.limit, either_way=self.either_way) for one in comparisons)

    @property
    def _timer(self) -> PairTimer:
        return PairTimer(self.shapes, self.settings, self._answered)

    def _time(self, a: Side, b: Side) -> Timed:
        """Time both sides on one physical CPU, by replay if need be."""
        timer = self._timer
        timed = timer.replay(a, b, self.purpose) if self.purpose else timer.time(a, b, in_step=self.in_step)
        machines = [side[0].machine for side in (timed.a, timed.b)]
        emulated = any(series.emulated for series in (*timed.a, *timed.b))
        if not timed.interleaved and (emulated or not same_cpu(*machines)):
            timed = timer.replay(a, b)
            cpus = "; ".join(cpu_name(machine, short=True) for machine in machines)
            timed.notes.append(
                f"the two sides were not timed on one real CPU ({cpus}), so both were replayed."
            )
        _refuse_emulated(timed.b[0])
        return timed

    def _by_time(self, a: Side, b: Side) -> Judged:
        timed = self._time(a, b)
        report = timed.compare()
        checks: list[Judgement] = []
        for comparison in report.comparisons:
            first = replace(gates.by_time(comparison, self.limit), interleaved=timed.interleaved)
            # Replay repeats one packet, so it has no second opinion on many flows.
            is_final = timed.interleaved or timed.b[0].offer
            if is_final or not first.leaves_open(self.limit, either_way=self.either_way):
                checks.append(first)
                continue
            judgements, notes = self._second_judgement(first, a, b, timed)
            checks += judgements
            report.warnings += notes
        checks = trace_gates.untimed(timed.a[0].traced, timed.b[0].traced) or checks
        return _of_same_results(
            code_gates.other_results_timed(timed.a[0], timed.b[0]), checks, report.warnings
        )

    def _second_judgement(self, first: Judgement, a: Side, b: Side, timed: Timed) -> Judged:
        """Say in `first` whether the code is the same, and add a judgement by replay if it is not.

        Replay cannot see a cost outside the code, so it never takes the place of `first`.
        """
        shape = first.shape
        # A lone series is compared whatever its shape.
        before, after = (next((s for s in side if s.shape == shape), side[0]) for side in (timed.a, timed.b))
        try:
            code = [_only(a, before.shape, shape), _only(b, shape, shape)]
            first = replace(
                first, same_code=code_gates.same_code(code[0].recording, code[1].recording, shape)
            )
            if first.same_code:
                return [first], []
            replayed = self._timer.replay_subjects(code, [shape], self._timer.depths_like(after))
            _refuse_emulated(replayed.b[0])
        except TcprofError as error:
            return [first], [f"the {shape} shape got no second judgement by replay, as {error.message}."]
        report = replayed.compare()
        if not same_cpu(replayed.b[0].machine, after.machine):
            here, there = (cpu_name(series.machine, short=True) for series in (replayed.b[0], after))
            report.warnings.append(f"the second judgement is of this CPU ({here}), and the first of {there}.")
        second = gates.by_time(report.comparisons[0], self.limit)
        second = replace(second, label=first.label, how=How.SECOND, same_code=False, interleaved=True)
        return [first, second], report.warnings


def _of_same_results(other_results: str, checks: list[Judgement], warnings: list[str]) -> Judged:
    """Raise OtherResults if the sides return other values, unless there is a regression even so."""
    if other_results and not any(judgement.verdict is Verdict.REGRESSION for judgement in checks):
        raise OtherResults(other_results, checks, warnings)
    return checks, warnings


def broken_baseline(error: BrokenKernel) -> BadInput:
    """Blame the input, since failing every kernel for the baseline's fault would send a bisection astray."""
    remedy = "Choose a baseline that passes `tcprof verify`."
    return BadInput(f"the baseline {error.message}", remedy, detail=error.detail)


def timing_options(settings: run.RunSettings) -> dict[str, object]:
    """Give the options that only a timing has a use for, by their names on the command line."""
    return {
        "--depths": settings.depths,
        "--budget": settings.budget_s,
        "--cpu-id": settings.cpu_id,
        "--flows": settings.flows,
    }


def _refuse_emulated(series: Series) -> None:
    if series.emulated:
        raise CannotMeasure(
            "this machine is itself emulated", "Use --measure instructions or --measure kind."
        )


def _only(side: Side, timed: str, name: str) -> ChainSubject:
    """Take the shape that was timed, under `name`: one shape may be held against another."""
    recording = replace(side.recording, shapes={name: side.recording.shape(timed)}, rejected={})
    return ChainSubject(recording, side.verify_for_times())
