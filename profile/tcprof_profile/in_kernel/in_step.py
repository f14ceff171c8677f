"""Time two sides inside their kernels, in the same rounds, so that the computer's drift cancels."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import OBJECT
from tcprof_jit.record import sound
from tcprof_kernels.machine import Kernel
from tcprof_profile import rounds, timed_code
from tcprof_profile.in_kernel import measure
from tcprof_profile.in_kernel.measure import RunSettings
from tcprof_profile.in_kernel.test_runs import Bench


class Contender(NamedTuple):
    kernel: Kernel
    #: The label of this side in its series and its recording.
    name: str
    workloads: Sequence[Workload]


def time_both(
    contenders: Sequence[Contender],
    settings: RunSettings,
    answered: Callable[[list[Series], list[Series]], bool] | None,
) -> list[Measurement]:
    """Time the sides in step. Each gets its own machine, so that their files and loads stay apart."""
    results, benches = [], []
    with ExitStack() as stack:
        for kernel, name, workloads in contenders:
            supply = measure.supply_of(workloads, settings)
            machine, checks = stack.enter_context(
                sound.start(kernel, measure.needs(workloads, settings, supply))
            )
            record = partial(sound.record_checked, kernel, verification=checks)
            bench, series, recording = measure.prepare(record, machine, name, workloads, settings, supply)
            if isinstance(bench, Bench):
                # An object is compared by its whole run, so the other depths would only cost rounds.
                bench.depths = {
                    shape: depths[-1:] if shape == OBJECT else depths
                    for shape, depths in bench.depths.items()
                }
            benches.append(bench)
            results.append(Measurement(series=series))
            if recording:
                timed_code.keep_recording(results[-1], recording)
        budget_s = settings.budget_s or sum(measure.default_budget_s(result.series) for result in results)
        asked = partial(answered, *(result.series for result in results)) if answered else None
        rounds.measure(benches, budget_s, "timing both in step", least=settings.least_rounds, answered=asked)
    return results
