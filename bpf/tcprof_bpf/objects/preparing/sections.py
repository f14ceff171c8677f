"""Renaming the sections of programs. Those that get one name become one, as libbpf finds them by name."""

from collections.abc import Mapping

from tcprof_bpf.bytecode import btf_ext, code
from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.bytecode.elf import Elf, ElfSection


def rename(elf: Elf, btf: Btf, names: Mapping[str, str]) -> None:
    homes: dict[str, ElfSection] = {}
    moves: dict[str, tuple[str, int]] = {}
    for section in code.code_sections(elf):
        old, new = section.name, names.get(section.name, section.name)
        home = homes.setdefault(new, section)
        moves.setdefault(old, (new, 0 if home is section else elf.merge(section, home)))
        home.name = new
    if extension := elf.section(".BTF.ext"):
        extension.data = btf_ext.move_tables(bytes(extension.data), btf, moves)
