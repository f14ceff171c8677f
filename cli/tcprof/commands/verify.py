"""`tcprof verify`"""

from pathlib import Path
from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.finish import show
from tcprof_core import files
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import CannotMeasure

app = options.new_app()


@app.command()
@groups.expand
def verify(
    kernel: options.Kernel = "host",
    budget: Annotated[
        float | None, typer.Option("--budget", metavar="SECONDS", help="Search for this long.")
    ] = None,
    seed: Annotated[int | None, typer.Option("--seed", metavar="N", help="Generate other cases.")] = None,
    selftest: Annotated[
        Path | None, typer.Option("--selftest", metavar="FILE", help="Write a failing case as a C program.")
    ] = None,
    *,
    outputs: groups.Printed,
    access: groups.KernelAccess,
) -> None:
    """Check that a kernel's tail calls still mean what they should.

    It generates small programs and histories of their slots, holds the kernel against a model of tail calls,
    and shrinks a case that fails. It also replays the kernel's code, and holds it against the mitigations
    that the kernel claims. A trace gives the checks of the boot that made it. Exits 1 if any fails, and 125
    if none could be tried.

    \b
    Examples:
      tcprof verify ~/linux
      tcprof verify ~/linux --budget 60 --seed 2 --selftest case.c
      tcprof verify v5.10
    """
    from tcprof.engine import verify as engine
    from tcprof_analyze.present import verification

    if access.dry_run:
        dry_run.show([kernel], access)
        return
    if selftest:
        files.check_writable(selftest, overwrite=False)
    result = engine.verify(kernel, access, budget_s=budget, seed=seed)
    program = next((check.selftest for check in result.checks if check.selftest), "")
    if selftest and not program:
        result.warnings.append(f"no generated case failed, so {selftest} was not written.")
    show(verification.present(result), outputs)
    if selftest and program:
        files.write_atomic(selftest, program.encode(), overwrite=False)
    if result.broken:
        raise typer.Exit(BrokenKernel.exit_status)
    if not result.tried:
        raise typer.Exit(CannotMeasure.exit_status)
