"""Symbols that an object uses and does not define. libbpf refuses the whole object for one of them."""

import struct

from tcprof_bpf.bytecode import code
from tcprof_bpf.bytecode.btf import Btf, BtfKind, Type
from tcprof_bpf.bytecode.elf import LOCAL, Elf, ElfSymbol
from tcprof_bpf.bytecode.instructions import LOAD_64

#: libbpf finds what is declared in these sections in the kernel.
_OF_THE_KERNEL = (".kconfig", ".ksyms")
#: A call of a helper that no kernel has. The verifier rejects it, unless it proves that it is never reached.
_POISON = struct.pack("<BBhi", 0x85, 0, 0, 2_000_000_000)


def cut_undefined(elf: Elf, btf: Btf, notes: list[str]) -> None:
    """Make each use of an undefined symbol fail in the verifier, so that the other programs load."""
    resolved = {
        member.name
        for data in btf.of_kind(BtfKind.DATASEC)
        if data.name in _OF_THE_KERNEL
        for member in data.members
    }
    undefined = {symbol for symbol in elf.symbols if _is_undefined(symbol) and symbol.name not in resolved}
    if not undefined:
        return
    for section in code.code_sections(elf):
        for relocation in section.relocations:
            if relocation.symbol in undefined:
                count = 2 if section.data[relocation.offset] == LOAD_64 else 1
                section.data[relocation.offset : relocation.offset + count * len(_POISON)] = count * _POISON
    for section in elf.sections:
        section.relocations = [
            relocation for relocation in section.relocations if relocation.symbol not in undefined
        ]
    elf.symbols = [symbol for symbol in elf.symbols if symbol not in undefined]
    names = {symbol.name for symbol in undefined}
    _forget(btf, names)
    notes.append(
        f"The object uses {', '.join(sorted(names))} and has no definition. The kernel rejects a program "
        "that reaches such a use, as an invalid call. `bpftool gen object` links objects."
    )


def _is_undefined(symbol: ElfSymbol) -> bool:
    return bool(symbol.name) and symbol.binding != LOCAL and not symbol.section and not symbol.special_index


def _forget(btf: Btf, names: set[str]) -> None:
    """Remove these externs from the BTF, because the kernel refuses BTF that declares one."""
    gone = {
        n
        for n, btf_type in enumerate(btf.types)
        if btf_type.kind in (BtfKind.FUNC, BtfKind.VAR) and btf_type.name in names
    }
    for n, btf_type in enumerate(btf.types):
        if btf_type.kind == BtfKind.DATASEC:
            btf_type.members = tuple(member for member in btf_type.members if member.type not in gone)
        if n in gone or (btf_type.kind == BtfKind.DATASEC and not btf_type.members):
            btf.types[n] = Type(BtfKind.PTR)  # Removing a type would change the ids of the others.
