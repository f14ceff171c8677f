"""The kernels at hand: the shipped recordings, and the cache of those that can boot."""

import difflib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import msgspec

from tcprof.engine import resolve
from tcprof_core import files
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_jit.record import cache, verdict_cache
from tcprof_kernels.fetch import sources, store
from tcprof_kernels.guest import saved_guests
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.guest.saved_guests import SavedGuest
from tcprof_kernels.machine import Kernel
from tcprof_kernels.spec import split_settings


class Shipped(msgspec.Struct, kw_only=True):
    name: str
    release: str
    shapes: list[str]
    provenance: dict[str, str]


class Cached(store.Entry, kw_only=True):
    path: Path
    #: How many recordings of it the cache holds.
    recordings: int


class Inventory(msgspec.Struct, kw_only=True):
    shipped: list[Shipped]
    cache: Path
    cached: list[Cached]
    #: The names of the traces that ship as an example.
    traces: list[str] = []
    saved_guests: list[SavedGuest] = []


def inventory() -> Inventory:
    recordings = {name: resolve.recording(name) for name in shipped.names()}
    return Inventory(
        shipped=[
            Shipped(name=name, release=r.kernel.release, shapes=list(r.shapes), provenance=r.provenance)
            for name, r in recordings.items()
        ],
        cache=files.cache_root(),
        cached=[_cached(entry) for entry in store.entries()],
        traces=shipped.trace_names(),
        saved_guests=saved_guests.entries(),
    )


def fetch(specs: Sequence[str], *, refresh: bool = False) -> list[resolve.JobOutcome[Cached]]:
    """Put kernels into the cache. With `refresh`, replace those that are there by what the site has now."""
    stored = {spec: _stored(spec) for spec in specs}

    def job(kernel: Kernel) -> Cached:
        source = stored[kernel.label]
        store.obtain(source.name, source.fill, again=refresh)
        return next(_cached(entry) for entry in store.entries() if entry.name == source.name)

    return resolve.on_each(list(stored), job, timing=False)


def remove(specs: Sequence[str]) -> list[Cached]:
    """Remove kernels, with their recordings and saved guests. If one is not there, none is removed."""
    entries = {entry.name: _cached(entry) for entry in store.entries()}
    names = []
    for spec in specs:
        name = spec if spec in entries or spec.startswith("deb:") else _stored(spec).name
        if name not in entries:
            near = difflib.get_close_matches(name, entries, n=1, cutoff=0.8)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise BadInput(f"{spec} is not in the cache", f"{hint}`tcprof kernels` lists what is.")
        names.append(name)
    removed = [entries[name] for name in dict.fromkeys(names)]
    for entry in removed:
        store.remove(entry.name)
        saved_guests.remove(entry.image_sha256)
        verdict_cache.remove(entry.image_sha256)
        cache.remove(entry.image_sha256)
    return removed


def remove_all() -> list[Cached]:
    """Remove every kernel, recording and saved guest, those of kernels that were named by a path too."""
    removed = [_cached(entry) for entry in store.entries()]
    store.clear()
    verdict_cache.remove()
    saved_guests.remove()
    cache.remove()
    return removed


def remove_guests() -> list[SavedGuest]:
    """Remove every saved guest, and keep the kernels."""
    return saved_guests.remove()


def _cached(entry: store.Entry) -> Cached:
    count = len(cache.cached_recordings(entry.image_sha256))
    return Cached(**msgspec.structs.asdict(entry), path=store.folder_of(entry.name), recordings=count)


def _stored(spec: str) -> sources.Stored:
    kernel = resolve.kernel_or_none(spec)
    if isinstance(kernel, Guest) and isinstance(kernel.source, sources.Stored):
        return kernel.source
    version = shipped.canonical(split_settings(spec)[0])
    example = f"mainline:{version}" if version[1:2].isdigit() else "debian:bookworm"
    raise BadInput(
        f"{spec} is not a kernel that the cache can hold",
        f"Name a debian: or mainline: kernel, such as {example}, or a .deb.",
    )


def config_fragment() -> str:
    return (resources.files("tcprof_kernels.guest") / "tcprof.config").read_text()
