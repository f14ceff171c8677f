"""The host's own code, timed in its kernel and by replay in the same rounds."""

from collections.abc import Sequence

import msgspec

from tcprof_bpf.objects import path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, store_bypass_disabled
from tcprof_jit.record import sound
from tcprof_jit.record.recorder import record
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile import rounds
from tcprof_profile.in_kernel.test_runs import Bench
from tcprof_profile.replay import host
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.series import Measuring
from tcprof_profile.replay.timers import Timers

#: Seconds for each shape, both ways together.
DEFAULT_BUDGET_S = 8.0


def measure(
    workloads: Sequence[Workload], depths: Sequence[int] | None, budget_s: float | None, cpu_id: int | None
) -> Measurement:
    """Give two series for each workload: the kernel's, and then the replay's."""
    conditions = Conditions(host.choose_cpu(cpu_id))
    with sound.start(Host(), Needs(files=runner.files(workloads))) as (machine, _):
        workloads = [path.settle(machine, workload, "path") for workload in workloads]
        recording, facts = record(machine, "host", workloads), machine.facts
        replays = [ChainReplay(recording, workload.shape, depths) for workload in workloads]
        timers = Timers(conditions)
        measuring = Measuring(replays, timers, thorough=False)
        depths_by_shape = {replay.shape: replay.settings for replay in replays}
        bench = Bench(machine, workloads, depths_by_shape, "time", conditions.cpu_id)
        measurement, ssbd = (
            msgspec.structs.replace(measuring.measurement, series=[]),
            store_bypass_disabled(facts),
        )
        for replayed, [own], inside in zip(
            measuring.measurement.series, measuring.rounds, bench.kept, strict=True
        ):
            real = msgspec.structs.replace(replayed, method="time", machine=facts, rounds=inside, ssbd=ssbd)
            measurement.series += [real, msgspec.structs.replace(replayed, rounds=own)]
        budget_s = budget_s or DEFAULT_BUDGET_S * len(workloads)
        with rounds.Filling(measurement, lambda: bench.kept):
            rounds.measure([bench, *timers], budget_s, "timing the host both ways")
    return measurement
