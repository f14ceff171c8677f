"""The cache of booted guests, which resume in a fraction of the time that a boot takes.

Each is one file, which appears whole or not at all: a line of JSON, the state of the CPUs and devices, the
stretches of memory that the guest had used, and a CRC-32 of all that. Runs share the cache without locks,
because a file that is open can still be read after it was replaced or removed.
"""

import datetime
import errno
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from tcprof_core import files
from tcprof_core.errors import BadInput

_LIMIT_VARIABLE, _DEFAULT_LIMIT_MIB = "TCPROF_SAVED_GUESTS_MIB", 2048
_CHUNK = files.MIB // 4


class SavedGuest(msgspec.Struct, kw_only=True):
    """What a user is told of a guest in the cache."""

    #: The KERNEL argument that it was first booted for.
    name: str
    release: str
    image_sha256: str
    cpu: str
    qemu: str
    #: The day on which it was last used, and the size of its file. `entries` fills these in.
    used: str = ""
    size_bytes: int = 0


class SavedHeader(msgspec.Struct):
    guest: SavedGuest
    #: What the console showed during the boot.
    console: str
    state_bytes: int
    #: The start and the end of each stretch of memory.
    extents: list[tuple[int, int]]


def limit_bytes() -> int:
    """Return the most that the saved guests may take together. With 0, none is saved or resumed."""
    text = os.environ.get(_LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT_MIB)
    if not (text.isascii() and text.isdigit()):
        raise BadInput(f"{_LIMIT_VARIABLE} is {text!r}", "Set it to a whole number of MiB, or to 0 for none.")
    return int(text) * files.MIB


def store(key: str, guest: SavedGuest, console: str, state: bytes, memory: IO[bytes]) -> None:
    """Save a stopped guest, and evict those that were used longest ago. A full disk only loses the saving."""
    header = SavedHeader(guest, console, len(state), list(_used_extents(memory.fileno())))
    opening = msgspec.json.encode(header) + b"\n" + state
    room = limit_bytes() - len(opening) - sum(end - start for start, end in header.extents) - 4
    if room < 0:
        return
    with suppress(OSError):
        with files.replacing(_folder() / key) as scratch, scratch.open("xb") as stream:
            stream.write(opening)
            checksum = zlib.crc32(opening)
            for start, size in _chunks(header):
                chunk = os.pread(memory.fileno(), size, start)
                checksum = zlib.crc32(chunk, checksum)
                stream.write(chunk)
            stream.write(checksum.to_bytes(4))
        for path, status in _newest_first():
            room -= 0 if path.name == key else status.st_size
            if room < 0 and path.name != key:
                path.unlink(missing_ok=True)


def load(key: str, memory: IO[bytes]) -> tuple[SavedHeader, bytes] | None:
    """Fill `memory` from a saved guest, and return its header and state, if it is there and whole."""
    try:
        with (_folder() / key).open("rb") as stream:
            line = stream.readline(files.MIB * 16)
            header = msgspec.json.decode(line, type=SavedHeader)
            state = stream.read(header.state_bytes)
            checksum = zlib.crc32(line + state)
            for start, size in _chunks(header):
                if not (chunk := stream.read(size)):
                    return None
                checksum = zlib.crc32(chunk, checksum)
                os.pwrite(memory.fileno(), chunk, start)
            if stream.read(5) != checksum.to_bytes(4):
                return None
            with suppress(OSError):
                os.utime(stream.fileno())
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return header, state


def entries() -> list[SavedGuest]:
    """List the saved guests, the one that was used last first."""
    return [guest for path, status in _newest_first() if (guest := _entry(path, status))]


def remove(image_sha256: str | None = None) -> list[SavedGuest]:
    """Remove the guests of one kernel image, or else every file, damaged ones included."""
    removed = []
    for path, status in _newest_first():
        guest = _entry(path, status)
        if image_sha256 is None or (guest and guest.image_sha256 == image_sha256):
            path.unlink(missing_ok=True)
            removed += [guest] if guest else []
    return removed


def _folder() -> Path:
    return files.cache_root() / "guests"


def _newest_first() -> list[tuple[Path, os.stat_result]]:
    """List every file, with the halves that killed runs have left, so that those are evicted too."""
    listed = []
    for path in _folder().glob("*"):
        with suppress(FileNotFoundError):
            listed.append((path, path.stat()))
    return sorted(listed, key=lambda pair: -pair[1].st_mtime_ns)


def _entry(path: Path, status: os.stat_result) -> SavedGuest | None:
    if path.name.startswith("."):
        return None
    try:
        with path.open("rb") as stream:
            guest = msgspec.json.decode(stream.readline(files.MIB * 16), type=SavedHeader).guest
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    guest.used, guest.size_bytes = datetime.date.fromtimestamp(status.st_mtime).isoformat(), status.st_size
    return guest


def _used_extents(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end


def _chunks(header: SavedHeader) -> Iterator[tuple[int, int]]:
    for start, end in header.extents:
        for offset in range(start, end, _CHUNK):
            yield offset, min(_CHUNK, end - offset)
