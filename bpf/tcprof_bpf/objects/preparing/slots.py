"""The slots that an object asks its loader to fill, by each convention in use."""

import re
from collections.abc import Iterator

from tcprof_bpf.bytecode.btf import POINTER_SIZE, Btf, BtfKind
from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.bytecode.elf import ElfSymbol
from tcprof_bpf.objects.preparing import maps
from tcprof_core.documents.recording import Slot

_NUMBER = r"(0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})"
#: __attribute__((btf_decl_tag("tail:jumps/7")))
_TAG = re.compile(rf"tail:(\w+)/{_NUMBER}")
#: SEC("2/7"), as iproute2 reads it: slot 7 of the map whose id is 2.
_BY_ID = re.compile(rf"{_NUMBER}/{_NUMBER}")
#: SEC("socket/7"), as the loader of the kernel's samples read it: slot 7 of the only, legacy, prog array.
_BY_TYPE = re.compile(r"[a-z_]+/([0-9]{1,10})")

Arrays = dict[ElfSymbol, maps.Definition]


def find(
    btf: Btf, definitions: Arrays, programs: list[DeclaredFunction], notes: list[str]
) -> tuple[Slot, ...]:
    """List the object's slots. On a conflict, `.values` wins over a tag, and a tag over a section."""
    arrays = {
        symbol: definition
        for symbol, definition in definitions.items()
        if definition["type"] == maps.PROG_ARRAY
    }
    sizes = {symbol.name: definition["max_entries"] for symbol, definition in arrays.items()}
    slots: dict[str, Slot] = {}
    for slot in (*_values(arrays, programs), *_tags(btf, programs), *_sections(arrays, programs, notes)):
        if slot.map not in sizes:
            reason = "the object has no such prog array"
        elif slot.index >= (sizes[slot.map] or 1 << 32):
            reason = f"{slot.map} has {sizes[slot.map]} slots"
        elif slots.setdefault(slot.place, slot) != slot:
            reason = f"{slots[slot.place].program} is there"
        else:
            continue
        notes.append(f"{slot.program} is not put in {slot.place}, as the object asks, because {reason}.")
    return tuple(slots.values())


def _values(arrays: Arrays, programs: list[DeclaredFunction]) -> Iterator[Slot]:
    by_address = {(program.symbol.section, program.symbol.value): program.symbol for program in programs}
    for symbol, array in arrays.items():
        if symbol.section is None or "values" not in array.typed:
            continue
        start = symbol.value + array.typed["values"].bit_offset // 8
        for relocation in symbol.section.relocations:
            if start <= relocation.offset < symbol.value + symbol.size:
                # The address of a static program is that of its section, plus what the slot holds.
                held = slice(relocation.offset, relocation.offset + POINTER_SIZE)
                offset = relocation.symbol.value + int.from_bytes(symbol.section.data[held], "little")
                relocation.symbol = by_address.get((relocation.symbol.section, offset), relocation.symbol)
                symbol.section.data[held] = bytes(POINTER_SIZE)
                yield Slot(symbol.name, (relocation.offset - start) // POINTER_SIZE, relocation.symbol.name)


def _tags(btf: Btf, programs: list[DeclaredFunction]) -> Iterator[Slot]:
    names = {program.name for program in programs}
    for tag in btf.of_kind(BtfKind.DECL_TAG):
        tagged = btf[tag.type]
        if (parts := _TAG.fullmatch(tag.name)) and tagged.kind == BtfKind.FUNC and tagged.name in names:
            yield Slot(parts[1], _number(parts[2]), tagged.name)


def _sections(arrays: Arrays, programs: list[DeclaredFunction], notes: list[str]) -> Iterator[Slot]:
    for program in programs:
        if parts := _BY_ID.fullmatch(program.section):
            named = [
                s.name
                for s, definition in arrays.items()
                if definition.numbers.get("id") == _number(parts[1])
            ]
            if len(named) == 1:
                yield Slot(named[0], _number(parts[2]), program.name)
            else:
                notes.append(
                    f"{program.name} is in section {program.section}, but {len(named) or 'no'} prog arrays "
                    f"have the id {parts[1]}. Place it with --slot."
                )
        elif (parts := _BY_TYPE.fullmatch(program.section)) and len(arrays) == 1:
            [(symbol, array)] = arrays.items()
            if array.legacy:
                yield Slot(symbol.name, int(parts[1]), program.name)


def _number(word: str) -> int:
    return int(word, 16 if "x" in word.lower() else 10)
