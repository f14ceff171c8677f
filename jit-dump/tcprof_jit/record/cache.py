"""Recording a kernel that can run, and the cache of guests' recordings."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import __version__, files, progress, saved
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.record import behaviour, verified
from tcprof_jit.record.behaviour import DEFAULT_EFFORT, Effort
from tcprof_kernels.machine import Kernel, Machine


class Recorder:
    """Records the same workloads on any kernel, or takes a guest's recording from the cache."""

    def __init__(
        self,
        workloads: Sequence[Workload] | None = None,
        *,
        refresh: bool = False,
        effort: Effort = DEFAULT_EFFORT,
    ) -> None:
        """Compile the workloads, which are by default every shape of the reference chain."""
        self.workloads = workloads or [chain.workload(shape) for shape in BUILT_IN]
        self.needs = runner.needs(self.workloads)
        self.effort = effort._replace(refresh=refresh)

    def record(self, kernel: Kernel, running: Machine | None = None) -> Recording:
        """Start the kernel, unless it is `running` already with `needs`, or its recording is cached."""
        path = None if self.effort.budget_s else _cache_path(kernel, self.workloads, self.effort.seed)
        if path and not self.effort.refresh:
            # A file that is missing or damaged is made again.
            with suppress(BadInput):
                return _from_cache(path, kernel)
        started = nullcontext(running) if running else kernel.start(self.needs)
        with started as machine, progress.task(f"recording {kernel.label}"):
            recording = verified.record(kernel, machine, kernel.label, self.workloads, self.effort)
        if path:
            # A full disk must not cost the result.
            with suppress(BadInput):
                saved.save(path, recording, overwrite=True)
        return recording


def cached_recordings(image_sha256: str = "") -> list[Path]:
    """List the cache's files: all of them, or those that were made on one image."""
    return sorted((files.cache_root() / "recordings").glob(f"{image_sha256[:16]}*.json"))


def remove(image_sha256: str = "") -> None:
    """Remove the recordings and the results of searches: all of them, or those of one image."""
    for path in (files.cache_root() / "recordings").glob(f"{image_sha256[:16]}*"):
        path.unlink(missing_ok=True)


def _from_cache(path: Path, kernel: Kernel) -> Recording:
    recording = saved.load(path, Recording)
    recording.name, recording.source = kernel.label, "recorded"
    # The same image may since have been committed, or left behind by its sources.
    for key in "commit", "newer_source":
        recording.provenance.pop(key, None)
    recording.provenance |= kernel.provenance()
    return recording


def _cache_path(kernel: Kernel, workloads: Sequence[Workload], seed: int) -> Path | None:
    identity = kernel.identity()
    if identity is None:
        return None
    digest = hashlib.sha256(f"{identity} {__version__} {runner.binary().name} {seed}".encode())
    digest.update(behaviour.identity())
    for workload in workloads:
        digest.update(workload.digest())
    image = kernel.provenance()["image_sha256"]
    return files.cache_root() / "recordings" / f"{image[:16]}-{digest.hexdigest()[:24]}.json"
