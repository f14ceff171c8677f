"""The host's own code, timed in its kernel and by replay in the same rounds."""

from collections.abc import Sequence

import msgspec

from tcprof_bpf.objects import path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, store_bypass_disabled
from tcprof_jit.record.recorder import record
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile import rounds, timed_code
from tcprof_profile.in_kernel.test_runs import Bench
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.sandbox.confinement import Conditions

#: Seconds for each shape, both ways together.
DEFAULT_BUDGET_S = 8.0


def measure(
    workloads: Sequence[Workload], depths: Sequence[int] | None, budget_s: float | None, cpu_id: int | None
) -> Measurement:
    """For each workload, the kernel's series and then the replay's."""
    conditions = Conditions(subjects.choose_cpu(cpu_id))
    with Host().start(Needs(files=runner.files(workloads))) as machine:
        workloads = [path.settle(machine, workload, "path") for workload in workloads]
        recording, facts = record(machine, "host", workloads), machine.facts
        proven = [series.prove(recording, workload.shape) for workload in workloads]
        replays = [subjects.Subject(each, series.depths_of(each, depths), conditions) for each in proven]
        timed = {subject.proven.chain.shape: subject.depths for subject in replays}
        bench = Bench(machine, workloads, timed, "time", conditions.cpu_id)
        measurement, ssbd = Measurement(series=[]), store_bypass_disabled(facts)
        for subject, own in zip(replays, bench.kept, strict=True):
            replayed = series.series_of(recording, subject, facts)
            real = msgspec.structs.replace(replayed, method="time", machine=facts, rounds=own, ssbd=ssbd)
            measurement.series += [real, replayed]
        timed_code.keep_recording(measurement, recording)
        budget_s = budget_s or DEFAULT_BUDGET_S * len(workloads)
        with rounds.Filling(measurement, lambda: bench.kept):
            rounds.measure([bench, *replays], budget_s, "timing the host both ways")
    return measurement
