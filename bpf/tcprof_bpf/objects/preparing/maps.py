"""Map definitions, in BTF or in a legacy section, and their rewriting as BTF that libbpf accepts."""

import struct
from dataclasses import dataclass, field, replace

from tcprof_bpf.bytecode import code
from tcprof_bpf.bytecode.btf import POINTER_SIZE, Btf, BtfKind, Member, Type
from tcprof_bpf.bytecode.elf import ALLOC, GLOBAL, LOCAL, OBJECT, WRITE, Elf, ElfSection, ElfSymbol

SECTION = ".maps"
HASH, PROG_ARRAY = 1, 3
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


@dataclass(eq=False)
class Definition:
    #: The numbers in it, by libbpf's names.
    numbers: dict[str, int]
    #: Its members `key`, `value` and `values`, which are types.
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
    """Every map. Legacy ones are moved to `.maps`, where `write` then describes them."""
    found: dict[ElfSymbol, Definition] = {}
    if section := elf.section(SECTION):
        code.name_references(elf, section)
        data = btf.find(BtfKind.DATASEC, SECTION)
        variables = {member.name: member.type for member in data.members} if data else {}
        for symbol in elf.symbols_in(section):
            if symbol.name in variables:
                found[symbol] = _from_btf(btf, btf.resolve(variables[symbol.name]))
    legacy: dict[ElfSymbol, Definition] = {}
    for section in [each for each in elf.sections if is_legacy(each)]:
        legacy |= _from_legacy(elf, btf, section)
        code.name_references(elf, section)
        elf.merge(section, elf.ensure(SECTION, WRITE | ALLOC))
    _link_inner(list(legacy.values()))
    if pinned := sum(bool(each["pinning"]) for each in found.values()):
        notes.append(f"No map is pinned or taken from a pin, though the object asks that for {pinned}.")
    return found | legacy


def _from_btf(btf: Btf, layout: Type, outer: bool = True) -> Definition:
    found = Definition({}, original=layout)
    for member in layout.members:
        target = btf.resolve(member.type)
        if member.name in ("key", "value", "values"):
            found.typed[member.name] = member
            if member.name != "values":
                found.numbers[f"{member.name}_size"] = btf.size_of(target.type)
        elif target.kind == BtfKind.PTR:
            found.numbers[member.name] = btf.resolve(target.type).count
        elif target.kind in (BtfKind.ENUM, BtfKind.ENUM64) and target.members:
            found.numbers[member.name] = target.members[0].value
        if member.name not in (*_NUMBERS, *found.typed):
            found.original = None
    if values := found.typed.get("values"):
        found.numbers.setdefault("value_size", 4)
        if outer and found["type"] in _OF_MAPS:
            pointer = btf.resolve(btf.resolve(values.type).type)
            found.inner = _from_btf(btf, btf.resolve(pointer.type), outer=False)
    return found


def _from_legacy(elf: Elf, btf: Btf, section: ElfSection) -> dict[ElfSymbol, Definition]:
    symbols = [s for s in elf.symbols_in(section) if s.kind == OBJECT or s.binding != LOCAL]
    ends = [*(symbol.value for symbol in symbols[1:]), len(section.data)]
    found = {}
    for symbol, end in zip(symbols, ends, strict=False):
        symbol.kind, symbol.size = OBJECT, symbol.size or end - symbol.value
        if symbol.size < 16:
            raise ValueError(f"the definition of map {symbol.name} has only {symbol.size} bytes")
        words = struct.unpack_from(f"<{symbol.size // 4}I", section.data, symbol.value)
        numbers = dict(zip((*_LEGACY, *_LEGACY_TAIL), words, strict=False))
        if variable := btf.find(BtfKind.VAR, symbol.name):
            # Past the first four words the layouts differ, so go by the members' names where there are some.
            named = {m.name: words[m.bit_offset // 32] for m in btf.resolve(variable.type).members[4:]}
            flags = next((value for name, value in named.items() if "flags" in name), 0)
            numbers = {name: numbers[name] for name in _LEGACY[:4]} | {"map_flags": flags}
            numbers |= {name: named[name] for name in ("id", "inner_id", "inner_map_idx") if name in named}
        elif len(words) == 7:
            numbers["inner_map_idx"] = numbers["id"]
        numbers["map_flags"] = numbers.get("map_flags", 0) & ~_NUMA_NODE_FLAG
        found[symbol] = Definition(numbers, legacy=True)
    return found


def _link_inner(legacy: list[Definition]) -> None:
    for outer in legacy:
        if outer["type"] not in _OF_MAPS:
            continue
        if outer["inner_id"]:
            named = [each for each in legacy if each["id"] == outer["inner_id"]]
        else:
            named = legacy[outer["inner_map_idx"] :][:1] if outer["inner_map_idx"] else []
        if named and named[0]["type"] not in _OF_MAPS:
            outer.inner = Definition(dict(named[0].numbers))


def give_sizes(found: dict[ElfSymbol, Definition], highest_key: dict[str, int], notes: list[str]) -> None:
    """Completes what the object leaves to its loader. A call with a key out of range would be indirect."""
    for symbol, each in found.items():
        name = symbol.name
        if size := _give_size(each, highest_key.get(name, 0) + 1):
            notes.append(f"{name} has no size in the object, and gets {size}. --max-entries sets another.")
        if each["type"] not in _OF_MAPS:
            continue
        if each.inner is None:
            each.inner, each.original = Definition(dict(_ANY_INNER)), None
            notes.append(
                f"{name} does not define its inner maps. They are taken for hash maps "
                f"with keys of {each.inner['key_size']} bytes and values of {each.inner['value_size']}."
            )
        elif size := _give_size(each.inner, 1):
            notes.append(f"The inner maps of {name} have no size in the object, and get {size}.")
        if each.inner.original is None:
            each.original = None


def _give_size(each: Definition, least: int) -> int:
    if each["max_entries"] or each["type"] in _UNSIZED:
        return 0
    size = max(least, min(DEFAULT_ENTRIES, _DEFAULT_BYTES_LIMIT // max(1, each["value_size"])))
    each.numbers["max_entries"] = _RING_BYTES if each["type"] in _RING_BUFFERS else size
    each.original = None
    return each["max_entries"]


def write(elf: Elf, btf: Btf, found: dict[ElfSymbol, Definition]) -> None:
    """Describes all the maps in the BTF of `.maps`, without pinning and other loaders' own fields."""
    section = elf.section(SECTION)
    if section is None or not found:
        return
    variables: dict[str, int] = {}
    for n, data in enumerate(btf.types):
        if data.kind == BtfKind.DATASEC and (data.name == SECTION or is_legacy(ElfSection(data.name))):
            variables |= {member.name: member.type for member in data.members}
            btf.types[n] = Type(BtfKind.PTR)  # Removing a type would change the ids of the others.
    integer = btf.add(Type(BtfKind.INT, "unsigned int", 4, detail=32))
    members = []
    for symbol, each in sorted(found.items(), key=lambda item: item[0].value):
        symbol.binding = GLOBAL
        variable = variables.get(symbol.name) or btf.add(Type(BtfKind.VAR, symbol.name))
        btf[variable].detail = GLOBAL
        if each.original is None:
            btf[variable].type = _describe(btf, each, integer)
        members.append(Member(symbol.name, variable, 8 * symbol.value, 8 * symbol.size))
    btf.add(Type(BtfKind.DATASEC, SECTION, len(section.data), members=tuple(members)))


def _describe(btf: Btf, each: Definition, integer: int) -> int:
    """Only the offset of `values` has a meaning. The rest overlap, so the definition fits where it was."""

    def array(element: int, count: int) -> int:
        return btf.add(Type(BtfKind.ARRAY, type=element, index_type=integer, count=count))

    def pointer(target: int) -> int:
        return btf.add(Type(BtfKind.PTR, type=target))

    members = [Member(name, pointer(array(integer, each[name]))) for name in _NUMBERS if each[name]]
    members += [Member(name, each.typed[name].type) for name in ("key", "value") if name in each.typed]
    values = each.typed.get("values")
    if each.inner:
        inner = array(pointer(_describe(btf, each.inner, integer)), 0)
        values = replace(values or Member("values", bit_offset=8 * POINTER_SIZE), type=inner)
        members = [member for member in members if member.name != "value"]
    size = max(POINTER_SIZE, values.bit_offset // 8 if values else 0)
    return btf.add(Type(BtfKind.STRUCT, size=size, members=(*members, *([values] if values else []))))
