"""What a user asks for with `--object` and the options that go with it, before any file is read."""

import enum
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

#: Words as they are typed, such as `["enabled=1"]`, or the same as a mapping, `{"enabled": 1}`.
Assignments = Sequence[str] | Mapping[str, Any] | None


class Kind(enum.Enum):
    """What an option takes. A setup file's paths are relative to its folder."""

    WORD = enum.auto()
    PATH = enum.auto()
    PATHS = enum.auto()
    ASSIGNMENTS = enum.auto()
    #: Assignments whose values are paths.
    ASSIGNED_PATHS = enum.auto()


class Option(NamedTuple):
    """How a field of `ObjectChoice` is typed. Without its dashes, the flag is the key in a setup file."""

    flag: str
    kind: Kind
    metavar: str
    help: str

    @property
    def assigns(self) -> bool:
        return self.kind in (Kind.ASSIGNMENTS, Kind.ASSIGNED_PATHS)


@dataclass(frozen=True)
class ObjectChoice:
    """The values of `--object` and the options that go with it, as they were typed.

    A field here is at once an option of every command, a key of the setup file and a parameter of the API.
    `compose.from_object` gives it its meaning. Add new fields last, since the API takes them by position.
    """

    object: Annotated[
        Path | Sequence[Path] | None,
        Option("--object", Kind.PATHS, "FILE", "Use this BPF object, not the reference chain. Repeatable."),
    ] = None
    entry: Annotated[
        str | None, Option("--entry", Kind.WORD, "PROGRAM", "The object's program that runs first.")
    ] = None
    slots: Annotated[
        Assignments,
        Option(
            "--slot", Kind.ASSIGNMENTS, "MAP:INDEX=PROGRAM", "Fill this slot of a prog array. Repeatable."
        ),
    ] = None
    packet: Annotated[
        Path | None, Option("--packet", Kind.PATH, "FILE", "Run the object on this one frame.")
    ] = None
    pcap: Annotated[
        Path | None,
        Option("--pcap", Kind.PATH, "FILE", "Take the object's packet from this pcap or pcapng capture."),
    ] = None
    expect: Annotated[
        str | None, Option("--expect", Kind.WORD, "VALUE", "What the object must return, such as XDP_TX.")
    ] = None
    types: Annotated[
        Assignments,
        Option(
            "--type",
            Kind.ASSIGNMENTS,
            "[SECTION=]TYPE",
            "The program type, where a section's name does not tell it.",
        ),
    ] = None
    globals: Annotated[
        Assignments,
        Option(
            "--global", Kind.ASSIGNMENTS, "NAME=VALUE", "Set a global variable before loading. Repeatable."
        ),
    ] = None
    maps: Annotated[
        Assignments,
        Option(
            "--map",
            Kind.ASSIGNED_PATHS,
            "NAME=FILE",
            "Fill a map from `bpftool map dump -j` output. Repeatable.",
        ),
    ] = None
    max_entries: Annotated[
        Assignments, Option("--max-entries", Kind.ASSIGNMENTS, "MAP=N", "Set a map's size. Repeatable.")
    ] = None
    context: Annotated[
        Assignments,
        Option(
            "--context",
            Kind.ASSIGNMENTS,
            "FIELD=VALUE",
            "Set a field of the context, such as mark or cb[0]. Repeatable.",
        ),
    ] = None
    memory: Annotated[
        str | None,
        Option(
            "--memory",
            Kind.WORD,
            "SIZE",
            "A guest's memory, such as 2G. Default: enough for the object's maps.",
        ),
    ] = None
    setup: Annotated[
        Path | None,
        Option("--setup", Kind.PATH, "FILE", "Take the object and its options from this TOML file."),
    ] = None

    @property
    def objects(self) -> list[Path]:
        return [Path(word) for word in words(self.object)]

    def options(self) -> Iterator[tuple[str, str]]:
        """Yield each option that was given, with its value."""
        for name, option in OPTIONS.items():
            yield from ((option.flag, word) for word in words(getattr(self, name)))


NO_OBJECT = ObjectChoice()
#: The options, by the name of their field.
OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in ObjectChoice.__annotations__.items()
}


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
