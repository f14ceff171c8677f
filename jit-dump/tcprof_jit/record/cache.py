"""Recording a kernel that can run, and the cache of guests' recordings."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import files, progress, saved
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.record import behaviour, verified
from tcprof_kernels.machine import Kernel


def recorder(
    workloads: Sequence[Workload] | None, version: str, *, refresh: bool
) -> Callable[[Kernel], Recording]:
    """The job that records these workloads, or else every built-in shape. It compiles them now.

    What another `version` of tcprof cached is not used.
    """
    chosen = workloads or [chain.workload(shape) for shape in BUILT_IN]
    needs = verified.needs(chosen)

    def job(kernel: Kernel) -> Recording:
        path = _cache_path(kernel, chosen, version)
        if path and not refresh:
            # One that is missing or damaged is made again.
            with suppress(BadInput):
                cached = saved.load(path, Recording)
                cached.name, cached.source = kernel.label, "recorded"
                # The same image may since have been committed, or left behind by its sources.
                for key in "commit", "newer_source":
                    cached.provenance.pop(key, None)
                cached.provenance |= kernel.provenance()
                return cached
        with kernel.start(needs) as machine, progress.task(f"recording {kernel.label}"):
            made = verified.record(kernel, machine, kernel.label, chosen)
        if path:
            # A full disk must not cost the result.
            with suppress(BadInput):
                saved.save(path, made, overwrite=True)
        return made

    return job


def cached_recordings(image_sha256: str = "") -> list[Path]:
    """The cache's files: all of them, or those that were made on one image."""
    return sorted((files.cache_root() / "recordings").glob(f"{image_sha256[:16]}*.json"))


def _cache_path(kernel: Kernel, workloads: Sequence[Workload], version: str) -> Path | None:
    identity = kernel.identity()
    if identity is None:
        return None
    digest = hashlib.sha256(f"{identity} {version} {runner.binary().name}".encode())
    digest.update(behaviour.identity())
    for workload in workloads:
        digest.update(workload.digest())
    image = kernel.provenance()["image_sha256"]
    return files.cache_root() / "recordings" / f"{image[:16]}-{digest.hexdigest()[:24]}.json"
