"""The programs and the maps that a loaded entry program can get to, under the objects' names for them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tcprof_bpf.objects import compose, names
from tcprof_bpf.objects.contents import state
from tcprof_bpf.objects.contents.state import Opened
from tcprof_bpf.runner.replies import LiveMapReply
from tcprof_bpf.snapshot import matching, survey
from tcprof_bpf.snapshot.matching import Candidate, Matched
from tcprof_bpf.snapshot.survey import Hooked
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine


@dataclass
class Datapath:
    entry: Hooked
    objects: Sequence[Opened]
    #: By their names in a workload. The entry is the first program.
    programs: dict[str, Matched] = field(default_factory=dict)
    maps: dict[str, tuple[Opened, LiveMapReply]] = field(default_factory=dict)
    #: The maps that hold the globals, by the index of their object and the name of their section.
    sections: dict[tuple[int, str], LiveMapReply] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    #: What a snapshot will lack, each as a sentence.
    missing: list[str] = field(default_factory=list)


def find(machine: Machine, offered: Sequence[Hooked], paths: Sequence[Path]) -> Datapath:
    """Find the datapath of the one program, among those that the user may mean, that the objects hold."""

    @functools.cache
    def read(program_type: str) -> list[Candidate]:
        # The loaded program's type serves for the sections whose names tell none.
        return [*map(Candidate, compose.open_objects(paths, [program_type], {}))]

    entry, matched = _choose_entry(offered, read)
    return _follow(machine, entry, matched, read(entry.type))


def _choose_entry(
    offered: Sequence[Hooked], read: Callable[[str], list[Candidate]]
) -> tuple[Hooked, Matched]:
    fitting = [(one, matched) for one in offered if (matched := matching.match(one.program, read(one.type)))]
    # Packets enter a program before any extension that replaces one of its functions.
    held_ids = {one.program.id for one, _ in fitting}
    fitting = [(one, matched) for one, matched in fitting if not (one.behind and one.behind.id in held_ids)]
    if len(fitting) > 1:
        listed = ", ".join(
            f"{one.program} at {one.attachments[0].hook}" for one, _ in fitting if one.attachments
        )
        raise BadInput(
            f"{len(fitting)} loaded programs could be meant: {listed or 'those behind the dispatcher'}",
            "Choose one with --id, which can go with --dev.",
        )
    if not fitting:
        candidates = read(offered[0].type)
        held = names.listed([name for candidate in candidates for name in candidate.programs])
        raise BadInput(
            f"{state.owner([candidate.opened for candidate in candidates])} does not hold "
            f"{' or '.join(str(one.program) for one in offered)}",
            f"It has {held}. Name the object that was loaded.",
        )
    return fitting[0]


def _follow(machine: Machine, entry: Hooked, first: Matched, candidates: Sequence[Candidate]) -> Datapath:
    """Follow the slots from the entry, for as long as the objects hold the programs in them."""
    datapath = Datapath(entry, [candidate.opened for candidate in candidates])
    by_id: dict[int, Matched | None] = {first.live.id: first}
    unmatched: list[str] = []
    arrays = _add(datapath, first)
    while arrays:
        held = survey.held_ids(machine, [datapath.maps[name][1] for name in arrays])
        described = survey.describe(machine, (id for ids in held.values() for id in ids.values()))
        reached, arrays = arrays, []
        for array in reached:
            for key, id in held[datapath.maps[array][1].id].items():
                if id not in by_id:
                    by_id[id] = matching.match(described[id], candidates)
                    if fresh := by_id[id]:
                        arrays += _add(datapath, fresh)
                index = int.from_bytes(key, "little")
                if matched := by_id[id]:
                    datapath.slots.append(Slot(array, index, matched.shared_name))
                else:
                    unmatched.append(f"{described[id]} in {array}:{index}")
    if unmatched:
        datapath.missing.append(
            f"No object holds {names.listed(unmatched, 8)}. Such a slot stays empty: add its --object."
        )
    datapath.missing = list(dict.fromkeys([*datapath.missing, *_warnings(datapath)]))
    return datapath


def _add(datapath: Datapath, matched: Matched) -> list[str]:
    """Add a program with its maps, and return the prog arrays that are new."""
    opened, live_maps = matched.candidate.opened, matched.live.maps
    datapath.programs.setdefault(matched.shared_name, matched)
    arrays = []
    for own_name, id in sorted(matched.maps.items()):
        name, live = opened.shared_name(own_name), live_maps[id]
        if name not in datapath.maps:
            datapath.maps[name] = opened, live
            _check_shape(datapath, name)
            if live.type == "prog_array":
                arrays.append(name)
        elif datapath.maps[name][1].id != id:
            datapath.missing.append(f"Several loaded maps are the objects' {name}. Only the first is taken.")
    number = next(number for number, other in enumerate(datapath.objects) if other is opened)
    for section, id in matched.sections.items():
        if datapath.sections.setdefault((number, section), live_maps[id]).id != id:
            datapath.missing.append(
                f"{opened.object.path.name} is loaded several times. Only the first's globals are taken."
            )
    return arrays


def _check_shape(datapath: Datapath, name: str) -> None:
    opened, live = datapath.maps[name]
    declared = opened.object.maps[name]
    sizes = (declared.key_size, declared.value_size)
    if any(
        ours not in (0, theirs) for ours, theirs in zip(sizes, (live.key_size, live.value_size), strict=True)
    ):
        raise BadInput(
            f"{opened.object.path} is not the build that is loaded: its map {name} has keys of {sizes[0]} "
            f"bytes and values of {sizes[1]}, and the loaded one {live.key_size} and {live.value_size}",
            matching.SAME_BUILD,
        )
    # The kernel itself makes a devmap read-only for programs.
    if (declared.type, declared.flags) != (live.type, live.flags) and not live.type.startswith("devmap"):
        datapath.missing.append(
            f"The loader made {name} a {live.type} with the flags {live.flags:#x}. It will be the object's "
            f"{declared.type} with {declared.flags:#x}, whose cost may differ."
        )


def _warnings(datapath: Datapath) -> Iterator[str]:
    programs = datapath.programs
    if unread := [name for name, matched in programs.items() if not matched.compared]:
        yield (
            f"The kernel hides or blinds the code of {names.listed(unread, 8)}, so only names and source "
            "lines were compared with the objects."
        )
    for name, matched in programs.items():
        bound = {*matched.maps.values(), *matched.sections.values()}
        # libbpf's own maps have a dot in their names.
        lost = [
            live.name for id, live in matched.live.maps.items() if id not in bound and "." not in live.name
        ]
        if lost and not matched.compared:
            yield f"These maps of {name} stay empty, as no name tells them apart: {names.listed(lost, 8)}."
    if patched := sorted({name for matched in programs.values() for name in matched.patched}):
        yield (
            f"The loader wrote numbers into the code in place of {names.listed(patched, 8)}. "
            "The objects lack those numbers."
        )
    filled = {(slot.map, slot.index) for slot in datapath.slots}
    for opened in datapath.objects:
        for slot in opened.declared.slots:
            array = opened.shared_name(slot.map)
            if array in datapath.maps and (array, slot.index) not in filled:
                yield f"{array}:{slot.index} is empty, but the object itself will put {slot.program} there."
    first_name: dict[int, str] = {}
    for name, (_, live) in datapath.maps.items():
        if first_name.setdefault(live.id, name) != name:
            yield f"{first_name[live.id]} and {name} are one loaded map, and will be two copies of it."
