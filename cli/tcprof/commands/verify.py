"""`tcprof verify`"""

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.finish import show
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import CannotMeasure

app = options.new_app()


@app.command()
@groups.expand
def verify(kernel: options.Kernel = "host", *, outputs: groups.Printed, access: groups.KernelAccess) -> None:
    """Check that a kernel's tail calls still mean what they should.

    It tries the limit of 33 calls, alone and through subprograms, empty slots, out-of-range keys, and that
    registers, the stack and the context survive. The checks run in the kernel where there is one, and by
    replay of its code. A trace gives those of the boot that made it. Exits 1 if any fails, and 125 if none
    could be tried.

    \b
    Examples:
      tcprof verify ~/linux
      tcprof verify v5.10
    """
    from tcprof.engine import verify as engine
    from tcprof_analyze.present import verification

    if access.dry_run:
        dry_run.show([kernel], access)
        return
    result = engine.verify(kernel, access)
    show(verification.present(result), outputs)
    if result.broken:
        raise typer.Exit(BrokenKernel.exit_status)
    if not result.tried:
        raise typer.Exit(CannotMeasure.exit_status)
