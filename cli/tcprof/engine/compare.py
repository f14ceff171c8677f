"""Whether two results, or two kernels, really differ."""

import typing
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from tcprof import inputs
from tcprof.engine import open, resolve, run, scenarios, sides
from tcprof.engine.alike import PairTimer, Timed
from tcprof.engine.gate import timing_options
from tcprof.engine.sides import Side
from tcprof.engine.sources import Source, sources_of
from tcprof.engine.subjects import PacketSubject, Subject
from tcprof_analyze.regressions import accounts, trace_gates
from tcprof_analyze.regressions.accounts import KernelAccount, VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_analyze.regressions.results import Comparable, between, narrowed, quantities, within
from tcprof_analyze.regressions.trace_gates import TraceComparisons
from tcprof_bpf import chain
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice, words
from tcprof_bpf.workload import Workload
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import HELPER, OBJECT, SHAPES, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput
from tcprof_jit.verify import verdict

_LETTER_SHAPES = (*SHAPES, HELPER)


def compare(
    a: str | Workload | Sequence[Workload],
    b: str | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    every_shape: bool = False,
    choice: ObjectChoice = NO_OBJECT,
) -> VerifiedComparisons:
    """Compare saved results as they are, and kernels by timing both in the same way.

    With no `b`, `a` is a saved result whose other kernels are held against its first. As in `check`, an `a`
    that is a workload is another build of the object, and `b` loads both. If a kernel fails a check of
    `verify`, the result is `broken` and holds no comparisons. With `every_shape` and no `workloads`,
    kernels are timed in all the tail-call shapes that both have, and not only in the direct one.
    Each scenario is compared by itself, and `a` then has a workload for each.
    """
    run.check_seconds("--budget", settings.budget_s)
    given = [spec for spec in (a, b) if isinstance(spec, str)]
    parts = scenarios.of(given, workloads, words(choice.scenarios))
    if len(parts) > 1 and (result := next(filter(read, given), None)):
        raise scenarios.single_packet_error(result)
    reports = {
        part.name: _compare(
            a if isinstance(a, str) else part.among(a),
            b,
            part,
            settings,
            access,
            every_shape,
            part.narrowed(choice),
        )
        for part in parts
    }
    return trace_gates.of_scenarios(reports) if len(parts) > 1 else reports[parts[0].name]


def _compare(
    a: str | Workload,
    b: str | None,
    scenario: scenarios.Scenario,
    settings: run.RunSettings,
    access: resolve.Access,
    every_shape: bool,
    choice: ObjectChoice,
) -> VerifiedComparisons:
    workloads = scenario.workloads
    if isinstance(a, Workload):
        return _timed(sides.of_builds(b or "host", a, workloads, access), [a.shape], settings)
    shapes = [workload.shape for workload in workloads or ()]
    if b and inputs.is_trace(a) and inputs.is_trace(b) and not every_shape:
        return _counted(sources_of([a, b], scenario=scenario.name), shapes, settings)
    first, second = read(a), read(b) if b else None
    if b is None or (first and second and type(first) is type(second)):
        return _as_saved((a, first), (b, second), shapes, settings)
    for spec, result, other in (a, first, b), (b, second, a):
        if result and not isinstance(result, Measurement):
            raise BadInput(
                f"{spec} is a {result.FORMAT} file, and {other} is not",
                "Give two results of the same command, each saved with -o.",
            )
    both = Side(a, access, b, choice, scenario.name), Side(b, access, a, choice, scenario.name)
    for side in both:
        if side.series and side.series[0].emulated:
            raise BadInput(
                f"{side.spec} was timed under emulation, so it cannot be compared with a real timing",
                f"Time both kernels' code on this CPU: tcprof replay {a} {b}",
            )
    if every_shape and not workloads and all(side.kernel for side in both):
        workloads = [chain.workload(shape) for shape in _LETTER_SHAPES]
    shapes = sides.agree_on_shapes(both, workloads, every=every_shape)
    if every_shape and not workloads:
        shapes = [shape for shape in shapes if shape in _LETTER_SHAPES] or shapes
    return _timed(both, shapes, settings)


def _timed(both: Sequence[Side], shapes: Sequence[str], settings: run.RunSettings) -> VerifiedComparisons:
    try:
        timed = PairTimer(shapes, settings).time(*both)
    except BrokenKernel:
        return accounts.with_accounts(None, _accounts(both))
    return _with_counts(accounts.with_accounts(timed.compare(), _accounts(both, timed)), timed.subjects)


def _counted(both: Sequence[Source], shapes: list[str], settings: run.RunSettings) -> VerifiedComparisons:
    """Compare two saved traces by their instructions, which takes no timing and so works on any machine."""
    try:
        subjects = baseline, candidate = open.subjects(both, "count")
    except BrokenKernel:
        return accounts.with_accounts(None, _accounts(both))
    options = {"--object" if shapes == [OBJECT] else "--shape": shapes, **timing_options(settings)}
    ignored = open.idle_options("two saved traces are compared by their instructions", options)
    warnings = [*candidate.beside(baseline, ())[1], *candidate.warnings(subjects), *ignored]
    report = accounts.with_accounts(Comparisons(comparisons=[], warnings=warnings), _accounts(both))
    return _with_counts(report, subjects)


def _with_counts(report: VerifiedComparisons, subjects: Sequence[Subject]) -> VerifiedComparisons:
    if traces := [subject.trace for subject in subjects if isinstance(subject, PacketSubject)]:
        return TraceComparisons(**asdict(report), instructions=trace_gates.changes_between(*traces))
    return report


def _accounts(both: Sequence[Source], timed: Timed | None = None) -> list[KernelAccount]:
    described = []
    for letter, source, series in zip("AB", both, (timed.a, timed.b) if timed else ((), ()), strict=True):
        verification = source.verification or verdict.untried(source.name, "it could not be opened")
        described.append(accounts.account(letter, verification, source.checked, series))
        described[-1].kernel = series[0].kernel if series else described[-1].kernel
    return described


def _as_saved(
    a: tuple[str, Comparable | None],
    b: tuple[str | None, Comparable | None],
    shapes: Sequence[str],
    settings: run.RunSettings,
) -> VerifiedComparisons:
    """Compare two saved results, or the kernels of one. Each is given with the argument that named it."""
    depths = PairTimer(shapes, settings).depths
    first, second = (
        narrowed(result, shapes, depths) if isinstance(result, Measurement) else result
        for _, result in (a, b)
    )
    if first and second and b[0]:
        report = between(first, second)
        kernels = [*_saved("A", first, a[0]), *_saved("B", second, b[0])]
    else:
        report, kernels = within(first, a[0]), _saved("B", first, a[0])
        kernels[0].side = "A"
    options = timing_options(settings) | {"--depths": None}
    report.warnings += open.idle_options("saved results are compared as they were measured", options)
    return accounts.with_accounts(None if accounts.any_broken(kernels) else report, kernels)


def _saved(letter: str, result: Comparable | None, spec: str) -> list[KernelAccount]:
    machines = {figure.kernel: figure.machine for figure in (quantities(result) if result else ())}
    if isinstance(result, Measurement):
        return [accounts.of_saved(letter, result, kernel, spec) for kernel in machines]
    return [
        accounts.account(letter, verdict.untried(kernel, accounts.NO_CODE), timed_on=machine)
        for kernel, machine in machines.items()
    ]


def read(spec: str) -> Comparable | None:
    """The saved result that `spec` names. None for any other KERNEL."""
    saved_format = inputs.saved_format(spec)
    if saved_format in (None, Recording.FORMAT, Trace.FORMAT):
        return None
    for kind in typing.get_args(Comparable):
        if saved_format == kind.FORMAT:
            return typing.cast(Comparable, saved.load(Path(spec), kind))
    raise BadInput(
        f"{spec} is a {saved_format} file, which holds no rounds to compare",
        "Give results of run, replay, rulesets, xdp or egress, or kernels.",
    )
