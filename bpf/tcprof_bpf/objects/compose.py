"""Composing a workload from the user's objects and their options."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tcprof_bpf import capture
from tcprof_bpf.objects import names, setup
from tcprof_bpf.objects.choice import ObjectChoice, words
from tcprof_bpf.objects.contents import context, state
from tcprof_bpf.objects.contents.state import Opened
from tcprof_bpf.objects.preparing import declared, program_types
from tcprof_bpf.spool import PacketSpool
from tcprof_bpf.workload import DEFAULT_PACKET, MapShape, Object, State, Traffic, Workload
from tcprof_core import files, packet_path, saved
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.recording import OBJECT, Slot
from tcprof_core.errors import BadInput

#: How many of a capture's packets a chain tries, to find one that goes deep. A trace runs them all.
CANDIDATES = 256

_SLOT = re.compile(r"\s*([^:=\s]+)\s*:\s*(0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})\s*=\s*(\S+)\s*")
_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*(?:([KMGT])(?:i?B)?)?\s*", re.IGNORECASE)
#: A snapshot's script has a line for each route, and a router may have a million.
_SCRIPT_BYTES = 128 * files.MIB
_MOST_WARM_UPS = 100
_LEAST_MEMORY, _MOST_MEMORY = 128 * files.MIB, 1 << 40


def from_object(choice: ObjectChoice, *, any_entry: bool = False) -> Workload:
    """Read the chosen objects into a workload. With `any_entry`, take the first entry and scenario."""
    choice = setup.resolve(setup.split(choice)[0] if any_entry else choice)
    if not choice.objects:
        for option, _ in choice.options():
            raise BadInput(f"{option} goes with --object", f"Add --object FILE, or leave {option} out.")
        raise BadInput("no object is named", "Add --object FILE.")
    resized = names.assignments("--max-entries", choice.max_entries, "flows=65536")
    sizes = state.usable_sizes(resized)
    objects = open_objects(choice.objects, words(choice.types), sizes)
    state.check_sizes(objects, resized)
    owner = state.owner(objects)
    types = {
        name: opened.declared.programs[opened.own_name(name)]
        for opened in objects
        for name in opened.object.sites
    }
    slots = _slots(objects, types, sizes, words(choice.slots))
    if choice.entry is not None:
        names.check_name("program", choice.entry, types, owner)
    entry = choice.entry or _entry(objects, slots, any_entry)
    dumps = names.assignments("--map", choice.maps, "flows=flows.json")
    given = State(
        tuple(state.globals_of(objects, names.assignments("--global", choice.globals, "enabled=1"))),
        sizes,
        state.entries_of(objects, dumps, sizes),
        context.encode(names.assignments("--context", choice.context, "mark=0x200"), entry, types[entry]),
        state.inner_maps_of(objects, dumps, sizes),
        prepare=_script(choice.prepare) if choice.prepare else "",
    )
    trigger = _trigger(choice)
    spool = PacketSpool() if choice.pcap else None
    sample = _packets(choice, spool, _longest_frame(objects, entry))
    packets, machine = sample.packets, saved.load(choice.machine, SavedMachine) if choice.machine else None
    notes = [*dict.fromkeys(note for opened in objects for note in _notes(opened)), *sample.notes]
    notes += (f"From the snapshot: {warning}" for warning in (machine.warnings if machine else ()))
    return Workload(
        OBJECT,
        objects[0].object.path,
        entry,
        slots,
        depth=0,
        retvals={},
        bytecode_sha256=_digest(objects),
        packet=next(iter(packets.values())),
        traffic=Traffic(
            packets,
            choice.pcap,
            None if choice.expect is None else parse_retval(choice.expect),
            _warm_up(choice),
            spool,
            trigger,
        ),
        notes=tuple(notes),
        objects=tuple(opened.object for opened in objects),
        state=given,
        memory=None if choice.memory is None else parse_memory(choice.memory),
        program_type=types[entry],
        machine=machine,
        section=next(
            opened.declared.prepared_sections[opened.own_name(entry)]
            for opened in objects
            if entry in opened.object.sites
        ),
        scenario="".join(words(choice.scenarios)),
    )


def parse_retval(text: str) -> int:
    """Parse a number or an action's name into the 32 bits that a test run returns."""
    known = {name: value for actions in packet_path.ACTIONS.values() for name, value in actions.items()}
    word = str(text).strip().upper()
    value = known.get(word, names.integer(word))
    if value is None or not -(1 << 31) <= value < 1 << 32:
        raise BadInput(
            f"--expect {text} is not a return value", f"Give a 32-bit number, or one of {', '.join(known)}."
        )
    return value & 0xFFFFFFFF


def parse_memory(text: str) -> int:
    """Parse a size into bytes. As for QEMU, a bare number is in MiB."""
    parts = _SIZE.fullmatch(str(text))
    size = round(float(parts[1]) * (1024 << 10 * "KMGT".index((parts[2] or "M").upper()))) if parts else 0
    if not _LEAST_MEMORY <= size <= _MOST_MEMORY:
        raise BadInput(f"--memory {text} is not a size from 128M to 1T", "Write it like 768M or 2G.")
    return size


def open_objects(paths: Sequence[Path], types: Sequence[str], sizes: Mapping[str, int]) -> list[Opened]:
    """Read the objects, and give their programs and maps the names that they have together."""
    for number, path in enumerate(paths):
        if path.resolve() in (earlier.resolve() for earlier in paths[:number]):
            raise BadInput(f"{path} is given twice", "Name each object once.")
    declarations = [declared.read(path, types, sizes) for path in paths]
    program_types.check_sections(
        types, dict.fromkeys(name for one in declarations for name in one.sections.values())
    )
    return list(map(Opened, declarations, _name_apart(declarations)))


def _name_apart(objects: Sequence[declared.Declared]) -> Iterator[Object]:
    """Rename as STEM.NAME each program whose name an earlier object took, and each such map of another shape.

    Maps that still have one name are then shared.
    """
    programs: set[str] = set()
    maps: dict[str, MapShape] = {}
    for member in objects:
        shapes = {name: defined.shape for name, defined in member.maps.items()}
        clashes = [name for name in member.sites if name in programs]
        clashes += [name for name, shape in shapes.items() if maps.get(name, shape) != shape]
        new = {name: f"{member.path.stem}.{name}" for name in clashes}
        for name in new:
            while new[name] in programs or new[name] in maps:
                new[name] += "_"
        renamed = Object(
            member.path,
            member.prepared,
            sites={new.get(name, name): count for name, count in member.sites.items()},
            uses={
                new.get(name, name): [new.get(m, m) for m in sorted(used)]
                for name, used in member.uses.items()
            },
            maps={new.get(name, name): shape for name, shape in shapes.items()},
            own_names={name: own for own, name in new.items()},
            original=member.original,
            use_kernel=member.use_kernel,
            kernel_names=member.kernel_names,
        )
        programs.update(renamed.sites)
        maps.update(renamed.maps)
        yield renamed


def _notes(opened: Opened) -> Iterator[str]:
    yield from opened.declared.notes
    renamed = opened.object.own_names
    if maps := [name for name in renamed if name in opened.object.maps]:
        yield f"Not shared, as an earlier object's map of that name has another shape: {names.listed(maps)}."
    if programs := [name for name in renamed if name in opened.object.sites]:
        yield f"Renamed, as an earlier object has a program of that name: {names.listed(programs)}."


def _digest(objects: Sequence[Opened]) -> str:
    digests = [opened.declared.bytecode_sha256 for opened in objects]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if len(digests) > 1 else digests[0]


def _slots(
    objects: Sequence[Opened], types: Mapping[str, str], sizes: Mapping[str, int], typed: Sequence[str]
) -> tuple[Slot, ...]:
    """List the slots to fill. `--slot` wins over the objects' own slots, and among objects the last wins."""
    owner = state.owner(objects)
    arrays = {
        name: sizes.get(name, shape.max_entries)
        for opened in objects
        for name, shape in opened.object.maps.items()
        if shape.type == "prog_array"
    }
    own = {
        (opened.shared_name(slot.map), slot.index): opened.shared_name(slot.program)
        for opened in objects
        for slot in opened.declared.slots
    }
    given: dict[tuple[str, int], str] = {}
    for word in typed:
        slot = _parse_slot(word)
        names.check_name("prog array", slot.map, arrays, owner)
        earlier = given.setdefault((slot.map, slot.index), slot.program)
        if earlier != slot.program:
            raise BadInput(f"{slot.place} is given both {earlier} and {slot.program}", "Keep one --slot.")
    slots = tuple(Slot(*place, program) for place, program in (own | given).items())
    first_of: dict[str, Slot] = {}
    for slot in slots:
        names.check_name("program", slot.program, types, owner)
        if slot.index >= (size := arrays[slot.map]):
            raise BadInput(
                f"there is no slot {slot.place}: {slot.map} has {size}",
                f"Slots count from 0. --max-entries {slot.map}=N sets their number.",
            )
        one, other = first_of.setdefault(slot.map, slot).program, slot.program
        if types[one] != types[other]:
            raise BadInput(
                f"{slot.map} cannot hold both {one} ({types[one]}) and {other} ({types[other]})",
                "All the programs of a prog array must have one type.",
            )
    return slots


def _parse_slot(word: str) -> Slot:
    parts = _SLOT.fullmatch(word)
    if not parts:
        raise BadInput(
            f"--slot {word} is not MAP:INDEX=PROGRAM", "Write it like this: --slot jumps:1=parse_ipv4"
        )
    return Slot(parts[1], names.integer(parts[2]) or 0, parts[3])


def _entry(objects: Sequence[Opened], slots: Sequence[Slot], any_entry: bool) -> str:
    """Choose the program that no slot holds. Among several, prefer the one that has a tail call."""
    sites = {name: count for opened in objects for name, count in opened.object.sites.items()}
    called = {slot.program for slot in slots}
    likely = [name for name in sites if name not in called] or list(sites)
    likely = [name for name in likely if sites[name]] or likely
    if len(likely) > 1 and not any_entry:
        raise BadInput(
            f"{state.owner(objects)} has {len(likely)} programs that could run first: {names.listed(likely)}",
            "Choose one with --entry NAME, and place those that it calls with --slot MAP:INDEX=PROGRAM.",
        )
    return likely[0]


def _longest_frame(objects: Sequence[Opened], entry: str) -> int:
    """Return the size of the longest frame that the entry may be given, if the kernel takes it."""
    holder = next(opened for opened in objects if entry in opened.object.sites)
    is_one_buffer = holder.own_name(entry) in holder.declared.one_buffer
    return capture.ONE_BUFFER if is_one_buffer else capture.FRAME_SIZES[-1]


def _script(path: Path) -> str:
    text = files.read_text(Path(path), limit=_SCRIPT_BYTES)
    if "\0" in text:
        raise BadInput(f"{path} is not a shell script: it holds a NUL", "Give --prepare a file of commands.")
    return text


def _warm_up(choice: ObjectChoice) -> int:
    passes = 0 if choice.warm_up is None else names.integer(str(choice.warm_up).strip())
    if passes is None or not 0 <= passes <= _MOST_WARM_UPS:
        raise BadInput(
            f"--warm-up {choice.warm_up} is not a number of passes from 0 to {_MOST_WARM_UPS}",
            "One pass puts every flow of the capture in the maps: --warm-up 1",
        )
    return passes


def _trigger(choice: ObjectChoice) -> str:
    if choice.trigger is None:
        return ""
    if not choice.trigger.strip():
        raise BadInput("--trigger names no command", "Give one that fires the hook, as in --trigger uname.")
    for option, _ in choice.options():
        if option in ("--packet", "--pcap", "--context", "--warm-up"):
            raise BadInput(
                f"--trigger takes the place of packets, so {option} does not apply", "Give only one."
            )
    return choice.trigger.strip()


def _packets(choice: ObjectChoice, spool: PacketSpool | None, longest: int) -> capture.Sample:
    if choice.packet and choice.pcap:
        raise BadInput("--packet and --pcap both choose the packet", "Give only one of them.")
    if choice.pcap:
        return capture.sample(choice.pcap, CANDIDATES, longest=longest, spool=spool)
    frame = capture.read_frame(choice.packet, longest) if choice.packet else DEFAULT_PACKET
    return capture.Sample({1: frame}, 1)
