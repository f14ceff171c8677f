from pathlib import Path
from typing import Annotated

import typer

from tcprof.commands import groups, options
from tcprof.engine import snapshot as engine
from tcprof.engine.resolve import Access
from tcprof.finish import finish
from tcprof_analyze.present.snapshot import present

app = options.new_app()


@app.command()
@groups.expand
def snapshot(
    objects: Annotated[
        list[Path], typer.Option("--object", metavar="FILE", help="An object that was loaded. Repeatable.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    kernel: Annotated[str, typer.Argument(help="host, or ssh://HOST.")] = "host",
    device: Annotated[
        str | None, typer.Option("--dev", metavar="DEVICE", help="The XDP or tc program on this device.")
    ] = None,
    *,
    selector: groups.Loaded,
    capture: Annotated[
        float | None,
        typer.Option("--capture", metavar="SECONDS", help="Capture the packets that enter the program."),
    ] = None,
    pcap: options.Pcap = None,
    sudo: Annotated[bool, typer.Option("--sudo", help="Run through sudo on an SSH host.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier snapshot.")] = False,
    outputs: groups.Printed,
) -> None:
    """Save a running datapath, with its maps, its network and its packets, as a setup for other commands.

    It only reads. With --capture it attaches one probe, to the entry program, for that long.

    \b
    Examples:
      sudo tcprof snapshot --dev eth0 --object datapath.o --capture 5 -o prod
      tcprof snapshot ssh://edge1 --sudo --name ingress --object datapath.o -o edge1
      tcprof investigate debian:bookworm debian:trixie --setup prod/setup.toml
    """
    finish(
        outputs,
        lambda: engine.snapshot(
            output,
            objects,
            selector=selector,
            device=device,
            kernel=kernel,
            capture_s=capture,
            pcap=pcap,
            overwrite=force,
            access=Access(sudo=sudo),
        ),
        present,
    )
