"""From `--shape`, or `--object` and its options, to workloads."""

import difflib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tcprof_bpf import capture, chain
from tcprof_bpf.objects import declared
from tcprof_bpf.objects.choice import NO_OBJECT as NO_OBJECT
from tcprof_bpf.objects.choice import ObjectChoice as ObjectChoice
from tcprof_bpf.objects.choice import words
from tcprof_bpf.workload import DEFAULT_PACKET, Slot, Unsettled, Workload
from tcprof_core.errors import BadInput
from tcprof_jit.recording import OBJECT

#: How many of a capture's packets are tried, to find one that goes deep.
CANDIDATES = 256

_VERDICTS = {
    **{f"XDP_{name}": n for n, name in enumerate(("ABORTED", "DROP", "PASS", "TX", "REDIRECT"))},
    **{
        f"TC_ACT_{name}": n
        for n, name in enumerate(
            ("UNSPEC", "OK", "RECLASSIFY", "SHOT", "PIPE", "STOLEN", "QUEUED", "REPEAT", "REDIRECT"), -1
        )
    },
}
_SLOT = re.compile(r"\s*([^:=\s]+)\s*:\s*(0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})\s*=\s*(\S+)\s*")


def choose(
    shapes: Sequence[str] | None,
    choice: ObjectChoice = NO_OBJECT,
    default: Sequence[str] = ("direct",),
    *,
    any_entry: bool = False,
) -> list[Workload]:
    """The reference chain's shapes, or the user's object, which `tcprof_bpf.path.settle` must then see."""
    if not choice.objects:
        for option, _ in choice.options():
            raise BadInput(f"{option} goes with --object", f"Add --object FILE, or leave {option} out.")
        return [chain.workload(shape) for shape in chain.parse_shapes(shapes, default)]
    if shapes and list(shapes) != [OBJECT]:
        raise BadInput(
            "--shape is for the reference chain, which --object replaces", "Give only one of them."
        )
    return [from_object(choice, any_entry=any_entry)]


def from_object(choice: ObjectChoice, *, any_entry: bool = False) -> Workload:
    """With `any_entry`, the first likely entry program will do where there are several."""
    path = choice.objects[0]
    found = declared.read(path)
    slots = _slots(path, found, words(choice.slots))
    entry = _entry(path, found, slots, choice.entry, any_entry)
    packets = _packets(choice)
    expect = None if choice.expect is None else parse_retval(choice.expect)
    return Workload(
        OBJECT,
        path,
        entry,
        slots,
        depth=0,
        retvals={},
        bytecode_sha256=found.bytecode_sha256,
        packet=next(iter(packets.values())),
        unsettled=Unsettled(packets, choice.pcap, expect),
    )


def parse_retval(text: str) -> int:
    """A number or a verdict's name, as the 32 bits that a test run returns."""
    word = text.strip().upper()
    try:
        value = _VERDICTS[word] if word in _VERDICTS else _number(word)
    except ValueError:
        value = None
    if value is None or not -(1 << 31) <= value < 1 << 32:
        raise BadInput(
            f"--expect {text} is not a return value",
            "Give a 32-bit number, or a name such as XDP_PASS or TC_ACT_OK.",
        )
    return value & 0xFFFFFFFF


def _number(word: str) -> int:
    return int(word, 16 if "x" in word.lower() else 10)


def _slots(path: Path, found: declared.Declared, words: Sequence[str]) -> tuple[Slot, ...]:
    """Those that the object fills itself, unless a `--slot` names the same one."""
    given: dict[tuple[str, int], Slot] = {}
    for word in words:
        slot = _parse_slot(word, path, found)
        earlier = given.setdefault((slot.map, slot.index), slot)
        if earlier != slot:
            raise BadInput(
                f"{slot.place} is given both {earlier.program} and {slot.program}", "Keep one --slot."
            )
    slots = tuple(({(slot.map, slot.index): slot for slot in found.slots} | given).values())
    first_of: dict[str, Slot] = {}
    for slot in slots:
        _check_name("program", slot.program, found.programs, path)
        if slot.index >= (size := found.prog_arrays[slot.map]):
            raise BadInput(f"there is no slot {slot.place}: {slot.map} has {size}", "Slots count from 0.")
        one, other = first_of.setdefault(slot.map, slot).program, slot.program
        if found.programs[one] != found.programs[other]:
            raise BadInput(
                f"{slot.map} cannot hold both {one} ({found.programs[one]}) "
                f"and {other} ({found.programs[other]})",
                "All the programs of a prog array must have one type.",
            )
    return slots


def _parse_slot(word: str, path: Path, found: declared.Declared) -> Slot:
    parts = _SLOT.fullmatch(word)
    if not parts:
        raise BadInput(
            f"--slot {word} is not MAP:INDEX=PROGRAM", "Write it like this: --slot jumps:1=parse_ipv4"
        )
    _check_name("prog array", parts[1], found.prog_arrays, path)
    return Slot(parts[1], _number(parts[2]), parts[3])


def _entry(
    path: Path, found: declared.Declared, slots: Sequence[Slot], named: str | None, any_entry: bool
) -> str:
    if named is not None:
        _check_name("program", named, found.programs, path)
        return named
    called = {slot.program for slot in slots}
    likely = [name for name in found.programs if name not in called] or list(found.programs)
    if len(likely) > 1 and not any_entry:
        raise BadInput(
            f"{path} has {len(likely)} programs that could run first: {_listed(likely)}",
            "Choose one with --entry NAME, and place those that it calls with --slot MAP:INDEX=PROGRAM.",
        )
    return likely[0]


def _packets(choice: ObjectChoice) -> dict[int, bytes]:
    if choice.packet and choice.pcap:
        raise BadInput("--packet and --pcap both choose the packet", "Give only one of them.")
    if choice.pcap:
        return capture.sample(choice.pcap, CANDIDATES).packets
    return {1: capture.read_frame(choice.packet) if choice.packet else DEFAULT_PACKET}


def _check_name(noun: str, name: str, known: Collection[str], path: Path) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, list(known), n=1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise BadInput(f"{path} has no {noun} {name}", f"{hint}It has {_listed(list(known)) or 'none'}.")


def _listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
