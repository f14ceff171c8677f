"""A map's entries, packed as the runner reads and writes them, and the compact file that holds them.

A packed entry is its length in four bytes, its key, and its value. A per-CPU map's entry may have several
values, end to end and with no padding: of N values, CPU I gets number I modulo N.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from tcprof_core.errors import BadInput

MAGIC = b"tcprof map\n\0"
VERSION = 1
#: The magic and the version, the sizes of a key and a value, and the numbers of values and of entries.
_HEADER = struct.Struct("<12sIIIIQ")
_LENGTH = struct.Struct("<I")
_AGAIN = "Copy it, or take the snapshot again."


@dataclass(frozen=True, eq=False)
class Entries(Sequence[tuple[bytes, bytes]]):
    """Keys and values, which take no more memory than their bytes do."""

    key_size: int
    length: int
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, pairs: Iterable[tuple[bytes, bytes]]) -> "Entries":
        if isinstance(pairs, Entries):
            return pairs
        packed, length, key = bytearray(), 0, b""
        for key, value in pairs:
            packed += _LENGTH.pack(len(key) + len(value)) + key + value
            length += 1
        return cls(len(key), length, bytes(packed))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        packed, end = self.packed, 0
        while end < len(packed):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(packed, end)[0]
            yield packed[start : start + self.key_size], packed[start + self.key_size : end]

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self.packed == Entries.of(other).packed

    def __hash__(self) -> int:
        return hash(self.packed)


def compact(entries: Entries, value_size: int) -> list[bytes]:
    """Make the pieces of a compact file. All the entries must have the same number of values."""
    size = len(entries.packed) // len(entries) - _LENGTH.size - entries.key_size if entries else value_size
    header = _HEADER.pack(MAGIC, VERSION, entries.key_size, value_size, size // value_size, len(entries))
    return [header, entries.packed]


def read_compact(stream: IO[bytes], name: object) -> tuple[Entries, int, int]:
    """Read a compact file. Return its entries, the size of one value, and the number of values in each."""
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise BadInput(f"{name} is cut off inside its header", _AGAIN)
    _, version, key_size, value_size, copies, length = _HEADER.unpack(header)
    if version > VERSION:
        raise BadInput(
            f"{name} is a map of version {version}, and this tcprof reads up to {VERSION}", "Upgrade tcprof."
        )
    size = key_size + copies * value_size
    packed, stride = stream.read(), _LENGTH.size + size
    if len(packed) != length * stride:
        raise BadInput(
            f"{name} is cut off or corrupt: its {length} entries take {length * stride} bytes, "
            f"and it has {len(packed)}",
            _AGAIN,
        )
    prefix = (size % (1 << 32)).to_bytes(_LENGTH.size, "little")
    if not copies or any(packed[place::stride].count(byte) != length for place, byte in enumerate(prefix)):
        raise BadInput(f"{name} is corrupt: its entries are not all of {size} bytes", _AGAIN)
    return Entries(key_size, length, packed), value_size, copies
