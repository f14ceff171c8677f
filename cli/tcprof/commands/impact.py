"""`tcprof impact`"""

from typing import Annotated

import typer

from tcprof.commands import options
from tcprof.finish import Outputs, show
from tcprof_analyze.present.blocks import Presentation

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
    from tcprof.engine import impact as engine
    from tcprof_analyze.calls.impact import parse_ns, parse_rate
    from tcprof_analyze.present import comparison

    ns = None if saving is None else parse_ns(saving)
    result = engine.impact(calls, parse_rate(rate), saving_ns=ns, results=results or (), shape=shape)
    show(
        Presentation(lambda: result, lambda: comparison.impact_blocks(result), result.warnings), Outputs(json)
    )
