"""Reading users' files, and writing ours without losing any."""

import io
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from tcprof_core import compression, pipes
from tcprof_core.errors import BadInput, CannotMeasure

MIB = 1 << 20
#: In place of a file's name.
STDIN = "-"


def cache_root() -> Path:
    """The per-user cache, which $TCPROF_CACHE moves."""
    return Path(os.environ.get("TCPROF_CACHE") or platformdirs.user_cache_dir("tcprof")).absolute()


def cache_dir(*parts: str) -> Path:
    """A folder of the cache, made if need be."""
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
        remedy = (
            "Copy it to where you can read it." if isinstance(error, PermissionError) else "Check the path."
        )
        raise BadInput(f"cannot read {name}: {error.strerror}", remedy) from error


def head(path: Path, size: int) -> bytes:
    """The first bytes of a file or pipe, which its next reader will see too."""
    with reading(path), pipes.on_disk(path, size).open("rb") as stream:
        return stream.read(size)


def on_disk(path: Path, *, limit: int) -> Path:
    """The file itself, or a copy of all of a pipe, of at most `limit` bytes."""
    with reading(path):
        found = pipes.on_disk(path, limit + 1)
        size = found.stat().st_size
    if size > limit:
        raise BadInput(f"{path} is over the limit of {limit / MIB:g} MiB", "Check that it is the right file.")
    return found


def read_bytes(path: Path, *, limit: int) -> bytes:
    """A whole file or pipe, which must hold something and at most `limit` bytes."""
    with reading(path):
        data = on_disk(path, limit=limit).read_bytes()
    if not data:
        raise BadInput(f"{path} is empty", "Check the command that wrote it.")
    return data


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file or pipe of any size, for its last reader. If it is compressed, what it unpacks to."""
    with reading(path), pipes.streamed(path) as stream, compression.unpacked(stream, path) as content:
        yield content


def read_text(path: Path, *, limit: int) -> str:
    """The text of a whole file or pipe, compressed or not."""
    with compression.unpacked(io.BytesIO(read_bytes(path, limit=limit)), path) as content:
        data = content.read(limit + 1)
    if len(data) > limit:
        raise BadInput(f"{path} unpacks to over {limit / MIB:g} MiB", "Check that it is the right file.")
    return decode_text(data)


def decode_text(data: bytes) -> str:
    """Text as people save it, with "\\n" line ends."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse an output path now, before long work that would have nowhere to go."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder", "Name a file to write.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file", "Name a file to write.")
    if path.exists() and not overwrite:
        raise BadInput(f"{path} already exists", "Choose another path, or add --force to replace it.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise BadInput(f"cannot write {path}: {parent} is not a writable folder", "Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path`, in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes, *, overwrite: bool) -> None:
    check_writable(path, overwrite=overwrite)
    try:
        with replacing(path.resolve()) as scratch, scratch.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}", "Choose another path.") from error
