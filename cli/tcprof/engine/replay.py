"""What a kernel's JIT code costs on this CPU."""

from collections.abc import Callable, Sequence

from tcprof.engine import open, resolve, run, scenarios
from tcprof.engine.sources import sources_of
from tcprof.engine.subjects import ReplaySettings
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.sandbox.confinement import Conditions


def replay(
    sources: Sequence[str | Recording | Trace],
    workloads: Sequence[Workload] | None = None,
    *,
    shapes: Sequence[str] = (),
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    ssbd: bool = False,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    answered: Callable[[list[Series]], bool] | None = None,
    verify: bool = True,
    picked: Sequence[str] = (),
) -> Measurement:
    """Time each shape of each kernel natively, all interleaved. `budget_s` is seconds of timing in all.

    `workloads`, if given, take the place of `shapes`. With neither, it is each recording's default shape.
    Series come kernel by kernel, and round N of each was taken in the same sweep. Ctrl-C raises `Unfinished`.
    The rounds end before the budget once `answered` says so of them, or by default once they are precise.

    A trace gives the time of a whole packet. An object is traced if its path needs helpers or maps.
    A kernel that fails a check raises `BrokenKernel`, unless the caller turns `verify` off.
    Each scenario has series of its own, named "KERNEL [SCENARIO]". `picked` chooses among saved ones.
    """
    run.check_seconds("--budget", budget_s)
    conditions = Conditions(choose_cpu(cpu_id), ssbd)
    shapes = list(dict.fromkeys(workload.shape for workload in workloads)) if workloads else shapes
    listed, parts = [], scenarios.of(sources, workloads, picked)
    for part in parts:
        own = sources_of(sources, part.workloads, access, part.name)
        for source in own:
            source.may_be_broken = not verify
            source.label = part.name if len(parts) > 1 else ""
        listed += own
    subjects = open.subjects(listed, "time", shapes=shapes, depths=depths)
    timing = ReplaySettings(conditions=conditions, shapes=shapes, depths=depths, budget_s=budget_s)
    return subjects[0].time(subjects, timing, answered)
