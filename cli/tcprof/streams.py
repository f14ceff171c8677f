"""Keeps trouble with stdout and stderr from changing what a command does, or what its status means.

Rich and Typer exit 1 when a reader such as `head` leaves, and 1 is the verdict "regression".
"""

import codecs
import io
import os
import sys
from pathlib import Path
from typing import Any, TextIO

from tcprof_core.keeping import Unsaved

#: What stands for our own symbols where a stream's encoding lacks them.
_IN_ASCII = {
    "±": "+/-",
    "─": "-",
    "│": "|",
    "█": "#",
    "·": ".",
    "…": "...",
    "µ": "u",
    "\N{MULTIPLICATION SIGN}": "x",
}


class _Outlet(io.FileIO):
    """Drops what it is given once a write has failed. Only lost results are an error."""

    def __init__(self, descriptor: int, *, holds_results: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._holds_results = holds_results
        self._failed = False

    def write(self, data: Any) -> int:
        if not self._failed:
            try:
                return super().write(data)
            except OSError as error:
                self._failed = True
                if self._holds_results and not isinstance(error, BrokenPipeError):
                    raise Unsaved(
                        f"cannot write to stdout: {error.strerror}", "Send it elsewhere."
                    ) from error
        return memoryview(data).nbytes


def _spelled(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(character) or ascii(character)[1:-1] for character in lacking), error.end


def _guarded(stream: io.TextIOWrapper | None, *, holds_results: bool) -> TextIO:
    if stream is None:
        # Python gives None for a stream that was closed when it started.
        return Path(os.devnull).open("w", encoding="utf-8", errors="replace")
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), holds_results=holds_results))
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(outlet, stream.encoding, "tcprof", line_buffering=by_line)


def guard() -> None:
    """Replace this process's stdout and stderr. Call it before anything is written."""
    codecs.register_error("tcprof", _spelled)
    sys.stdout = _guarded(sys.__stdout__, holds_results=True)
    sys.stderr = _guarded(sys.__stderr__, holds_results=False)
