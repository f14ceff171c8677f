"""From `--global`, `--max-entries` and `--map` to the bytes that the runner applies."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from tcprof_bpf.bytecode import btf
from tcprof_bpf.bytecode.elf import Elf
from tcprof_bpf.entries import Entries
from tcprof_bpf.objects import names
from tcprof_bpf.objects.contents import map_dump, values
from tcprof_bpf.objects.preparing.declared import Declared, DeclaredMap
from tcprof_bpf.workload import Global, InnerMap, Object
from tcprof_core.errors import BadInput

_DATA_SECTION = re.compile(r"\.(data|rodata|bss)(\..*)?")
_INNER = re.compile(r"([^\[]+)\[(.+)\]")


@dataclass(frozen=True)
class _Variable:
    section: str
    offset: int
    type: int
    initial: bytes


@dataclass(frozen=True)
class Opened:
    """One object, under its own names (`declared`) and under those that it has in the workload (`object`)."""

    declared: Declared
    object: Object

    def own_name(self, name: str) -> str:
        return self.object.own_names.get(name, name)

    def shared_name(self, own: str) -> str:
        return next((name for name, original in self.object.own_names.items() if original == own), own)

    @cached_property
    def _elf(self) -> Elf:
        return Elf(self.declared.prepared)

    @cached_property
    def types(self) -> btf.Btf:
        return btf.of_object(self._elf)

    @cached_property
    def variables(self) -> dict[str, _Variable]:
        """The object's globals. One that BTF does not describe is taken as an unsigned number."""
        typed = {
            (data.name, member.name): member.type
            for data in self.types.of_kind(btf.BtfKind.DATASEC)
            for member in data.members
        }
        by_name = {}
        for symbol in self._elf.symbols:
            section = symbol.section
            named = symbol.name and not symbol.name.startswith(".")
            if section and _DATA_SECTION.fullmatch(section.name) and named and symbol.size:
                type_id = typed.get((section.name, symbol.name)) or values.unsigned(self.types, symbol.size)
                initial = bytes(section.data[symbol.value : symbol.value + symbol.size])
                by_name[symbol.name] = _Variable(
                    section.name, symbol.value, type_id, initial.ljust(symbol.size, b"\0")
                )
        return by_name


def owner(objects: Sequence[Opened]) -> str:
    """Name the objects together, for messages."""
    return " + ".join(str(opened.object.path) for opened in objects)


def globals_of(objects: Sequence[Opened], given: Mapping[str, str]) -> Iterator[Global]:
    """Encode the values of `--global`. A name sets the global in every object that has it."""
    if not given:
        return
    known = dict.fromkeys(name for opened in objects for name in opened.variables)
    changed: dict[tuple[int, str], bytearray] = {}
    for target, text in given.items():
        # A static variable of a function has a dot in its own name.
        fitting = [name for name in known if re.match(rf"{re.escape(name)}($|[.\[])", target)]
        name = max(fitting, key=len, default=re.split(r"[.\[]", target)[0])
        names.check_name("global", name, known, owner(objects))
        for number, opened in enumerate(objects):
            if variable := opened.variables.get(name):
                data = changed.setdefault((number, name), bytearray(variable.initial))
                values.VariablePart(opened.types, variable.type, name).follow(target[len(name) :]).assign(
                    data, text
                )
    for (number, name), data in changed.items():
        variable = objects[number].variables[name]
        yield Global(number, variable.section, variable.offset, bytes(data), name)


def _find_map(objects: Sequence[Opened], name: str, sizes: Mapping[str, int]) -> tuple[Opened, DeclaredMap]:
    """Find the object and the definition of the map NAME, or of the inner map OUTER[KEY]."""
    parts = _INNER.fullmatch(name)
    outer = parts[1] if parts else name
    known = {map_name: opened for opened in reversed(objects) for map_name in opened.object.maps}
    names.check_name("map", outer, known, owner(objects))
    declared = known[outer].declared.maps[known[outer].own_name(outer)]
    if parts:
        if declared.inner is None:
            raise BadInput(f"{outer} is a {declared.type}, and holds no maps", f"Name it as {outer} alone.")
        declared = declared.inner
    return known[outer], msgspec.structs.replace(declared, max_entries=sizes.get(name, declared.max_entries))


def usable_sizes(given: Mapping[str, str]) -> dict[str, int]:
    """Keep the valid sizes. `check_sizes` reports the rest, once it can say what the objects have."""
    numbers = {name: names.integer(text) or 0 for name, text in given.items()}
    return {name: size for name, size in numbers.items() if 0 < size < 1 << 32}


def check_sizes(objects: Sequence[Opened], given: Mapping[str, str]) -> None:
    usable = usable_sizes(given)
    for name, text in given.items():
        _, declared = _find_map(objects, name, {})
        if name not in usable:
            raise BadInput(
                f"{name} cannot have {text} entries",
                f"Give a number from 1 to {(1 << 32) - 1}. It has {declared.max_entries}.",
            )


def entries_of(
    objects: Sequence[Opened], given: Mapping[str, str], sizes: Mapping[str, int]
) -> dict[str, Entries]:
    """Read the files of `--map`."""
    entries = {}
    for name, file in given.items():
        holder, declared = _find_map(objects, name, sizes)
        # A shell leaves a ~ after NAME= as it is.
        entries[name] = map_dump.read(Path(os.path.expanduser(file)), name, declared, holder.types)  # noqa: PTH111
    return entries


def inner_maps_of(
    objects: Sequence[Opened], given: Iterable[str], sizes: Mapping[str, int]
) -> dict[str, InnerMap]:
    """Describe each inner map that `--map` fills or that `--max-entries` sizes."""
    inner_maps: dict[str, InnerMap] = {}
    taken: dict[tuple[str, bytes], str] = {}
    for name in dict.fromkeys([*given, *sizes]):
        if parts := _INNER.fullmatch(name):
            _, inner = _find_map(objects, name, sizes)
            key = _encode_key(objects, parts[1], parts[2].strip(), sizes)
            if (earlier := taken.setdefault((parts[1], key), name)) != name:
                raise BadInput(f"{earlier} and {name} are one inner map", "Write its key in one way.")
            inner_maps[name] = InnerMap(parts[1], key, inner.shape)
    return inner_maps


def _encode_key(objects: Sequence[Opened], outer: str, text: str, sizes: Mapping[str, int]) -> bytes:
    holder, declared = _find_map(objects, outer, sizes)
    key = bytearray(declared.key_size)
    key_type = declared.key_type or values.unsigned(holder.types, declared.key_size)
    values.VariablePart(holder.types, key_type, f"the key of {outer}").assign(key, text)
    if declared.type == "array_of_maps" and int.from_bytes(key, "little") >= declared.max_entries:
        raise BadInput(
            f"there is no {outer}[{text}]: {outer} has {declared.max_entries}",
            f"Keys count from 0. --max-entries {outer}=N sets their number.",
        )
    return bytes(key)
