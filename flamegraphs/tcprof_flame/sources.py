"""Open a profile in any wrapping (compressed, UTF-16, CRLF, perf.data) as blocks of plain text."""

import codecs
import io
import itertools
import json
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tcprof_core import compression, files, pipes, tools
from tcprof_core.errors import BadInput, last_lines

#: Small enough to stay in the CPU's cache while it is split and hashed.
BLOCK_SIZE = 128 * 1024
#: The most bytes that one line, or one sample, may have.
LINE_LIMIT = 8 * files.MIB
#: Less text than this is not worth a process of its own.
SMALLEST_PART = 8 * files.MIB
PERF_DATA_LIMIT = 64 * 1024 * files.MIB
PERF_DATA_MAGIC = (b"PERFILE2", b"2ELIFREP")
_MOST_PARTS = 8
_MAGIC_SIZE = 16
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_PERF_SCRIPT_DEADLINE_S = 3600


@dataclass
class Skipped:
    """The lines that fit no form."""

    count: int = 0
    first: str = ""

    def add(self, line: bytes) -> None:
        self.count += 1
        self.first = self.first or line[:200].decode(errors="replace").strip()[:80]

    def add_all(self, lines: Iterable[str]) -> None:
        for line in filter(str.strip, lines):
            self.add(line.encode(errors="replace"))

    def merge(self, later: "Skipped") -> None:
        self.count += later.count
        self.first = self.first or later.first

    def warnings(self) -> list[str]:
        warning = (
            f"lines that were not understood and left out: {self.count:,}, the first being {self.first!r}"
        )
        return [warning] if self.count else []


@contextmanager
def text_blocks(source: Path | IO[bytes], name: str) -> Iterator[Iterator[bytes]]:
    """Read the source as UTF-8 or raw bytes, with "\\n" line ends. `name` is what errors call it."""
    with files.reading(name), ExitStack() as stack:
        stream = stack.enter_context(pipes.streamed(source)) if isinstance(source, Path) else source
        start, stream = pipes.peek(stack.enter_context(compression.unpacked(stream, name)), _MAGIC_SIZE)
        if start.startswith(PERF_DATA_MAGIC):
            data = _unwrapped_file(source, start) or stack.enter_context(_spooled(stream, name))
            start, stream = pipes.peek(stack.enter_context(_perf_script(data, name)), _MAGIC_SIZE)
        if (encoding := json.detect_encoding(start)).startswith("utf-8"):
            # A symbol's name may be any bytes, which are handed on.
            stream.read(len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0)
            yield _plain(iter(lambda: stream.read(BLOCK_SIZE), b""))
        else:
            text = io.TextIOWrapper(stream, encoding, "replace")
            yield _plain(iter(lambda: text.read(BLOCK_SIZE).encode(), b""))


def _unwrapped_file(source: Path | IO[bytes], start: bytes) -> Path | None:
    """Return the source if it is a file on disk that itself begins with `start`, and else None."""
    if isinstance(source, Path) and source.is_file() and files.head(source, len(start)) == start:
        return source
    return None


def _plain(blocks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for block in itertools.chain(blocks, [b""]):
        text, held = held + block, b""
        if block.endswith((b"\r", _NO_BREAK_SPACE[:1])):
            text, held = text[:-1], text[-1:]
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield text.replace(_NO_BREAK_SPACE, b" ") if _NO_BREAK_SPACE[:1] in text else text


def parts(source: Path | IO[bytes], most: int, last_start: Callable[[bytes], int]) -> list[Iterator[bytes]]:
    """Cut a large plain file where `last_start` finds a record's start. Return no parts for any other."""
    if not (isinstance(source, Path) and source.is_file()):
        return []
    size, start = source.stat().st_size, files.head(source, _MAGIC_SIZE)
    count = min(most, _MOST_PARTS, size // SMALLEST_PART)
    wrapped = compression.is_compressed(start) or start.startswith(PERF_DATA_MAGIC)
    if count < 2 or wrapped or json.detect_encoding(start) != "utf-8":
        return []
    cuts = {0, size}
    with source.open("rb") as stream:
        for index in range(1, count):
            stream.seek(size * index // count)
            stream.readline(LINE_LIMIT)
            at = stream.tell()
            if offset := last_start(stream.read(BLOCK_SIZE)):
                cuts.add(at + offset)
    return [_plain(_stretch(source, *ends)) for ends in itertools.pairwise(sorted(cuts))]


def _stretch(path: Path, start: int, end: int) -> Iterator[bytes]:
    with path.open("rb") as stream:
        stream.seek(start)
        for at in range(start, end, BLOCK_SIZE):
            yield stream.read(min(BLOCK_SIZE, end - at))


def whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup the text into blocks of whole lines, each without its last line end."""
    pending = b""
    for block in blocks:
        text, ended, rest = block.rpartition(b"\n")
        if ended:
            yield pending + text
        pending = rest if ended else pending + rest
        if len(pending) > LINE_LIMIT:
            raise BadInput(f"a line is over {LINE_LIMIT:,} bytes long", "Check that it is the right file.")
    yield pending


@contextmanager
def _spooled(stream: IO[bytes], name: str) -> Iterator[Path]:
    """Copy a stream to a temporary file, because perf seeks in its data."""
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
