"""Gather this host's programs with all that they need to run on another kernel."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import InterpSegment

from tcprof_core import tools
from tcprof_core.errors import CannotMeasure

_SYSTEM_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/usr/lib")


@dataclass(frozen=True)
class Linkage:
    """What an ELF file asks of the dynamic loader. The fields are empty for a static program."""

    loader: str = ""
    needed: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()


@dataclass
class Bundle:
    #: Programs by the name they are run by. Links are followed, so iptables is its multi-call binary.
    programs: dict[str, Path] = field(default_factory=dict)
    #: Libraries by the name that the loader looks for.
    libraries: dict[str, Path] = field(default_factory=dict)
    #: Dynamic loaders and the interpreters of scripts, by the absolute path that programs know them by.
    interpreters: dict[str, Path] = field(default_factory=dict)
    #: iptables opens a plug-in for each match and target.
    xtables: list[Path] = field(default_factory=list)

    def add_tool(self, name: str) -> None:
        self.add_program(name, tools.require(name, "run this job"))

    def add_program(self, name: str, path: Path) -> None:
        self.programs[name] = path.resolve()
        self.add_needs_of(path)
        if "tables" in name and not self.xtables:
            folders = [path.parent / "xtables" for key, path in self.libraries.items() if "libxtables" in key]
            self.xtables = [plugin for folder in folders for plugin in sorted(folder.glob("*.so"))]
            for plugin in self.xtables:
                self.add_needs_of(plugin)

    def add_needs_of(self, path: Path) -> None:
        """Add what this file needs in order to run, which for a file of data is nothing."""
        interpreter = script_interpreter(path)
        if interpreter and interpreter[0] != "/bin/sh" and interpreter[0] not in self.interpreters:
            self.interpreters[interpreter[0]] = Path(interpreter[0])
            self.add_needs_of(Path(interpreter[0]))
            if Path(interpreter[0]).name == "env" and interpreter[-1] not in self.programs:
                self.add_tool(interpreter[-1])
        asked = linkage(path.resolve())
        if asked.loader:
            self.interpreters[asked.loader] = Path(asked.loader)
        for name in asked.needed:
            if name not in self.libraries:
                self.libraries[name] = _find_library(name, asked.folders, path)
                self.add_needs_of(self.libraries[name])


def gather(names: Iterable[str]) -> Bundle:
    bundle = Bundle()
    for name in names:
        bundle.add_tool(name)
    return bundle


def script_interpreter(path: Path) -> list[str]:
    """Return the words of a script's `#!` line, or none if the file is not a script."""
    with path.open("rb") as stream:
        first = stream.readline(256)
    return os.fsdecode(first[2:]).split() if first.startswith(b"#!") and os.access(path, os.X_OK) else []


@functools.cache
def linkage(path: Path) -> Linkage:
    loader = ""
    needed: list[str] = []
    folders: list[str] = []
    with path.open("rb") as stream:
        try:
            segments = list(ELFFile(stream).iter_segments())
        except ELFError:
            return Linkage()
        for segment in segments:
            if isinstance(segment, InterpSegment):
                loader = segment.get_interp_name()
            elif isinstance(segment, DynamicSegment):
                for tag in segment.iter_tags():
                    needed += [tag.needed] if hasattr(tag, "needed") else []
                    search = getattr(tag, "runpath", None) or getattr(tag, "rpath", "")
                    folders += search.replace("${ORIGIN}", "$ORIGIN").split(":") if search else []
    expanded = tuple(Path(folder.replace("$ORIGIN", str(path.parent))) for folder in folders)
    return Linkage(loader, tuple(needed), expanded)


def _configured_folders(configuration: Path = Path("/etc/ld.so.conf")) -> Iterator[str]:
    lines = configuration.read_text(errors="replace").splitlines() if configuration.is_file() else []
    for line in (line.partition("#")[0].strip() for line in lines):
        if line.startswith("include "):
            pattern = configuration.parent / line.split(None, 1)[1]
            for included in sorted(pattern.parent.glob(pattern.name)):
                yield from _configured_folders(included)
        elif line:
            yield line


def _find_library(name: str, first: Iterable[Path], user: Path) -> Path:
    rest = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_configured_folders(), *_SYSTEM_FOLDERS]
    for folder in (*first, *map(Path, filter(None, rest))):
        if (folder / name).is_file() and _is_64_bit(folder / name):
            return folder / name
    raise CannotMeasure(f"{user} needs {name}, which was not found", f"Check that {user} runs on this host.")


def _is_64_bit(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(5) == b"\x7fELF\x02"
