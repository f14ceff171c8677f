"""Finding and running outside programs, always with an argument list and a deadline."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tcprof_core import files
from tcprof_core.errors import CannotMeasure, last_lines

Argv = Sequence[str | Path]

# The Debian package behind each tool whose name differs from it.
_PACKAGES = {
    "as": "binutils",
    "busybox": "busybox-static",
    "cc": "gcc",
    "flamegraph.pl": "libdevel-nytprof-perl",
    "ip": "iproute2",
    "perf": "linux-perf",
    "qemu-system-x86_64": "qemu-system-x86",
    "ssh": "openssh-client",
    "tc": "iproute2",
}
_GRACE_S = 3


@dataclass(frozen=True)
class Completed:
    """How a command ended."""

    argv: tuple[str, ...]
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    def check(self, remedy: str = "") -> "Completed":
        """This result, if the command succeeded."""
        if self.status != 0:
            raise CannotMeasure(
                f"{Path(self.argv[0]).name} failed with status {self.status}",
                remedy,
                detail=last_lines(self.stderr or self.stdout),
            )
        return self


def install_hint(name: str) -> str:
    return f"Install it: sudo apt install {_PACKAGES.get(name, name)}"


def search_path(*first: Path) -> str:
    """PATH, with the sbin folders that a user's own leaves out."""
    return os.pathsep.join([*map(str, first), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def find(name: str) -> Path | None:
    """The tool that $TCPROF_<NAME> names, else the one that tcprof built, else the one on PATH."""
    variable = "TCPROF_" + "".join(c if c.isalnum() else "_" for c in name).upper()
    search = search_path(files.cache_root() / "bin")
    found = shutil.which(os.environ.get(variable) or name, path=search)
    return Path(found).absolute() if found else None


def require(name: str, purpose: str) -> Path:
    """The tool's path. `purpose` completes the sentence "... is needed to"."""
    path = find(name)
    if path is None:
        raise CannotMeasure(f"{name} is needed to {purpose}, and was not found", install_hint(name))
    return path


@contextmanager
def spawn(argv: Argv, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process group that does not outlive the block: SIGTERM first, so that it can tidy up."""
    try:
        process = subprocess.Popen([str(word) for word in argv], process_group=0, **options)
    except OSError as error:
        raise CannotMeasure(
            f"cannot start {argv[0]}: {error.strerror}", install_hint(Path(argv[0]).name)
        ) from error
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGTERM)
                    process.wait(_GRACE_S)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def run(
    argv: Argv,
    *,
    timeout: float,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Completed:
    """Run a command to its end. `env` adds to the environment. The caller judges the status."""
    pipe = subprocess.PIPE
    environment = {**os.environ, **(env or {})}
    with spawn(argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=environment) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as expired:
            raise CannotMeasure(
                f"{Path(argv[0]).name} did not finish within {timeout:g} s",
                "Try again when the machine is less busy.",
                detail=last_lines(expired.stderr or b""),
            ) from expired
    return Completed(tuple(str(word) for word in argv), process.returncode, stdout, stderr)
