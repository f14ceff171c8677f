"""Why one kernel's code is slower than another's."""

from collections.abc import Sequence

from tcprof.engine import packet_replay, replay, resolve, run
from tcprof_analyze.explanation import findings
from tcprof_bpf.workload import Workload
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_jit.verify import verdict
from tcprof_profile.experiment import trials
from tcprof_profile.replay import subjects
from tcprof_profile.replay.sandbox.confinement import Conditions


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
    conditions = Conditions(subjects.choose_cpu(cpu_id))
    code = replay.replayable([a] if b is None else [a, b], workloads, access, depths)
    if code.traces:
        from tcprof.engine import packet_explain

        packet_replay.check_shapes([shape] if shape else [])
        return packet_explain.explain(code.traces, conditions, budget_s)
    if len(found := code.recordings) < 2:
        raise BadInput(f"only a trace is explained alone. {code.untraced}".rstrip(), "Name a second kernel.")
    shape = workloads[0].shape if workloads else shape or found[0].default_shape
    experiment = trials.conduct(found, shape, depths, conditions, budget_s, findings.in_doubt)
    experiment.notes += verdict.out_of_date(found)
    experiment.notes += filter(None, [code.untraced])
    return experiment
