"""`tcprof compare`"""

from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.finish import show
from tcprof_analyze.present.blocks import Presentation

app = options.new_app()

_SIDE = "A saved result, or a KERNEL."


@app.command()
@groups.expand
def compare(
    a: Annotated[str, typer.Argument(help=_SIDE)],
    b: Annotated[str | None, typer.Argument(help=f"{_SIDE} Default: the other kernels in A.")] = None,
    shape: options.Shapes = None,
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    *,
    outputs: groups.Printed,
    access: groups.KernelAccess,
) -> None:
    """Tell whether two results, or two kernels, really differ.

    It takes results that run, replay, rulesets, xdp or egress saved with -o. Kernels are timed first:
    inside themselves if both run on real hardware, and otherwise both by replay. Two traces are compared
    by their instructions.

    \b
    Example:
      tcprof compare before.json after.json
    """
    from tcprof.workflows import compare as workflow
    from tcprof.workflows import run, workloads
    from tcprof_analyze.present import comparison

    if access.dry_run:
        dry_run.show([a, b] if b else [a], access)
        return
    chosen = workloads.choose(shape) if shape else None
    report = workflow.compare(a, b, chosen, run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id), access)
    show(Presentation(lambda: report, lambda: comparison.of_report(report), report.warnings), outputs)
