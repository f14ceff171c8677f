"""`tcprof check`"""

from typing import Annotated, Literal

import typer

from tcprof import inputs
from tcprof.commands import dry_run, groups, options
from tcprof.finish import show
from tcprof_analyze.present.blocks import Presentation
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core.errors import CannotMeasure

app = options.new_app()

REGRESSION = 1

Measure = Annotated[
    Literal["time", "instructions", "kind"],
    typer.Option(
        "--measure", help="What to judge by. instructions and kind are exact, even under emulation."
    ),
]


@app.command()
@groups.expand
def check(
    baseline: Annotated[
        str,
        typer.Option(
            "--baseline", metavar="FILE", help="A saved result, any KERNEL, or another build of --object."
        ),
    ],
    kernel: options.Kernel = "host",
    measure: Measure = "time",
    max_regression: Annotated[
        str, typer.Option("--max-regression", metavar="PERCENT", help="How much worse it may be.")
    ] = "5%",
    inconclusive: Annotated[
        Literal["pass", "skip"],
        typer.Option("--inconclusive", help="Exit 0 or 125 if a regression is neither shown nor ruled out."),
    ] = "pass",
    allow_indirect: options.AllowIndirect = None,
    shape: options.Shapes = None,
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    *,
    choice: groups.Object,
    outputs: groups.Printed,
    access: groups.KernelAccess,
) -> None:
    """Fail if a kernel has regressed from a baseline: a gate for CI and `git bisect run`.

    Exits 0 for no regression, 1 for a regression or a broken kernel, 125 if it cannot be measured here,
    and 128 for bad input. Recordings and emulated kernels are timed by replay, and then the other side is
    too.

    \b
    Examples:
      tcprof check --baseline v5.9 v5.10 --max-regression 5%
      tcprof check --baseline old.o --object new.o debian:trixie --measure kind
    """
    from tcprof.engine import check as engine
    from tcprof.engine import run, sides, workloads
    from tcprof_analyze.present import gates

    limit = engine.parse_share("--max-regression", max_regression)
    is_build = inputs.is_object(baseline)
    if access.dry_run:
        dry_run.show([kernel] if is_build else [baseline, kernel], access, choice)
        return
    named = shape or choice != NO_OBJECT
    chosen = workloads.choose(shape, choice, any_entry=measure == "kind") if named else None
    settings = run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id)
    before = sides.other_build(baseline, choice, any_entry=measure == "kind") if is_build else baseline
    result = engine.check(
        before,
        kernel,
        measure,
        limit,
        chosen,
        settings,
        access,
        allow_indirect=allow_indirect or (),
        choice=choice,
    )
    show(Presentation(lambda: result, lambda: gates.check_blocks(result), result.warnings), outputs)
    if result.regression:
        raise typer.Exit(REGRESSION)
    if result.unseen or (result.inconclusive and inconclusive == "skip"):
        raise typer.Exit(CannotMeasure.exit_status)
