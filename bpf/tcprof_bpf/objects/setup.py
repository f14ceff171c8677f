"""`--setup FILE`: the object's options as TOML, under their own names.

object = "balancer.o"
slot = ["jumps:1=parse_ipv4"]
[global]
enabled = 1
[scenario.ipv6]
packet = "ipv6.hex"
"""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tcprof_bpf.objects import names
from tcprof_bpf.objects.choice import OPTIONS, ObjectChoice, words
from tcprof_core import files
from tcprof_core.errors import BadInput

_FIELDS = {option.flag.removeprefix("--"): field for field, option in OPTIONS.items() if field != "setup"}
_SCENARIO = "scenario"


def split(choice: ObjectChoice) -> list[ObjectChoice]:
    """Make a choice for each scenario that is taken, or give this one if its setup file has none."""
    wanted = words(choice.scenarios)
    known = _read(Path(choice.setup))[1] if choice.setup else {}
    if wanted and not known:
        raise no_scenarios()
    return [
        dataclasses.replace(choice, scenarios=[name]) for name in picked(wanted, known, choice.setup)
    ] or [choice]


def picked(wanted: Sequence[str], known: Collection[str], owner: object) -> list[str]:
    """Check the words of `--scenario`, each of which may also be a list with commas. No word picks all."""
    chosen = [
        name for word in wanted for name in ([word] if word in known else map(str.strip, word.split(",")))
    ]
    for name in chosen:
        names.check_name(_SCENARIO, name, known, owner)
    return list(dict.fromkeys(chosen or known))


def no_scenarios() -> BadInput:
    return BadInput(
        "--scenario has no scenarios to pick from",
        "Give --setup a file with tables such as [scenario.new-flow].",
    )


def resolve(choice: ObjectChoice) -> ObjectChoice:
    """Merge the choice with its setup file. The choice wins, name by name, and then its one scenario."""
    one, *others = split(choice)
    if others:
        listed = names.listed([name for other in (one, *others) for name in words(other.scenarios)])
        raise BadInput(
            f"{choice.setup} has several scenarios, and this takes only one: {listed}",
            "Choose it with --scenario NAME.",
        )
    if choice.setup is None:
        return choice
    stored, scenarios = _read(Path(choice.setup))
    for name in words(one.scenarios):
        stored = _merged(stored, scenarios[name])
    return _merged(stored, one)


def _merged(stored: ObjectChoice, choice: ObjectChoice) -> ObjectChoice:
    if choice.packet or choice.pcap or choice.trigger:
        stored = dataclasses.replace(stored, packet=None, pcap=None, trigger=None)
    if choice.trigger:
        stored = dataclasses.replace(stored, context=None, warm_up=None)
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


def _read(path: Path) -> tuple[ObjectChoice, dict[str, ObjectChoice]]:
    """Read the options and the scenarios. Paths are relative to its folder, or for a pipe to this one."""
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
    scenarios = table.pop(_SCENARIO, {})
    if not isinstance(scenarios, dict) or not all(
        name and isinstance(own, dict) for name, own in scenarios.items()
    ):
        raise BadInput(
            f"{path}: a scenario must be a table with a name", "Start each as in [scenario.new-flow]."
        )
    return _choice(f"{path}", "a setup file", table, _FIELDS, folder), {
        name: _choice(
            f"{path}, scenario {name}", "a scenario", own, _FIELDS.keys() - {"object", _SCENARIO}, folder
        )
        for name, own in scenarios.items()
    }


def _choice(
    place: str, kind: str, table: dict[str, Any], keys: Collection[str], folder: Path
) -> ObjectChoice:
    for key in table:
        names.check_name("key", key, [known for known in _FIELDS if known in keys], f"{place}: {kind}")
    return ObjectChoice(**{_FIELDS[key]: _value(place, key, value, folder) for key, value in table.items()})


def _value(place: str, key: str, value: Any, folder: Path) -> Any:
    option = OPTIONS[_FIELDS[key]]
    texts = all(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))
    if option.assigns:
        fits, wanted = texts or isinstance(value, dict), "a table, or a list of NAME=VALUE in quotes"
    elif key == "object":
        fits, wanted = texts, "a path in quotes, or a list of them"
    else:
        fits, wanted = type(value) in (str, int), "one value"
    if not fits:
        raise BadInput(f"{place}: {key} has a value of the wrong kind", f"Give it {wanted}.")
    given = words(value)
    if any("\0" in word for word in given):
        raise BadInput(f"{place}: {key} holds a NUL character", "Remove it.")
    if key == "object":
        return [folder / word for word in given]
    if option.names_files and option.assigns:
        assigned = names.assignments(option.flag, given, "services=services.json")
        return [f"{name}={folder / file}" for name, file in assigned.items()]
    if option.names_files:
        return folder / given[0]
    return given if option.assigns else given[0]
