"""`tcprof check`"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tcprof import inputs
from tcprof.commands import dry_run, groups, options
from tcprof.finish import Outputs, show
from tcprof_analyze.present.blocks import Presentation
from tcprof_core.errors import BadInput, CannotMeasure

if TYPE_CHECKING:
    from tcprof_analyze.regressions.checking import Check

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
    format: Annotated[
        Literal["markdown", "md"] | None,
        typer.Option("--format", help="Print the result as a comment for a pull request."),
    ] = None,
    allow_indirect: options.AllowIndirect = None,
    shape: options.Shapes = None,
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    *,
    flows: groups.ManyFlows,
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
      tcprof check --baseline main.json debian:trixie --setup prog.toml --measure instructions --format md
    """
    from tcprof.engine import check as engine
    from tcprof.engine import gate, run, sides, workloads
    from tcprof.engine.subjects import OtherResults

    if format and outputs.json:
        raise BadInput("--format and --json both choose the output", "Give only one.")
    limit = engine.parse_share("--max-regression", max_regression)
    is_build = inputs.is_object(baseline)
    if access.dry_run:
        dry_run.show([kernel] if is_build else [baseline, kernel], access, choice, gate.PURPOSES[measure])
        return
    named = shape or choice.loads_object
    chosen = workloads.of_scenarios(shape, choice, any_entry=measure == "kind") if named else None
    settings = run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id, flows=flows)
    before = sides.other_builds(baseline, choice, any_entry=measure == "kind") if is_build else baseline
    try:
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
    except OtherResults as error:
        if error.check:
            _show(error.check, outputs, as_comment=bool(format))
        raise
    _show(result, outputs, as_comment=bool(format))
    if result.regression:
        raise typer.Exit(REGRESSION)
    if result.unseen or (result.inconclusive and inconclusive == "skip"):
        raise typer.Exit(CannotMeasure.exit_status)


def _show(result: "Check", outputs: Outputs, *, as_comment: bool) -> None:
    from tcprof_analyze.present import comment, gates

    if as_comment:
        show(Presentation(lambda: result, lambda: comment.blocks(result)), outputs)
    else:
        show(Presentation(lambda: result, lambda: gates.check_blocks(result), result.warnings), outputs)
