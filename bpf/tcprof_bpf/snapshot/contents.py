"""A datapath's maps and globals, as the files and the options that give them to a guest."""

import errno
import itertools
import json
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tcprof_bpf import entries as packing
from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.entries import Entries
from tcprof_bpf.objects import names
from tcprof_bpf.objects.contents import map_dump, values
from tcprof_bpf.objects.contents.state import Opened
from tcprof_bpf.objects.preparing.declared import DeclaredMap
from tcprof_bpf.runner.replies import CopiedReply, LiveMapReply
from tcprof_bpf.runner.requests import CopyMap, RunnerRequest
from tcprof_bpf.snapshot import matching, survey
from tcprof_bpf.snapshot.datapath import Datapath
from tcprof_bpf.snapshot.folder import Draft
from tcprof_core.documents.snapshot import TakenMap
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.machine import Machine

#: Given a type, makes the function that turns its bytes into JSON that a person can read.
Speller = Callable[[Btf, int], Callable[[bytes], Any]]

#: A map that has more entries or bytes than this gets a compact file.
_JSON_ENTRIES, _JSON_BYTES = 1000, 64 << 10
#: A setup file has at most 1 MiB, and a global's byte may take eight there.
_GLOBAL_BYTES = 96 << 10
#: A guest needs nothing of these, since programs only write to them.
_EVENTS = ("ringbuf", "perf_event_array")
_WHY_NOT = {
    **dict.fromkeys(("queue", "stack", "user_ringbuf"), "reading it would take from it"),
    **dict.fromkeys(matching.OF_SOCKETS, "it holds sockets"),
}
#: bpf_ktime_get_ns(), bpf_jiffies64(), and the boot, coarse and TAI clocks.
_CLOCKS = {5, 118, 125, 160, 208}
_PROCESSOR_ID = 8
_DAY_NS = 86_400 * 10**9


@dataclass(frozen=True)
class _Source:
    """A loaded map, with its definition in an object."""

    opened: Opened
    declared: DeclaredMap
    live: LiveMapReply


@dataclass
class Contents:
    #: The values of `--max-entries` and `--global`.
    sizes: dict[str, int] = field(default_factory=dict)
    globals: dict[str, Any] = field(default_factory=dict)
    maps: list[TakenMap] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The maps in which a packet would find other entries on another CPU.
    by_cpu: list[str] = field(default_factory=list)


class Copier:
    """Finds the maps to copy. Once the runner has carried out its requests, `save` writes them."""

    def __init__(self, machine: Machine, datapath: Datapath, speller: Speller) -> None:
        self._machine, self._datapath, self._speller = machine, datapath, speller
        self._contents = Contents()
        self._with_times: list[str] = []
        self._sources = {
            name: _Source(opened, opened.declared.maps[opened.own_name(name)], live)
            for name, (opened, live) in datapath.maps.items()
        }
        self._sources |= self._inner_maps()

    def copy(self) -> list[RunnerRequest]:
        """Make the requests that copy the maps and the globals."""
        return survey.copy_requests([*self._datapath.sections.values(), *self._read()])

    def look_again(self) -> list[RunnerRequest]:
        """Make the requests that show which maps have changed since."""
        return [CopyMap(live.id) for live in self._read()]

    def _read(self) -> list[LiveMapReply]:
        return [source.live for source in self._sources.values() if source.live.type in map_dump.FILLABLE]

    def save(self, readings: Sequence[CopiedReply], now_ns: int, draft: Draft) -> Contents:
        """Write the copies. `now_ns` is the machine's monotonic clock."""
        copied = {reply.id: reply for reply in reversed(readings)}
        latest = {reply.id: reply for reply in readings}
        contents = self._contents
        for name, source in self._sources.items():
            live = source.live
            # libbpf sizes a perf event array by the CPUs. An inner map's size also makes it, if it is empty.
            if "[" in name or (live.max_entries != source.declared.max_entries and "perf" not in live.type):
                contents.sizes[name] = live.max_entries
            if live.type in ("prog_array", *map_dump.OF_MAPS):
                continue
            taken = TakenMap(name=name, type=live.type, max_entries=live.max_entries)
            if (first := copied.get(live.id)) and not first.errno:
                entries = self._for_guest(name, live, survey.fetch(self._machine, live, first))
                file = self._write(name, source, entries, draft) if entries else None
                taken = replace(
                    taken, entries=len(entries), file=file, changed=_change(first, latest[live.id])
                )
                if live.type.endswith("percpu_hash") and _differs_by_cpu(entries, live.value_size):
                    contents.by_cpu.append(name)
                if _holds_times(entries, now_ns):
                    self._with_times.append(name)
            elif first and first.errno == errno.ENOMEM:
                raise CannotMeasure(
                    f"a copy of the map {name} would take too much of this machine's free memory",
                    "The copies may take a third of it. Take the snapshot where more is free.",
                )
            elif live.type not in _EVENTS:
                why = _WHY_NOT.get(live.type, "the kernel gives no copy of it")
                self._warn(f"The {live.type} {name} will be empty, because {why}.")
            contents.maps.append(taken)
        self._take_globals(copied)
        contents.warnings += [*_changes(contents.maps), *self._clock()]
        return contents

    def _inner_maps(self) -> dict[str, _Source]:
        outer = {name: source for name, source in self._sources.items() if source.declared.inner}
        held = survey.held_ids(self._machine, [source.live for source in outer.values()])
        described = survey.describe_maps(self._machine, (id for ids in held.values() for id in ids.values()))
        named = {source.live.id: name for name, source in self._sources.items()}
        inner = {}
        for name, source in outer.items():
            if len(held[source.live.id]) > 1 and self._callers({_PROCESSOR_ID}, using=name):
                self._contents.by_cpu.append(name)
            template, spell = source.declared.inner, self._spelling(source.opened, source.declared.key_type)
            assert template
            for key, id in held[source.live.id].items():
                if not (live := described.get(id)):
                    continue
                if _shape(live) != _shape(template):
                    self._warn(f"The inner maps of {name} are left out, as the object defines others.")
                    continue
                if id in named:
                    self._warn(f"{name} holds {named[id]} itself, and will hold a copy of it.")
                word = spell(key) if source.declared.key_type else int.from_bytes(key, "little")
                # An option's name ends at the first =.
                text = json.dumps(word, separators=(",", ":")).replace("=", "\\u003d")
                inner[f"{name}[{text}]"] = _Source(source.opened, template, live)
        return inner

    def _warn(self, warning: str) -> None:
        if warning not in self._contents.warnings:
            self._contents.warnings.append(warning)

    def _for_guest(self, name: str, live: LiveMapReply, entries: Entries) -> Entries:
        """Drop what only the live machine has."""
        if live.type not in ("devmap", "devmap_hash", "cpumap"):
            return entries
        if any(any(value[4:]) for _, value in entries):
            self._warn(f"The programs that the entries of {name} run are left out.")
        kept = [(key, value) for key, value in entries if live.type != "cpumap" or not any(key)]
        if len(kept) < len(entries):
            self._warn(f"A guest has one CPU, so {name} keeps only CPU 0, and a redirect to another fails.")
        return Entries.of(kept)

    def _spelling(self, opened: Opened, type_id: int) -> Callable[[bytes], Any]:
        """Make a function that spells a value by its type, or as bytes if that would lose any."""
        typed = self._speller(opened.types, type_id) if type_id else None

        def spell(data: bytes) -> Any:
            if typed:
                with suppress(BadInput):
                    value, again = typed(data), bytearray(len(data))
                    values.VariablePart(opened.types, type_id, "").write(again, value)
                    if again == data:
                        return value
            return [f"0x{byte:02x}" for byte in data]

        return spell

    def _write(self, name: str, source: _Source, entries: Entries, draft: Draft) -> str:
        stem, size = "maps/" + re.sub(r"[^\w.]+", "-", name).strip("-.")[:100], source.live.value_size
        if len(entries) > _JSON_ENTRIES or len(entries.packed) > _JSON_BYTES:
            return draft.write(f"{stem}.entries", packing.compact(entries, size))
        spell_key = self._spelling(source.opened, source.declared.key_type)
        spell_value = self._spelling(source.opened, source.declared.value_type)
        lines = []
        for key, value in dict(entries).items():
            copies = [value[start : start + size] for start in range(0, len(value), size)]
            row = {"key": spell_key(key), "value": spell_value(copies[0])}
            if len(set(copies)) > 1:
                each_cpu = [{"cpu": cpu, "value": spell_value(copy)} for cpu, copy in enumerate(copies)]
                row = {"key": row["key"], "values": each_cpu}
            lines.append(json.dumps(row))
        return draft.write(f"{stem}.json", [("[\n" + ",\n".join(lines) + "\n]\n").encode()])

    def _take_globals(self, copied: Mapping[int, CopiedReply]) -> None:
        """Note each global that differs from its object's own value."""
        seen: dict[str, bytes] = {}
        room, left_out = _GLOBAL_BYTES, []
        for (number, section), live in self._datapath.sections.items():
            opened = self._datapath.objects[number]
            stored = survey.fetch(self._machine, live, copied[live.id])
            data = next((value for _, value in stored), bytes(live.value_size))
            for name, variable in opened.variables.items():
                if variable.section != section:
                    continue
                value = data[variable.offset : variable.offset + len(variable.initial)]
                if seen.setdefault(name, value) != value:
                    self._warn(f"The global {name} differs between the objects, and will be the same in all.")
                if value == variable.initial or name in self._contents.globals:
                    continue
                if copied[live.id].errno or len(value) != len(variable.initial) or len(value) > room:
                    left_out.append(name)
                else:
                    room -= len(value)
                    self._contents.globals[name] = self._spell_global(opened, name, value)
        if left_out:
            self._warn(f"Globals that are too large to take, or unreadable: {names.listed(left_out)}.")

    def _spell_global(self, opened: Opened, name: str, data: bytes) -> Any:
        """Spell a value so that it replaces all of the object's own, whose other members would stay."""
        variable = opened.variables[name]
        value, again = self._spelling(opened, variable.type)(data), bytearray(variable.initial)
        with suppress(BadInput):
            text = value if isinstance(value, str) else json.dumps(value)
            values.VariablePart(opened.types, variable.type, name).assign(again, text.strip())
            if text and again == data:
                return value
        return self._spelling(opened, 0)(data)

    def _callers(self, helpers: set[int], *, using: str = "") -> list[str]:
        """Name the programs that call one of these helpers, and if one is named, use that map."""
        return [
            name
            for name, matched in self._datapath.programs.items()
            if helpers.intersection(matched.candidate.opened.declared.use_kernel.get(matched.name, ()))
            and (not using or using in map(matched.candidate.opened.shared_name, matched.maps))
        ]

    def _clock(self) -> Iterator[str]:
        if readers := self._callers(_CLOCKS):
            where = names.listed(self._with_times, 8)
            yield (
                f"The clock is read by {names.listed(readers, 8)}, and a guest's starts at zero. Stored times"
                f"{f', as in {where},' if where else ''} will lie in the future, "
                "so a packet that tests a timeout may take another path."
            )


def _shape(one: LiveMapReply | DeclaredMap) -> tuple[str, int, int]:
    return one.type, one.key_size, one.value_size


def _differs_by_cpu(entries: Entries, size: int) -> bool:
    """Whether one of the first entries is all zeros on the first CPU, as when another CPU added it."""
    return any(any(value) and not any(value[:size]) for _, value in itertools.islice(entries, 256))


def _holds_times(entries: Entries, now_ns: int) -> bool:
    """Whether some of the first values have a 64-bit member that is close to the monotonic clock."""
    return any(
        abs(number - now_ns) < min(now_ns // 2, _DAY_NS)
        for _, value in itertools.islice(entries, 256)
        for (number,) in struct.iter_unpack("<Q", value[: min(len(value), 1024) // 8 * 8])
    )


def _change(first: CopiedReply, last: CopiedReply) -> str:
    if first.key_sum != last.key_sum:
        return "entries"
    return "values" if first.value_sum != last.value_sum else ""


def _changes(maps: list[TakenMap]) -> Iterator[str]:
    phrases = {"entries": "entries came or went in", "values": "values changed in"}
    parts = [
        f"{phrase} {names.listed(changed, 8)}"
        for kind, phrase in phrases.items()
        if (changed := [taken.name for taken in maps if taken.changed == kind])
    ]
    if parts:
        yield f"While the snapshot was taken, {', and '.join(parts)}."
