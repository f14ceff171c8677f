"""A pipe can be read only once, so what has been taken from one is kept for the next reader."""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

_BLOCK = 1 << 20


class _Joined(io.BufferedIOBase):
    def __init__(self, first: IO[bytes], rest: IO[bytes]) -> None:
        self._first, self._rest = first, rest

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        return self._first.read(size) or self._rest.read(size)

    def read(self, size: int | None = -1, /) -> bytes:
        data = self._first.read(-1 if size is None else size)
        return data + self._rest.read(-1 if size is None or size < 0 else size - len(data))


def peek(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """Return the first bytes of a stream, and a stream that still begins with them."""
    start = stream.read(size)
    return start, cast(IO[bytes], _Joined(io.BytesIO(start), stream))


class _Pipe:
    def __init__(self, path: Path) -> None:
        import tempfile

        with ExitStack() as stack:
            self.source = stack.enter_context(path.open("rb"))
            self.copy = stack.enter_context(tempfile.TemporaryFile())
            self.close = stack.pop_all().close
        self._ended = False

    def keep(self, size: int) -> Path:
        while not self._ended and (missing := size - self.copy.tell()) > 0:
            self._ended = not self.copy.write(self.source.read(min(missing, _BLOCK)))
        self.copy.flush()
        return Path(f"/proc/{os.getpid()}/fd/{self.copy.fileno()}")


#: The pipes that were read from, by device and inode, since one pipe has many names.
_kept: dict[tuple[int, int], _Pipe] = {}
_lock = threading.Lock()
_jobs = 0


def _key(path: Path) -> tuple[int, int] | None:
    status = path.stat()
    is_pipe = stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_pipe else None


def on_disk(path: Path, size: int) -> Path:
    """Return a file that begins with the first `size` bytes of `path`, which any process may reopen."""
    if (key := _key(path)) is None:
        return path
    with _lock:
        if key not in _kept:
            _kept[key] = _Pipe(path)
        return _kept[key].keep(size)


@contextmanager
def streamed(path: Path) -> Iterator[IO[bytes]]:
    """Open a file or pipe for its last reader. Nothing more is copied, so it may be of any size."""
    key = _key(path)
    if key is None or (pipe := _kept.pop(key, None)) is None:
        with path.open("rb") as stream:
            yield stream
        return
    try:
        pipe.copy.seek(0)
        yield cast(IO[bytes], _Joined(pipe.copy, pipe.source))
    finally:
        pipe.close()


@contextmanager
def job() -> Iterator[None]:
    """Keep the copies of pipes for one command or API call. Afterwards, a named pipe is read afresh."""
    global _jobs
    with _lock:
        _jobs += 1
    try:
        yield
    finally:
        with _lock:
            _jobs -= 1
            while _kept and not _jobs:
                _kept.popitem()[1].close()
