"""How far replay can be trusted on this machine: the host's own code, timed in its kernel and by replay."""

import time
from collections.abc import Sequence

import msgspec

from tcprof.workflows import replay, results, run
from tcprof_analyze.calls.agreement import Agreement, agreement
from tcprof_bpf import chain
from tcprof_bpf.objects import path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import estimates, progress
from tcprof_core.documents.measurement import Measurement, Round, store_bypass_disabled
from tcprof_core.errors import BadInput
from tcprof_jit.record.recorder import record
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.awake import keep_awake
from tcprof_profile.in_kernel import test_runs as in_kernel
from tcprof_profile.replay import proof, rounds, sandbox
from tcprof_profile.replay.confinement import Conditions

DEFAULT_SHAPES = ("direct", "indirect")
#: Seconds for each shape, both ways together.
DEFAULT_BUDGET_S = 8.0


def validate(
    workloads: Sequence[Workload] | None = None,
    *,
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
) -> tuple[Measurement, list[Agreement]]:
    """Rounds in the kernel alternate with rounds of replay, so that both see the same machine. Needs root."""
    run.check_seconds("--budget", budget_s)
    sandbox.check_platform()
    if depths is not None and len(depths) < 2:
        raise BadInput("--validate compares times per call, which take two depths", "Give more --depths.")
    workloads = workloads or [chain.workload(shape) for shape in DEFAULT_SHAPES]
    conditions = Conditions(rounds.choose_cpu(cpu_id))
    with Host().start(Needs(files=runner.files(workloads))) as machine:
        workloads = [path.settle(machine, workload, "path") for workload in workloads]
        recording = record(machine, "host", workloads)
        proven = [replay.prove(recording, workload.shape) for workload in workloads]
        subjects = [rounds.Subject(each, replay.depths_of(each, depths), conditions) for each in proven]
        timed = {subject.proven.chain.shape: subject.depths for subject in subjects}
        bench = in_kernel.Bench(machine, workloads, timed, "time", conditions.cpu_id)
        inside = _alternate(bench, subjects, budget_s or DEFAULT_BUDGET_S * len(workloads))
        facts = machine.facts

    measurement, agreements = Measurement(series=[]), []
    for subject in subjects:
        replayed = replay.series_of(recording, subject, proof.count(subject.proven), facts)
        own = [each[replayed.shape] for each in inside]
        ssbd = store_bypass_disabled(facts)
        real = msgspec.structs.replace(replayed, method="time", machine=facts, rounds=own, ssbd=ssbd)
        measurement.series += [real, replayed]
        agreements.append(agreement(real, replayed))
    results.keep_recording(measurement, recording)
    return measurement, agreements


def _alternate(
    bench: in_kernel.Bench, subjects: Sequence[rounds.Subject], budget_s: float
) -> list[dict[str, Round]]:
    """Adds the rounds of replay to their subjects, and returns those of the kernel."""
    sweeps, inside = rounds.sweeps(subjects), []
    start = time.monotonic()
    bench.round()
    next(sweeps)
    each_s = time.monotonic() - start
    planned = estimates.plan_rounds([], each_s, budget_s - each_s)
    with keep_awake(bench.cpu_id), progress.task("timing the host both ways", planned) as advance:
        for _ in range(planned):
            inside.append(bench.round())
            for subject, result in zip(subjects, next(sweeps), strict=True):
                subject.rounds.append(result)
            advance(1)
    return inside
