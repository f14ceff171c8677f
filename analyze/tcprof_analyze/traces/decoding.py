"""From bytes to a value of their type, in the form that a map file takes."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tcprof_analyze.traces.memory import Known, whole
from tcprof_core.documents.object_facts import Layout, LayoutPart

#: A `__be32` of such a name is shown as an IPv4 address, and four of them as an IPv6 address.
_ADDRESS = re.compile(r"addr|ip|src|dst|dest|source|gateway|hop|^$", re.IGNORECASE)


class Field(NamedTuple):
    """A member that has no members itself."""

    #: Such as "source.ports[1]". Empty for a value that is one number.
    name: str
    layout: Layout
    bit_offset: int
    bits: int

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.bit_offset


def as_bytes(data: Known) -> list[str | None] | None:
    """Spell bytes as bpftool does, up to the last that is known."""
    return _trimmed([None if byte is None else f"0x{byte:02x}" for byte in data])


def decode(layout: Layout, data: Known) -> Any:
    """Decode a value. Members that are not known are left out, and None is a value of which nothing is.

    A value with something in its padding is given as bytes, since no member could put it there.
    """
    value = LayoutPart("", layout)
    if len(data) != layout.size or (whole(data) and _number(data) & ~_covered(value, data)):
        return as_bytes(data)
    return _decode(value, data, "")


def fields(layout: Layout, data: Known) -> Iterator[Field]:
    """Yield the fields of a value. Of a union, those of the member that `decode` shows."""
    return _fields(LayoutPart("", layout), data, "")


def _fields(part: LayoutPart, data: Known, name: str) -> Iterator[Field]:
    if not part.layout.parts:
        yield Field(name, part.layout, part.bit_offset, _width(part))
    for index, inner in enumerate(_parts(part, data)):
        step = f"[{index}]" if part.layout.kind == "array" else f".{inner.name}" if inner.name else ""
        yield from _fields(inner, data, (name + step).removeprefix("."))


def _width(part: LayoutPart) -> int:
    return part.bits or 8 * part.layout.size


def _held(part: LayoutPart, data: Known) -> Known:
    return data[part.bit_offset // 8 : (part.bit_offset + _width(part) + 7) // 8]


def _number(data: Known) -> int:
    return int.from_bytes(bytes(byte or 0 for byte in data), "little")


def _covered(part: LayoutPart, data: Known) -> int:
    mask = 0
    for field in _fields(part, data, ""):
        mask |= field.mask
    return mask


def _parts(part: LayoutPart, data: Known) -> list[LayoutPart]:
    """Place the parts within the whole value. Of a union, take the smallest that holds all that is set."""
    layout, end = part.layout, min(part.bit_offset + _width(part), 8 * len(data))
    if layout.kind == "array":
        element = layout.parts[0].layout if layout.parts else Layout("bytes", 0)
        starts = range(part.bit_offset, end, 8 * element.size) if element.size else ()
        return [LayoutPart("", element, start) for start in starts]
    moved = (LayoutPart(p.name, p.layout, part.bit_offset + p.bit_offset, p.bits) for p in layout.parts)
    placed = [inner for inner in moved if inner.bit_offset + _width(inner) <= end]
    if layout.kind != "union" or not placed:
        return placed
    own = _number(_held(part, data)) << part.bit_offset
    return [min(placed, key=lambda inner: ((own & ~_covered(inner, data)).bit_count(), _width(inner)))]


def _decode(part: LayoutPart, data: Known, name: str) -> Any:
    layout, held = part.layout, _held(part, data)
    exact = whole(held)
    if all(byte is None for byte in held):
        return None
    if exact and not part.bits and _is_address(layout) and _ADDRESS.search(name):
        return str(ipaddress.ip_address(exact))
    match layout.kind:
        case "struct" | "union":
            members: dict[str, Any] = {}
            for inner in _parts(part, data):
                value = _decode(inner, data, inner.name or name)
                if inner.name and value is not None:
                    members[inner.name] = value
                elif isinstance(value, dict):
                    members |= value
            return members or None
        case "array":
            return _trimmed([_decode(inner, data, name) for inner in _parts(part, data)])
        case "text" if exact and re.fullmatch(rb"[ -~]*\0*", exact):
            return exact.rstrip(b"\0").decode()
        case "number" | "bool" if exact:
            return _scalar(layout, _number(exact) >> part.bit_offset % 8, _width(part))
    return as_bytes(held)


def _is_address(layout: Layout) -> bool:
    if layout.kind == "array" and layout.parts and layout.size == 16:
        layout = layout.parts[0].layout
    return layout.network and layout.size == 4


def _scalar(layout: Layout, number: int, bits: int) -> Any:
    number %= 1 << bits
    if layout.kind == "bool":
        return bool(number) if number < 2 else as_bytes([number % 256])
    if named := [name for name, value in layout.names if value % (1 << bits) == number]:
        return named[0]
    if bits > 64:
        return hex(number)
    return number - (number >> bits - 1 << bits) if layout.signed else number


def _trimmed(values: list[Any]) -> list[Any] | None:
    while values and values[-1] is None:
        values.pop()
    return values or None
