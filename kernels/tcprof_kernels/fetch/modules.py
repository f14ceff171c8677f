"""Find a kernel's modules, and the order to load them in."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from tcprof_core import compression, files
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch.image import KernelImage

FILE_NAME = re.compile(r"[\w-]{1,100}\.ko(\.(xz|gz|zst))?", re.ASCII)
_SIZE_LIMIT = 1024 * files.MIB


def module_name(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0].replace("-", "_")


def in_load_order(image: KernelImage, names: Iterable[str]) -> dict[str, bytes]:
    """Read these modules and all that they depend on, leaving out what is built in.

    A name that the kernel does not have is left out too: the job may be able to do without it.
    """
    wanted = [module_name(name) for name in names]
    if not wanted or image.modules is None:
        return {}
    listed = (image.modules / "modules.builtin").read_text(errors="replace")
    settled = {module_name(line) for line in listed.split()}
    paths = {module_name(p.name): p for p in image.modules.rglob("*.ko*") if FILE_NAME.fullmatch(p.name)}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in settled or name not in paths:
            return
        settled.add(name)
        code, info = _read(paths[name])
        for needed in re.findall(r"[\w-]+", " ".join(re.findall(r"^depends=(.*)", info, re.MULTILINE))):
            add(module_name(needed))
        # "softdep=pre: crc32c" names an algorithm, which crc32c_generic provides.
        for soft in " ".join(re.findall(r"^softdep=pre:(.*?)(?:post:.*)?$", info, re.MULTILINE)).split():
            for candidate in paths.keys() & {module_name(soft), f"{module_name(soft)}_generic"}:
                add(candidate)
        ordered[name] = code

    for name in wanted:
        add(name)
    return ordered


def _read(path: Path) -> tuple[bytes, str]:
    """Return a module's code, and its .modinfo with one "key=value" on each line."""
    try:
        with path.open("rb") as stream, compression.unpacked(stream, "it") as reader:
            code = bytearray()
            while len(code) < _SIZE_LIMIT and (chunk := reader.read(files.MIB)):
                code += chunk
        section = ELFFile(io.BytesIO(code)).get_section_by_name(".modinfo")
        info = section.data() if section else b""
    except (OSError, ELFError, BadInput) as error:
        why = error.message if isinstance(error, BadInput) else error
        raise CannotMeasure(f"cannot read the module {path}: {why}", "Fetch or build it again.") from error
    return bytes(code), info.decode(errors="replace").replace("\0", "\n")
