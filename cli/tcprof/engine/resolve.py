"""From a KERNEL argument to a kernel that can be run on, or to a recording.

Reading a recording must be quick, so what only a live kernel needs is imported where it is used.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from tcprof import inputs
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_kernels import parallel
from tcprof_kernels.machine import Kernel
from tcprof_kernels.parallel import JobOutcome as JobOutcome
from tcprof_kernels.parallel import values as values
from tcprof_kernels.spec import expand as expand
from tcprof_kernels.spec import no_settings, open_kernel, split_settings

T = TypeVar("T")

DEBIAN_NAMES = ("debian:bullseye", "debian:bookworm", "debian:bookworm/6.12", "debian:trixie")


@dataclass(frozen=True)
class Access:
    """How kernels are reached: `--cpu`, `--sudo`, `--refresh` and `--accel`."""

    cpu: str | None = None
    sudo: bool = False
    refresh: bool = False
    #: None is KVM where it can be used.
    accel: Literal["kvm", "tcg"] | None = None


DEFAULT_ACCESS = Access()


def kernel_or_none(spec: str, access: Access = DEFAULT_ACCESS) -> Kernel | None:
    """None if `spec` names nothing that can run. A shipped name wins over a file of that name."""
    if shipped.canonical(spec) in shipped.names():
        return None
    if inputs.is_object(spec):
        raise BadInput(
            f"{spec} is a BPF object, where a kernel is expected",
            f"Name a kernel such as host or debian:trixie, and add --object {spec}.",
        )
    return open_kernel(spec, cpu=access.cpu, accel=access.accel, sudo=access.sudo)


def runnable(spec: str, access: Access = DEFAULT_ACCESS) -> Kernel:
    """The kernel to run a job on. A recording is refused."""
    kernel = kernel_or_none(spec, access)
    if kernel is None:
        raise cannot_run(spec)
    return kernel


def cannot_run(spec: str) -> BadInput:
    """Say why an argument that names no kernel cannot be run."""
    release = re.match(r"\d+\.\d+", _from_disk(spec).kernel.release)
    boot = f"mainline:v{release[0]}" if release else "debian:bookworm"
    return BadInput(
        f"{spec} is a recording, and a recording cannot boot",
        f"Time its code on this CPU with `tcprof replay {spec}`, or boot {boot}.",
    )


def on_each(
    specs: Sequence[str], job: Callable[[Kernel], T], access: Access = DEFAULT_ACCESS, *, timing: bool
) -> list[JobOutcome[T]]:
    """Run a job on each kernel, and keep the other results if one fails.

    If the job is `timing` something, guests and the host take turns. SSH hosts always run side by side.
    """
    return parallel.on_each([runnable(spec, access) for spec in specs], job, timing=timing)


def recording(
    spec: str, workloads: Sequence[Workload] | None = None, access: Access = DEFAULT_ACCESS
) -> Recording:
    """Read or make a recording. With no `workloads`, a running kernel records the whole reference chain."""
    return recordings([spec], workloads, access)[0]


def recordings(
    specs: Sequence[str], workloads: Sequence[Workload] | None = None, access: Access = DEFAULT_ACCESS
) -> list[Recording]:
    """Several recordings, made side by side. If one fails, the guests among the others are still cached."""
    kernels = {spec: kernel_or_none(spec, access) for spec in specs}
    outcomes = {
        spec: JobOutcome(spec, _from_disk(spec)) for spec, kernel in kernels.items() if kernel is None
    }
    if running := {spec: kernel for spec, kernel in kernels.items() if kernel}:
        from tcprof_jit.record.search import Effort
        from tcprof_jit.record.sound import Recorder

        job = Recorder(workloads, Effort(refresh=access.refresh)).record
        outcomes |= zip(running, parallel.on_each(list(running.values()), job, timing=False), strict=True)
    return values([outcomes[spec] for spec in specs])


def _from_disk(spec: str) -> Recording:
    if recording := shipped.load(spec):
        return recording
    if inputs.is_trace(spec):
        raise BadInput(
            f"{spec} is a trace, where a kernel or a recording is expected",
            "Look at it with `tcprof show`, or time it with `tcprof replay`.",
        )
    if os.path.lexists(spec):
        from tcprof_jit.image.importing import read_recording

        return read_recording(Path(spec))
    raise _unknown(spec)


def _unknown(spec: str) -> BadInput:
    import difflib

    name, settings = split_settings(spec)
    if settings and (shipped.canonical(name) in shipped.names() or os.path.lexists(name)):
        return no_settings(spec, "a recording")
    known = [*shipped.names(), *shipped.trace_names(), "host", *DEBIAN_NAMES]
    if re.fullmatch(r"v\d+\.\d+(\.\d+)?(-rc\d+)?", version := shipped.canonical(name)):
        near = difflib.get_close_matches(version, shipped.names(), n=3, cutoff=0.3)
        return BadInput(
            f"no recording of {version} ships with tcprof",
            f"Boot it with mainline:{version}, or use a near one: {', '.join(near or shipped.names())}.",
        )
    near = difflib.get_close_matches(name.lower(), known, n=3, cutoff=0.5)
    hint = f"Did you mean {' or '.join(near)}? " if near else ""
    return BadInput(
        f"{spec or 'an empty word'} is neither a kernel's name nor a file",
        f"{hint}`tcprof kernels` lists the names.",
    )
