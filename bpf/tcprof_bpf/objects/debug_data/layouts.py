"""The layouts of C types, from BTF for maps, and from DWARF for the local variables that BTF leaves out."""

import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tcprof_bpf.bytecode.btf import POINTER_SIZE, Btf, BtfKind
from tcprof_core.documents.object_facts import Layout, LayoutPart

_NETWORK = re.compile(r"_*be(16|32|64)")
_DWARF_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")
_DWARF_BOOLEAN, _DWARF_FLOAT, _DWARF_SIGNED = 2, 4, (5, 6)


def of_btf(btf: Btf, type_id: int) -> Layout:
    declared, resolved, size = btf[type_id], btf.resolve(type_id), btf.size_of(type_id)
    if declared is not resolved:
        return _aliased(of_btf(btf, declared.type), declared.name)
    match resolved.kind:
        case BtfKind.INT | BtfKind.PTR:
            return Layout("bool" if resolved.boolean else "number", size, resolved.signed)
        case BtfKind.ENUM | BtfKind.ENUM64:
            names = tuple((member.name, member.value) for member in resolved.members)
            return Layout("number", size, resolved.signed, names=names)
        case BtfKind.ARRAY if btf.resolve(resolved.type).name == "char":
            return Layout("text", size)
        case BtfKind.ARRAY:
            return _array(of_btf(btf, resolved.type), resolved.count)
        case BtfKind.STRUCT | BtfKind.UNION:
            parts = (LayoutPart(m.name, of_btf(btf, m.type), m.bit_offset, m.bits) for m in resolved.members)
            return Layout("struct" if resolved.kind == BtfKind.STRUCT else "union", size, parts=tuple(parts))
    return Layout("bytes", size)


def _aliased(layout: Layout, name: str) -> Layout:
    return replace(layout, network=True) if _NETWORK.fullmatch(name) else layout


def _array(element: Layout, count: int) -> Layout:
    return Layout("array", element.size * count, parts=(LayoutPart("", element),))


def structs_in(function: Any) -> Iterator[tuple[str, Layout]]:
    """Yield each variable of a function's DWARF entry that is a struct, or that points to one."""
    for entry in _origin(function).iter_children():
        if _tag(entry) == "lexical_block":
            yield from structs_in(entry)
        elif _tag(entry) in ("variable", "formal_parameter"):
            held = _unaliased(_type(entry))
            held = _unaliased(_type(held)) if _tag(held) == "pointer_type" else held
            if _tag(held) == "structure_type":
                yield _name(entry), _of_dwarf(held)


def _of_dwarf(entry: Any) -> Layout:
    tag, size = _tag(entry), _attribute(entry, "byte_size")
    if tag in _DWARF_ALIASES:
        return _aliased(_of_dwarf(_type(entry)), _name(entry))
    match tag:
        case "pointer_type":
            return Layout("number", POINTER_SIZE)
        case "base_type" if (encoding := _attribute(entry, "encoding")) != _DWARF_FLOAT:
            return Layout("bool" if encoding == _DWARF_BOOLEAN else "number", size, encoding in _DWARF_SIGNED)
        case "enumeration_type":
            names = tuple((_name(name), _attribute(name, "const_value")) for name in entry.iter_children())
            return Layout("number", size, names=names)
        case "array_type":
            *outer, last = (_attribute(extent, "count") for extent in entry.iter_children())
            is_text = _name(_unaliased(_type(entry))) == "char"
            layout = Layout("text", last) if is_text else _array(_of_dwarf(_type(entry)), last)
            for count in reversed(outer):
                layout = _array(layout, count)
            return layout
        case "structure_type" | "union_type":
            parts = tuple(_member(member) for member in entry.iter_children() if _tag(member) == "member")
            return Layout("struct" if tag == "structure_type" else "union", size, parts=parts)
    return Layout("bytes", size)


def _member(entry: Any) -> LayoutPart:
    bits = _attribute(entry, "bit_size")
    offset = 8 * _attribute(entry, "data_member_location") + _attribute(entry, "data_bit_offset")
    if "DW_AT_bit_offset" in entry.attributes:
        # This older form counts from the highest bit of the field's storage.
        offset += 8 * _attribute(entry, "byte_size") - _attribute(entry, "bit_offset") - bits
    return LayoutPart(_name(entry), _of_dwarf(_type(entry)), offset, bits)


def _origin(entry: Any) -> Any:
    has_origin = "DW_AT_abstract_origin" in entry.attributes
    return entry.get_DIE_from_attribute("DW_AT_abstract_origin") if has_origin else entry


def _type(entry: Any) -> Any:
    """Follow an entry to its type. None stands for void."""
    entry = _origin(entry)
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _unaliased(entry: Any) -> Any:
    return _unaliased(_type(entry)) if _tag(entry) in _DWARF_ALIASES else entry


def _tag(entry: Any) -> str:
    return str(entry.tag).removeprefix("DW_TAG_") if entry else ""


def _attribute(entry: Any, name: str) -> Any:
    attribute = entry and entry.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else 0


def _name(entry: Any) -> str:
    return os.fsdecode(_attribute(entry and _origin(entry), "name") or b"")
