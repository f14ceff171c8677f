"""Whether a kernel has regressed from a baseline."""

import re
from collections.abc import Sequence

from tcprof.engine import resolve, run, sides
from tcprof.engine.gate import Gate
from tcprof.engine.sides import Side
from tcprof.engine.workloads import NO_OBJECT, ObjectChoice
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import Measure, Verdict
from tcprof_bpf.workload import Workload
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
    baseline: str | Workload,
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

    A `baseline` that is a workload is another build of the object, and `kernel` loads both. It does the
    same with the objects in a saved result, given the `choice` that `workloads` were made of.
    """
    run.check_seconds("--budget", settings.budget_s)
    if allow_indirect and measure != "kind":
        raise BadInput("--allow-indirect is for judging the kinds of sites", "Add --measure kind.")
    if isinstance(baseline, str):
        a, b = Side(baseline, access, kernel, choice), Side(kernel, access)
        shapes = sides.agree_on_shapes([a, b], workloads, every=measure != "time")
    else:
        a, b = sides.of_builds(kernel, baseline, workloads, access)
        shapes = [baseline.shape]
    allowed = Allowed(allow_indirect)
    checks, warnings = Gate(settings, shapes, measure, max_regression, allowed).judge(a, b)
    verdicts = {judgement.verdict for judgement in checks}
    return Check(
        baseline=a.name,
        kernel=b.name,
        measure=measure,
        max_regression=max_regression,
        regression=bool(verdicts & {Verdict.BROKEN, Verdict.REGRESSION}),
        inconclusive=Verdict.INCONCLUSIVE in verdicts and Verdict.REGRESSION not in verdicts,
        checks=checks,
        warnings=warnings + allowed.warnings(),
        unseen=Verdict.UNSEEN in verdicts,
        broken=Verdict.BROKEN in verdicts,
        verification=b.verification,
    )
