"""The compressions of kernel packages and modules, told apart by suffix."""

import bz2
import gzip
import lzma
import zlib
from typing import IO, cast

import zstandard

#: What reading a damaged stream raises.
ERRORS = (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError)


def reader(stream: IO[bytes], name: str) -> IO[bytes]:
    if name.endswith(".zst"):
        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    opener = {"xz": lzma.open, "gz": gzip.open, "bz2": bz2.open}.get(name.rpartition(".")[2])
    return cast(IO[bytes], opener(stream)) if opener else stream  # type: ignore[operator]
