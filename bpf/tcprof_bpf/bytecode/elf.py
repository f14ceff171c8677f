"""A little-endian, 64-bit relocatable ELF file as objects that can be edited and written again.

pyelftools cannot write, and parses symbols and relocations too slowly for an object of megabytes.
"""

import struct
from dataclasses import dataclass, field

PROGBITS, SYMTAB, STRTAB, NOBITS, REL = 1, 2, 3, 8, 9
NOTYPE, OBJECT, FUNC, SECTION = range(4)
LOCAL, GLOBAL = 0, 1
WRITE, ALLOC, EXECUTE, _INFO_LINK = 1, 2, 4, 0x40

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QII")
_RESERVED_INDEX = 0xFF00


@dataclass(eq=False)
class ElfSymbol:
    name: str
    kind: int
    binding: int
    #: None if the symbol is undefined or absolute, which `special_index` then tells apart.
    section: "ElfSection | None"
    value: int = 0
    size: int = 0
    visibility: int = 0
    special_index: int = 0


@dataclass(eq=False, slots=True)
class Relocation:
    offset: int
    kind: int
    symbol: ElfSymbol


@dataclass(eq=False)
class ElfSection:
    name: str
    kind: int = PROGBITS
    flags: int = 0
    data: bytearray = field(default_factory=bytearray)
    alignment: int = 8
    entry_size: int = 0
    #: The size of a section such as .bss, which has no bytes in the file.
    reserved: int = 0
    relocations: list[Relocation] = field(default_factory=list)
    #: The section's index in the file that it was read from.
    index: int = 0


def string_at(table: bytes | bytearray, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="surrogateescape")


def add_string(table: bytearray, text: str) -> int:
    """Append text to a string table, and return its offset."""
    if not text:
        return 0
    offset = len(table)
    table += text.encode(errors="surrogateescape") + b"\0"
    return offset


class Elf:
    """An object's sections and symbols. A damaged file raises ValueError, LookupError or struct.error."""

    def __init__(self, data: bytes) -> None:
        self._header = _HEADER.unpack_from(data)
        start, count, names = self._header[6], self._header[12], self._header[13]
        headers = [_SECTION.unpack_from(data, start + n * _SECTION.size) for n in range(count)]
        if sum(header[5] for header in headers if header[1] != NOBITS) > len(data):
            raise ValueError("its sections are larger than the file")
        bodies = [b"" if h[1] == NOBITS else data[h[4] : h[4] + h[5]] for h in headers]
        if any(len(body) != h[5] for h, body in zip(headers, bodies, strict=True) if h[1] != NOBITS):
            raise ValueError("a section ends beyond the end of the file")
        by_index = {
            n: ElfSection(
                string_at(bodies[names], name), kind, flags, bytearray(bodies[n]), alignment, entry, index=n
            )
            for n, (name, kind, flags, *_, alignment, entry) in enumerate(headers)
            if kind in (PROGBITS, NOBITS)
        }
        self.sections = list(by_index.values())
        self.symbols: list[ElfSymbol] = []
        for n, (_, kind, _, _, _, size, link, *_) in enumerate(headers):
            if kind == NOBITS:
                by_index[n].reserved = size
            elif kind == SYMTAB:
                self.symbols = [_symbol(r, bodies[link], by_index) for r in _SYMBOL.iter_unpack(bodies[n])]
        for header, body in zip(headers, bodies, strict=True):
            if header[1] == REL and header[7] in by_index:
                by_index[header[7]].relocations += [
                    Relocation(offset, kind, self.symbols[symbol])
                    for offset, kind, symbol in _RELOCATION.iter_unpack(body)
                ]

    def section(self, name: str) -> ElfSection | None:
        return next((section for section in self.sections if section.name == name), None)

    def ensure(self, name: str, flags: int = 0) -> ElfSection:
        """Return the section of that name, and add it first if there is none."""
        section = self.section(name)
        if section is None:
            self.sections.append(section := ElfSection(name, flags=flags))
        return section

    def symbols_in(self, section: ElfSection) -> list[ElfSymbol]:
        """List the symbols that name something in a section, by address."""
        named = (s for s in self.symbols if s.section is section and s.name and s.kind != SECTION)
        return sorted(named, key=lambda symbol: symbol.value)

    def merge(self, source: ElfSection, target: ElfSection) -> int:
        """Move a section, with its symbols and relocations, to the end of another. Return its offset."""
        target.data += bytes(-len(target.data) % 8)
        shift = len(target.data)
        target.data += source.data
        target.relocations += [Relocation(r.offset + shift, r.kind, r.symbol) for r in source.relocations]
        for symbol in self.symbols:
            if symbol.section is source:
                symbol.section, symbol.value = target, symbol.value + shift
        self.sections.remove(source)
        return shift

    def encode(self) -> bytes:
        strings = bytearray(1)
        index = {section: n for n, section in enumerate(self.sections, 3)}
        symbols = sorted(self.symbols, key=lambda symbol: symbol.binding != LOCAL)
        number = {symbol: n for n, symbol in enumerate(symbols)}
        out, headers = bytearray(_HEADER.size), [bytes(_SECTION.size)]

        def put(name: int, section: ElfSection, link: int = 0, info: int = 0) -> bytes:
            out.extend(bytes(-len(out) % 8))
            place = (len(out), section.reserved or len(section.data), link, info)
            out.extend(section.data)
            return _SECTION.pack(
                name, section.kind, section.flags, 0, *place, section.alignment, section.entry_size
            )

        table = ElfSection(".symtab", SYMTAB, entry_size=_SYMBOL.size)
        for s in symbols:
            where = index[s.section] if s.section else s.special_index
            name = add_string(strings, s.name)
            table.data += _SYMBOL.pack(name, s.binding << 4 | s.kind, s.visibility, where, s.value, s.size)
        headers.append(
            put(add_string(strings, table.name), table, 1, sum(s.binding == LOCAL for s in symbols))
        )
        headers += [put(add_string(strings, section.name), section) for section in self.sections]
        for section in self.sections:
            if section.relocations:
                rows = (_RELOCATION.pack(r.offset, r.kind, number[r.symbol]) for r in section.relocations)
                body = ElfSection("", REL, _INFO_LINK, bytearray().join(rows), entry_size=_RELOCATION.size)
                headers.append(put(add_string(strings, f".rel{section.name}"), body, 2, index[section]))
        headers.insert(1, put(add_string(strings, ".strtab"), ElfSection("", STRTAB, 0, strings, 1)))
        out += bytes(-len(out) % 8)
        old = self._header
        _HEADER.pack_into(out, 0, *old[:6], len(out), *old[7:12], len(headers), 1)
        return bytes(out) + b"".join(headers)


def _symbol(row: tuple[int, ...], strings: bytes, sections: dict[int, ElfSection]) -> ElfSymbol:
    name, info, visibility, index, value, size = row
    special = index if index >= _RESERVED_INDEX else 0
    return ElfSymbol(
        string_at(strings, name), info & 15, info >> 4, sections.get(index), value, size, visibility, special
    )
