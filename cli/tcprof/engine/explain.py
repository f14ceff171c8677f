"""Why one kernel's code is slower than another's."""

from collections.abc import Sequence

from tcprof.engine import open, resolve, run
from tcprof.engine.sources import sources_of
from tcprof.engine.subjects import Timing
from tcprof_bpf.workload import Workload
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.subjects import choose_cpu


def explain(
    a: str | Recording | Trace,
    b: str | Recording | Trace | None,
    workloads: Sequence[Workload] | None = None,
    *,
    shape: str | None = None,
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Experiment:
    """Replay both kernels' code, and an edit and a control for each suspect, all interleaved.

    `tcprof_analyze.explanation.findings.explain` turns the result into findings. An object that can be
    neither replayed nor traced gives its suspects and no timings. Ctrl-C raises `Unfinished`.

    Traces give an experiment with `packets`, whose times are per packet. One trace needs no `b`.
    """
    run.check_seconds("--budget", budget_s)
    if depths is not None and len(depths) < 2:
        raise BadInput("a time per call takes two or more depths", "Give more --depths.")
    conditions = Conditions(choose_cpu(cpu_id))
    shapes = [workloads[0].shape] if workloads else [shape] if shape else []
    sources = sources_of([a] if b is None else [a, b], workloads, access)
    subjects = open.subjects(sources, "time", shapes=shapes, depths=depths)
    return subjects[0].edit(
        subjects, Timing(conditions=conditions, shapes=shapes, depths=depths, budget_s=budget_s)
    )
