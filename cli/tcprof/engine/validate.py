"""How far replay can be trusted on this machine: the host's own code, timed in its kernel and by replay."""

from collections.abc import Sequence

from tcprof.engine import run
from tcprof_analyze.calls.agreement import Agreement, agreements
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement
from tcprof_core.errors import BadInput
from tcprof_profile import validation
from tcprof_profile.replay.sandbox import process

DEFAULT_SHAPES = ("direct", "indirect")


def validate(
    workloads: Sequence[Workload] | None = None,
    *,
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
) -> tuple[Measurement, list[Agreement]]:
    """Rounds in the kernel alternate with rounds of replay, so that both see the same machine. Needs root."""
    run.check_seconds("--budget", budget_s)
    process.check_platform()
    if depths is not None and len(depths) < 2:
        raise BadInput("--validate compares times per call, which take two depths", "Give more --depths.")
    workloads = workloads or [chain.workload(shape) for shape in DEFAULT_SHAPES]
    measurement = validation.measure(workloads, depths, budget_s, cpu_id)
    return measurement, agreements(measurement)
