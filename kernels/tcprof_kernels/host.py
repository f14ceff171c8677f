"""The kernel that tcprof itself runs on."""

import dataclasses
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tcprof_core import tools
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Files, Kernel, Machine, Needs

_PREFIX = "tcprof-job-"


class HostMachine(Machine):
    def __init__(self, folder: Path, tool_names: Sequence[str] = ()) -> None:
        self.folder = folder
        self._tool_names = tool_names

    def put(self, files: Files) -> None:
        for name, content in files.items():
            target = self.folder / name
            target.unlink(missing_ok=True)
            if isinstance(content, Path):
                # Link the file and do not copy it, because the temporary folder may be mounted noexec.
                target.symlink_to(content.absolute())
            else:
                target.write_bytes(content)

    def run(self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"") -> tools.Completed:
        # Scripts find the job's tools in the work folder's bin, as they would in a guest.
        env = {"PATH": tools.search_path(self.folder / "bin")}
        # On SIGTERM, perf ends the command that it samples too.
        tie = tools.dying_with_parent("TERM") if argv[0] in self._tool_names else []
        done = tools.run([*tie, *argv], timeout=timeout, stdin=stdin, cwd=self.folder, env=env)
        return dataclasses.replace(done, argv=tuple(argv))

    def get(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise CannotMeasure(f"the job left no readable {name}: {error.strerror}") from error


class Host(Kernel):
    is_host = True

    def __init__(self, label: str = "host") -> None:
        self.label = label

    @contextmanager
    def _start(self, needs: Needs) -> Iterator[HostMachine]:
        with _work_folder() as folder:
            machine = HostMachine(folder, needs.tools)
            (machine.folder / "bin").mkdir()
            machine.put({f"bin/{tool}": tools.require(tool, "run this job") for tool in needs.tools})
            machine.put(needs.files)
            yield machine


@contextmanager
def _work_folder() -> Iterator[Path]:
    """Make a temporary folder and lock it while in use, so that the next run can clear what SIGKILL left."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            # bin is made only once the lock is held.
            if path.lstat().st_uid == os.geteuid() and (path / "bin").is_dir():
                with _locked(path, fcntl.LOCK_NB):
                    shutil.rmtree(path)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, _locked(Path(name), 0):
        yield Path(name)


@contextmanager
def _locked(folder: Path, flags: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
