"""The first kernel of a list at which a measure changes."""

import dataclasses
from collections.abc import Sequence

from tcprof.engine import open, resolve, run, sides
from tcprof.engine.gate import PURPOSES, Gate, broken_baseline
from tcprof.engine.sides import Side
from tcprof_analyze.regressions import bisection
from tcprof_analyze.regressions.bisection import Bisection, BisectionStep
from tcprof_analyze.regressions.gates import Measure
from tcprof_bpf.workload import Workload
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput, CannotMeasure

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
    listed = [Side(spec, access) for spec in specs]
    shapes = sides.agree_on_shapes(listed, workloads)
    gate = Gate(settings, shapes, measure, min_change, either_way=True, in_step=False)
    # One kernel that can only be replayed decides it for all, so that every step measures the same thing.
    if measure != "time" or not all(side.in_kernel for side in listed):
        gate = dataclasses.replace(gate, purpose=_purpose(listed, gate))
    return _search(listed, gate)


def _purpose(listed: Sequence[Side], gate: Gate) -> open.Purpose:
    """Open the first side, whose failure must end the search, and hold every step to its kind of subject."""
    saved_traces = [side for side in listed if side.is_saved_trace]
    try:
        start, *_ = open.subjects([listed[0], *saved_traces], PURPOSES[gate.measure], depths=gate.depths)
    except BrokenKernel as error:
        if not (listed[0].verification and listed[0].verification.broken):
            return "trace"
        raise broken_baseline(error) from error
    if start.unit == "packet":
        return "trace"
    for shape in gate.shapes:
        listed[0].recording.shape(shape)
    return "code"


def _search(listed: Sequence[Side], gate: Gate) -> Bisection:
    start, specs = listed[0], [side.spec for side in listed]
    steps: list[BisectionStep] = []
    warnings: list[str] = []

    def changed(index: int) -> bool | None:
        side = listed[index]
        try:
            checks, notes = gate.judge(start, side)
        except (BadInput, CannotMeasure) as error:
            # A kernel that rejects the programs is skipped, and is not judged in another way than the rest.
            rejects = gate.purpose == "trace" and side.kernel and not side.trace
            if not (rejects or (isinstance(error, CannotMeasure) and (gate.purpose or start.series))):
                raise
            steps.append(BisectionStep(kernel=side.spec, changed=None, reason=error.message))
        else:
            steps.append(bisection.step(side.spec, checks, gate.limit))
            warnings.extend([*notes, *bisection.warnings_of(steps[-1], gate.limit)])
        return steps[-1].changed

    saved = [index for index, side in enumerate(listed) if not side.kernel]
    low, high = bisection.search(len(listed), saved, changed)
    asked = {start.spec, *(step.kernel for step in steps)}
    checked = [side.verification for side in listed if side.verification and side.spec in asked]
    return Bisection(
        measure=gate.measure,
        min_change=gate.limit,
        kernels=specs,
        first_changed=specs[high] if high < len(specs) else None,
        last_unchanged=specs[low],
        undecided=specs[low + 1 : high],
        started=[side.spec for side in listed if side.kernel and side.spec in asked],
        steps=steps,
        warnings=list(dict.fromkeys(warnings)),
        broken=[verification for verification in checked if verification.broken],
    )
