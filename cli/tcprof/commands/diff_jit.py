from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, listing_options, options
from tcprof.engine import jit
from tcprof.finish import finish
from tcprof_analyze.present.blocks import Presentation
from tcprof_analyze.present.diff_jit import present
from tcprof_analyze.present.listings import Look
from tcprof_jit.diff.changes import Diff
from tcprof_jit.x86.text import Syntax

app = options.new_app()


@app.command()
@groups.expand
def diff_jit(
    a: options.Kernel,
    b: options.Kernel,
    shape: options.Shape = None,
    site: Annotated[
        int | None, typer.Option("--site", help="Show the path through this site, from 1.")
    ] = None,
    full: listing_options.Full = False,
    unified: Annotated[bool, typer.Option("--unified", "-u", help="One column, with - and +.")] = False,
    syntax: listing_options.Syntax = Syntax.INTEL,
    opcodes: listing_options.Opcodes = False,
    *,
    outputs: groups.Saved,
    choice: groups.Object,
    access: groups.KernelAccess,
) -> None:
    """Show what changed in the x86 code of a tail call between two kernels.

    \b
    Examples:
      tcprof diff-jit v5.9 v5.10
      tcprof diff-jit debian:bookworm debian:bookworm@mitigations=off --shape indirect
    """
    if access.dry_run:
        dry_run.show([a, b], access, choice)
        return
    shape, look = jit.one_shape(shape), Look(syntax, opcodes, unified, full)

    def shown(diff: Diff) -> Presentation:
        plain, checked = present(diff, shape, look), jit.verified(diff)
        if not checked:
            return plain
        from tcprof_analyze.present import verification

        return verification.led_by_faults(plain, checked)

    finish(
        outputs,
        lambda: jit.diff_jit(a, b, jit.chosen_workloads(choice), access, shape=shape, site=site),
        shown,
        to_save=lambda diff: shown(diff).json(),
    )
