"""Renaming the sections of programs. Those that get one name become one, as libbpf finds them by name."""

import struct
from collections.abc import Mapping

from tcprof_bpf.objects import code
from tcprof_bpf.objects.btf import Btf
from tcprof_bpf.objects.elf import Elf, ElfSection, string_at

#: Where the offsets and sizes of the tables start in the header of .BTF.ext.
_TABLES = 8


def rename(elf: Elf, btf: Btf, names: Mapping[str, str]) -> None:
    homes: dict[str, ElfSection] = {}
    moves: dict[str, tuple[str, int]] = {}
    for section in code.code_sections(elf):
        old, new = section.name, names.get(section.name, section.name)
        home = homes.setdefault(new, section)
        moves.setdefault(old, (new, 0 if home is section else elf.merge(section, home)))
        home.name = new
    if extension := elf.section(".BTF.ext"):
        extension.data = _move_tables(bytes(extension.data), btf, moves)


def _move_tables(data: bytes, btf: Btf, moves: Mapping[str, tuple[str, int]]) -> bytearray:
    """.BTF.ext has tables of functions, lines and CO-RE relocations. Each row starts with a code offset."""
    [start] = struct.unpack_from("<I", data, 4)
    header, body = bytearray(data[:start]), bytearray()
    for place in range(_TABLES, start - 7, 8):
        offset, size = struct.unpack_from("<II", data, place)
        table = _move_table(data[start + offset : start + offset + size], btf, moves) if size else b""
        struct.pack_into("<II", header, place, len(body), len(table))
        body += table
    return header + body


def _move_table(table: bytes, btf: Btf, moves: Mapping[str, tuple[str, int]]) -> bytes:
    [row_size] = struct.unpack_from("<I", table)
    if row_size < 4:
        raise ValueError("its .BTF.ext section has empty rows")
    row = struct.Struct(f"<I{row_size - 4}s")
    rows: dict[str, list[tuple[int, bytes]]] = {}
    at = 4
    while at < len(table):
        name, count = struct.unpack_from("<II", table, at)
        old = string_at(btf.strings, name)
        new, shift = moves.get(old, (old, 0))
        chunk = table[at + 8 : at + 8 + count * row_size]
        rows.setdefault(new, []).extend((offset + shift, rest) for offset, rest in row.iter_unpack(chunk))
        at += 8 + count * row_size
    out = bytearray(table[:4])
    for new, listed in rows.items():
        out += struct.pack("<II", btf.offset_of(new), len(listed))
        out += b"".join(row.pack(*each) for each in sorted(listed, key=lambda each: each[0]))
    return bytes(out)
