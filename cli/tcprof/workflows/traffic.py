"""What `xdp` and `egress` share: a job on each kernel that keeps its finished rounds, however it ends."""

from collections.abc import Callable, Sequence

from tcprof.workflows import resolve
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.xdp import XdpResult
from tcprof_kernels.machine import Kernel


def distinct(specs: Sequence[str], access: resolve.Access) -> list[str]:
    """The kernels to run on. Raises now for one that cannot run."""
    specs = list(dict.fromkeys(specs))
    for spec in specs:
        resolve.runnable(spec, access)
    return specs


def fill(
    result: EgressResult | XdpResult,
    specs: Sequence[str],
    job: Callable[[Kernel], None],
    access: resolve.Access,
) -> None:
    """Run a job that adds to `result`. Ctrl-C or a failure is raised only if no round had finished."""

    def has_rounds() -> bool:
        return any(series.rounds for run in result.runs for series in run.series)

    try:
        outcomes = resolve.on_each(specs, job, access, timing=True)
    except resolve.Interrupted as interruption:
        if not has_rounds():
            raise
        outcomes, result.complete = interruption.outcomes, False
    for outcome in outcomes:
        if outcome.error and not has_rounds():
            raise outcome.error
        if outcome.error:
            result.failures.append(f"{outcome.spec}: {outcome.error}")
            result.complete = False
    order = {spec: index for index, spec in enumerate(specs)}
    result.runs.sort(key=lambda run: order.get(run.kernel, 0))
