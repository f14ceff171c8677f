"""Saving results so that none is lost: what cannot be written where it was asked for is kept elsewhere."""

import datetime
import gzip
import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tcprof_core import files
from tcprof_core.errors import BadInput

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Unsaved(BadInput):
    """Output that could not be written. `kept` is where it is instead, if anywhere."""

    kept: Path | None = None


#: The failures to save, by destination. None outside `carrying_on`.
_failures: dict[Path, Unsaved] | None = None


@contextmanager
def carrying_on() -> Iterator[Mapping[Path, Unsaved]]:
    """Collect failures to save instead of raising them, so that the result is still shown."""
    global _failures
    _failures = {}
    try:
        yield _failures
    finally:
        _failures = None


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. Only the main thread ever receives it."""
    held: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, frame: held.append(number))
        for number in INTERRUPTS
        if is_main and callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def keep(path: Path, data: files.Content, *, overwrite: bool) -> bool:
    """Write a result, and say whether it is at `path`. If not, it is kept elsewhere, and that is an error."""
    with uninterrupted():
        earlier = (_failures or {}).pop(path, None)
        stale = earlier.kept if earlier else None
        try:
            files.write_atomic(path, data, overwrite=overwrite)
        except BadInput as error:
            _fail(path, error, spare(path.name, data, stale))
            return False
        discard(stale)
        return True


def keep_together(folder: Path, written: Mapping[str, bytes], name: str) -> None:
    """Write the file `name` of `written`. If that fails, all of them are kept in another folder."""
    with uninterrupted():
        try:
            files.write_atomic(where(folder) / name, written[name], overwrite=True)
        except BadInput as error:
            _fail(folder, error, _spare_folder(folder.name, written))


def where(path: Path) -> Path:
    """Return where the output that was meant for `path` really is."""
    failure = (_failures or {}).get(path)
    return failure.kept if failure and failure.kept else path


def spare(name: str, data: files.Content, stale: Path | None = None) -> Path | None:
    """Keep a result in the first place that takes it, compressed if need be, and drop its older copy."""
    for suffix, packed in (("", data), (".gz", lambda: map(gzip.compress, files.pieces(data)))):
        for path in _spare_paths(name + suffix):
            # Reuse the older copy's path, so that a path that was already announced stays right.
            target = stale if stale and (stale.parent, stale.suffix) == (path.parent, path.suffix) else path
            with suppress(BadInput):
                files.write_atomic(target, packed, overwrite=True)
                discard(None if target == stale else stale)
                return target
    return stale


def discard(path: Path | None) -> None:
    if path:
        with suppress(OSError):
            path.unlink()


def _spare_folder(name: str, written: Mapping[str, bytes]) -> Path | None:
    for folder in _spare_paths(name):
        with suppress(BadInput):
            for file, data in written.items():
                files.write_atomic(folder / file, data, overwrite=True)
            return folder
        shutil.rmtree(folder, ignore_errors=True)
    return None


def _spare_paths(name: str) -> Iterator[Path]:
    plain = re.sub(r"[^\w.-]", "_", name[-60:], flags=re.ASCII)
    unique = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}-{plain}"
    with suppress(OSError):
        yield files.cache_root() / "interrupted" / unique
    for folder in dict.fromkeys(filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"))):
        yield Path(folder, f"tcprof-{unique}")


def _fail(path: Path, error: BadInput, kept: Path | None) -> None:
    remedy = "No other place had room for it either."
    if kept:
        remedy = f"It is kept in {kept}" + (", compressed." if kept.suffix == ".gz" != path.suffix else ".")
    failure = Unsaved(error.message, remedy)
    failure.kept = kept
    if _failures is None:
        raise failure from error
    _failures[path] = failure
