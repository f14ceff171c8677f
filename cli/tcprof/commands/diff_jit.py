from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import groups, listing_options, options
from tcprof.views import diff_jit as view
from tcprof.views import dry_run as dry_run_view
from tcprof.views.listing import Look
from tcprof.workflows import jit
from tcprof.workflows.workloads import choose
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core import files, saved
from tcprof_jit.diff import summary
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
    json: options.Json = False,
    output: options.Output = None,
    force: options.Force = False,
    *,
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
        dry_run_view.show([a, b], access, choice)
        return
    if output:
        files.check_writable(output, overwrite=force)
    shape = jit.one_shape(shape)
    workloads = None if choice == NO_OBJECT else choose(None, choice, any_entry=True)
    diff = jit.diff_jit(a, b, workloads, access, shape=shape, site=site)
    if json or output:
        document = summary.diff_document(diff, only=shape, syntax=syntax, full=full)
        if output:
            files.write_atomic(output, saved.to_json(document), overwrite=force)
        if json:
            terminal.print_json(document)
            return
    view.show(diff, shape, Look(syntax, opcodes, unified, full))
