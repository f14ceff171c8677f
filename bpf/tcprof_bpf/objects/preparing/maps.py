"""Map definitions, in BTF or in a legacy section, and their rewriting as BTF that libbpf accepts."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tcprof_bpf.bytecode import code
from tcprof_bpf.bytecode.btf import POINTER_SIZE, Btf, BtfKind, Member, Type
from tcprof_bpf.bytecode.elf import ALLOC, GLOBAL, LOCAL, OBJECT, WRITE, Elf, ElfSection, ElfSymbol

SECTION = ".maps"
HASH, PROG_ARRAY = 1, 3
ARRAYS = (2, 6)
#: The size of a map that leaves it to its loader, unless its values would then take more than the limit.
DEFAULT_ENTRIES, _DEFAULT_BYTES_LIMIT = 1024, 16 << 20

_OF_MAPS = (12, 13)
_RING_BUFFERS = (27, 31)
_RING_BYTES = 256 << 10
#: libbpf sizes a perf event array by the number of CPUs, and the kinds of local storage have no size.
_UNSIZED = (4, 19, 21, 24, 28, 29, 32)
#: An inner map that nothing describes. Its values are large so that the verifier allows any field.
_ANY_INNER = {"type": HASH, "key_size": 4, "value_size": 16 << 10, "max_entries": 1}
#: What all legacy layouts start with. Some end before the flags.
_LEGACY = ("type", "key_size", "value_size", "max_entries", "map_flags")
#: The rest of iproute2's struct bpf_elf_map. The kernel's samples have an inner map's index in place of `id`.
_LEGACY_TAIL = ("id", "pinning", "inner_id")
_NUMBERS = (*_LEGACY, "numa_node", "map_extra")
_NUMA_NODE_FLAG = 4
_DEEPEST_WRAPPER = 32


@dataclass(eq=False)
class Definition:
    #: The definition's numbers, by libbpf's names.
    numbers: dict[str, int]
    #: The members `key`, `value` and `values`, which are types.
    typed: dict[str, Member] = field(default_factory=dict)
    inner: "Definition | None" = None
    #: What the object says, or None if it has to be written again.
    original: Type | None = None
    legacy: bool = False

    def __getitem__(self, name: str) -> int:
        return self.numbers.get(name, 0)


def is_legacy(section: ElfSection) -> bool:
    return section.name == "maps" or section.name.startswith("maps/")


def read(elf: Elf, btf: Btf, notes: list[str]) -> dict[ElfSymbol, Definition]:
    """Read every map's definition. Legacy ones move to `.maps`, where `write` then describes them."""
    definitions: dict[ElfSymbol, Definition] = {}
    if section := elf.section(SECTION):
        code.name_references(elf, section)
        data = btf.find(BtfKind.DATASEC, SECTION)
        variables = {member.name: member.type for member in data.members} if data else {}
        for symbol in elf.symbols_in(section):
            if symbol.name in variables:
                definitions[symbol] = _from_btf(btf, btf.resolve(variables[symbol.name]))
    legacy: dict[ElfSymbol, Definition] = {}
    for section in [candidate for candidate in elf.sections if is_legacy(candidate)]:
        legacy |= _from_legacy(elf, btf, section)
        code.name_references(elf, section)
        elf.merge(section, elf.ensure(SECTION, WRITE | ALLOC))
    _link_inner(list(legacy.values()))
    if pinned := sum(bool(definition["pinning"]) for definition in definitions.values()):
        notes.append(f"No map is pinned or taken from a pin, though the object asks that for {pinned}.")
    return definitions | legacy


def _from_btf(btf: Btf, layout: Type, outer: bool = True) -> Definition:
    definition = Definition({}, original=layout)
    for member in layout.members:
        target = btf.resolve(member.type)
        if member.name in ("key", "value", "values"):
            definition.typed[member.name] = member
            if member.name != "values":
                definition.numbers[f"{member.name}_size"] = btf.size_of(target.type)
        elif target.kind == BtfKind.PTR:
            definition.numbers[member.name] = btf.resolve(target.type).count
        elif target.kind in (BtfKind.ENUM, BtfKind.ENUM64) and target.members:
            definition.numbers[member.name] = target.members[0].value
        if member.name not in (*_NUMBERS, *definition.typed):
            definition.original = None
    if values := definition.typed.get("values"):
        definition.numbers.setdefault("value_size", 4)
        if outer and definition["type"] in _OF_MAPS:
            pointer = btf.resolve(btf.resolve(values.type).type)
            definition.inner = _from_btf(btf, btf.resolve(pointer.type), outer=False)
    return definition


def _from_legacy(elf: Elf, btf: Btf, section: ElfSection) -> dict[ElfSymbol, Definition]:
    symbols = [s for s in elf.symbols_in(section) if s.kind == OBJECT or s.binding != LOCAL]
    ends = [*(symbol.value for symbol in symbols[1:]), len(section.data)]
    definitions = {}
    for symbol, end in zip(symbols, ends, strict=False):
        symbol.kind, symbol.size = OBJECT, symbol.size or end - symbol.value
        if symbol.size < 16:
            raise ValueError(f"the definition of map {symbol.name} has only {symbol.size} bytes")
        words = struct.unpack_from(f"<{symbol.size // 4}I", section.data, symbol.value)
        numbers = dict(zip((*_LEGACY, *_LEGACY_TAIL), words, strict=False))
        variable = btf.find(BtfKind.VAR, symbol.name)
        fields = dict(_fields(btf, variable.type)) if variable else {}
        # Past the first four words the layouts differ, so go by the fields' names where there are some.
        if named := {fields[index]: words[index] for index in range(4, len(words)) if index in fields}:
            flags = next((value for name, value in named.items() if "flags" in name), 0)
            numbers = {name: numbers[name] for name in _LEGACY[:4]} | {"map_flags": flags}
            numbers |= {name: named[name] for name in ("id", "inner_id", "inner_map_idx") if name in named}
        elif len(words) == 7:
            numbers["inner_map_idx"] = numbers["id"]
        numbers["map_flags"] = numbers.get("map_flags", 0) & ~_NUMA_NODE_FLAG
        definitions[symbol] = Definition(numbers, legacy=True)
    return definitions


def _fields(btf: Btf, type_id: int, start: int = 0, depth: int = 0) -> Iterator[tuple[int, str]]:
    """Yield the index and the name of each word of a struct that is a number, through any wrappers."""
    if depth > _DEEPEST_WRAPPER:
        raise ValueError("its BTF has a map definition that holds itself")
    for member in btf.resolve(type_id).members:
        kind, bit_offset = btf.resolve(member.type).kind, start + member.bit_offset
        if kind in (BtfKind.STRUCT, BtfKind.UNION):
            for index, name in _fields(btf, member.type, bit_offset, depth + 1):
                # A wrapper around one word, such as Rust's `Flags(u32)`, is named from outside.
                yield index, member.name if member.name and btf.size_of(member.type) == 4 else name
        elif kind in (BtfKind.INT, BtfKind.ENUM) and bit_offset % 32 == 0:
            yield bit_offset // 32, member.name


def _link_inner(legacy: list[Definition]) -> None:
    for outer in legacy:
        if outer["type"] not in _OF_MAPS:
            continue
        if outer["inner_id"]:
            named = [candidate for candidate in legacy if candidate["id"] == outer["inner_id"]]
        else:
            named = legacy[outer["inner_map_idx"] :][:1] if outer["inner_map_idx"] else []
        if named and named[0]["type"] not in _OF_MAPS:
            outer.inner = Definition(dict(named[0].numbers))


def give_sizes(
    definitions: dict[ElfSymbol, Definition], highest_key: dict[str, int], notes: list[str]
) -> None:
    """Complete the sizes that an object leaves to its loader. A key out of range makes a call indirect."""
    for symbol, definition in definitions.items():
        name = symbol.name
        if size := _give_size(definition, highest_key.get(name, 0) + 1):
            notes.append(f"{name} has no size in the object, and gets {size}. --max-entries sets another.")
        if definition["type"] not in _OF_MAPS:
            continue
        if definition.inner is None:
            definition.inner, definition.original = Definition(dict(_ANY_INNER)), None
            notes.append(
                f"{name} does not define its inner maps. They are taken for hash maps "
                f"with keys of {definition.inner['key_size']} bytes "
                f"and values of {definition.inner['value_size']}."
            )
        elif size := _give_size(definition.inner, 1):
            notes.append(f"The inner maps of {name} have no size in the object, and get {size}.")
        if definition.inner.original is None:
            definition.original = None


def _give_size(definition: Definition, least: int) -> int:
    if definition["max_entries"] or definition["type"] in _UNSIZED:
        return 0
    size = max(least, min(DEFAULT_ENTRIES, _DEFAULT_BYTES_LIMIT // max(1, definition["value_size"])))
    definition.numbers["max_entries"] = _RING_BYTES if definition["type"] in _RING_BUFFERS else size
    definition.original = None
    return definition["max_entries"]


def write(elf: Elf, btf: Btf, definitions: dict[ElfSymbol, Definition]) -> None:
    """Describe all the maps in the BTF of `.maps`, without pinning and other loaders' own fields."""
    section = elf.section(SECTION)
    if section is None or not definitions:
        return
    variables: dict[str, int] = {}
    for n, data in enumerate(btf.types):
        if data.kind == BtfKind.DATASEC and (data.name == SECTION or is_legacy(ElfSection(data.name))):
            variables |= {member.name: member.type for member in data.members}
            btf.types[n] = Type(BtfKind.PTR)  # Removing a type would change the ids of the others.
    integer = btf.add(Type(BtfKind.INT, "unsigned int", 4, detail=32))
    members = []
    for symbol, definition in sorted(definitions.items(), key=lambda item: item[0].value):
        symbol.binding = GLOBAL
        variable = variables.get(symbol.name) or btf.add(Type(BtfKind.VAR, symbol.name))
        btf[variable].detail = GLOBAL
        if definition.original is None:
            btf[variable].type = _describe(btf, definition, integer)
        members.append(Member(symbol.name, variable, 8 * symbol.value, 8 * symbol.size))
    btf.add(Type(BtfKind.DATASEC, SECTION, len(section.data), members=tuple(members)))


def _describe(btf: Btf, definition: Definition, integer: int) -> int:
    """Add a definition's struct. Its members overlap so that it fits, as only `values` needs its offset."""

    def array(element: int, count: int) -> int:
        return btf.add(Type(BtfKind.ARRAY, type=element, index_type=integer, count=count))

    def pointer(target: int) -> int:
        return btf.add(Type(BtfKind.PTR, type=target))

    members = [
        Member(name, pointer(array(integer, definition[name]))) for name in _NUMBERS if definition[name]
    ]
    members += [
        Member(name, definition.typed[name].type) for name in ("key", "value") if name in definition.typed
    ]
    values = definition.typed.get("values")
    if definition.inner:
        inner = array(pointer(_describe(btf, definition.inner, integer)), 0)
        values = replace(values or Member("values", bit_offset=8 * POINTER_SIZE), type=inner)
        members = [member for member in members if member.name != "value"]
    size = max(POINTER_SIZE, values.bit_offset // 8 if values else 0)
    return btf.add(Type(BtfKind.STRUCT, size=size, members=(*members, *([values] if values else []))))
