"""The cache of what was found out in guests: their recordings, and the results of searching them."""

import functools
import hashlib
from pathlib import Path

import tcprof_jit
from tcprof_bpf import cases
from tcprof_bpf.runner import client as runner
from tcprof_core import __version__, documents, files
from tcprof_kernels.machine import Kernel


@functools.cache
def code_digest() -> str:
    """Hash the code that makes the checks and judges them, since no other code's results may be reused."""
    folders = [Path(package.__path__[0]) for package in (tcprof_jit, cases, documents)]
    sources = (source.read_bytes() for folder in folders for source in sorted(folder.rglob("*.py")))
    return hashlib.sha256(__version__.encode() + b"".join(sources)).hexdigest()


def path(kernel: Kernel, suffix: str, *inputs: object) -> Path | None:
    """Name the file for a result that depends on these inputs. None if the kernel can change unseen."""
    if (booted := kernel.identity()) is None:
        return None
    return _named(kernel, suffix, booted, *inputs)


def fault_path(kernel: Kernel) -> Path | None:
    """Name the file for a fault. It is of an image and the user's settings, whatever the guest."""
    return _named(kernel, "fault", kernel.label.partition("@")[2]) if kernel.identity() else None


def _named(kernel: Kernel, suffix: str, *inputs: object) -> Path:
    key = hashlib.sha256(repr([code_digest(), runner.binary().name, *inputs]).encode()).hexdigest()
    return _folder() / f"{kernel.provenance()['image_sha256'][:16]}-{key[:24]}.{suffix}"


def cached_recordings(image_sha256: str = "") -> list[Path]:
    """List the recordings: all of them, or those that were made on one image."""
    return sorted(_folder().glob(f"{image_sha256[:16]}*.json"))


def remove(image_sha256: str = "") -> None:
    """Remove every result, or those of one image."""
    for file in _folder().glob(f"{image_sha256[:16]}*"):
        file.unlink(missing_ok=True)


def _folder() -> Path:
    return files.cache_root() / "recordings"
