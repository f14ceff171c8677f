"""`tcprof compare`"""

from typing import Annotated, Literal

import typer

from tcprof import inputs
from tcprof.commands import dry_run, groups, options
from tcprof.finish import show
from tcprof_analyze.present.blocks import Presentation
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput

app = options.new_app()

_SIDE = "A saved result, or a KERNEL."


@app.command()
@groups.expand
def compare(
    a: Annotated[str, typer.Argument(help="A saved result, a KERNEL, or another build of --object.")],
    b: Annotated[str | None, typer.Argument(help=f"{_SIDE} Default: the other kernels in A.")] = None,
    shape: options.Shapes = None,
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    format: Annotated[
        Literal["text", "markdown", "md"] | None,
        typer.Option("--format", help="One table of 72 columns over all shapes, for a cover letter."),
    ] = None,
    *,
    flows: groups.ManyFlows,
    choice: groups.Object,
    outputs: groups.Printed,
    access: groups.KernelAccess,
) -> None:
    """Tell whether two results, or two kernels, really differ.

    It takes results that run, replay, rulesets, xdp or egress saved with -o. Kernels are timed first:
    inside themselves if both run on real hardware, and otherwise both by replay. Packets are also compared
    by their instructions, and two saved traces by those alone. Exits 1, with no figures, if a kernel fails
    `tcprof verify`.

    \b
    Examples:
      tcprof compare before.json after.json
      tcprof compare before.json ~/linux --format text
      tcprof compare debian:bookworm debian:trixie --setup prog.toml
      tcprof compare old.o debian:trixie --object new.o
    """
    from tcprof.engine import compare as engine
    from tcprof.engine import run, sides, workloads
    from tcprof_analyze.present import comparison, cover_letter

    if format and outputs.json:
        raise BadInput("--format and --json both choose the output", "Give only one.")
    is_build = inputs.is_object(a)
    if access.dry_run:
        dry_run.show([b or "host"] if is_build else [a, b] if b else [a], access, choice, "time")
        return
    settings = run.RunSettings(depths, budget_s=budget, cpu_id=cpu_id, flows=flows)
    chosen = workloads.of_scenarios(shape, choice) if shape or choice.loads_object else None
    before = sides.other_builds(a, choice) if is_build else a
    report = engine.compare(before, b, chosen, settings, access, every_shape=bool(format), choice=choice)
    if format:
        form: cover_letter.LetterFormat = "text" if format == "text" else "markdown"
        show(Presentation(lambda: report, lambda: cover_letter.blocks(report, form)), outputs)
    else:
        show(Presentation(lambda: report, lambda: comparison.of_report(report), report.warnings), outputs)
    if report.broken:
        raise typer.Exit(BrokenKernel.exit_status)
