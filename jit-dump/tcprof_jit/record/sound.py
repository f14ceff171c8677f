"""Checking a kernel's tail calls, and starting it for a measurement only if they work."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tcprof_bpf.runner import client as runner
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.errors import CannotMeasure
from tcprof_jit.record import behaviour, verdicts
from tcprof_jit.record.behaviour import DEFAULT_EFFORT, Effort
from tcprof_jit.record.cache import Recorder
from tcprof_jit.verify import verdict
from tcprof_kernels.machine import Kernel, Machine, Needs, World


@contextmanager
def start(kernel: Kernel, needs: Needs) -> Iterator[tuple[Machine, Verification]]:
    """Start a kernel and make the checks of `verify` in the same boot. Raise BrokenKernel if one fails.

    A kernel that cannot be checked may still be measured.
    """
    kernel.admit(needs.world)
    recorder = _recorder(DEFAULT_EFFORT)
    files = {**(recorder.needs.files if recorder else runner.files()), **needs.files}
    # The checks are cached for the kernel as it boots, so the user's script must come after them.
    with kernel.start(replace(needs, files=files, world=World())) as machine:
        try:
            verification = _check(kernel, machine, recorder, DEFAULT_EFFORT)
        except CannotMeasure as error:
            verification = verdict.untried(kernel.label, error.message)
        if verification.broken:
            raise BrokenKernel(verification)
        kernel.furnish(machine, needs.world)
        yield machine, verification


def check(kernel: Kernel, effort: Effort) -> Verification:
    """Make every check that can be made of a kernel. It is started only if its results are not cached."""
    try:
        return _check(kernel, None, _recorder(effort), effort)
    except BrokenKernel as broken:
        return broken.verification


def _recorder(effort: Effort) -> Recorder | None:
    """Return a recorder of the reference chain, or None if there is no compiler for that."""
    try:
        return Recorder(refresh=effort.refresh, effort=effort)
    except CannotMeasure:
        return None


def _check(
    kernel: Kernel, running: Machine | None, recorder: Recorder | None, effort: Effort
) -> Verification:
    if recorder:
        return verdicts.of(recorder.record(kernel, running))
    with nullcontext(running) if running else kernel.start(runner.needs([])) as machine:
        facts = machine.facts
        return verdict.summed_up(
            kernel.label, behaviour.in_kernel(kernel, facts, machine, effort), facts.release
        )
