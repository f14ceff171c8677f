"""A recording together with the checks in its kernel."""

from collections.abc import Sequence
from dataclasses import replace

from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import KernelPanic
from tcprof_jit.record import behaviour, recorder
from tcprof_jit.verify import verdict
from tcprof_kernels.machine import Kernel, Machine, Needs


def needs(workloads: Sequence[Workload], tools: Sequence[str] = ()) -> Needs:
    plain = runner.needs(workloads, tools)
    return replace(plain, files={**plain.files, **behaviour.files()})


def record(kernel: Kernel, machine: Machine, name: str, workloads: Sequence[Workload]) -> Recording:
    """Record and check a kernel that was started with `needs(workloads)`. A broken one may crash."""
    try:
        recording = recorder.record(machine, name, workloads)
    except KernelPanic as panic:
        if not all(workload.shape in BUILT_IN for workload in workloads):
            raise
        crash = behaviour.crash(panic, "the reference chain")
        raise BrokenKernel(verdict.summed_up(name, [crash], machine.facts.release)) from panic
    recording.provenance |= kernel.provenance()
    # The checks can crash a broken kernel, which matters unless it is a guest of ours.
    if machine.facts.accelerator or not verdict.verify(recording).broken:
        recording.verification = behaviour.in_kernel(machine)
    return recording
