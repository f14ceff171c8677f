"""Turn a KERNEL argument into a kernel that can be run on.

Most arguments name recordings, so each kind of kernel is imported only once it is named.
"""

import os.path
from collections.abc import Iterable

from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Kernel


def open_kernel(
    spec: str, *, cpu: str | None = None, accel: str | None = None, sudo: bool = False
) -> Kernel | None:
    """Open the kernel that `spec` names. Return None if it names none that can run, as with a recording."""
    if spec.lower().startswith("ssh:"):
        from tcprof_kernels.remote.ssh import open_address

        return open_address(spec, sudo=sudo)
    if _is_fleet(spec):
        from tcprof_kernels.remote.ansible import open_host

        return open_host(spec, sudo=sudo)
    name, words = split_settings(spec)
    if name == "host":
        from tcprof_kernels.host import Host

        if words:
            raise no_settings(spec, "the running kernel")
        return Host()
    if not name.lower().startswith(("debian:", "mainline:")) and not _exists(name):
        return None

    from tcprof_kernels.fetch import sources
    from tcprof_kernels.guest import settings

    source = sources.find(name)
    if source is None:
        return None

    from tcprof_kernels.guest.boot import Guest

    return Guest(spec, source, settings.parse(words, spec), cpu, accel)


def expand(specs: Iterable[str]) -> list[str]:
    """Replace each fleet among the arguments by one argument for each of its hosts."""
    expanded: list[str] = []
    for spec in specs:
        if _is_fleet(spec):
            from tcprof_kernels.remote.ansible import hosts

            expanded += hosts(spec)
        else:
            expanded.append(spec)
    return expanded


def _is_fleet(spec: str) -> bool:
    return spec.lower().startswith("ansible:") and not _exists(spec)


def split_settings(spec: str) -> tuple[str, list[str]]:
    """Split a kernel's name from its settings. An "@" in the path of an existing file is part of the name."""
    parts = spec.split("@")
    count = next((n for n in range(len(parts), 1, -1) if _exists("@".join(parts[:n]))), 1)
    return "@".join(parts[:count]), parts[count:]


def no_settings(spec: str, what: str) -> BadInput:
    return BadInput(
        f"{spec} has @ settings, but {what} cannot be booted with them",
        "Give them to a guest, as in debian:bookworm@mitigations=off.",
    )


def _exists(name: str) -> bool:
    # Path.exists raises on a name that is too long, and takes "" for the current folder.
    return os.path.exists(name)  # noqa: PTH110
