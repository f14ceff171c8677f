"""Finding and running outside programs, always with an argument list and a deadline."""

import os
import platform
import re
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
from tcprof_core.packages import install_hint as install_hint

Argv = Sequence[str | Path]

#: Ubuntu and Debian 11 put a script in place of these. It runs the build for the running kernel, and fails
#: if that is not installed, though any build will do.
_PER_KERNEL = {
    "perf": ("lib/linux-tools/*/perf", "bin/perf_[0-9]*"),
    "bpftool": ("lib/linux-tools/*/bpftool",),
}
#: RHEL and its rebuilds have only this QEMU, which emulates too.
_OFF_THE_PATH = {"qemu-system-x86_64": "libexec/qemu-kvm"}
_USR = Path("/usr")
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
        """Return this result if the command succeeded, and raise CannotMeasure if not."""
        if self.status != 0:
            raise CannotMeasure(
                f"{Path(self.argv[0]).name} failed with status {self.status}",
                remedy,
                detail=last_lines(self.stderr or self.stdout),
            )
        return self


def search_path(*first: Path) -> str:
    """Return PATH, with the sbin folders that an ordinary user's leaves out."""
    return os.pathsep.join([*map(str, first), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def find(name: str) -> Path | None:
    """Find the tool that $TCPROF_<NAME> names, else the one that tcprof built, else the one on PATH."""
    variable = "TCPROF_" + "".join(c if c.isalnum() else "_" for c in name).upper()
    search = search_path(files.cache_root() / "bin")
    named = os.environ.get(variable)
    path = shutil.which(named or name, path=search)
    if not named and name in _PER_KERNEL and (not path or _is_system_script(Path(path))):
        path = _per_kernel_build(name) or path
    if not named and not path and name in _OFF_THE_PATH:
        path = shutil.which(_USR / _OFF_THE_PATH[name])
    return Path(path).absolute() if path else None


def _is_system_script(path: Path) -> bool:
    return path.parent.resolve().parent == _USR and files.head(path, 2) == b"#!"


def _per_kernel_build(name: str) -> str | None:
    """Return the tool's build for the running kernel, or else its newest build."""

    def rank(build: Path) -> tuple[bool, list[int]]:
        return build.parent.name == platform.release(), [*map(int, re.findall(r"\d+", str(build)))]

    builds = [build for pattern in _PER_KERNEL[name] for build in _USR.glob(pattern) if build.exists()]
    return str(max(builds, key=rank)) if builds else None


def require(name: str, purpose: str) -> Path:
    """Return the tool's path, or raise. `purpose` completes the sentence "... is needed to"."""
    path = find(name)
    if path is None:
        raise CannotMeasure(f"{name} is needed to {purpose}, and was not found", install_hint(name))
    return path


def dying_with_parent(signal_name: str) -> list[str | Path]:
    """Return a command prefix that has the command signalled when the thread that started it ends."""
    return [require("setpriv", "make its tools end with tcprof"), "--pdeathsig", signal_name]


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
