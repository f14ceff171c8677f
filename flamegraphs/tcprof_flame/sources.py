"""Opens a profile in any wrapping (gzip, UTF-16, CRLF, perf.data) as blocks of plain text."""

import gzip
import io
import json
import shutil
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from tcprof_core import files, pipes, tools
from tcprof_core.errors import BadInput, last_lines

#: Small enough to stay in the CPU's cache while it is split and hashed.
BLOCK_SIZE = 128 * 1024
PERF_DATA_LIMIT = 64 * 1024 * files.MIB
PERF_DATA_MAGIC = (b"PERFILE2", b"2ELIFREP")
GZIP_MAGIC = b"\x1f\x8b"
_MAGIC_SIZE = 8
_PERF_SCRIPT_DEADLINE_S = 3600


@contextmanager
def text_blocks(source: Path | IO[bytes], name: str) -> Iterator[Iterator[bytes]]:
    """UTF-8 or raw bytes, with "\\n" line ends. `name` is what errors call the source."""
    with files.reading(name), ExitStack() as stack:
        try:
            stream = stack.enter_context(pipes.streamed(source)) if isinstance(source, Path) else source
            on_disk = source if isinstance(source, Path) and source.is_file() else None
            start, stream = pipes.peek(stream, _MAGIC_SIZE)
            if start.startswith(GZIP_MAGIC):
                unpacked = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                (start, stream), on_disk = pipes.peek(unpacked, _MAGIC_SIZE), None
            if start.startswith(PERF_DATA_MAGIC):
                data = on_disk or stack.enter_context(_spooled(stream, name))
                start, stream = pipes.peek(stack.enter_context(_perf_script(data, name)), _MAGIC_SIZE)
            yield _plain(stream, json.detect_encoding(start))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadInput(f"{name} is cut off or corrupt: {error}", "Copy or produce it again.") from error


def _plain(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    # A symbol's name may be any bytes. Only UTF-8 can hand on those that it cannot decode.
    text = io.TextIOWrapper(stream, encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    while block := text.read(BLOCK_SIZE):
        yield block.replace("\N{NO-BREAK SPACE}", " ").encode(errors="surrogateescape")


@contextmanager
def _spooled(stream: IO[bytes], name: str) -> Iterator[Path]:
    """perf seeks in its data, so it needs a file."""
    with tempfile.NamedTemporaryFile(prefix="tcprof-", suffix=".data") as spool:
        room = min(PERF_DATA_LIMIT, shutil.disk_usage(spool.name).free // 2)
        while block := stream.read(BLOCK_SIZE):
            spool.write(block)
            if spool.tell() > room:
                raise BadInput(
                    f"{name} unpacks to over {room // files.MIB:,} MiB", "Unpack it, and name the file."
                )
        spool.flush()
        yield Path(spool.name)


@contextmanager
def _perf_script(data: Path, name: str) -> Iterator[IO[bytes]]:
    perf = tools.require("perf", f"read {name}")
    # Without --force, perf reads no file that belongs to someone else.
    argv: tools.Argv = [perf, "script", "--force", "--show-lost-events", "-i", data.absolute()]
    with (
        tempfile.TemporaryFile() as log,
        tools.spawn(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout is not None
        deadline = threading.Timer(_PERF_SCRIPT_DEADLINE_S, process.kill)
        deadline.start()
        try:
            yield process.stdout
            status = process.wait()
        finally:
            deadline.cancel()
        if status != 0:
            log.seek(0)
            raise BadInput(
                f"perf script could not read {name} (status {status})",
                "If it is whole, run `perf script` where it was recorded, and give tcprof the text.",
                detail=last_lines(log.read()),
            )
