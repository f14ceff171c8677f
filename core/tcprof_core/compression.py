"""Compressed files, told apart by their first bytes and never by their names.

zipfile, tempfile and zstandard are slow to import, so they are imported only once a file needs them.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, cast

from tcprof_core import pipes
from tcprof_core.errors import BadInput

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<xz>\xfd7zXZ\0)|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<zip>PK\x03\x04)|(?P<lz4>\x04\x22\x4d\x18)|(?P<sevenzip>7z\xbc\xaf\x27\x1c)"
)
_MAGIC_SIZE = 10
#: zstd unpacks all that it is given at once, to as much as 32,768 times the size.
_ZSTD_STEP = 2048


def is_compressed(start: bytes) -> bool:
    return _MAGIC.match(start) is not None


def inflated(packed: bytes, limit: int) -> bytes | None:
    """Unpack zlib data from a saved document. Return None if it is damaged, or larger than `limit`."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(packed, limit + 1)
    except zlib.error:
        return None
    return content if stream.eof and len(content) <= limit else None


@contextmanager
def unpacked(stream: IO[bytes], name: object) -> Iterator[IO[bytes]]:
    """Yield the stream's content, unpacked if it is compressed. Errors call the stream `name`."""
    start, stream = pipes.peek(stream, _MAGIC_SIZE)
    if not (magic := _MAGIC.match(start)):
        yield stream
        return
    import zipfile

    import zstandard

    damage = EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile
    with ExitStack() as stack:
        try:
            yield stack.enter_context(_open(magic.lastgroup, stream, name, stack))
        except damage as error:
            # gzip and bzip2 report damage as an OSError that no system call raised.
            if isinstance(error, OSError) and error.errno:
                raise
            raise BadInput(f"{name} is cut off or corrupt: {error}", "Copy or produce it again.") from error


def _open(kind: str | None, stream: IO[bytes], name: object, stack: ExitStack) -> IO[bytes]:
    match kind:
        case "gzip":
            return cast(IO[bytes], gzip.open(stream))
        case "xz":
            return lzma.open(stream)
        case "bzip2":
            return bz2.open(stream)
        case "zstd":
            return io.BufferedReader(_Zstd(stream))
        case "zip":
            return _only_member(stream, name, stack)
    tool = "7-Zip" if kind == "sevenzip" else kind
    raise BadInput(f"{name} is compressed with {tool}, which tcprof does not read", "Unpack it first.")


def _only_member(stream: IO[bytes], name: object, stack: ExitStack) -> IO[bytes]:
    import tempfile
    import zipfile

    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    archive = stack.enter_context(zipfile.ZipFile(copy))
    members = [member for member in archive.namelist() if not (member.endswith("/") or "__MACOSX/" in member)]
    if {"[Content_Types].xml", "mimetype"} & set(members):
        raise BadInput(f"{name} is a spreadsheet or another office document", "Save it as CSV or plain text.")
    if len(members) != 1:
        raise BadInput(f"{name} is a zip archive of {len(members)} files", "Unpack it, and name one of them.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:
        raise BadInput(f"cannot unpack {name}: {error}", "Unpack it first.") from error


class _Zstd(io.RawIOBase):
    """A zstd reader that raises on a file that is cut off, which zstandard's own reader does not."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._pieces, self._piece = self._unpack(stream), io.BytesIO()

    @staticmethod
    def _unpack(stream: IO[bytes]) -> Iterator[bytes]:
        import zstandard

        data = b""
        while data := data or stream.read(_ZSTD_STEP):
            frame = zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            while not frame.eof:
                if not (data := stream.read(_ZSTD_STEP)):
                    raise EOFError("it ends inside a zstd frame")
                yield frame.decompress(data)
            data = frame.unused_data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview | bytearray", /) -> int:  # type: ignore[override]
        while not (size := self._piece.readinto(buffer)):
            if (piece := next(self._pieces, None)) is None:
                break
            self._piece = io.BytesIO(piece)
        return size
