"""Runs tcprof as another build of Python would: python.py conda|linux-arm64|macos ARGUMENT..."""

import os
import platform
import signal
import sys


def remove(module, *prefixes):
    for name in [name for name in dir(module) if name.startswith(prefixes)]:
        delattr(module, name)


def hide_linux(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/", "/etc/os-release")):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])


build = sys.argv.pop(1)
remove(os, "memfd_create", "MFD_", "pidfd_", "P_PIDFD", "copy_file_range", "RWF_")
remove(signal, "pidfd_")
if build == "linux-arm64":
    platform.machine = lambda: "aarch64"
if build == "macos":
    platform.machine, platform.system = lambda: "arm64", lambda: "Darwin"
    remove(os, "sched_", "SCHED_", "O_PATH", "eventfd", "unshare", "setns", "pipe2", "splice")
    sys.addaudithook(hide_linux)

from tcprof.main import main  # noqa: E402

main()
