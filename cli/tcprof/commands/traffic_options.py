"""The options that `xdp` and `egress` share."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from tcprof import inputs
from tcprof_core import saved
from tcprof_core.documents.traffic import RigResult
from tcprof_core.errors import BadInput, CannotMeasure

Rounds = Annotated[int, typer.Option("--rounds", help="How many times to measure each thing.")]
Duration = Annotated[float, typer.Option("--duration", metavar="SECONDS", help="Of each timed window.")]
Length = Annotated[
    int | None,
    typer.Option(
        "--length", metavar="BYTES", help="Of iperf3's writes. Default: 1470 for UDP, 128 KiB for TCP."
    ),
]
ClientCpu = Annotated[
    int | None, typer.Option("--cpu-id", min=0, max=1023, help="Pin the client to this CPU.")
]

_AMOUNT = re.compile(r"((?:0|[1-9][0-9_]{0,18})(?:\.[0-9]{1,9})?(?:e[0-9]{1,2})?) ?([kmg]?)", re.IGNORECASE)
#: The options that apply to a saved result too.
_FOR_SHOWING = ("kernels", "json", "output", "plot", "flame", "flame_dir", "force")
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def amount(text: str, option: str) -> int:
    """A whole number such as 2500, 2.5k or 1e6."""
    match = _AMOUNT.fullmatch(text.strip())
    value = Decimal(match[1].replace("_", "")) * _FACTORS[match[2].lower()] if match else None
    if value is None or value != int(value):
        raise BadInput(
            f"{option} cannot take {text!r}",
            "Write whole numbers such as 1000, 100k or 1M, with no commas inside them.",
        )
    return int(value)


def listed(values: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, each time with a comma-separated list."""
    return [item.strip().lower() for value in values or [] for item in value.split(",")]


def end_if_failed(result: RigResult) -> None:
    if result.failures:
        raise typer.Exit(CannotMeasure.exit_status)


def saved_result(context: typer.Context, specs: Sequence[str], kind: type[saved.D]) -> saved.D | None:
    """The result that stands in place of a KERNEL, if one does."""
    path = next((Path(spec) for spec in specs if inputs.saved_format(spec) == kind.FORMAT), None)
    if path is None:
        return None
    given = [
        option.opts[-1]
        for option in context.command.params
        if option.name not in _FOR_SHOWING
        and context.params[option.name or ""] not in (option.default, (), [])
    ]
    if given or len(specs) > 1:
        raise BadInput(
            f"{path} is a saved result, which is shown as it was measured",
            f"Leave out {given[0]}." if given else "Name it alone, or use `tcprof compare`.",
        )
    return saved.load(path, kind)
