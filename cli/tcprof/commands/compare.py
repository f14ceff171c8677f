"""`tcprof compare`"""

from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import deliver, groups, options

app = options.new_app()

_SIDE = "A saved result, or a KERNEL."


@app.command()
@groups.expand
def compare(
    a: Annotated[str, typer.Argument(help=_SIDE)],
    b: Annotated[str | None, typer.Argument(help=f"{_SIDE} Default: the other kernels in A.")] = None,
    shape: options.Shapes = None,
    depths: deliver.Depths = None,
    budget: deliver.Budget = None,
    cpu_id: deliver.CpuId = None,
    json: options.Json = False,
    *,
    access: groups.KernelAccess,
) -> None:
    """Tell whether two results, or two kernels, really differ.

    It takes results that run, replay, rulesets, xdp or egress saved with -o. Kernels are timed first:
    inside themselves if both run on real hardware, and otherwise both by replay.

    \b
    Example:
      tcprof compare before.json after.json
    """
    from tcprof.views import compare as view
    from tcprof.views import dry_run as dry
    from tcprof.workflows import compare as workflow
    from tcprof.workflows import run, workloads

    if access.dry_run:
        dry.show([a, b] if b else [a], access)
        return
    chosen = workloads.choose(shape) if shape else None
    report = workflow.compare(a, b, chosen, run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id), access)
    if json:
        terminal.print_json(report)
    else:
        view.show_comparisons(report.comparisons)
    for warning in report.warnings:
        terminal.warn(warning)
