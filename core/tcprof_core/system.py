"""What tcprof asks of the operating system, where Python's own answer differs between builds and machines."""

import os
import platform

from tcprof_core.errors import CannotMeasure

_MFD_CLOEXEC = 1


def require_x86_linux(what: str) -> None:
    """Raise unless this is x86-64 Linux. `what` completes the sentence "... needs x86-64 Linux"."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise CannotMeasure(
            f"{what} needs x86-64 Linux, and this is {platform.system()} on {platform.machine()}",
            "Run it on such a machine, and save the result with -o. Here you can diff recordings, and open, "
            "compare and report saved results.",
        )


def memfd_create(name: str, flags: int = 0) -> int:
    """Create a file in memory that is closed on exec. conda-forge's Python has no `os.memfd_create`."""
    import ctypes

    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), flags | _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
