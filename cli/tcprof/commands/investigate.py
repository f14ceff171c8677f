from pathlib import Path
from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.commands.report import Format, show_report
from tcprof.engine.workloads import of_scenarios
from tcprof_bpf.objects.choice import words
from tcprof_core import keeping
from tcprof_core.errors import Unfinished

app = options.new_app()


@app.command()
@groups.expand
def investigate(
    kernels: options.Kernels,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The folder for the results. Default: a new one here."),
    ] = None,
    shape: options.Shape = None,
    budget: Annotated[float | None, typer.Option("--budget", help="Seconds of timing for each step.")] = None,
    format: Format = "html",
    json: options.Json = False,
    force: options.Force = False,
    *,
    choice: groups.Object,
    access: groups.KernelAccess,
) -> None:
    """Record, diff, measure, explain and profile kernels, and write one HTML report.

    \b
    Examples:
      tcprof investigate v5.9 v5.10
      tcprof investigate v5.4 v5.9 v5.10 -o report --format md
    """
    from tcprof.engine import investigate as workflow
    from tcprof.engine import jit

    if access.dry_run:
        dry_run.show(kernels, access, choice, "time")
        return
    shape = jit.one_shape(shape)
    workloads = of_scenarios([shape] if shape else None, choice) if choice.loads_object else None
    folder = output or workflow.fresh_folder(kernels)
    chosen = {"--shape": shape, "--cpu": access.cpu, "--accel": access.accel}
    given = [*choice.options(), *((flag, value) for flag, value in chosen.items() if value)]
    try:
        workflow.investigate(
            kernels,
            folder,
            workloads,
            shape=shape,
            budget_s=budget,
            access=access,
            overwrite=force,
            options=[word for option in given for word in option],
            picked=words(choice.scenarios),
        )
    except Unfinished:
        _report(folder, json, format)
        raise
    _report(folder, json, format)


def _report(folder: Path, json: bool, format: Format) -> None:
    from tcprof.engine import report

    folder = keeping.where(folder)
    built = report.load(folder)
    paths = [folder / "report.html"]
    report.write(built, paths[0], overwrite=True)
    if format != "html":
        paths.append(folder / "report.md")
        report.write(built, paths[1], "md", overwrite=True)
    show_report(built, paths, json=json, format=format)
