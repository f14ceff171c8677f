"""Whether two results, or two kernels, really differ."""

import typing
from collections.abc import Sequence
from pathlib import Path

from tcprof import inputs
from tcprof.workflows import resolve, run, sides, trace
from tcprof_analyze.regressions import trace_gates
from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_analyze.regressions.results import Comparable, between, narrowed, within
from tcprof_analyze.regressions.sides import time_alike
from tcprof_bpf.workload import Workload
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput


def compare(
    a: str,
    b: str | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Comparisons:
    """Saved results are compared as they are, and kernels are timed first, both in the same way.

    With no `b`, `a` is a saved result whose other kernels are held against its first.
    """
    run.check_seconds("--budget", settings.budget_s)
    meter, shapes = sides.HostMeter(settings), [each.shape for each in workloads or ()]

    def chosen(result: Comparable) -> Comparable:
        return narrowed(result, shapes, meter.depths) if isinstance(result, Measurement) else result

    if any(map(trace.is_trace, (a, b or a))):
        if not (b and trace.is_trace(a) and trace.is_trace(b)):
            raise BadInput("a trace compares only with another trace", "Save two with `tcprof trace -o`.")
        return trace_gates.compare(*trace.trace([a, b]))
    first = read(a)
    if b is None:
        return within(first and chosen(first), a)
    second = read(b)
    if first and second and type(first) is type(second):
        return between(chosen(first), chosen(second))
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
    return time_alike(*both, sides.agree_on_shapes(both, workloads), meter).compare()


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
