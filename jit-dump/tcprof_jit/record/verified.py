"""A recording together with the checks in its kernel."""

from collections.abc import Sequence

from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.verification import IN_KERNEL, Behaviour, BrokenKernel, Observation
from tcprof_core.errors import CannotMeasure, KernelPanic
from tcprof_jit.record import behaviour, recorder
from tcprof_jit.record.behaviour import DEFAULT_EFFORT, Effort
from tcprof_jit.verify import verdict
from tcprof_kernels.machine import Kernel, Machine


def record(
    kernel: Kernel,
    machine: Machine,
    name: str,
    workloads: Sequence[Workload],
    effort: Effort = DEFAULT_EFFORT,
) -> Recording:
    """Record and check a kernel that was started with `runner.needs(workloads)`. A broken one may crash."""
    facts = machine.facts
    try:
        recording = recorder.record(machine, name, workloads)
    except recorder.NoImages:
        raise
    except CannotMeasure as error:
        if not kernel.is_guest or not all(workload.shape in BUILT_IN for workload in workloads):
            raise
        # The guest may have died of the reference chain, and a new one can find a smaller case for that.
        observations = behaviour.in_kernel(kernel, facts, None, effort)
        if isinstance(error, KernelPanic):
            finding = f"the kernel panics as it runs the reference chain ({error.cause})"
            observations.append(Observation(name=Behaviour.NO_CRASH, ok=False, how=IN_KERNEL, found=finding))
        if (verification := verdict.summed_up(name, observations, facts.release)).broken:
            raise BrokenKernel(verification) from error
        raise
    recording.provenance |= kernel.provenance()
    # The cases can crash a broken kernel, which matters unless it is a guest of ours.
    if kernel.is_guest or not verdict.verify(recording).broken:
        recording.verification = behaviour.in_kernel(kernel, facts, machine, effort)
    return recording
