"""Options that travel together. A command takes a group as one parameter, and receives one value."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer

from tcprof.commands import options
from tcprof.engine.resolve import Access
from tcprof.finish import Outputs
from tcprof_bpf.flows import options as flow_options
from tcprof_bpf.objects import loaded
from tcprof_bpf.objects.choice import NO_OBJECT, OPTIONS, ObjectChoice, Option
from tcprof_core.documents.flows import Flows
from tcprof_core.errors import BadInput


class Group(msgspec.Struct, frozen=True, eq=False):
    #: Makes the group's value from its options, which it takes by name.
    build: Callable[..., object]
    #: Each option's type for Typer. One that is not given is False if it is a flag, and otherwise None.
    declared: Mapping[str, Any]

    def without(self, *names: str) -> "Group":
        return Group(self.build, {name: kind for name, kind in self.declared.items() if name not in names})

    def parameters(self) -> list[inspect.Parameter]:
        return [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind.__origin__ is bool else None,
                annotation=kind,
            )
            for name, kind in self.declared.items()
        ]


def expand(command: Callable[..., None]) -> Callable[..., None]:
    """Put each group's options in place of the keyword-only parameter that is annotated with it."""
    signature = inspect.signature(command)
    groups = {
        name: mark
        for name, parameter in signature.parameters.items()
        for mark in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(mark, Group)
    }

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        built = {
            name: group.build(**{option: given.pop(option) for option in group.declared})
            for name, group in groups.items()
        }
        command(**given, **built)

    parameters = [
        member
        for name, parameter in signature.parameters.items()
        for member in (groups[name].parameters() if name in groups else [parameter])
    ]
    expanded.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _object_option(option: Option) -> Any:
    word = Path if option.metavar == "FILE" else str
    kind: Any = list[word] if option.repeats else word  # type: ignore[valid-type]
    return Annotated[kind | None, typer.Option(option.flag, metavar=option.metavar, help=option.help)]


_CHOICE = Group(ObjectChoice, {field: _object_option(option) for field, option in OPTIONS.items()})
#: An object and its state.
Object = Annotated[ObjectChoice, _CHOICE]


def _flow_option(flag: str, metavar: str, text: str) -> Any:
    kind: Any = str | None if metavar else bool
    return Annotated[kind, typer.Option(flag, metavar=metavar or None, help=text)]


_FLOWS = Group(
    flow_options.parse,
    {
        "flows": _flow_option("--flows", "N,...", "Feed the object so many flows, such as 1,1k,1M."),
        "stream": _flow_option("--stream", "", "Feed the object the packets of --pcap, in order."),
        "cpus": _flow_option("--cpus", "N,...", "Feed it on so many CPUs at once, such as 1,2."),
        "shared": _flow_option("--shared", "", "Give every flow to every CPU. By default each keeps to one."),
        "popularity": _flow_option("--popularity", "KIND", "uniform (the default), zipf, or zipf:EXPONENT."),
        "new_flows": _flow_option("--new-flows", "PERCENT", "The share of packets that start a new flow."),
        "network": _flow_option("--sources", "NETWORK", "Where the flows come from. Default: anywhere."),
    },
)
#: Traffic of many flows, if any is asked for.
ManyFlows = Annotated[Flows | None, _FLOWS]

_SELECTOR = Group(
    loaded.selector,
    {
        "id": Annotated[int | None, typer.Option("--id", min=1, help="The loaded program with this id.")],
        "name": Annotated[str | None, typer.Option("--name", help="The loaded program with this name.")],
        "pinned": Annotated[str | None, typer.Option("--pinned", help="The program pinned at this path.")],
    },
)
#: A program that is already loaded.
Loaded = Annotated[loaded.Selector | None, _SELECTOR]


def check_one_subject(selector: loaded.Selector | None, choice: ObjectChoice) -> None:
    if selector and choice != NO_OBJECT:
        raise BadInput(
            f"{selector} names a loaded program, so an object and its options do not apply", "Give only one."
        )


@dataclass(frozen=True)
class AccessOptions(Access):
    dry_run: bool = False


_ACCESS = Group(
    AccessOptions,
    {
        "cpu": Annotated[str | None, typer.Option("--cpu", help="QEMU's CPU model for guests.")],
        "accel": Annotated[
            Literal["kvm", "tcg"] | None,
            typer.Option("--accel", help="Run guests under KVM, or emulate them. By default KVM, if usable."),
        ],
        "sudo": Annotated[bool, typer.Option("--sudo", help="Run through sudo on SSH hosts.")],
        "refresh": Annotated[
            bool, typer.Option("--refresh", help="Record a guest again, even if it is cached.")
        ],
        "dry_run": Annotated[
            bool, typer.Option("--dry-run", help="Print the QEMU command of each guest, and stop.")
        ],
    },
)
#: How kernels are reached, for a command that records them and for one that does not.
KernelAccess = Annotated[AccessOptions, _ACCESS]
LiveAccess = Annotated[AccessOptions, _ACCESS.without("refresh")]

OUTPUTS = Group(
    Outputs,
    {
        "json": options.Json,
        "output": Annotated[Path | None, typer.Option("-o", "--output", help="Where to save the result.")],
        "csv": Annotated[Path | None, typer.Option("--csv", help="Write the estimates to this CSV file.")],
        "plot": Annotated[
            Path | None, typer.Option("--plot", help="Draw the result into this SVG or PNG file.")
        ],
        "force": options.Force,
    },
)
#: Where a result goes, if it can be printed, also saved, or also plotted.
Printed = Annotated[Outputs, OUTPUTS.without("output", "csv", "plot", "force")]
Saved = Annotated[Outputs, OUTPUTS.without("csv", "plot")]
Plotted = Annotated[Outputs, OUTPUTS.without("csv")]
