"""Pass Ctrl-C on to threads. Python interrupts only the main one, so the others `check` as they wait."""

import threading
import weakref

#: How long a wait may last between two calls of `check`.
POLL_S = 0.2

_interrupted: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def interrupt(thread: threading.Thread) -> None:
    _interrupted.add(thread)


def check() -> None:
    """Raise KeyboardInterrupt once for each `interrupt`, so that tidying up can still run commands."""
    thread = threading.current_thread()
    if thread in _interrupted:
        _interrupted.discard(thread)
        raise KeyboardInterrupt
