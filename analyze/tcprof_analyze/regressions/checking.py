"""Whether one side has regressed from another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from tcprof_analyze.regressions import barriers, gates, sides, site_gates, trace_gates
from tcprof_analyze.regressions.gates import How, Judgement, Measure, Verdict
from tcprof_analyze.regressions.sides import Meter, Side, Timed
from tcprof_core.documents.facts import cpu_name, same_cpu
from tcprof_core.documents.measurement import Series
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.diff.calls import Allowed, not_loaded_reasons
from tcprof_jit.diff.changes import diff
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path

#: Judgements, and warnings.
Judged = tuple[list[Judgement], list[str]]


class Check(msgspec.Struct, kw_only=True):
    baseline: str
    kernel: str
    measure: Measure
    max_regression: float
    regression: bool
    #: No regression was shown, but one beyond the limit was not ruled out either.
    inconclusive: bool
    checks: list[Judgement]
    warnings: list[str]
    #: Some of the user's programs did not load, so their code was not judged.
    unseen: bool = False
    #: The kernel fails a check of `verify`. That counts as a regression, and nothing was measured.
    broken: bool = False
    #: Of the kernel, not of the baseline.
    verification: Verification | None = None


@dataclass(frozen=True)
class Gate:
    """What `check` and each step of `bisect` hold a side to."""

    meter: Meter
    shapes: Sequence[str]
    measure: Measure
    limit: float
    allowed: Allowed = field(default_factory=Allowed)
    #: Never take time in a kernel.
    replay: bool = False
    #: Give a time a second judgement if it leaves an improvement open, and not only a regression.
    either_way: bool = False
    #: Interleave two kernels that can both run. Without it, a side is timed once however often it is judged.
    in_step: bool = True

    def check(self, a: Side, b: Side) -> Check:
        checks, warnings = self.judge(a, b)
        verdicts = {each.verdict for each in checks}
        broken = Verdict.BROKEN in verdicts
        return Check(
            baseline=a.name,
            kernel=b.name,
            measure=self.measure,
            max_regression=self.limit,
            regression=broken or Verdict.REGRESSION in verdicts,
            inconclusive=Verdict.INCONCLUSIVE in verdicts and Verdict.REGRESSION not in verdicts,
            checks=checks,
            warnings=warnings + self.allowed.warnings(),
            unseen=Verdict.UNSEEN in verdicts,
            broken=broken,
            verification=b.verification,
        )

    def judge(self, a: Side, b: Side) -> Judged:
        """`b` against `a`, shape by shape. Every verdict of `check` and `bisect` comes through here."""
        if b.verification.broken:
            return [gates.by_fault(each) for each in b.verification.faults], list(b.verification.warnings)
        if a.verification.broken:
            # Failing every kernel for the baseline's fault would send a bisection astray.
            error, remedy = BrokenKernel(a.verification), "Choose a baseline that passes `tcprof verify`."
            raise BadInput(f"the baseline {error.message}", remedy, detail=error.detail)
        checks, notes = self._measured(a, b)
        return checks, [*a.verification.warnings, *b.verification.warnings, *notes]

    def _measured(self, a: Side, b: Side) -> Judged:
        if self.measure == "instructions" and trace_gates.applies(a, b):
            return self._by_trace(a, b)
        return self._by_time(a, b) if self.measure == "time" else self._by_code(a.recording, b.recording)

    def _by_trace(self, a: Side, b: Side) -> Judged:
        """Kernels that cannot be traced are judged by their code."""
        try:
            traces = sides.traces_of(a, b)
        except TcprofError as error:
            if a.is_trace or b.is_trace:
                raise
            checks, notes = self._by_code(a.recording, b.recording)
            return checks, [f"no trace was made: {error.message}. {error.remedy}".rstrip(), *notes]
        return trace_gates.judge(*traces, self.limit)

    def _by_code(self, a: Recording, b: Recording) -> Judged:
        shapes, notes = sides.loadable_shapes(a, b, self.shapes)
        notes += [
            f"the two {shape} chains were compiled to different bytecode, so a change may be the compiler's."
            for shape in shapes
            if shape in BUILT_IN and a.shape(shape).bytecode_sha256 != b.shape(shape).bytecode_sha256
        ]
        notes += [f"{each.name}: {each.reconstructed}" for each in (a, b) if each.reconstructed]
        checks = [replace(each, shape=shape) for shape in shapes for each in self._of_shape(a, b, shape)]
        if any(each.verdict is Verdict.UNSEEN for each in checks):
            notes += [note for each in (a, b) for shape in shapes for note in _why_unseen(each, shape)]
        return checks, notes

    def _of_shape(self, a: Recording, b: Recording, shape: str) -> list[Judgement]:
        if self.measure == "kind":
            if shape in BUILT_IN:
                return [gates.by_kind(shape, [call_path(a, shape).kind], [call_path(b, shape).kind])]
            return site_gates.by_site(Image(a, shape), Image(b, shape), self.allowed)
        return [*self._by_instructions(a, b, shape), *barriers.added(Image(a, shape), Image(b, shape))]

    def _by_instructions(self, a: Recording, b: Recording, shape: str) -> list[Judgement]:
        """An object's instructions are those that the packet runs, or if a helper hides those, all."""
        if shape in BUILT_IN:
            before, after = (_instructions_per_call(each, shape) for each in (a, b))
            return [gates.by_count(f"{shape}, per call", before, after, self.limit)]
        try:
            before, after = (self.meter.instructions_per_run(each, shape) for each in (a, b))
        except TcprofError:
            return site_gates.by_size(Image(a, shape), Image(b, shape), self.limit)
        return [gates.by_count(f"{shape}, per run", before, after, self.limit)]

    def _answered(self, a: list[Series], b: list[Series]) -> bool:
        found = Timed(a, b, interleaved=True).compare().comparisons
        return all(gates.is_settled(each, self.limit, either_way=self.either_way) for each in found)

    def _time(self, a: Side, b: Side) -> Timed:
        """On one real CPU."""
        if self.replay:
            timed = sides.replay_both(a, b, self.shapes, self.meter, self._answered)
        else:
            timed = sides.time_alike(a, b, self.shapes, self.meter, self._answered, in_step=self.in_step)
        machines = [side[0].machine for side in (timed.a, timed.b)]
        if not timed.interleaved and (
            not same_cpu(*machines) or any(s.emulated for s in (*timed.a, *timed.b))
        ):
            timed = sides.replay_both(a, b, self.shapes, self.meter, self._answered)
            cpus = "; ".join(cpu_name(each, short=True) for each in machines)
            timed.notes.append(
                f"the two sides were not timed on one real CPU ({cpus}), so both were replayed."
            )
        _refuse_emulated(timed.b[0])
        return timed

    def _by_time(self, a: Side, b: Side) -> Judged:
        timed = self._time(a, b)
        report = timed.compare()
        checks: list[Judgement] = []
        for first in (gates.by_time(each, self.limit) for each in report.comparisons):
            first = replace(first, interleaved=timed.interleaved)
            if timed.interleaved or not first.leaves_open(self.limit, either_way=self.either_way):
                checks.append(first)
                continue
            found, notes = self._second_judgement(first, a, b, timed)
            checks += found
            report.warnings += notes
        return checks, list(dict.fromkeys(report.warnings))

    def _second_judgement(self, first: Judgement, a: Side, b: Side, timed: Timed) -> Judged:
        """`first`, saying whether the code is the same, and then a judgement by replay if it is not.

        Replay cannot see a cost outside the code, so it never takes the place of `first`.
        """
        shape = first.shape
        # A lone series is compared whatever its shape.
        before, after = (next((s for s in side if s.shape == shape), side[0]) for side in (timed.a, timed.b))
        try:
            code = _only(a.recording, before.shape, shape), _only(b.recording, shape, shape)
            first = replace(first, same_code=_same_code(*code, shape))
            if first.same_code:
                return [first], []
            one, other = self.meter.replay(
                code, [shape], sides.depths_like(after, self.meter), self._answered
            )
            _refuse_emulated(other)
        except TcprofError as error:
            return [first], [f"the {shape} shape got no second judgement by replay, as {error.message}."]
        report = Timed([one], [other], interleaved=True).compare()
        if not same_cpu(other.machine, after.machine):
            here, there = (cpu_name(each.machine, short=True) for each in (other, after))
            report.warnings.append(f"the second judgement is of this CPU ({here}), and the first of {there}.")
        second = gates.by_time(report.comparisons[0], self.limit)
        return [
            first,
            replace(second, label=first.label, how=How.SECOND, same_code=False, interleaved=True),
        ], report.warnings


def _refuse_emulated(series: Series) -> None:
    if series.emulated:
        raise CannotMeasure(
            "this machine is itself emulated", "Use --measure instructions or --measure kind."
        )


def _only(recording: Recording, timed: str, name: str) -> Recording:
    """The shape that was timed, as `name`: one shape may be held against another."""
    return replace(recording, shapes={name: recording.shape(timed)}, rejected={})


def _same_code(a: Recording, b: Recording, shape: str) -> bool:
    """The same images do other work if the packet or its path differs."""
    one, other = ((found.packet, found.slots, found.retvals) for found in (a.shape(shape), b.shape(shape)))
    return one == other and diff(a, b).identical


def _instructions_per_call(recording: Recording, shape: str) -> int:
    count = call_path(recording, shape).instructions_per_call
    if count is None:
        raise CannotMeasure(
            f"a call of the {shape} shape on {recording.name} runs through a thunk whose code is not known",
            "Record it where /proc/kallsyms or /proc/kcore can be read, or use --measure kind.",
        )
    return count


def _why_unseen(recording: Recording, shape: str) -> Iterator[str]:
    missing = recording.shape(shape).not_loaded
    yield from (f"{recording.name} did not load {line}" for line in not_loaded_reasons(missing))
    if not all(each.refused for each in missing):
        yield f"{recording.name} holds only part of its object. `tcprof dump-jit -o` saves all of it."
