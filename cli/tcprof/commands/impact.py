"""`tcprof impact`"""

from typing import Annotated

import msgspec
import typer

from tcprof.commands import options
from tcprof.finish import Outputs, show
from tcprof_analyze.present.blocks import Presentation
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

app = options.new_app()


@app.command()
def impact(
    calls: Annotated[float, typer.Option("--calls", help="Tail calls per packet.")],
    rate: Annotated[str, typer.Option("--rate", metavar="RATE", help="Packets a second, such as 754Mpps.")],
    saving: Annotated[
        str | None, typer.Option("--saving", metavar="TIME", help="The time saved per call, such as 20ns.")
    ] = None,
    results: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BEFORE AFTER]", help="Saved results to take the saving from instead."),
    ] = None,
    shape: options.Shape = None,
    json: options.Json = False,
) -> None:
    """Turn a saving per call into CPU cores.

    \b
    Example:
      tcprof impact --saving 20ns --calls 4 --rate 754Mpps
    """
    from tcprof_analyze.calls import impact as analysis
    from tcprof_analyze.present import comparison

    if (saving is None) == (not results):
        raise BadInput(
            "the saving must be given in one way", "Give --saving 20ns, or else two saved results."
        )
    packets_per_s = analysis.parse_rate(rate)
    warnings: list[str] = []
    if saving is not None:
        ns = analysis.parse_ns(saving)
        saving_ns, source = Estimate(ns, ns, ns), ""
    else:
        from tcprof.workflows.compare import saving_per_call

        saving_ns, source, warnings = saving_per_call(results or [], shape)
    result = msgspec.structs.replace(
        analysis.impact(saving_ns, calls, packets_per_s), source=source, warnings=warnings
    )
    show(
        Presentation(lambda: result, lambda: comparison.impact_blocks(result), result.warnings), Outputs(json)
    )
