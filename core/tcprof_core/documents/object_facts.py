"""What a trace keeps of its objects: the types of maps and events, and the source lines that have code."""

from typing import Annotated, Literal

import msgspec

from tcprof_core.saved import Address, Hex

Size = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    """A C type, as far as it is needed to read a value. A pointer is a number, and a float is just bytes."""

    kind: Literal["bytes", "number", "bool", "text", "array", "struct", "union"]
    size: Size
    signed: bool = False
    #: Whether it is declared to be in network byte order, as a `__be32` is.
    network: bool = False
    #: An enum's names, each with its value.
    names: tuple[tuple[str, int], ...] = ()
    #: The members of a struct or union, or an array's first element.
    parts: tuple["LayoutPart", ...] = ()


class LayoutPart(msgspec.Struct, frozen=True, omit_defaults=True):
    #: Empty for an array's element, and for an anonymous struct or union.
    name: str
    layout: Layout
    bit_offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    #: The width of a bitfield, or 0.
    bits: Annotated[int, msgspec.Meta(ge=0, le=128)] = 0


class MapLayout(msgspec.Struct, frozen=True, omit_defaults=True):
    key: Layout
    value: Layout
    #: Whether a lookup matches the longest prefix, and not the whole key.
    by_prefix: bool = False
    #: Of a map of maps.
    inner: "MapLayout | None" = None


class NearMiss(msgspec.Struct, frozen=True):
    """A key that missed, and the same key with some members in the other byte order, which would hit."""

    map: str
    key: Hex
    swapped: Hex
    #: Empty if the key is one number.
    members: tuple[str, ...]


class CodeLine(msgspec.Struct, frozen=True, array_like=True):
    """A source line that the compiler made code of, or that calls an inlined function."""

    #: FILE:LINE, without the file's folder.
    place: str
    function: str
    #: An object does not hold the text of a line that only calls an inlined function, which is "NAME(...)".
    text: str
    #: A digest of the constants in its code, which change with a macro although the text does not.
    constants: int
    is_atomic: bool = False


class ObjectFacts(msgspec.Struct, kw_only=True, omit_defaults=True):
    maps: dict[str, MapLayout] = {}
    #: The type of the event that a call wrote, by the call's address.
    events: list[tuple[Address, Layout]] = []
    #: The kfuncs that return nothing, and those that return a pointer.
    void_kfuncs: list[str] = []
    pointer_kfuncs: list[str] = []
    near_misses: list[NearMiss] = []
    #: Of every program, loaded or not, in the order of the source.
    lines: list[CodeLine] = []
