"""A bootable kernel on disk. Fetched, unpacked and locally built ones all meet in `KernelImage`."""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tcprof_core.errors import BadInput

#: Enough of a file to tell what it is.
HEAD_SIZE = 0x260
_REMEDY = "Name an x86-64 bzImage or vmlinuz, a kernel's .deb, or a built source tree."
_OTHER_MAGIC = {(0x38, b"ARM\x64"): "arm64", (0x38, b"RSC\x05"): "RISC-V", (0x24, b"\x18\x28\x6f\x01"): "Arm"}


@dataclass(frozen=True)
class KernelImage:
    path: Path
    release: str
    #: The kernel's build options, where they are at hand.
    config: Path | None = None
    #: A folder with modules.builtin in it and the modules below it, where there is one.
    modules: Path | None = None
    provenance: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def sha256(self) -> str:
        return file_sha256(self.path)

    @property
    def load_address(self) -> int:
        """The physical address that the kernel was linked for."""
        with self.path.open("rb") as stream:
            return int.from_bytes(stream.read(HEAD_SIZE)[0x258:], "little")


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_image(head: bytes) -> bool:
    """Tell from a file's first bytes whether it is a kernel, even one that cannot boot here."""
    is_stub = len(head) < HEAD_SIZE and head.startswith(b"MZ") and b"\0" in head
    return head[0x202:0x206] == b"HdrS" or is_stub or bool(_unbootable_kind(head))


def _unbootable_kind(head: bytes) -> str:
    if head.startswith(b"\x1f\x8b"):
        # The vmlinuz of most other architectures is a gzip of the image.
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_SIZE)
    for (offset, magic), architecture in _OTHER_MAGIC.items():
        if head[offset : offset + len(magic)] == magic:
            return f"a kernel for {architecture}"
    if head[:2] == b"MZ" and head[4:8] == b"zimg":
        return "an EFI zboot kernel, which is not for x86"
    # An executable whose entry point is where x86-64 kernels are loaded.
    if head[:4] == b"\x7fELF" and head[16:18] == b"\2\0" and head[27:32] == b"\1\0\0\0\0":
        return "an uncompressed vmlinux (its tree has arch/x86/boot/bzImage)"
    return ""


def read_release(path: Path, name: str) -> str:
    """Check a bzImage by its header (Documentation/arch/x86/boot.rst), and return its release."""
    try:
        with path.open("rb") as stream:
            setup = stream.read(0x10000)
        size = path.stat().st_size
    except OSError as error:
        raise BadInput(
            f"cannot read {name}: {error.strerror}", "Copy it to where you can read it."
        ) from error
    if kind := _unbootable_kind(setup):
        raise BadInput(f"{name} is {kind}", _REMEDY)
    if len(setup) < HEAD_SIZE or setup[0x202:0x206] != b"HdrS":
        raise BadInput(f"{name} is cut off, or is no bzImage", _REMEDY)
    sectors, _, paragraphs = struct.unpack_from("<BHI", setup, 0x1F1)
    # The size is rounded up to 16 bytes.
    if size <= (whole := 512 * (sectors + 1) + 16 * paragraphs) - 16:
        raise BadInput(f"{name} is cut off: it has {size} of {whole} bytes", "Copy or build it again.")
    if not setup[0x236] & 1:
        raise BadInput(f"{name} is a 32-bit kernel", _REMEDY)
    version = 0x200 + int.from_bytes(setup[0x20E:0x210], "little")
    return setup[version : version + 65].partition(b"\0")[0].partition(b" ")[0].decode(errors="replace")


def build_tree_of(image: Path) -> Path | None:
    in_tree = image.match("arch/x86*/boot/bzImage") and (image.parents[3] / ".config").is_file()
    return image.parents[3] if in_tree else None


def from_file(path: Path) -> KernelImage:
    """Open a bzImage, and find the options and modules of its build tree or of its installation."""
    path = path.absolute()
    release = read_release(path, str(path))
    if build := build_tree_of(path):
        config, folders = build / ".config", [build]
    else:
        config = path.with_name(f"config-{release.replace('/', '_')}")
        above = path.parent.parent
        folders = [path.parent, above / "lib/modules" / release, above / "usr/lib/modules" / release]
    modules = next((folder for folder in folders if (folder / "modules.builtin").is_file()), None)
    return KernelImage(path, release, config if config.is_file() else None, modules)


def is_tree(folder: Path) -> bool:
    return (folder / "arch/x86").is_dir() or (folder / "Kbuild").is_file()


def from_tree(folder: Path) -> KernelImage:
    path = folder / "arch/x86/boot/bzImage"
    if not path.is_file():
        raise BadInput(
            f"{folder} is a kernel tree with no arch/x86/boot/bzImage",
            "Run `make bzImage` there. If you built with O=, name that folder.",
        )
    return from_file(path)
