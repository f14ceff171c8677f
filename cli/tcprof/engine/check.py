"""Whether a kernel has regressed from a baseline."""

import re
from collections.abc import Sequence

from tcprof.engine import resolve, run, scenarios, sides
from tcprof.engine.gate import Gate
from tcprof.engine.sides import Side
from tcprof.engine.subjects import OtherResults
from tcprof.engine.workloads import NO_OBJECT, ObjectChoice
from tcprof_analyze.regressions import checking, gates
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import Measure, Verdict
from tcprof_bpf.objects.choice import words
from tcprof_bpf.workload import Workload
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput
from tcprof_jit.diff.calls import Allowed

DEFAULT_LIMIT = 0.05


def parse_share(option: str, text: str) -> float:
    """A percentage, such as "5%" or "5", as a share."""
    match = re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*", text)
    if not match:
        raise BadInput(f"{option} {text} is not a percentage", "Write it as 5% or 2.5%.")
    value = float(match[1])
    if not match[2] and 0 < value < 1:
        raise BadInput(
            f"{option} {text} could mean {value:g}% or {value * 100:g}%", "Write it with its % sign."
        )
    return value / 100


def check(
    baseline: str | Workload | Sequence[Workload],
    kernel: str = "host",
    measure: Measure = "time",
    max_regression: float = DEFAULT_LIMIT,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    allow_indirect: Sequence[str] = (),
    choice: ObjectChoice = NO_OBJECT,
) -> Check:
    """Hold `kernel` against `baseline`. Each is any KERNEL. Emulated time is never used.

    A `baseline` that is a workload, or one for each scenario, is another build of the object, and `kernel`
    loads both. It does the same with the objects in a saved result, given the `choice` that `workloads` were
    made of. Each scenario is judged by itself. If packets return other values than in the baseline, and
    nothing is a regression, it raises CannotMeasure, whose `check` holds the figures.
    """
    run.check_seconds("--budget", settings.budget_s)
    if allow_indirect and measure != "kind":
        raise BadInput("--allow-indirect is for judging the kinds of sites", "Add --measure kind.")
    given = [baseline, kernel] if isinstance(baseline, str) else [kernel]
    parts, allowed = scenarios.of(given, workloads, words(choice.scenarios)), Allowed(allow_indirect)
    judged = {}
    for part in parts:
        if isinstance(baseline, str):
            a, b = (
                Side(baseline, access, kernel, part.narrowed(choice), part.name),
                Side(kernel, access, scenario=part.name),
            )
            if len(parts) > 1 and measure != "kind" and not (a.kernel or a.trace):
                raise scenarios.single_packet_error(baseline)
            shapes = sides.agree_on_shapes([a, b], part.workloads, every=measure != "time")
        else:
            a, b = sides.of_builds(kernel, part.among(baseline), part.workloads, access)
            shapes = [OBJECT]
        judged[part.name] = _judge(Gate(settings, shapes, measure, max_regression, allowed), a, b)
        if judged[part.name].broken:
            return judged[part.name]
    result = checking.of_scenarios(judged)
    result.warnings += [*allowed.warnings(), *scenarios.left_out(given[0], parts, choice)]
    if result.other_results and not result.regression:
        error = OtherResults("; ".join(result.other_results))
        error.check = result
        raise error
    return result


def _judge(gate: Gate, a: Side, b: Side) -> Check:
    """Judge one scenario."""
    try:
        (checks, warnings), other_results = gate.judge(a, b), []
    except OtherResults as error:
        checks, warnings, other_results = (
            gates.without_improvements(error.checks),
            error.warnings,
            [error.results],
        )
    verdicts = {judgement.verdict for judgement in checks}
    result = Check(
        baseline=a.name,
        kernel=b.name,
        measure=gate.measure,
        max_regression=gate.limit,
        regression=bool(verdicts & {Verdict.BROKEN, Verdict.REGRESSION}),
        inconclusive=Verdict.INCONCLUSIVE in verdicts and Verdict.REGRESSION not in verdicts,
        checks=checks,
        warnings=warnings,
        unseen=Verdict.UNSEEN in verdicts,
        broken=Verdict.BROKEN in verdicts,
        verification=b.verification,
        mitigations={side.name: Mitigations.of(side.checked.kernel) for side in (a, b) if side.checked},
        other_results=other_results,
    )
    if a.trace and b.trace and not result.broken:
        checking.add_traces(result, a.named(a.trace), b.named(b.trace))
    return result
