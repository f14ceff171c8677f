"""`tcprof xdp`"""

from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import dry_run, groups, options, traffic_options
from tcprof.engine import xdp as engine
from tcprof.engine.xdp import DEFAULTS
from tcprof.finish import finish
from tcprof_core.documents.xdp import XdpResult

app = options.new_app()

Threshold = Annotated[
    float,
    typer.Option("--threshold", metavar="MICROSECONDS", help="Average shorter and longer polls apart."),
]


@app.command()
@groups.expand
def xdp(
    context: typer.Context,
    kernels: options.KernelsOrHost = None,
    rulesets: Annotated[int, typer.Option("--rulesets", help="How many rulesets.")] = DEFAULTS.rulesets,
    rules: Annotated[int, typer.Option("--rules", min=1, help="Rules in each.")] = DEFAULTS.rules,
    keys: Annotated[str, typer.Option("--keys", help="direct or indirect.")] = DEFAULTS.keys,
    seed: Annotated[
        int, typer.Option("--seed", min=0, max=2**32 - 1, help="Draws the rules.")
    ] = DEFAULTS.seed,
    protocol: Annotated[str, typer.Option("--protocol", help="tcp or udp.")] = DEFAULTS.protocol,
    length: traffic_options.Length = None,
    threshold: Threshold = DEFAULTS.threshold_us,
    rounds: traffic_options.Rounds = DEFAULTS.rounds,
    duration: traffic_options.Duration = DEFAULTS.duration_s,
    cpu_id: traffic_options.ClientCpu = None,
    *,
    outputs: groups.Plotted,
    access: groups.LiveAccess,
) -> None:
    """Time XDP rulesets, chained and merged, under iperf3's traffic over a veth pair.

    The traffic stays in two network namespaces that tcprof makes. A saved result in place of a KERNEL is
    shown again.

    \b
    Examples:
      sudo tcprof xdp -o xdp.json --plot xdp.svg
      tcprof xdp debian:bookworm --rounds 4
    """
    from tcprof_analyze.present.xdp import present

    specs = kernels or ["host"]
    if access.dry_run:
        dry_run.show(specs, access)
        return
    settings = engine.XdpSettings(
        rulesets=rulesets,
        rules=rules,
        keys=keys.lower(),
        seed=seed,
        protocol=protocol,
        threshold_us=threshold,
        rounds=rounds,
        duration_s=duration,
        length=length,
        cpu_id=cpu_id,
    )
    shown = traffic_options.saved_result(context, specs, XdpResult)
    result = finish(
        outputs, lambda: shown or engine.xdp(specs, settings, access, announce=terminal.note), present
    )
    if not shown:
        traffic_options.end_if_failed(result)
