"""`audit`: the tail calls of an object or a loaded program, as one kernel compiled them.

Replay and sampling are imported only when they are asked for, since they are slow to import.
"""

from collections.abc import Sequence

from tcprof.engine import resolve, workloads
from tcprof.engine.run import check_seconds
from tcprof_analyze.calls import time_split
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.workload import Workload
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput, TcprofError, all_or_nothing
from tcprof_jit.record import audit_job
from tcprof_jit.record.audit import Audit

#: Seconds of replay for each shape.
_COST_BUDGET_S = 1.0


def audit(
    subject: workloads.ObjectChoice | Selector,
    spec: str = "host",
    *,
    cost: bool = True,
    duration: float | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    allow_indirect: Sequence[str] = (),
) -> Audit:
    """Audit an object, which is loaded but not run, or a program that is loaded already.

    `cost` replays the reference chain on this CPU. `duration` samples the chain with perf for that many
    seconds: a loaded one at its own work, and an object in test runs. `allow_indirect` marks known sites.
    """
    check_seconds("--duration", duration)
    kernel = resolve.runnable(spec, access)
    target = subject if isinstance(subject, Selector) else _workload(subject, runs=duration is not None)
    result, reference = audit_job.run(kernel, spec, target, cost=cost, allow_indirect=allow_indirect)
    if cost and reference:
        _add_costs(result, reference)
    if duration is not None:
        profile = _sample(target, spec, duration, access)
        sampled = result.reachable if isinstance(target, Selector) else result.programs
        result.time = time_split.by_program(profile, sampled)
        result.warnings += profile.warnings
    return result


def _workload(choice: workloads.ObjectChoice, *, runs: bool) -> Workload:
    if not (choice.objects or choice.setup):
        raise BadInput("there is nothing to audit", "Name a BPF object, or a loaded program with --id.")
    if not runs and (choice.packet or choice.pcap):
        raise BadInput(
            "a packet is for sampling the chain, and no --duration asks for that", "Add --duration 2."
        )
    return from_object(choice, any_entry=not runs)


def _add_costs(result: Audit, reference: Recording) -> None:
    from tcprof.engine.replay import replay
    from tcprof_analyze.calls import figures

    sites = audit_job.sites_like(reference, result)
    shapes = list(dict.fromkeys(site.shape for site in sites))
    if not shapes:
        return
    try:
        with all_or_nothing():
            measurement = replay([reference], shapes=shapes, budget_s=_COST_BUDGET_S * len(shapes))
    except TcprofError as error:
        result.warnings.append(f"the empty chain's cost is unavailable: {error.message}")
        return
    costs = {series.shape: figures.timings(series).estimate() for series in measurement.series}
    result.replay_cpu = measurement.series[0].machine.cpu
    result.replay_cpu_name = cpu_name(measurement.series[0].machine)
    for site in sites:
        site.empty_chain_ns = costs[site.shape]


def _sample(target: Workload | Selector, spec: str, duration: float, access: resolve.Access) -> Profile:
    from tcprof.engine import flame

    sampling = flame.Sampling(duration)
    if isinstance(target, Workload):
        return flame.profile(spec, target, sampling=sampling, access=access)
    with resolve.runnable(spec, access).start(flame.watch_needs()) as machine:
        return flame.watch(machine, spec, target, sampling)
