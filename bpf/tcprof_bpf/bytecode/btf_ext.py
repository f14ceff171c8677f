""".BTF.ext: tables of functions, lines and CO-RE relocations. Each row starts with a code offset."""

import itertools
import struct
from collections.abc import Iterator, Mapping
from functools import cache

from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.bytecode.elf import Elf, string_at
from tcprof_core.documents.recording import SourceLine

#: Where the offsets and sizes of the tables start in the header of .BTF.ext.
_TABLES = 8


def _rows(table: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield each row's section name (as an offset in BTF's strings), its code offset, and the rest."""
    [row_size] = struct.unpack_from("<I", table)
    if row_size < 4:
        raise ValueError("its .BTF.ext section has empty rows")
    row, at = struct.Struct(f"<I{row_size - 4}s"), 4
    while at < len(table):
        name, count = struct.unpack_from("<II", table, at)
        start, at = at + 8, at + 8 + count * row_size
        yield from ((name, offset, rest) for offset, rest in row.iter_unpack(table[start:at]))


def source_lines(elf: Elf) -> dict[str, list[tuple[int, SourceLine]]]:
    """List each source line with its first instruction, by the name of their section."""
    btf, ext = elf.section(".BTF"), elf.section(".BTF.ext")
    if not (btf and ext):
        return {}
    strings = btf.data[sum(struct.unpack_from("<4xI8xI", btf.data)) :]

    @cache
    def text(offset: int) -> str:
        return strings[offset : strings.index(0, offset)].decode(errors="replace").strip()

    header, start, size = struct.unpack_from("<4xI8xII", ext.data)
    by_section: dict[str, list[tuple[int, SourceLine]]] = {}
    for section, offset, rest in _rows(bytes(ext.data[header + start :][:size])) if size else ():
        file, line, place = struct.unpack_from("<III", rest)
        by_section.setdefault(text(section), []).append(
            (offset // 8, SourceLine(text(file), place >> 10, text(line)))
        )
    return by_section


def _core_rows(elf: Elf) -> list[tuple[int, int, bytes]]:
    ext = elf.section(".BTF.ext")
    # An older header ends before the offset and the size of this table.
    if not ext or (header := struct.unpack_from("<I", ext.data, 4)[0]) < _TABLES + 3 * 8:
        return []
    start, size = struct.unpack_from("<II", ext.data, _TABLES + 2 * 8)
    return list(_rows(bytes(ext.data[header + start :][:size]))) if size else []


def relocated_types(elf: Elf) -> set[int]:
    """List the ids of the types that CO-RE relocations look for in the kernel."""
    return {struct.unpack_from("<I", rest)[0] for _, _, rest in _core_rows(elf)}


def relocated_instructions(elf: Elf, btf: Btf) -> dict[str, list[int]]:
    """List the instructions that CO-RE relocations change, by the name of their section."""
    by_section: dict[str, list[int]] = {}
    for section, offset, _ in _core_rows(elf):
        by_section.setdefault(string_at(btf.strings, section), []).append(offset // 8)
    return by_section


def move_tables(data: bytes, btf: Btf, moves: Mapping[str, tuple[str, int]]) -> bytearray:
    """Rewrite the tables for moved code. `moves` gives a section's new name, and its offset there."""
    [start] = struct.unpack_from("<I", data, 4)
    header, body = bytearray(data[:start]), bytearray()
    for place in range(_TABLES, start - 7, 8):
        offset, size = struct.unpack_from("<II", data, place)
        table = _move_table(data[start + offset : start + offset + size], btf, moves) if size else b""
        struct.pack_into("<II", header, place, len(body), len(table))
        body += table
    return header + body


def _move_table(table: bytes, btf: Btf, moves: Mapping[str, tuple[str, int]]) -> bytes:
    rows: dict[str, list[tuple[int, bytes]]] = {}
    for name, listed in itertools.groupby(_rows(table), key=lambda row: row[0]):
        old = string_at(btf.strings, name)
        new, shift = moves.get(old, (old, 0))
        rows.setdefault(new, []).extend((offset + shift, rest) for _, offset, rest in listed)
    out = bytearray(table[:4])
    for new, moved in rows.items():
        out += struct.pack("<II", btf.offset_of(new), len(moved))
        out += b"".join(struct.pack("<I", at) + rest for at, rest in sorted(moved, key=lambda row: row[0]))
    return bytes(out)
