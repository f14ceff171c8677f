"""Reading users' files, and writing ours without losing any."""

import errno
import io
import json
import os
import re
import resource
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tcprof_core import compression, pipes
from tcprof_core.errors import BadInput, CannotMeasure

MIB = 1 << 20
#: The file name that stands for standard input.
STDIN = "-"
#: Bytes, or a function that yields them piece by piece, afresh on each call.
Content = bytes | Callable[[], Iterable[bytes]]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: How a compiler, a linker or apt says the same.
_SAYS_NO_ROOM = re.compile("No space left|[Qq]uota exceeded|enough free space|File too large|File size limit")


def cache_root() -> Path:
    """Return the per-user cache, which $TCPROF_CACHE moves."""
    import platformdirs

    return Path(os.environ.get("TCPROF_CACHE") or platformdirs.user_cache_dir("tcprof")).absolute()


def cache_dir(*parts: str) -> Path:
    """Return a folder of the cache, and create it if need be."""
    path = cache_root().joinpath(*parts)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CannotMeasure(
            f"cannot create the cache folder {path}: {error.strerror}",
            "Set TCPROF_CACHE to a folder that you can write to.",
        ) from error
    return path


@contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A pipe is copied as it is read.
        if error.errno in _NO_ROOM:
            raise _no_room(str(error)) from error
        remedy = (
            "Copy it to where you can read it." if isinstance(error, PermissionError) else "Check the path."
        )
        raise BadInput(f"cannot read {name}: {error.strerror}", remedy) from error


def head(path: Path, size: int) -> bytes:
    """Return the first bytes of a file or pipe, which its next reader will see too."""
    with reading(path), pipes.on_disk(path, size).open("rb") as stream:
        return stream.read(size)


def on_disk(path: Path, *, limit: int) -> Path:
    """Return the file's own path, or that of a full copy of a pipe. Refuse more than `limit` bytes."""
    with reading(path):
        readable = pipes.on_disk(path, limit + 1)
        size = readable.stat().st_size
    if size > limit:
        raise BadInput(f"{path} is over the limit of {limit / MIB:g} MiB", "Check that it is the right file.")
    return readable


def read_bytes(path: Path, *, limit: int) -> bytes:
    """Read a whole file or pipe. Refuse one that is empty or larger than `limit` bytes."""
    with reading(path):
        data = on_disk(path, limit=limit).read_bytes()
    if not data:
        raise BadInput(f"{path} is empty", "Check the command that wrote it.")
    return data


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file or pipe of any size, and unpack it if it is compressed. A pipe is used up by this."""
    with reading(path), pipes.streamed(path) as stream, compression.unpacked(stream, path) as content:
        yield content


def read_text(path: Path, *, limit: int) -> str:
    """Read the text of a whole file or pipe, compressed or not."""
    with compression.unpacked(io.BytesIO(read_bytes(path, limit=limit)), path) as content:
        data = content.read(limit + 1)
    if len(data) > limit:
        raise BadInput(f"{path} unpacks to over {limit / MIB:g} MiB", "Check that it is the right file.")
    return decode_text(data)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 text, and turn its line ends into "\\n"."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse an output path now, before long work that would have nowhere to go."""
    with _writing(path):
        _check_free(path, overwrite)
        target = Path(os.path.realpath(path))
        parent = next(folder for folder in target.parents if folder.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise BadInput(f"cannot write {path}: {parent} is not a writable folder", "Choose another path.")
        if max(len(os.fsencode(part)) for part in target.parts) > os.pathconf(parent, "PC_NAME_MAX") > 0:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        # Only a write shows a full disk or quota, or a folder such as /proc that takes no files.
        probe = _scratch(parent / target.name)
        try:
            probe.write_bytes(b"\n")
        finally:
            with suppress(OSError):
                probe.unlink()


def _check_free(path: Path, overwrite: bool) -> None:
    # `exists` would hide a loop of links.
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
    if path.is_dir():
        raise BadInput(f"{path} is a folder", "Name a file to write.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file", "Name a file to write.")
    if path.exists() and not overwrite:
        raise BadInput(f"{path} already exists", "Choose another path, or add --force to replace it.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "the working directory no longer exists" if _lacks_directory(error) else error.strerror
        in_cache = path.is_absolute() and path.is_relative_to(cache_root())
        remedy = "Make room, or set TCPROF_CACHE to another folder." if in_cache else "Choose another path."
        raise BadInput(f"cannot write {path}: {reason}", remedy) from error


def _scratch(path: Path) -> Path:
    # Fifty characters are at most 200 bytes.
    return path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.part")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch(path)
    try:
        with blaming_full_cache():
            yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def pieces(data: Content) -> Iterable[bytes]:
    return data() if callable(data) else [data]


def write_atomic(path: Path, data: Content, *, overwrite: bool) -> None:
    check_writable(path, overwrite=overwrite)
    with _writing(path), replacing(Path(os.path.realpath(path))) as scratch, scratch.open("xb") as stream:
        stream.writelines(pieces(data))
        stream.flush()
        os.fsync(stream.fileno())
        # A large file takes long enough for another run to take the name.
        _check_free(path, overwrite)


@contextmanager
def blaming_full_cache() -> Iterator[None]:
    """Report a full disk when a tool fails for lack of room, as its own errors suggest other causes."""
    try:
        yield
    except CannotMeasure as error:
        if _SAYS_NO_ROOM.search(str(error)) or _free_bytes(cache_root()) < MIB:
            raise _no_room(str(error)) from error
        raise


def _free_bytes(path: Path) -> int:
    disk = os.statvfs(next(folder for folder in (path, *path.parents) if folder.exists()))
    return disk.f_bavail * disk.f_frsize


def _no_room(evidence: str) -> CannotMeasure:
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY and not re.search("space|[Qq]uota", evidence):
        return CannotMeasure(
            f"a working file is larger than the {limit} bytes that `ulimit -f` allows", "Raise that limit."
        )
    temporary = Path(os.environ.get("TMPDIR") or "/tmp").absolute()
    if _free_bytes(temporary) < _free_bytes(cache_root()):
        return CannotMeasure(
            f"the disk of the temporary folder {temporary} is full", "Make room, or set TMPDIR to another."
        )
    return CannotMeasure(
        f"the disk of the cache {cache_root()} is full",
        "Make room, as with `tcprof kernels remove --all`, or set TCPROF_CACHE to another folder.",
    )


def _lacks_directory(error: OSError) -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return isinstance(error, FileNotFoundError) and not Path(str(error.filename or "")).is_absolute()
    return False


def explained(error: Exception) -> Exception:
    """Reword an error of a full disk, a lack of memory or a deleted working directory, and no other."""
    if isinstance(error, MemoryError):
        return CannotMeasure("this machine ran out of memory", "Free some memory, or use smaller inputs.")
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return _no_room(str(error))
    if isinstance(error, OSError) and _lacks_directory(error):
        return BadInput("the working directory no longer exists", "Change to one that does.")
    return error
