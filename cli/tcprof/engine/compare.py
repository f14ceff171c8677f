"""Whether two results, or two kernels, really differ."""

import typing
from collections.abc import Sequence
from pathlib import Path

from tcprof import inputs
from tcprof.engine import resolve, run, sides, trace
from tcprof_analyze.regressions import accounts, trace_gates
from tcprof_analyze.regressions.accounts import KernelAccount, VerifiedComparisons
from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_analyze.regressions.results import Comparable, between, narrowed, quantities, within
from tcprof_analyze.regressions.sides import time_alike
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import SHAPES, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.verify import verdict


def compare(
    a: str,
    b: str | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    every_shape: bool = False,
) -> VerifiedComparisons:
    """Saved results are compared as they are, and kernels are timed first, both in the same way.

    With no `b`, `a` is a saved result whose other kernels are held against its first. If a kernel fails
    a check of `verify`, the result is `broken` and holds no comparisons. With `every_shape` and no
    `workloads`, kernels are timed in all the tail-call shapes that both have, and not only in the direct one.
    """
    run.check_seconds("--budget", settings.budget_s)
    meter, shapes = sides.HostMeter(settings), [each.shape for each in workloads or ()]

    def chosen(result: Comparable) -> Comparable:
        return narrowed(result, shapes, meter.depths) if isinstance(result, Measurement) else result

    if any(map(trace.is_trace, (a, b or a))):
        if not (b and trace.is_trace(a) and trace.is_trace(b)):
            raise BadInput("a trace compares only with another trace", "Save two with `tcprof trace -o`.")
        if every_shape:
            raise BadInput(
                "a table for a cover letter is of times, and traces hold none", "Leave out --format."
            )
        return trace_gates.compare(*trace.trace([a, b]))
    first = read(a)
    if b is None:
        report = within(first and chosen(first), a)
        one, *others = _saved("B", first and chosen(first), a)
        one.side = "A"
        return _unless_broken(report, [one, *others])
    second = read(b)
    if first and second and type(first) is type(second):
        first, second = chosen(first), chosen(second)
        return _unless_broken(between(first, second), [*_saved("A", first, a), *_saved("B", second, b)])
    for spec, result, other in (a, first, b), (b, second, a):
        if result and not isinstance(result, Measurement):
            raise BadInput(
                f"{spec} is a {result.FORMAT} file, and {other} is not",
                "Give two results of the same command, each saved with -o.",
            )
    both = sides.KernelSide(a, settings, access, prefer=b), sides.KernelSide(b, settings, access, prefer=a)
    for side in both:
        if side.series and side.series[0].emulated:
            raise BadInput(
                f"{side.spec} was timed under emulation, so it cannot be compared with a real timing",
                f"Time both kernels' code on this CPU: tcprof replay {a} {b}",
            )
    if every_shape and not workloads and all(side.live for side in both):
        workloads = [chain.workload(shape) for shape in SHAPES]
    shapes = sides.agree_on_shapes(both, workloads, every=every_shape)
    if every_shape and not workloads:
        shapes = [shape for shape in shapes if shape in SHAPES] or shapes
    if any(side.verification.broken for side in both):
        return accounts.joined(None, [_of_side("A", both[0], ()), _of_side("B", both[1], ())])
    timed = time_alike(*both, shapes, meter)
    return accounts.joined(
        timed.compare(), [_of_side("A", both[0], timed.a), _of_side("B", both[1], timed.b)]
    )


def _of_side(letter: str, side: sides.KernelSide, series: Sequence[Series]) -> KernelAccount:
    found = accounts.account(letter, side.verification, side.verified, series)
    found.kernel = series[0].kernel if series else found.kernel
    return found


def _saved(letter: str, result: Comparable | None, spec: str) -> list[KernelAccount]:
    machines = {each.kernel: each.machine for each in (quantities(result) if result else ())}
    if isinstance(result, Measurement):
        return [accounts.of_saved(letter, result, kernel, spec) for kernel in machines]
    return [
        accounts.account(letter, verdict.untried(kernel, accounts.NO_CODE), timed_on=machine)
        for kernel, machine in machines.items()
    ]


def _unless_broken(report: Comparisons, kernels: Sequence[KernelAccount]) -> VerifiedComparisons:
    return accounts.joined(None if accounts.any_broken(kernels) else report, kernels)


def read(spec: str) -> Comparable | None:
    """The saved result that `spec` names. None for any other KERNEL."""
    found = inputs.saved_format(spec)
    if found in (None, Recording.FORMAT):
        return None
    for kind in typing.get_args(Comparable):
        if found == kind.FORMAT:
            return typing.cast(Comparable, saved.load(Path(spec), kind))
    raise BadInput(
        f"{spec} is a {found} file, which holds no rounds to compare",
        "Give results of run, replay, rulesets, xdp or egress, or kernels.",
    )
