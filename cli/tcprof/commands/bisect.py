"""`tcprof bisect`"""

from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.commands.check import Measure
from tcprof.finish import show
from tcprof_analyze.present.blocks import Presentation
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core.errors import CannotMeasure

app = options.new_app()

_MIN_CHANGE = "The smallest change that counts. Default: 10% of time, or any of instructions."


@app.command()
@groups.expand
def bisect(
    kernels: options.Kernels,
    measure: Measure = "time",
    min_change: Annotated[
        str | None, typer.Option("--min-change", metavar="PERCENT", help=_MIN_CHANGE)
    ] = None,
    shape: options.Shapes = None,
    depths: options.Depths = None,
    budget: Annotated[
        float | None, typer.Option("--budget", metavar="SECONDS", help="How long to time each step.")
    ] = None,
    cpu_id: options.CpuId = None,
    *,
    choice: groups.Object,
    outputs: groups.Printed,
    access: groups.KernelAccess,
) -> None:
    """Find the first kernel of an ordered list that differs from the one at its start.

    Recordings are all looked at, and kernels that must boot are searched by halving.

    \b
    Examples:
      tcprof bisect v5.5 v5.9 v5.10 debian:bookworm --measure instructions
      tcprof bisect debian:bullseye debian:bookworm debian:trixie --setup prog.toml
    """
    from tcprof.engine import bisect as engine
    from tcprof.engine import check, gate, run, workloads
    from tcprof_analyze.present import gates

    least = None if min_change is None else check.parse_share("--min-change", min_change)
    if access.dry_run:
        dry_run.show(kernels, access, choice, gate.PURPOSES[measure])
        return
    settings = run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id)
    named = shape or choice != NO_OBJECT
    chosen = workloads.choose(shape, choice, any_entry=measure == "kind") if named else None
    result = engine.bisect(kernels, measure, least, chosen, settings, access)
    show(Presentation(lambda: result, lambda: gates.bisection_blocks(result), result.warnings), outputs)
    if result.undecided:
        raise typer.Exit(CannotMeasure.exit_status)
