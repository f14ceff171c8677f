"""Where a bootable kernel comes from. Nothing is fetched or unpacked until its image is asked for.

The fetchers are slow to import and a cached kernel needs none, so each is imported where it is used.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from tcprof_core import files, progress
from tcprof_core.errors import BadInput
from tcprof_kernels.fetch import image, store, tree
from tcprof_kernels.fetch.image import KernelImage

_FILE_LIMIT = 4096 * files.MIB


class ImageSource(ABC):
    @abstractmethod
    def path(self) -> Path:
        """Return where the bzImage is, or will be once it is fetched."""

    @abstractmethod
    def image(self) -> KernelImage: ...


class Local(ImageSource):
    def __init__(self, kernel: KernelImage) -> None:
        self._kernel = kernel

    def path(self) -> Path:
        return self._kernel.path

    def image(self) -> KernelImage:
        kernel = self._kernel
        known = {"config_sha256": image.file_sha256(kernel.config)} if kernel.config else {}
        if build := image.build_tree_of(kernel.path):
            known |= tree.provenance(build, kernel.path)
        return replace(kernel, provenance=known)


class Stored(ImageSource):
    """A kernel that lives in the cache under `name`."""

    name: str

    @abstractmethod
    def fill(self, scratch: Path, folder: Path) -> dict[str, str]:
        """Unpack the kernel into `folder`, and return its provenance. See `store.Fill`."""

    def path(self) -> Path:
        return store.folder_of(self.name) / "vmlinuz"

    def image(self) -> KernelImage:
        return store.obtain(self.name, self.fill)


class Debian(Stored):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([a-z][a-z-]{1,40})(?:/v?(\d+\.\d+(?:\.\d+)?))?", text.lower(), re.ASCII)
        if not match:
            raise BadInput(
                f"debian:{text} names no suite", "Write it as debian:bookworm, or debian:bookworm/6.12."
            )
        self._suite, self._series = match[1], match[2] or ""
        self.name = f"debian:{self._suite}/{self._series}".rstrip("/")

    def fill(self, scratch: Path, folder: Path) -> dict[str, str]:
        from tcprof_kernels.fetch import debian

        return debian.fetch(self._suite, self._series, scratch, folder)


class Mainline(Stored):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"v?(\d{1,3}\.\d{1,3})(?:\.0|(\.\d{1,4}))?(-rc\d{1,2})?", text.lower(), re.ASCII)
        if not match:
            raise BadInput(
                f"mainline:{text} names no release", "Write it as mainline:v5.9, v5.10.7 or v6.12-rc3."
            )
        self._tag = "v" + "".join(part or "" for part in match.groups())
        self.name = f"mainline:{self._tag}"

    def fill(self, scratch: Path, folder: Path) -> dict[str, str]:
        from tcprof_kernels.fetch import mainline

        return mainline.fetch(self._tag, scratch, folder)


class PackageFile(Stored):
    """A .deb, with any packages beside it that hold the rest of its kernel."""

    def __init__(self, path: Path) -> None:
        from tcprof_kernels.fetch import package

        self._path = path
        self._fields = package.control(path, str(path))
        architecture = self._fields.get("Architecture", "amd64")
        if architecture != "amd64":
            raise BadInput(f"{path} is a package for {architecture}", "Name a kernel's package for amd64.")
        version = self._fields.get("Version", "").rpartition(":")[2]
        beside = (path.parent / f"{part}_{version}_amd64.deb" for part in package.kernel_parts(self._fields))
        self._parts = [path, *(part for part in beside if part.is_file())]
        self._digest = image.file_sha256(path)
        others = "".join(f"+{image.file_sha256(part)[:4]}" for part in self._parts[1:])
        self.name = f"deb:{self._digest[:12]}{others}"

    def fill(self, scratch: Path, folder: Path) -> dict[str, str]:
        from tcprof_kernels.fetch import package

        for part in self._parts:
            with progress.task(f"unpacking {part.name}"):
                package.unpack(part, folder, str(part))
        if not (folder / "vmlinuz").exists():
            raise BadInput(
                f"{self._path} holds no kernel image", "Name the linux-image package that has the vmlinuz."
            )
        return {
            "package": self._fields.get("Package", ""),
            "version": self._fields.get("Version", ""),
            "package_sha256": self._digest,
        }


def find(name: str) -> ImageSource | None:
    """Find the source that a KERNEL names, given without settings. A file is judged by its contents."""
    scheme, colon, rest = name.partition(":")
    if colon and scheme.lower() in ("debian", "mainline"):
        return Debian(rest) if scheme.lower() == "debian" else Mainline(rest)
    path = Path(name)
    if path.is_dir():
        return Local(image.from_tree(path)) if image.is_tree(path) else None
    head = files.head(path, image.HEAD_SIZE)
    if head.startswith(b"!<arch>\n"):
        return PackageFile(files.on_disk(path, limit=_FILE_LIMIT))
    return Local(image.from_file(files.on_disk(path, limit=_FILE_LIMIT))) if image.is_image(head) else None
