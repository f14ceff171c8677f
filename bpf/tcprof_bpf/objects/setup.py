"""`--setup FILE`: the object's options as TOML, under their own names.

object = "balancer.o"
slot = ["jumps:1=parse_ipv4"]
[global]
enabled = 1
"""

import dataclasses
import re
import tomllib
from pathlib import Path
from typing import Any

from tcprof_bpf.objects import names
from tcprof_bpf.objects.choice import OPTIONS, ObjectChoice, words
from tcprof_core import files
from tcprof_core.errors import BadInput

_FIELDS = {option.flag.removeprefix("--"): field for field, option in OPTIONS.items() if field != "setup"}


def resolve(choice: ObjectChoice) -> ObjectChoice:
    """Merge the choice with its setup file. What the choice itself gives wins, name by name."""
    if choice.setup is None:
        return choice
    stored = read(Path(choice.setup))
    if choice.packet or choice.pcap:
        stored = dataclasses.replace(stored, packet=None, pcap=None)
    changes: dict[str, Any] = {}
    for field in _FIELDS.values():
        given = words(getattr(choice, field))
        if given and OPTIONS[field].assigns:
            taken = set(map(_subject, given))
            kept = [word for word in words(getattr(stored, field)) if _subject(word) not in taken]
            changes[field] = [*kept, *given]
        elif given:
            changes[field] = getattr(choice, field)
    return dataclasses.replace(stored, **changes)


def _subject(word: str) -> tuple[str, str | int]:
    """Say what an assignment sets. `jumps:0x1` and `jumps:1` are one slot."""
    name, _, index = (word.partition("=")[0] if "=" in word else "").partition(":")
    number = names.integer(index)
    return name.strip(), index.strip() if number is None else number


def read(path: Path) -> ObjectChoice:
    """Read a setup file. Its paths are relative to its folder or, for a pipe, to the current one."""
    text = files.read_text(path, limit=files.MIB)
    # A web page puts no-break spaces around keys. Inside quotes they are the user's own.
    text = re.sub(r"""(?m)^[^"'\n]+""", lambda match: match[0].replace("\N{NO-BREAK SPACE}", " "), text)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not TOML: {error}", 'Write lines such as object = "prog.o", with text in quotes.'
        ) from error
    if not table:
        raise BadInput(f"{path} sets no option", 'Write lines such as object = "prog.o".')
    folder = path.parent if path.is_file() and not path.is_relative_to("/dev") else Path()
    values: dict[str, Any] = {}
    for key, value in table.items():
        names.check_name("key", key, _FIELDS, f"{path}: a setup file")
        values[_FIELDS[key]] = _value(path, key, value, folder)
    return ObjectChoice(**values)


def _value(path: Path, key: str, value: Any, folder: Path) -> Any:
    option = OPTIONS[_FIELDS[key]]
    texts = all(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))
    if option.assigns:
        fits, wanted = texts or isinstance(value, dict), "a table, or a list of NAME=VALUE in quotes"
    elif key == "object":
        fits, wanted = texts, "a path in quotes, or a list of them"
    else:
        fits, wanted = type(value) in (str, int), "one value"
    if not fits:
        raise BadInput(f"{path}: {key} has a value of the wrong kind", f"Give it {wanted}.")
    given = words(value)
    if any("\0" in word for word in given):
        raise BadInput(f"{path}: {key} holds a NUL character", "Remove it.")
    if key == "object":
        return [folder / word for word in given]
    if option.names_files and option.assigns:
        assigned = names.assignments(option.flag, given, "services=services.json")
        return [f"{name}={folder / file}" for name, file in assigned.items()]
    if option.names_files:
        return folder / given[0]
    return given if option.assigns else given[0]
