"""`tcprof egress`"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import dry_run, groups, options, traffic_options
from tcprof.commands.traffic_options import amount, listed
from tcprof.engine import egress as engine
from tcprof.engine.egress import DEFAULTS
from tcprof.finish import finish
from tcprof_core import files
from tcprof_core.documents.egress import FILTERS, EgressResult
from tcprof_core.errors import BadInput

app = options.new_app()

Filters = Annotated[
    list[str] | None, typer.Option("--filters", metavar="LIST", help=f"Default: {','.join(FILTERS)}.")
]
Cidrs = Annotated[
    list[str] | None,
    typer.Option("--cidrs", metavar="LIST", help="Sizes of the denylist. Default: 10,100,1k,10k,100k,1M."),
]
CidrFile = Annotated[
    Path | None, typer.Option("--cidr-file", help="Deny these CIDRs. --cidrs then takes the first so many.")
]
MapSizes = Annotated[
    list[str] | None,
    typer.Option("--map-size", metavar="LIST", help="Room in each hash map. Default: twice its entries."),
]
Bandwidth = Annotated[
    str, typer.Option("--bandwidth", metavar="BITS", help="Per second, at which CPU use is measured.")
]
LoadLimit = Annotated[
    float, typer.Option("--load-limit", metavar="SECONDS", help="How long iptables may take to load a list.")
]
Flame = Annotated[
    bool, typer.Option("--flame", help="Draw a flame graph for each filter, from a further run.")
]
FlameDir = Annotated[Path | None, typer.Option("--flame-dir", help="Where they go. Default: egress-flames.")]


@app.command()
@groups.expand
def egress(
    context: typer.Context,
    kernels: options.KernelsOrHost = None,
    filters: Filters = None,
    cidrs: Cidrs = None,
    cidr_file: CidrFile = None,
    seed: Annotated[
        int, typer.Option("--seed", min=0, max=2**32 - 1, help="Draws the list.")
    ] = DEFAULTS.seed,
    map_size: MapSizes = None,
    load_limit: LoadLimit = DEFAULTS.load_limit_s,
    length: traffic_options.Length = None,
    bandwidth: Bandwidth = f"{DEFAULTS.bandwidth // 10**6}M",
    rounds: traffic_options.Rounds = DEFAULTS.rounds,
    duration: traffic_options.Duration = DEFAULTS.duration_s,
    cpu_id: traffic_options.ClientCpu = None,
    flame: Flame = False,
    flame_dir: FlameDir = None,
    *,
    outputs: groups.Plotted,
    access: groups.LiveAccess,
) -> None:
    """Compare iptables, ipset and BPF as egress filters, under iperf3's traffic over a veth pair.

    The traffic stays in two network namespaces that tcprof makes. A saved result in place of a KERNEL is
    shown again.

    \b
    Examples:
      sudo tcprof egress --cidrs 10,1k,1M -o egress.json --plot egress.svg
      sudo tcprof egress --cidr-file drop.txt --filters ipset,tc-lpm --flame
      tcprof egress debian:bookworm debian:bookworm@bpf_jit_enable=0 --cidrs 1k
    """
    from tcprof_analyze.present.egress import present

    specs = kernels or ["host"]
    if access.dry_run:
        dry_run.show(specs, access)
        return
    folder = flame_dir or (Path("egress-flames") if flame else None)
    settings = engine.EgressSettings(
        filters=listed(filters) or FILTERS,
        cidrs=[amount(item, "--cidrs") for item in listed(cidrs)],
        cidr_file=cidr_file,
        seed=seed,
        map_sizes=[amount(item, "--map-size") for item in listed(map_size)],
        bandwidth=amount(bandwidth, "--bandwidth"),
        load_limit_s=load_limit,
        flame=folder is not None,
        rounds=rounds,
        duration_s=duration,
        length=length,
        cpu_id=cpu_id,
    )
    shown = traffic_options.saved_result(context, specs, EgressResult)
    if shown and folder and not any(series.profile for run in shown.runs for series in run.series):
        raise BadInput(f"{specs[0]} holds no profiles", "Measure again with --flame.")
    labels = [run.kernel for run in shown.runs] if shown else list(dict.fromkeys(specs))
    graphs = _graph_paths(folder, labels, settings.filters) if folder else {}
    for path in graphs.values():
        files.check_writable(path, overwrite=outputs.force)
    result = finish(
        outputs,
        lambda: shown or engine.egress(specs, settings, access, announce=terminal.note),
        lambda result: present(result, graphs),
    )
    if not shown:
        traffic_options.end_if_failed(result)


def _graph_paths(folder: Path, kernels: Sequence[str], filters: Sequence[str]) -> dict[tuple[str, str], Path]:
    """By kernel and filter. With several kernels, each has a folder of its own."""
    paths: dict[tuple[str, str], Path] = {}
    for number, kernel in enumerate(kernels, 1):
        own = (
            folder / f"{number}-{re.sub(r'[^A-Za-z0-9.=]+', '-', kernel)[-80:]}"
            if len(kernels) > 1
            else folder
        )
        paths |= {(kernel, name): own / f"{name}.svg" for name in filters if name in FILTERS}
    return paths
