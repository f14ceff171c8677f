"""What a user asks for with `--object` and the options that go with it, before any file is read."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Words as they are typed, such as `["enabled=1"]`, or the same as a mapping, `{"enabled": 1}`.
Assignments = Sequence[str] | Mapping[str, Any] | None

#: The option that sets each field. Without its dashes, it is also the key in a setup file.
OPTIONS = {
    "object": "--object",
    "entry": "--entry",
    "slots": "--slot",
    "packet": "--packet",
    "pcap": "--pcap",
    "expect": "--expect",
    "types": "--type",
    "globals": "--global",
    "maps": "--map",
    "max_entries": "--max-entries",
    "context": "--context",
    "memory": "--memory",
    "setup": "--setup",
}


@dataclass(frozen=True)
class ObjectChoice:
    """The values of `--object` and the options that go with it, as they were typed."""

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

    @property
    def objects(self) -> list[Path]:
        return [Path(word) for word in words(self.object)]

    def options(self) -> Iterator[tuple[str, str]]:
        """Each option that was given, and its value."""
        for field, option in OPTIONS.items():
            yield from ((option, word) for word in words(getattr(self, field)))


NO_OBJECT = ObjectChoice()


def words(value: Any) -> list[str]:
    """A field's value as it would be typed: one word for each use of its option."""
    if value is None:
        return []
    if isinstance(value, Mapping):
        return [word for name, each in value.items() for word in _assignments(name, each)]
    return [_text(each) for each in (value if isinstance(value, list | tuple) else [value])]


def _assignments(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [word for member, each in value.items() for word in _assignments(f"{name}.{member}", each)]
    return [f"{name}={_text(value)}"]


def _text(value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=str)
