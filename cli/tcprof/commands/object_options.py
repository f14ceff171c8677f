"""The options that choose an object and give it its state, declared once for every command."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tcprof_bpf.objects.choice import NO_OBJECT as NO_OBJECT
from tcprof_bpf.objects.choice import OPTIONS
from tcprof_bpf.objects.choice import ObjectChoice as ObjectChoice

#: For each field of ObjectChoice: its type on the command line, its metavar and its help.
_DECLARED: dict[str, tuple[Any, str, str]] = {
    "object": (list[Path], "FILE", "Use this BPF object, not the reference chain. Repeatable."),
    "setup": (Path, "FILE", "Take the object and its options from this TOML file."),
    "entry": (str, "PROGRAM", "The object's program that runs first."),
    "slots": (list[str], "MAP:INDEX=PROGRAM", "Fill this slot of a prog array. Repeatable."),
    "types": (list[str], "[SECTION=]TYPE", "The program type, where a section's name does not tell it."),
    "globals": (list[str], "NAME=VALUE", "Set a global variable before loading. Repeatable."),
    "maps": (list[str], "NAME=FILE", "Fill a map from `bpftool map dump -j` output. Repeatable."),
    "max_entries": (list[str], "MAP=N", "Set a map's size. Repeatable."),
    "context": (list[str], "FIELD=VALUE", "Set a field of the context, such as mark or cb[0]. Repeatable."),
    "packet": (Path, "FILE", "Run the object on this one frame."),
    "pcap": (Path, "FILE", "Take the object's packet from this pcap or pcapng capture."),
    "expect": (str, "VALUE", "What the object must return, such as XDP_TX."),
    "memory": (str, "SIZE", "A guest's memory, such as 2G. Default: enough for the object's maps."),
}

_PARAMETERS = [
    inspect.Parameter(
        field,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[kind | None, typer.Option(OPTIONS[field], metavar=metavar, help=text)],
    )
    for field, (kind, metavar, text) in _DECLARED.items()
]


def takes_object(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options in place of a command's parameter `choice`, which then receives their values."""

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        choice = ObjectChoice(**{field: given.pop(field) for field in _DECLARED})
        command(choice=choice, **given)

    signature = inspect.signature(command)
    parameters = [
        each
        for parameter in signature.parameters.values()
        for each in (_PARAMETERS if parameter.name == "choice" else [parameter])
    ]
    expanded.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
