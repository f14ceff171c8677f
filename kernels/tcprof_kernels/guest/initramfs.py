"""Write a guest's file system as two cpio archives: a base that every job shares, and the job's own."""

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from tcprof_core import tools
from tcprof_core.errors import CannotMeasure
from tcprof_kernels import agent, bundle
from tcprof_kernels.machine import Needs

_WORK = "/job/work"
_FOLDERS = ("/proc", "/sys", "/tmp", "/run", "/var", f"{_WORK}/bin")


class Archive:
    """Writes the "newc" format of the kernel's Documentation/driver-api/early-userspace/buffer-format.rst."""

    def __init__(self, stream: IO[bytes], existing: Iterable[str] = ("/",)) -> None:
        """Start an archive, which will leave out the names that exist where it is unpacked."""
        self._stream = stream
        self.names = set(existing)

    def folder(self, name: str) -> None:
        self._add(name, stat.S_IFDIR | 0o755)

    def file(self, name: str, content: Path | bytes) -> None:
        data, mode = agent.load(content)
        self._add(name, stat.S_IFREG | mode, data)

    def link(self, name: str, target: str) -> None:
        self._add(name, stat.S_IFLNK | 0o777, target.encode())

    def device(self, name: str, major: int, minor: int) -> None:
        self._add(name, stat.S_IFCHR | 0o600, device=(major, minor))

    def finish(self) -> None:
        self._write("TRAILER!!!", 0, b"", (0, 0))
        self._stream.flush()

    def _add(self, name: str, mode: int, data: bytes = b"", device: tuple[int, int] = (0, 0)) -> None:
        """Add an entry and its parent folders, unless one of that name is already there."""
        if name not in self.names:
            self.folder(str(PurePosixPath(name).parent))
            self.names.add(name)
            self._write(name.lstrip("/"), mode, data, device)

    def _write(self, name: str, mode: int, data: bytes, device: tuple[int, int]) -> None:
        path = name.encode(errors="surrogateescape") + b"\0"
        fields = (len(self.names), mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(path), 0)
        for part in (b"070701" + b"".join(b"%08x" % value for value in fields) + path, data):
            self._stream.write(part)
            self._stream.write(bytes(-len(part) % 4))


def write(
    base: IO[bytes], job: IO[bytes], needs: Needs, modules: Mapping[str, bytes], sysctls: Mapping[str, str]
) -> None:
    """Write both archives. `modules` are in the order of loading, and `sysctls` by dotted name.

    A guest is saved with only `base` in it, so nothing of the user's may go there.
    """
    busybox = tools.require("busybox", "boot a guest")
    applets = tools.run([busybox, "--list"], timeout=30).check().text.split()
    if not {"cpio", "setsid"} <= set(applets):
        raise CannotMeasure(f"{busybox} is too small a build to run a guest", tools.install_hint("busybox"))
    archive = Archive(job, _write_base(base, busybox, applets) - {"/bin/sh"})
    archive.file("/etc/sysctls", "".join(f"{k.replace('.', '/')} {v}\n" for k, v in sysctls.items()).encode())
    for index, (name, code) in enumerate(modules.items()):
        archive.file(f"/modules/{index:03}-{name}.ko", code)

    gathered = bundle.gather(needs.tools)
    copies = {f"{_WORK}/{name}": content for name, content in needs.files.items()}
    for path in (path.absolute() for path in needs.paths):
        inside = [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
        copies |= {str(file): file for file in inside}
    for name, content in copies.items():
        archive.file(name, content)
        if isinstance(content, Path):
            gathered.add_needs_of(content)
    if gathered.programs.keys() & set(applets):
        # Debian's busybox shell prefers its applets to PATH, and its ip and tc cannot do what jobs need.
        archive.file("/bin/sh", Path("/bin/sh"))
        gathered.add_needs_of(Path("/bin/sh"))
    _add_programs(archive, gathered)
    archive.finish()


def append(base: IO[bytes], job: IO[bytes]) -> None:
    """Add the job's archive to the base. The kernel unpacks one after the other."""
    base.seek(0, os.SEEK_END)
    job.seek(0)
    shutil.copyfileobj(job, base)
    base.flush()


def _write_base(stream: IO[bytes], busybox: Path, applets: Iterable[str]) -> set[str]:
    """Write what a guest needs to boot and to answer requests, and return the names in it."""
    archive = Archive(stream)
    for folder in _FOLDERS:
        archive.folder(folder)
    archive.device("/dev/console", 5, 1)
    archive.link("/var/run", "/run")
    archive.file("/init", Path(__file__).with_name("init.sh"))
    archive.file("/etc/fstab", Path(__file__).with_name("fstab"))
    archive.file("/agent.sh", agent.SCRIPT)
    archive.file("/bin/busybox", busybox)
    for applet in applets:
        archive.link(f"/bin/{applet}", "busybox")
    gathered = bundle.Bundle()
    gathered.add_needs_of(busybox)
    _add_programs(archive, gathered)
    archive.finish()
    return archive.names


def _add_programs(archive: Archive, gathered: bundle.Bundle) -> None:
    for name, path in gathered.interpreters.items():
        archive.file(name, path)
    first_names: dict[Path, str] = {}
    for name, path in gathered.programs.items():
        if first_names.setdefault(path, name) == name:
            archive.file(f"{_WORK}/bin/{name}", path)
        else:
            archive.link(f"{_WORK}/bin/{name}", first_names[path])
    for plugin in gathered.xtables:
        archive.file(f"/xtables/{plugin.name}", plugin)
    # With no ld.so.cache, the loader looks only in its own folders, such as that of libc.
    folder = gathered.libraries.get("libc.so.6", Path("/lib/libc.so.6")).parent
    for name, path in gathered.libraries.items():
        archive.file(f"{folder}/{name}", path)
