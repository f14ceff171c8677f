"""What Ctrl-C does. Being told to end, or losing the terminal, does the same."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

STATUS = 130
#: How long tidying up and saving may take before another Ctrl-C breaks into them.
_GRACE_S = 10
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_last: float | None = None


def install() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    sys.unraisablehook = _unraisable


def uninstall() -> None:
    """While Python exits, an exception could only be a traceback."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def happened() -> bool:
    return _last is not None


def _interrupt(number: int, frame: object) -> None:
    global _last
    if _last is None or time.monotonic() > _last + _GRACE_S:
        _last = time.monotonic()
        raise KeyboardInterrupt
    # Not through sys.stderr, whose lock the interrupted code may hold.
    with suppress(OSError):
        os.write(2, b"Stopping, and keeping what is finished. After %d s, Ctrl-C works again.\n" % _GRACE_S)


def _unraisable(failure: Any) -> None:
    """Python drops an exception that is raised in a finalizer. The next Ctrl-C then counts as the first."""
    global _last
    if isinstance(failure.exc_value, KeyboardInterrupt):
        _last = None
    else:
        sys.__unraisablehook__(failure)
