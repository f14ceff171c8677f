"""What a call costs inside a running kernel."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tcprof.engine import resolve
from tcprof_bpf import chain
from tcprof_bpf.objects import loaded
from tcprof_bpf.workload import State, Workload
from tcprof_core.documents.measurement import Measurement, SavedObject, parse_depths
from tcprof_core.errors import BadInput
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.machine import Kernel
from tcprof_profile.in_kernel import watch as watching
from tcprof_profile.in_kernel.measure import RunSettings as RunSettings
from tcprof_profile.in_kernel.measure import measure

DEFAULT_DURATION_S = 5.0
LONGEST_S = 86400
DEFAULT_SETTINGS = RunSettings()


def check_seconds(option: str, seconds: float | None) -> None:
    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= LONGEST_S):
        raise BadInput(
            f"{option} cannot be {seconds:g} seconds", f"Give more than 0, and at most {LONGEST_S}."
        )


def runnable(specs: Sequence[str], access: resolve.Access) -> list[Kernel]:
    """Each kernel once. Raises for one that cannot run."""
    return [resolve.runnable(spec, access) for spec in dict.fromkeys(resolve.expand(specs))]


def without_jit(spec: str, access: resolve.Access = resolve.DEFAULT_ACCESS) -> str:
    """The KERNEL argument for the same guest with its JIT off."""
    if not isinstance(resolve.runnable(spec, access), Guest):
        raise BadInput(
            f"--jit off would change a setting of {spec} that all its programs share",
            "Use it with a guest, such as debian:bookworm.",
        )
    return f"{spec}@bpf_jit_enable=0"


def digest(workloads: Sequence[Workload]) -> str:
    """Changes with anything that is loaded or run."""
    inputs: list[object] = [
        (
            w.objects[0].original if w.objects else w.object.read_bytes(),
            w.entry,
            w.slots,
            w.packet,
            w.traffic,
        )
        for w in workloads
    ]
    # Released versions left these out, and their interrupted runs must still resume.
    inputs += [w.digest() for w in workloads if len(w.objects) > 1 or w.state != State()]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def request(
    specs: Sequence[str], workloads: Sequence[Workload], settings: RunSettings, access: resolve.Access
) -> dict[str, Any]:
    """All that must be the same for one run to carry on from another."""
    return {
        "kernels": list(dict.fromkeys(specs)),
        "shapes": [workload.shape for workload in workloads],
        "workloads_sha256": digest(workloads),
        "depths": parse_depths(settings.depths, chain.MAX_DEPTH),
        "method": settings.method,
        "cpu_id": settings.cpu_id,
        "guest_cpu": access.cpu,
        # Released versions had no such key, and their interrupted runs must still resume.
        **({"flows": msgspec.json.decode(msgspec.json.encode(settings.flows))} if settings.flows else {}),
    }


def run(
    specs: Sequence[str],
    workloads: Sequence[Workload] | None = None,
    settings: RunSettings = DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    resume: Measurement | None = None,
    checkpoint: Callable[[Measurement], None] | None = None,
) -> Measurement:
    """Time the workloads, by default the direct shape, at each depth on each kernel.

    With `settings.flows`, time the user's object at each number of flows and of CPUs instead.

    `checkpoint` is given the unfinished measurement from time to time, and before any error or
    interruption is raised. Pass the last one as `resume` to carry on. Ctrl-C raises `Unfinished`.
    """
    check_seconds("--budget", settings.budget_s)
    workloads = workloads or [chain.workload("direct")]
    specs = resolve.expand(specs)
    asked = request(specs, workloads, settings, access)
    if resume and resume.request != asked:
        raise BadInput("the interrupted run was of something else", "Repeat its command to resume it.")
    measurement = resume or Measurement(series=[], request=asked, objects=_to_keep(workloads))
    measure(runnable(specs, access), measurement, workloads, settings, checkpoint)
    return measurement


def _to_keep(workloads: Sequence[Workload]) -> list[SavedObject]:
    objects = [source for workload in workloads for source in workload.objects]
    fit = sum(len(source.original) for source in objects) <= SavedObject.LIMIT
    # A name that is not UTF-8 cannot be saved as it is.
    names = [source.path.name.encode(errors="replace").decode() for source in objects]
    return [SavedObject.of(name, source.original) for name, source in zip(names, objects, strict=True) if fit]


def watch(
    spec: str,
    chosen: loaded.Selector,
    seconds: float = DEFAULT_DURATION_S,
    method: str = "auto",
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Measurement:
    """Time a loaded program for `seconds` under its own traffic, without running or changing it."""
    check_seconds("--duration", seconds)
    return watching.watch(resolve.runnable(spec, access), chosen, seconds, method)
