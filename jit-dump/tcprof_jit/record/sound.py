"""Recording and starting kernels, together with the checks of their tail calls.

Every running kernel is checked in the same way: its reference chain is recorded and replayed, and it is
searched with generated cases.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import progress, saved
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.verification import IN_KERNEL, Behaviour, BrokenKernel, Observation, Verification
from tcprof_core.errors import BadInput, CannotMeasure, KernelPanic
from tcprof_jit.record import cache, recorder, search, verdict_cache
from tcprof_jit.record.case_runner import CasesLost
from tcprof_jit.record.search import DEFAULT_EFFORT, Effort
from tcprof_jit.verify import verdict
from tcprof_kernels.machine import Kernel, Machine, Needs, World


class Recorder:
    """Records the same workloads on any kernel, with its checks. A guest's recording is cached."""

    def __init__(self, workloads: Sequence[Workload] | None = None, effort: Effort = DEFAULT_EFFORT) -> None:
        """Compile the workloads, which are by default every shape of the reference chain."""
        self.workloads = workloads or [chain.workload(shape) for shape in BUILT_IN]
        self.needs, self.effort = runner.needs(self.workloads), effort

    def record(self, kernel: Kernel, running: Machine | None = None) -> Recording:
        """Start the kernel, unless it is `running` already with `needs`, or its recording is cached."""
        inputs = self.effort.seed, [workload.digest() for workload in self.workloads]
        path = None if self.effort.budget_s else cache.path(kernel, "json", *inputs)
        if path and not self.effort.refresh:
            # A file that is missing or damaged is made again.
            with suppress(BadInput):
                return _from_cache(path, kernel)
        if all(workload.shape in BUILT_IN for workload in self.workloads):
            started = nullcontext(running) if running else kernel.start(self.needs)
            with started as machine, progress.task(f"recording {kernel.label}"):
                recording = record_chain(kernel, machine, self.workloads, self.effort)
        else:
            # The user's code is worth reading even if the kernel is broken.
            with (
                start(kernel, self.needs, self.effort, may_be_broken=True) as (machine, checks),
                progress.task(f"recording {kernel.label}"),
            ):
                recording = record_checked(kernel, machine, kernel.label, self.workloads, checks)
        if path and not search.has_fault(recording.verification):
            # A full disk must not cost the result.
            with suppress(BadInput):
                saved.save(path, recording, overwrite=True)
        return recording


def _from_cache(path: Path, kernel: Kernel) -> Recording:
    recording = saved.load(path, Recording)
    recording.name, recording.source = kernel.label, "recorded"
    recording.verification = search.earlier_fault(kernel) or recording.verification
    # The same image may since have been committed, or left behind by its sources.
    for key in "commit", "newer_source":
        recording.provenance.pop(key, None)
    recording.provenance |= kernel.provenance()
    return recording


def record_chain(
    kernel: Kernel, machine: Machine, shapes: Sequence[Workload], effort: Effort = DEFAULT_EFFORT
) -> Recording:
    """Record shapes of the reference chain, and search the kernel. A broken one may crash."""
    facts = machine.facts
    try:
        recording = recorder.record(machine, kernel.label, shapes)
    except CannotMeasure as error:
        is_alive = isinstance(error, recorder.NoImages)
        if not (is_alive or kernel.is_guest):
            raise
        # The cases need no images. And if the guest died of the chain, a new one can find a smaller case.
        observations = search.in_kernel(kernel, facts, machine if is_alive else None, effort)
        if isinstance(error, KernelPanic):
            finding = f"the kernel panics as it runs the reference chain ({error.cause})"
            observations.append(Observation(name=Behaviour.NO_CRASH, ok=False, how=IN_KERNEL, found=finding))
        if (verification := verdict.summed_up(kernel.label, observations, facts.release)).broken:
            raise BrokenKernel(verification) from error
        raise
    recording.provenance |= kernel.provenance()
    # The cases can crash a broken kernel, which matters unless it is a guest of ours.
    if kernel.is_guest or not verdict.verify(recording).broken:
        recording.verification = search.in_kernel(kernel, facts, machine, effort)
    return recording


def record_checked(
    kernel: Kernel, machine: Machine, name: str, workloads: Sequence[Workload], verification: Verification
) -> Recording:
    """Record any workloads on a machine that has been checked, and keep the checks with them."""
    recording = recorder.record(machine, name, workloads)
    recording.provenance |= kernel.provenance()
    recording.verification = verification.checks
    return recording


@contextmanager
def start(
    kernel: Kernel, needs: Needs, effort: Effort = DEFAULT_EFFORT, *, may_be_broken: bool = False
) -> Iterator[tuple[Machine, Verification]]:
    """Start a kernel and make the checks of `verify` in the same boot. Raise BrokenKernel if one fails.

    A kernel that cannot be checked may still be measured. If it `may_be_broken`, that is raised only once
    the job fails.
    """
    kernel.admit(needs.world)
    reference = _reference(effort)
    files = {**(reference.needs.files if reference else runner.files()), **needs.files}
    # The checks are cached for the kernel as it boots, so the user's script must come after them.
    with kernel.start(replace(needs, files=files, world=World())) as machine:
        try:
            verification = _check(kernel, machine, reference, effort)
        except CasesLost:
            raise
        except CannotMeasure as error:
            verification = verdict.untried(kernel.label, error.message)
        if verification.broken and not may_be_broken:
            raise BrokenKernel(verification)
        try:
            kernel.furnish(machine, needs.world)
            yield machine, verification
        except CannotMeasure as error:
            if verification.broken:
                raise BrokenKernel(verification) from error
            raise


def check(kernel: Kernel, effort: Effort) -> Verification:
    """Make every check that can be made of a kernel. It is started only if its results are not cached."""
    if effort.refresh:
        search.forget_fault(kernel)
    try:
        return _check(kernel, None, _reference(effort), effort)
    except BrokenKernel as broken:
        return broken.verification


def _reference(effort: Effort) -> Recorder | None:
    """Return a recorder of the reference chain, or None if there is no compiler for that."""
    try:
        return Recorder(effort=effort)
    except CannotMeasure:
        return None


def _check(
    kernel: Kernel, running: Machine | None, reference: Recorder | None, effort: Effort
) -> Verification:
    if reference:
        return verdict_cache.of(reference.record(kernel, running))
    with nullcontext(running) if running else kernel.start(runner.needs([])) as machine:
        facts = machine.facts
        return verdict.summed_up(
            kernel.label, search.in_kernel(kernel, facts, machine, effort), facts.release
        )
