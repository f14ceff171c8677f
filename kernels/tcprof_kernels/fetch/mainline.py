"""Fetch Ubuntu's build of a mainline release."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tcprof_core import progress
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch import download, package

_SITE = "https://kernel.ubuntu.com/mainline"
_CHECKSUM = re.compile(
    r"^([\da-f]{64})[ \t]+\*?(?:\./)?(?:amd64/)?([\w.+~-]+)[ \t]*$", re.MULTILINE | re.ASCII
)
# This leaves out generic-lpae, generic-64k and linux-modules-extra.
_PACKAGE = re.compile(r"linux-(image|modules)-(?:unsigned-)?\d[\w.+~-]*-generic_[\w.+~-]+_amd64\.deb")


def fetch(tag: str, scratch: Path, folder: Path) -> dict[str, str]:
    """Unpack the kernel of a tag such as "v5.9", and return its provenance."""
    with progress.task(f"looking for {tag}"):
        url, packages = _locate(tag)
    for name, sha256 in packages.items():
        download.file(f"{url}/{name}", scratch / name, sha256)
        with progress.task(f"unpacking {name}"):
            try:
                package.unpack(scratch / name, folder, name)
            except BadInput as error:
                raise CannotMeasure(error.message, "Choose a neighbouring release.") from error
    name, sha256 = next(iter(packages.items()))
    if not (folder / "vmlinuz").exists():
        raise CannotMeasure(f"{name} holds no kernel image", "Choose a neighbouring release.")
    return {"package": name.split("_")[0], "version": name.split("_")[1], "package_sha256": sha256}


# # Checksums, check with the command below:
# 5d0f...(40 digits)  linux-modules-5.9.0-050900-generic_5.9.0-050900.202010112230_amd64.deb
# 9b1c...(64 digits)  linux-modules-5.9.0-050900-generic_5.9.0-050900.202010112230_amd64.deb
def parse_checksums(text: str) -> dict[str, str]:
    """Map the image package, and then the modules package, to their SHA-256. Give none without an image."""
    listed = {name: digest for digest, name in _CHECKSUM.findall(text) if _PACKAGE.fullmatch(name)}
    # A release that was rebuilt lists each build, and the names end in the time of building.
    image = max((name for name in listed if name.startswith("linux-image-")), default=None)
    if image is None:
        return {}
    modules = "linux-modules-" + image.removeprefix("linux-image-").removeprefix("unsigned-")
    return {name: listed[name] for name in (image, modules) if name in listed}


def _locate(tag: str) -> tuple[str, dict[str, str]]:
    site = (os.environ.get("TCPROF_MAINLINE_URL") or _SITE).rstrip("/")
    if not re.fullmatch(r"https?://[\w\[][!-~]*", site, re.ASCII):
        raise BadInput(f"TCPROF_MAINLINE_URL is {site!r}", "Set it to an http:// or https:// URL.")
    exists = False
    # Up to about 5.7, all architectures share the tag's folder.
    for url in (f"{site}/{tag}/amd64", f"{site}/{tag}"):
        with suppress(download.Missing):
            if packages := parse_checksums(download.text(f"{url}/CHECKSUMS")):
                return url, packages
            exists = True
    if exists:
        raise CannotMeasure(
            f"Ubuntu's build of {tag} lists no amd64 kernel with a SHA-256, as happens when a build fails",
            "Choose a neighbouring release.",
        )
    raise BadInput(f"{site} has no build of {tag}", "Check the tag, or choose a neighbouring release.")
