"""The two streams: results on stdout; progress, warnings and errors on stderr."""

import functools
import json
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tcprof_core import saved
from tcprof_core.errors import TcprofError
from tcprof_core.escaping import printable as printable
from tcprof_core.progress import Advance

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

#: Below this many columns, tables and listings would lose their contents.
_NARROWEST = 40
_USUAL_WIDTH = 80


@functools.cache
def _console(*, stderr: bool) -> "Console":
    """Made when first needed. Importing Rich is a fifth of the start-up of `fold`, which seldom needs it."""
    from rich.console import Console

    # Markup is off because names come from users' files. Style with rich.text.Text.
    console = Console(markup=False, emoji=False, highlight=False, stderr=stderr, soft_wrap=stderr)
    if console.width < _NARROWEST:
        console.width = _NARROWEST if console.width else _USUAL_WIDTH
    return console


def __getattr__(name: str) -> "Console":
    if name != "out":
        raise AttributeError(name)
    return _console(stderr=False)


_lock = threading.Lock()
_bars: "Progress | None" = None


def print_json(document: object) -> None:
    """In ASCII, which any stream takes and no terminal obeys."""
    for text in map(bytes.decode, saved.json_pieces(document)):
        if not text.isascii() or "\x7f" in text:
            text = re.sub("[^\x00-\x7e]+", lambda match: json.dumps(match[0])[1:-1], text)
        sys.stdout.write(text)


def _say(message: str, label: str = "", style: str = "") -> None:
    from rich.text import Text

    _console(stderr=True).print(Text.assemble((label, style), printable(message)))


def note(message: str) -> None:
    _say(message)


def warn(message: str) -> None:
    _say(message, "warning: ", "yellow")


def error(failure: TcprofError) -> None:
    _say(failure.message, "error: ", "bold red")
    for line in printable(failure.detail).splitlines():
        _say("", f"  | {line}", "dim")
    if failure.remedy:
        _say(failure.remedy)


@contextmanager
def show_progress(description: str, total: float | None) -> Iterator[Advance]:
    """A bar on a terminal, and one line elsewhere."""
    err = _console(stderr=True)
    if not err.is_terminal:
        note(f"{description} ...")
        yield lambda amount: None
        return

    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    global _bars
    with _lock:
        if _bars is None:
            label = TextColumn("{task.description}", markup=False)
            columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
            # Redrawing is rare, so that it does not disturb what is being timed.
            _bars = Progress(
                *columns, console=err, transient=True, refresh_per_second=2, redirect_stdout=False
            )
            _bars.start()
        bars = _bars
        task = bars.add_task(printable(description), total=total)
    try:
        yield lambda amount: bars.advance(task, amount)
    finally:
        with _lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
                _bars = None
