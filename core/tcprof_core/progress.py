"""How long work reports its progress without printing. The command line installs the listener."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: float | None) -> Iterator[Advance]:
    yield lambda amount: None


_listener: Listener = _silent
_teller: Callable[[str], None] | None = None


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener or _silent


def hear(teller: Callable[[str], None] | None) -> None:
    global _teller
    _teller = teller


def tell(news: str) -> None:
    """Say something that the user should know before the work goes on."""
    if _teller:
        _teller(news)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Report progress, from any thread: `with task("timing host", rounds) as advance: advance(1)`."""
    return _listener(description, total)


def if_long(description: str, is_long: bool, total: float | None = None) -> AbstractContextManager[Advance]:
    """Start a `task` only if `is_long`, for work that is usually over too soon to be worth a line."""
    return (_listener if is_long else _silent)(description, total)
