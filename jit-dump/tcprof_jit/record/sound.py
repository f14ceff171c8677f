"""Starting a kernel for a measurement, which it gets only if its tail calls work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.errors import CannotMeasure
from tcprof_jit.record.cache import Recorder
from tcprof_jit.verify import verdict
from tcprof_kernels.machine import Kernel, Machine, Needs, World


@contextmanager
def start(kernel: Kernel, needs: Needs) -> Iterator[tuple[Machine, Verification]]:
    """Start a kernel and make the checks of `verify` in the same boot. Raise BrokenKernel if one fails.

    A kernel that cannot be checked, as when its JIT is off or there is no compiler, may still be measured.
    """
    kernel.admit(needs.world)
    recorder, reason = None, ""
    try:
        recorder = Recorder()
        needs = replace(needs, files={**recorder.needs.files, **needs.files})
    except CannotMeasure as error:
        reason = error.message
    # The checks are cached for the kernel as it boots, so the user's script must come after them.
    with kernel.start(replace(needs, world=World())) as machine:
        try:
            verification = verdict.verify(recorder.record(kernel, machine)) if recorder else None
        except CannotMeasure as error:
            verification, reason = None, error.message
        if verification and verification.broken:
            raise BrokenKernel(verification)
        kernel.furnish(machine, needs.world)
        yield machine, verification or verdict.untried(kernel.label, reason)
