"""An object's BTF: its types by id, which can be edited and written again.

The format is described in the kernel's Documentation/bpf/btf.rst.
"""

import enum
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from tcprof_bpf.bytecode.elf import Elf, add_string, string_at

POINTER_SIZE = 8

_HEADER = struct.Struct("<HBBIIIII")
_MAGIC = 0xEB9F
#: How deep typedefs and arrays may nest, as in the kernel.
_MAX_DEPTH = 32


class BtfKind(enum.IntEnum):
    VOID = 0
    INT = 1
    PTR = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FWD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNC = 12
    FUNC_PROTO = 13
    VAR = 14
    DATASEC = 15
    FLOAT = 16
    DECL_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19


_SIZED = {
    BtfKind.INT,
    BtfKind.STRUCT,
    BtfKind.UNION,
    BtfKind.ENUM,
    BtfKind.DATASEC,
    BtfKind.FLOAT,
    BtfKind.ENUM64,
}
_ALIASES = {BtfKind.TYPEDEF, BtfKind.VOLATILE, BtfKind.CONST, BtfKind.RESTRICT, BtfKind.TYPE_TAG, BtfKind.VAR}
#: The number of 32-bit words in each member.
_MEMBER_WORDS = {
    BtfKind.STRUCT: 3,
    BtfKind.UNION: 3,
    BtfKind.ENUM: 2,
    BtfKind.ENUM64: 3,
    BtfKind.FUNC_PROTO: 2,
    BtfKind.DATASEC: 3,
}


@dataclass(frozen=True, slots=True)
class Member:
    """A field of a struct or union, a value of an enum, a parameter, or a variable of a data section."""

    name: str
    type: int = 0
    bit_offset: int = 0
    #: The width of a bitfield, or of a data section's variable. Otherwise 0.
    bits: int = 0
    #: The value of an enum's member.
    value: int = 0


@dataclass(slots=True)
class Type:
    kind: BtfKind
    name: str = ""
    #: In bytes, where the kind states one. `Btf.size_of` knows every kind.
    size: int = 0
    #: The id of the type that this one points to, names, holds, returns or tags.
    type: int = 0
    members: tuple[Member, ...] = ()
    #: An array's length, and the id of the type of its index.
    count: int = 0
    index_type: int = 0
    #: An int's encoding, the linkage of a variable or function, or the component that a tag is on.
    detail: int = 0
    flag: bool = False

    @property
    def signed(self) -> bool:
        return bool(self.detail >> 24 & 1) if self.kind == BtfKind.INT else self.flag

    @property
    def character(self) -> bool:
        return self.kind == BtfKind.INT and bool(self.detail >> 24 & 2)

    @property
    def boolean(self) -> bool:
        return self.kind == BtfKind.INT and bool(self.detail >> 24 & 4)


class Btf:
    """An object's types, by id. Damaged data raises ValueError, LookupError or struct.error."""

    def __init__(self, data: bytes = b"") -> None:
        self.types = [Type(BtfKind.VOID)]
        #: Strings are only ever added, because .BTF.ext refers to them by offset.
        self.strings = bytearray(1)
        self._offsets = {"": 0}
        if not data:
            return
        magic, _, _, start, types, types_size, strings, strings_size = _HEADER.unpack_from(data)
        if magic != _MAGIC:
            raise ValueError("its .BTF section does not hold BTF")
        self.strings = bytearray(data[start + strings : start + strings + strings_size])
        words = struct.unpack_from(f"<{types_size // 4}I", data, start + types)
        at = 0
        while at < len(words):
            at = self._parse(words, at)

    def __getitem__(self, type_id: int) -> Type:
        return self.types[type_id]

    def of_kind(self, kind: BtfKind) -> Iterator[Type]:
        return (candidate for candidate in self.types if candidate.kind == kind)

    def find(self, kind: BtfKind, name: str) -> Type | None:
        return next((candidate for candidate in self.of_kind(kind) if candidate.name == name), None)

    def resolve(self, type_id: int) -> Type:
        """Find the type behind any variable, typedefs and qualifiers."""
        for _ in range(_MAX_DEPTH):
            if self[type_id].kind not in _ALIASES:
                return self[type_id]
            type_id = self[type_id].type
        raise ValueError("its BTF has a type that is defined by itself")

    def size_of(self, type_id: int) -> int:
        count = 1
        for _ in range(_MAX_DEPTH):
            resolved = self.resolve(type_id)
            if resolved.kind != BtfKind.ARRAY:
                return count * (POINTER_SIZE if resolved.kind == BtfKind.PTR else resolved.size)
            count, type_id = count * resolved.count, resolved.type
        raise ValueError("its BTF has an array that holds itself")

    def add(self, new: Type) -> int:
        self.types.append(new)
        return len(self.types) - 1

    def offset_of(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = add_string(self.strings, text)
        return self._offsets[text]

    def encode(self) -> bytes:
        words = [word & 0xFFFFFFFF for btf_type in self.types[1:] for word in self._words(btf_type)]
        size = 4 * len(words)
        header = _HEADER.pack(_MAGIC, 1, 0, _HEADER.size, 0, size, size, len(self.strings))
        return header + struct.pack(f"<{len(words)}I", *words) + self.strings

    def _text(self, offset: int) -> str:
        text = string_at(self.strings, offset)
        self._offsets.setdefault(text, offset)
        return text

    def _parse(self, words: tuple[int, ...], at: int) -> int:
        name, info, third = words[at : at + 3]
        at += 3
        # Before Linux 7.2, these had 5 and 16 bits, and the bits above each were zero.
        kind, length = BtfKind(info >> 24 & 0x7F), info & 0xFFFFFF
        new = Type(kind, self._text(name), flag=bool(info >> 31))
        new.size, new.type = (third, 0) if kind in _SIZED else (0, third)
        if kind in (BtfKind.INT, BtfKind.VAR, BtfKind.DECL_TAG):
            new.detail, at = words[at], at + 1
        elif kind == BtfKind.FUNC:
            new.detail = length
        elif kind == BtfKind.ARRAY:
            new.type, new.index_type, new.count = words[at : at + 3]
            at += 3
        elif step := _MEMBER_WORDS.get(kind):
            starts = range(at, at + step * length, step)
            new.members = tuple(self._member(new, words[n : n + step]) for n in starts)
            at += step * length
        self.types.append(new)
        return at

    def _member(self, owner: Type, row: tuple[int, ...]) -> Member:
        if owner.kind == BtfKind.DATASEC:
            name = self[row[0]].name if row[0] < len(self.types) else ""
            return Member(name, row[0], 8 * row[1], 8 * row[2])
        name = self._text(row[0])
        if owner.kind == BtfKind.FUNC_PROTO:
            return Member(name, row[1])
        if owner.kind in (BtfKind.ENUM, BtfKind.ENUM64):
            raw = struct.pack(f"<{len(row) - 1}I", *row[1:])
            return Member(name, value=int.from_bytes(raw, "little", signed=owner.flag))
        return Member(name, row[1], *((row[2] & 0xFFFFFF, row[2] >> 24) if owner.flag else (row[2], 0)))

    def _words(self, btf_type: Type) -> Iterator[int]:
        kind = btf_type.kind
        yield self.offset_of(btf_type.name)
        yield (
            btf_type.flag << 31
            | kind << 24
            | (btf_type.detail if kind == BtfKind.FUNC else len(btf_type.members))
        )
        yield btf_type.size if kind in _SIZED or kind == BtfKind.ARRAY else btf_type.type
        if kind in (BtfKind.INT, BtfKind.VAR, BtfKind.DECL_TAG):
            yield btf_type.detail
        elif kind == BtfKind.ARRAY:
            yield from (btf_type.type, btf_type.index_type, btf_type.count)
        for member in btf_type.members:
            if kind == BtfKind.DATASEC:
                yield from (member.type, member.bit_offset // 8, member.bits // 8)
                continue
            if kind in (BtfKind.ENUM, BtfKind.ENUM64):
                rest = (member.value, member.value >> 32)
            else:
                rest = (member.type, member.bits << 24 | member.bit_offset)
            yield from (self.offset_of(member.name), *rest)[: _MEMBER_WORDS[kind]]


def of_object(elf: Elf) -> Btf:
    """Read an object's types. Variables get their offsets, which clang leaves to the symbol table."""
    section = elf.section(".BTF")
    btf = Btf(bytes(section.data) if section else b"")
    offsets = {(s.section.name, s.name): 8 * s.value for s in elf.symbols if s.section}
    for data in btf.of_kind(BtfKind.DATASEC):
        named = ((btf[member.type].name, member) for member in data.members)
        data.members = tuple(
            Member(name, member.type, offsets.get((data.name, name), member.bit_offset), member.bits)
            for name, member in named
        )
    return btf
