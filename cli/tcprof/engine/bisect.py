"""The first kernel of a list at which a measure changes."""

from collections.abc import Sequence

from tcprof.engine import resolve, run, sides
from tcprof_analyze.regressions import bisection
from tcprof_analyze.regressions.bisection import Bisection
from tcprof_analyze.regressions.checking import Gate
from tcprof_analyze.regressions.gates import Measure
from tcprof_bpf.workload import Workload
from tcprof_core.errors import BadInput

#: The smallest change in time that counts. Any change in an exact measure does.
DEFAULT_TIME_CHANGE = 0.10


def bisect(
    specs: Sequence[str],
    measure: Measure = "time",
    min_change: float | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Bisection:
    """Find the first of the ordered kernels that differs from the first, for better or for worse."""
    specs = resolve.expand(specs)
    if len(specs) < 2:
        raise BadInput("there is nothing to bisect in one kernel", "Name two or more, in order.")
    run.check_seconds("--budget", settings.budget_s)
    if min_change is None:
        min_change = DEFAULT_TIME_CHANGE if measure == "time" else 0.0
    listed = [sides.open_side(spec, settings, access) for spec in specs]
    shapes = sides.agree_on_shapes(listed, workloads)
    return bisection.bisect(listed, Gate(sides.HostMeter(settings), shapes, measure, min_change))
