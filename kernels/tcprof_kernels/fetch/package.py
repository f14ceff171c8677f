"""Take the kernel, its options and its modules out of Debian packages.

No path in a package is ever used. Each wanted file gets a plain name that is chosen here, and links
are passed over, so that nothing can be written outside the folder.
"""

import io
import re
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tcprof_core import compression, files
from tcprof_core.errors import BadInput
from tcprof_kernels import cancel
from tcprof_kernels.fetch import modules

_AR_MAGIC = b"!<arch>\n"
PACKED_LIMIT = 2048 * files.MIB
UNPACKED_LIMIT = 8192 * files.MIB
_MEMBER_LIMIT = 200_000
_PLACES = {
    "vmlinuz": re.compile(r"boot/vmlinuz-[^/]+|(usr/)?lib/modules/[^/]+/vmlinuz(\.unsigned)?"),
    "config": re.compile(r"boot/config-[^/]+|(usr/)?lib/modules/[^/]+/config"),
    "modules/modules.builtin": re.compile(r"(usr/)?lib/modules/[^/]+/modules\.builtin"),
}


def unpack(package: Path, folder: Path, name: str) -> None:
    """Add the package's vmlinuz, config and modules/ to `folder`. `name` is what errors call it."""
    (folder / "modules").mkdir(exist_ok=True)
    with _archive(package, name, "data.tar") as (archive, stream):
        total = 0
        for count, member in enumerate(archive):
            cancel.check()
            total += member.size
            if total > UNPACKED_LIMIT or count > _MEMBER_LIMIT:
                raise BadInput(
                    f"{name} unpacks to over {UNPACKED_LIMIT // files.MIB} MiB or {_MEMBER_LIMIT} files",
                    "Name the kernel's image package, without debug symbols.",
                )
            if (place := _place(member.name.removeprefix("./"))) and (content := _content(archive, member)):
                with (folder / place).open("wb") as target:
                    shutil.copyfileobj(content, target)
        # The checksum comes last, and tar takes a damaged header for the end of the archive.
        if stream.read(files.MIB).strip(b"\0"):
            raise _corrupt(name, "its data.tar has a damaged header")


def control(package: Path, name: str) -> dict[str, str]:
    """Read the fields of the package's control file."""
    with _archive(package, name, "control.tar") as (archive, _):
        for member in archive:
            if member.name.removeprefix("./") == "control" and (content := _content(archive, member)):
                return parse_fields(content.read(files.MIB).decode(errors="replace"))
    raise _corrupt(name, "it has no control file")


def parse_fields(stanza: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+): *(.*)$", stanza, re.MULTILINE))


def kernel_parts(fields: dict[str, str]) -> Sequence[str]:
    """List the packages that this one depends on and that hold parts of its kernel."""
    return re.findall(
        r"\blinux-(?:image|binary|modules|base)-[\w.+~-]*\d\.\d[\w.+~-]*", fields.get("Depends", "")
    )


def _place(path: str) -> str | None:
    for place, pattern in _PLACES.items():
        if pattern.fullmatch(path):
            return place
    base = path.rpartition("/")[2]
    is_module = path.startswith(("lib/modules/", "usr/lib/modules/")) and modules.FILE_NAME.fullmatch(base)
    return f"modules/{base}" if is_module else None


@contextmanager
def _archive(package: Path, name: str, part: str) -> Iterator[tuple[tarfile.TarFile, IO[bytes]]]:
    """Open the package's tar file named `part`, and yield it with the stream that it reads."""
    try:
        with (
            compression.unpacked(_ar_member(package, name, part), name) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive,
        ):
            yield archive, stream
    except tarfile.TarError as error:
        raise _corrupt(name, str(error)) from error


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    return archive.extractfile(member) if member.isreg() else None


# !<arch>
# debian-binary   1734347400  0     0     100644  4         `
def _ar_member(package: Path, name: str, prefix: str) -> IO[bytes]:
    if package.stat().st_size > PACKED_LIMIT:
        raise BadInput(f"{name} is over the limit of {PACKED_LIMIT // files.MIB} MiB", "Check the path.")
    with package.open("rb") as stream:
        if stream.read(len(_AR_MAGIC)) != _AR_MAGIC:
            raise _corrupt(name, "it is no ar archive")
        while header := stream.read(60):
            if not header.endswith(b"`\n") or not header[48:58].strip().isdigit():
                break
            member, size = header[:16].decode(errors="replace").rstrip(" /"), int(header[48:58])
            if stream.tell() + size > package.stat().st_size:
                raise _corrupt(name, f"it ends within {member}")
            if member.startswith(prefix):
                return io.BytesIO(stream.read(size))
            stream.seek(size + size % 2, io.SEEK_CUR)
    raise _corrupt(name, f"it has no {prefix}")


def _corrupt(name: str, reason: str) -> BadInput:
    return BadInput(
        f"{name} is cut off, corrupt or no Debian package: {reason}", "Download or build it again."
    )
