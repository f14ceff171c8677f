"""What a user asks for with `--object` and the options that go with it, before any file is read."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

#: Words as they are typed, such as `["enabled=1"]`, or the same as a mapping, `{"enabled": 1}`.
Assignments = Sequence[str] | Mapping[str, Any] | None


class Option(NamedTuple):
    """How a field of `ObjectChoice` is typed. Without its dashes, the flag is the key in a setup file."""

    flag: str
    #: With an = the option takes assignments, and if it ends in FILE its values are paths.
    metavar: str
    help: str

    @property
    def assigns(self) -> bool:
        return "=" in self.metavar

    @property
    def repeats(self) -> bool:
        return self.assigns or self.flag in ("--object", "--scenario")

    @property
    def names_files(self) -> bool:
        return self.metavar.endswith("FILE")


#: The option for each field of `ObjectChoice`. The flags and the setup file's keys come from here.
OPTIONS = {
    "object": Option("--object", "FILE", "Use this BPF object, not the reference chain. Repeatable."),
    "setup": Option("--setup", "FILE", "Take the object and its options from this TOML file."),
    "scenarios": Option("--scenario", "NAME", "Take only this scenario of the setup file. Repeatable."),
    "entry": Option("--entry", "PROGRAM", "The object's program that runs first."),
    "slots": Option("--slot", "MAP:INDEX=PROGRAM", "Fill this slot of a prog array. Repeatable."),
    "types": Option("--type", "[SECTION=]TYPE", "The program type, where a section's name does not tell it."),
    "globals": Option("--global", "NAME=VALUE", "Set a global variable before loading. Repeatable."),
    "maps": Option("--map", "NAME=FILE", "Fill a map, or the inner map OUTER[KEY], from a dump. Repeatable."),
    "max_entries": Option("--max-entries", "MAP=N", "Set a map's size. Repeatable."),
    "context": Option(
        "--context", "FIELD=VALUE", "Set a field of the context, such as mark or cb[0]. Repeatable."
    ),
    "prepare": Option(
        "--prepare", "FILE", "Run this shell script in the guest first, to make routes and such."
    ),
    "packet": Option("--packet", "FILE", "Run the object on this one frame."),
    "pcap": Option("--pcap", "FILE", "Run the object on the packets of this pcap or pcapng capture."),
    "warm_up": Option("--warm-up", "PASSES", "Run the capture this often before a trace counts it."),
    "trigger": Option(
        "--trigger", "COMMAND", "Attach the entry in the guest, and trace what this command fires."
    ),
    "expect": Option("--expect", "VALUE", "What the object must return, such as XDP_TX."),
    "machine": Option(
        "--machine", "FILE", "Trace with the mitigations of the machine that a snapshot saved."
    ),
    "memory": Option(
        "--memory", "SIZE", "A guest's memory, such as 2G. Default: enough for the object's maps."
    ),
}


@dataclass(frozen=True)
class ObjectChoice:
    """The values of `OPTIONS`, as typed. A new field goes last, since the API takes them by position."""

    object: Path | Sequence[Path] | None = None
    entry: str | None = None
    slots: Assignments = None
    packet: Path | None = None
    pcap: Path | None = None
    expect: str | None = None
    types: Assignments = None
    globals: Assignments = None
    maps: Assignments = None
    max_entries: Assignments = None
    context: Assignments = None
    memory: str | None = None
    #: A TOML file that holds any of the others. What is given here wins over it.
    setup: Path | None = None
    prepare: Path | None = None
    #: The names of the setup file's scenarios to take. With none, all are taken.
    scenarios: str | Sequence[str] | None = None
    warm_up: str | None = None
    machine: Path | None = None
    trigger: str | None = None

    @property
    def loads_object(self) -> bool:
        """Whether any option is given but `--scenario`, which also picks from a saved trace."""
        return any(flag != "--scenario" for flag, _ in self.options())

    @property
    def objects(self) -> list[Path]:
        return [Path(word) for word in words(self.object)]

    def options(self) -> Iterator[tuple[str, str]]:
        """Yield each option that was given, with its value."""
        for name, value in vars(self).items():
            yield from ((OPTIONS[name].flag, word) for word in words(value))


NO_OBJECT = ObjectChoice()


def words(value: Any) -> list[str]:
    """Spell a field's value as it would be typed, with one word for each use of its option."""
    if value is None:
        return []
    if isinstance(value, Mapping):
        return [word for name, assigned in value.items() for word in _assignments(name, assigned)]
    return [_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _assignments(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [word for key, inner in value.items() for word in _assignments(f"{name}.{key}", inner)]
    return [f"{name}={_text(value)}"]


def _text(value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=str)
