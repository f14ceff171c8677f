"""The identity of an object's bytecode."""

import hashlib
from pathlib import Path

from tcprof_bpf.bytecode import code
from tcprof_bpf.bytecode.elf import Elf


def bytecode_sha256(path: Path) -> str:
    return digest(Elf(path.read_bytes()))


def digest(elf: Elf) -> str:
    """Hash the code sections, `.text` first.

    The kernel's own views do not serve: translated code holds map ids and structure offsets,
    and the hash behind a program's tag differs between releases.
    """
    ordered = sorted(code.code_sections(elf), key=lambda section: section.name != code.SUBPROGRAMS)
    return hashlib.sha256(b"".join(section.data for section in ordered)).hexdigest()
