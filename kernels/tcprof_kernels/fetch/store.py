"""The per-user cache of unpacked kernels. Each is one folder, which appears whole or not at all."""

import datetime
import fcntl
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tcprof_core import files, saved
from tcprof_core.errors import CannotMeasure
from tcprof_kernels import cancel
from tcprof_kernels.fetch import image
from tcprof_kernels.fetch.image import KernelImage

#: Given an empty scratch folder and an empty folder to unpack into, returns the kernel's provenance.
Fill = Callable[[Path, Path], dict[str, str]]

_ENTRY = "entry.json"
_WAIT_S = 3600


class Entry(msgspec.Struct, kw_only=True):
    #: debian:SUITE, mainline:TAG, or deb:DIGEST for a package that was named by its path.
    name: str
    release: str
    image_sha256: str
    fetched: str
    size_bytes: int
    provenance: dict[str, str]


def folder_of(name: str) -> Path:
    return files.cache_root() / "kernels" / re.sub(r"[^\w.+-]", "_", name)


def entries() -> list[Entry]:
    return [entry for folder in _folders() if (entry := _entry(folder))]


def obtain(name: str, fill: Fill, *, again: bool = False) -> KernelImage:
    """Return a kernel from the cache. Call `fill` if it is missing or damaged, or if `again` is set."""
    if not again and (cached := _intact(name)):
        return cached
    with _locked(name) as scratch:
        # Another run may have made it while this one waited.
        if not again and (cached := _intact(name)):
            return cached
        unpacked, downloads = scratch / "unpacked", scratch / "downloads"
        unpacked.mkdir(parents=True)
        downloads.mkdir()
        provenance = fill(downloads, unpacked)
        entry = Entry(
            name=name,
            release=image.read_release(unpacked / "vmlinuz", f"the kernel of {name}"),
            image_sha256=image.file_sha256(unpacked / "vmlinuz"),
            fetched=datetime.date.today().isoformat(),
            size_bytes=sum(path.stat().st_size for path in unpacked.rglob("*")),
            provenance=provenance,
        )
        (unpacked / _ENTRY).write_bytes(saved.to_json(entry))
        if folder_of(name).exists():
            folder_of(name).rename(scratch / "old")
        unpacked.rename(folder_of(name))
    return _image(entry)


def remove(name: str) -> None:
    with _locked(name) as scratch:
        if folder_of(name).exists():
            folder_of(name).rename(scratch)


def clear() -> None:
    """Remove every kernel, even one that is too damaged to be listed."""
    for folder in _folders():
        remove(folder.name)


def _folders() -> list[Path]:
    return sorted((files.cache_root() / "kernels").glob("[!.]*"))


def _entry(folder: Path) -> Entry | None:
    try:
        return msgspec.json.decode((folder / _ENTRY).read_bytes(), type=Entry)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _image(entry: Entry) -> KernelImage:
    folder = folder_of(entry.name)
    config, modules = folder / "config", folder / "modules"
    return KernelImage(
        folder / "vmlinuz",
        entry.release,
        config if config.is_file() else None,
        modules if (modules / "modules.builtin").is_file() else None,
        entry.provenance,
    )


def _intact(name: str) -> KernelImage | None:
    entry = _entry(folder_of(name))
    if entry is None or entry.name != name:
        return None
    cached = _image(entry)
    return cached if cached.path.is_file() and cached.sha256 == entry.image_sha256 else None


@contextmanager
def _locked(name: str) -> Iterator[Path]:
    """Exclude other runs from this entry, and give a path for scratch work that is removed afterwards."""
    stem = files.cache_dir("kernels") / f".{folder_of(name).name}"
    scratch = Path(f"{stem}.part")
    try:
        with Path(f"{stem}.lock").open("w") as lock:
            deadline = time.monotonic() + _WAIT_S
            while not _try_lock(lock.fileno()):
                if time.monotonic() > deadline:
                    raise CannotMeasure(f"another tcprof has been fetching {name} for an hour", "End it.")
                cancel.check()
                time.sleep(cancel.POLL_S)
            # A run that was killed may have left its scratch folder.
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                with files.blaming_full_cache():
                    yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise CannotMeasure(
            f"cannot store {name} in {stem.parent}: {error.strerror}",
            "Make room there, or set TCPROF_CACHE to another folder.",
        ) from error


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
