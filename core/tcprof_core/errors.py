"""The errors that users see. Each says what failed, on which value, and what to do next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class TcprofError(Exception):
    """Base of every expected failure. `remedy` is the next step; `detail` is quoted evidence."""

    exit_status = 125
    #: A document that shows what went wrong, and that a command keeps for its user.
    evidence: Any = None

    def __init__(self, message: str, remedy: str = "", *, detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.detail = detail

    @property
    def summary(self) -> str:
        """The message and the remedy on one line, for a note on a step that was left out."""
        return f"{self.message.rstrip('.')}. {self.remedy}".rstrip()

    def __str__(self) -> str:
        return "\n".join(part for part in (self.message, self.detail, self.remedy) if part)


class BadInput(TcprofError):
    """An argument or a file is wrong."""

    exit_status = 2


class CannotMeasure(TcprofError):
    """A tool, a privilege or a kernel feature is missing. `git bisect run` reads 125 as "skip"."""

    exit_status = 125


class KernelPanic(CannotMeasure):
    """A guest's kernel panicked."""

    #: Why it panicked, in the kernel's own words.
    cause = ""
    #: The name of the process that was running.
    process = ""


class Unfinished(KeyboardInterrupt):
    """Ctrl-C, after some rounds were finished. `result` holds them, and is not `complete`."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Turn `Unfinished` into a plain Ctrl-C, so that one step's rounds never pass for a job's result."""
    try:
        yield
    except Unfinished:
        raise KeyboardInterrupt from None


def last_lines(text: str | bytes, count: int = 12) -> str:
    """Return the end of a log, for an error's `detail`."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return "\n".join([line.rstrip() for line in text.splitlines() if line.strip()][-count:])
