"""Find a kernel's modules, and the order to load them in."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tcprof_core import compression, files
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch.image import KernelImage

FILE_NAME = re.compile(r"[\w-]{1,100}\.ko(\.(xz|gz|zst))?", re.ASCII)
_SIZE_LIMIT = 1024 * files.MIB


def module_name(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0].replace("-", "_")


class ModuleFile:
    """One module's ELF file, unpacked."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self._elf = ELFFile(io.BytesIO(code))
        self._info = self.section(".modinfo").decode(errors="replace").split("\0")

    def section(self, name: str) -> bytes:
        section = self._elf.get_section_by_name(name)
        return bytes(section.data()) if section else b""

    def functions(self, section_name: str) -> list[tuple[int, int, str]]:
        """List the offset, the size and the name of each function in a section."""
        index, table = self._elf.get_section_index(section_name), self._elf.get_section_by_name(".symtab")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        return [
            (symbol["st_value"], symbol["st_size"], symbol.name)
            for symbol in symbols
            if symbol["st_shndx"] == index and symbol["st_info"]["type"] == "STT_FUNC"
        ]

    def info(self, key: str) -> list[str]:
        """List the values of a key of .modinfo, such as "alias"."""
        return [line.partition("=")[2] for line in self._info if line.startswith(f"{key}=")]

    @property
    def dependencies(self) -> list[str]:
        return [module_name(name) for name in re.findall(r"[\w-]+", " ".join(self.info("depends")))]


def paths(image: KernelImage) -> dict[str, Path]:
    """Find the file of each of a kernel's modules, by the module's name."""
    listed = image.modules.rglob("*.ko*") if image.modules else ()
    return {module_name(path.name): path for path in listed if FILE_NAME.fullmatch(path.name)}


def built_in(image: KernelImage) -> set[str]:
    listed = (image.modules / "modules.builtin").read_text(errors="replace") if image.modules else ""
    return {module_name(line) for line in listed.split()}


def in_load_order(image: KernelImage, names: Iterable[str]) -> dict[str, bytes]:
    """Read these modules and all that they depend on, leaving out what is built in.

    A name that the kernel does not have is left out too: the job may be able to do without it.
    """
    wanted = [module_name(name) for name in names]
    if not wanted:
        return {}
    settled, available = built_in(image), paths(image)
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in settled or name not in available:
            return
        settled.add(name)
        module = read(available[name])
        for needed in module.dependencies:
            add(needed)
        # "softdep=pre: crc32c" names an algorithm, which crc32c_generic provides.
        before = [
            line[4:].partition("post:")[0] for line in module.info("softdep") if line.startswith("pre:")
        ]
        for soft in " ".join(before).split():
            for candidate in available.keys() & {module_name(soft), f"{module_name(soft)}_generic"}:
                add(candidate)
        ordered[name] = module.code

    for name in wanted:
        add(name)
    return ordered


def read(path: Path) -> ModuleFile:
    try:
        with path.open("rb") as stream, compression.unpacked(stream, "it") as reader:
            code = bytearray()
            while len(code) < _SIZE_LIMIT and (chunk := reader.read(files.MIB)):
                code += chunk
        return ModuleFile(bytes(code))
    except (OSError, ELFError, BadInput) as error:
        why = error.message if isinstance(error, BadInput) else error
        raise CannotMeasure(f"cannot read the module {path}: {why}", "Fetch or build it again.") from error
