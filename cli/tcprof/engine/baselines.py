"""Running a saved result's own programs again, so that they can be timed in step with a candidate."""

import dataclasses
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tcprof.engine import run
from tcprof_bpf import chain
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Kernel, Needs
from tcprof_profile.in_kernel import measure


class CannotRepeat(Exception):
    """Why a saved result's times must stand as they were saved."""


def workloads(
    saved: Measurement, series: Sequence[Series], kernel: Kernel, choice: ObjectChoice
) -> list[Workload]:
    """What to load on `kernel` to time `series` again. `choice` has the candidate's options.

    Only the very kernel that was timed will do: on another, the difference that is asked about would
    fall on both sides, and cancel.
    """
    first = series[0]
    if not first.kernel_build:
        raise CannotRepeat("it does not say which build of the kernel it timed")
    repeated = [_own_object(saved, choice)] if first.shape == OBJECT else list(map(_reference_chain, series))
    with kernel.start(Needs()) as machine:
        if fact := measure.changed_fact(first, machine, ("cmdline", "store_bypass")):
            raise CannotRepeat(f"the machine's {fact} has changed")
        if first.kernel_build != measure.kernel_build(machine):
            raise CannotRepeat("it is of another build of the kernel")
    return repeated


def _reference_chain(series: Series) -> Workload:
    try:
        workload = chain.workload(*chain.parse_shapes([series.shape], ()))
    except BadInput as error:
        raise CannotRepeat(error.message) from error
    if workload.bytecode_sha256 != series.bytecode_sha256:
        raise CannotRepeat("its chain was compiled to other bytecode")
    return workload


def _own_object(saved: Measurement, choice: ObjectChoice) -> Workload:
    if not saved.objects:
        raise CannotRepeat("it does not hold its objects")
    if choice == NO_OBJECT:
        raise CannotRepeat("the object's options were not given")
    with tempfile.TemporaryDirectory(prefix="tcprof-baseline-") as folder:
        paths = []
        try:
            for number, kept in enumerate(saved.objects):
                paths.append(Path(folder, str(number), kept.name))
                paths[-1].parent.mkdir()
                paths[-1].write_bytes(kept.content())
            workload = from_object(dataclasses.replace(choice, object=paths))
        except BadInput as error:
            reason = re.sub(rf"{re.escape(folder)}/\d+/", "", error.message)
            raise CannotRepeat(f"its objects cannot be loaded with these options ({reason})") from error
    if run.digest([workload]) != saved.request.get("workloads_sha256"):
        raise CannotRepeat("it was saved with other options, maps or packets")
    return workload
