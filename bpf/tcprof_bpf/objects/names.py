"""Reading the words of the object's options, with errors that say what could have been written."""

import difflib
import re
from collections.abc import Collection, Sequence

from tcprof_bpf.objects.choice import Assignments, words
from tcprof_core.errors import BadInput

_INTEGER = re.compile(r"[+-]?(?:0x[0-9a-f]{1,40}|[0-9]{1,40})", re.IGNORECASE)


def integer(text: str) -> int | None:
    """Parse a number in decimal, or in hexadecimal after 0x. Return None if the text is neither."""
    word = text.strip()
    return int(word, 16 if "x" in word.lower() else 10) if _INTEGER.fullmatch(word) else None


def assignments(option: str, given: Assignments, example: str) -> dict[str, str]:
    """Parse words such as `example` into the value of each name."""
    values: dict[str, str] = {}
    for word in words(given):
        name, equals, value = (part.strip() for part in word.partition("="))
        if not (name and equals and value):
            raise BadInput(
                f"{option} {word} needs a name and a value", f"Write it like this: {option} {example}"
            )
        if values.setdefault(name, value) != value:
            raise BadInput(f"{option} gives {name} both {values[name]} and {value}", "Keep one of them.")
    return values


def check_name(noun: str, name: str, known: Collection[str], owner: object) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, list(known), n=1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise BadInput(f"{owner} has no {noun} {name}", f"{hint}It has {listed(list(known)) or 'none'}.")


def listed(names: Sequence[str], most: int = 64) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
