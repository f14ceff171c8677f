"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def new_app() -> typer.Typer:
    """The `app` of a command module."""
    return typer.Typer(add_completion=False, rich_markup_mode=None)


def _complete_kernel(incomplete: str) -> list[str]:
    from tcprof.engine.resolve import DEBIAN_NAMES
    from tcprof_jit.image.shipped import names

    known = ["host", *DEBIAN_NAMES, *names()]
    return [name for name in known if name.startswith(incomplete)]


def _each_host(specs: list[str] | None) -> list[str]:
    from tcprof_kernels.spec import expand

    return expand(specs or [])


def _complete_shape(incomplete: str) -> list[str]:
    from tcprof_core.documents.recording import BUILT_IN

    return [shape for shape in BUILT_IN if shape.startswith(incomplete)]


_KERNEL_HELP = "v5.9, host, debian:SUITE, mainline:TAG, ssh://HOST, ansible:INVENTORY or a file."
_SHAPE_HELP = "direct, indirect, framed, subprog, helper, static-call, global-call or jump-table"

Kernel = Annotated[str, typer.Argument(help=_KERNEL_HELP, autocompletion=_complete_kernel)]
Kernels = Annotated[
    list[str], typer.Argument(help=_KERNEL_HELP, autocompletion=_complete_kernel, callback=_each_host)
]
KernelsOrHost = Annotated[
    list[str] | None,
    typer.Argument(
        help=f"{_KERNEL_HELP} Default: host.", autocompletion=_complete_kernel, callback=_each_host
    ),
]
Shape = Annotated[str | None, typer.Option("--shape", help=f"{_SHAPE_HELP}.", autocompletion=_complete_shape)]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        help=f"{_SHAPE_HELP}; several with commas; all (the first four) or alternatives (the rest).",
        autocompletion=_complete_shape,
    ),
]

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", help="Where to save the result.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that already exist.")]

AllowIndirect = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-indirect",
        metavar="NAME",
        help="Pass indirect calls of this prog array, program, function or FILE:LINE. Repeatable.",
    ),
]

Pcap = Annotated[Path | None, typer.Option("--pcap", help="Take packets from this pcap or pcapng capture.")]

Depths = Annotated[
    str | None, typer.Option("--depths", metavar="LIST", help="Such as 0,1,8-33. Default: every depth.")
]
Budget = Annotated[
    float | None, typer.Option("--budget", metavar="SECONDS", help="How long to spend timing, in all.")
]
CpuId = Annotated[int | None, typer.Option("--cpu-id", min=0, max=1023, help="The CPU to time on.")]
