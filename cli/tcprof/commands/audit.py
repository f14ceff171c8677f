import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import groups, options
from tcprof.views import dry_run as dry_run_view
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core import files, saved
from tcprof_core.errors import BadInput, CannotMeasure

app = options.new_app()


@app.command()
@groups.expand
def audit(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[OBJECT]...", help="BPF objects. Or use --setup, --id, --name or --pinned."),
    ] = None,
    *,
    selector: groups.Loaded,
    kernel: Annotated[
        str, typer.Option("--kernel", help="A live or bootable KERNEL to load it on.")
    ] = "host",
    choice: groups.Object,
    fail_on_indirect: Annotated[
        bool,
        typer.Option(
            "--fail-on-indirect", help="Exit with 1 if any site is indirect, or else 125 if any is unseen."
        ),
    ] = False,
    allow_indirect: options.AllowIndirect = None,
    no_cost: Annotated[bool, typer.Option("--no-cost", help="Do not time the empty chain.")] = False,
    duration: Annotated[
        float | None,
        typer.Option(
            "--duration", metavar="SECONDS", help="Split the chain's time by sampling it with perf."
        ),
    ] = None,
    dot: Annotated[
        Path | None, typer.Option("--dot", help="Write the graph to this DOT file, or to - alone.")
    ] = None,
    json: options.Json = False,
    output: options.Output = None,
    force: options.Force = False,
    access: groups.LiveAccess,
) -> None:
    """List your programs' tail calls: which are direct, which are not and why, and where they lead.

    \b
    Examples:
      sudo tcprof audit prog.o --dot calls.dot
      tcprof audit prog.o --kernel debian:bookworm --fail-on-indirect
      sudo tcprof audit --id 42 --duration 5
    """
    from tcprof.views import audit as view
    from tcprof.workflows import audit as workflow
    from tcprof_analyze.present import call_graph
    from tcprof_jit.record import calls

    if paths:
        choice = dataclasses.replace(choice, object=[*paths, *choice.objects])
    if access.dry_run:
        dry_run_view.show([kernel], access, choice)
        return
    if selector and choice != NO_OBJECT:
        raise BadInput(
            f"{selector} names a loaded program, so an object and its options do not apply", "Give only one."
        )
    dot_to_stdout = dot == Path("-")
    _check_outputs(None if dot_to_stdout else dot, output, both_on_stdout=dot_to_stdout and json, force=force)

    result = workflow.audit(
        selector or choice,
        kernel,
        cost=not (no_cost or dot_to_stdout),
        duration=duration,
        access=access,
        allow_indirect=allow_indirect or (),
    )
    if output:
        saved.save(output, result, overwrite=force)
        terminal.note(f"saved {output}")
    if json:
        terminal.print_json(result)
    elif dot_to_stdout:
        print(call_graph.dot(result), end="")
    else:
        view.show(result)
    if dot and not dot_to_stdout:
        files.write_atomic(dot, call_graph.dot(result).encode(), overwrite=force)
        terminal.note(f"wrote {dot}")
    for warning in result.warnings:
        terminal.warn(warning)
    if result.not_loaded and (json or dot_to_stdout):
        terminal.warn(f"{calls.not_loaded_summary(result.not_loaded)}.")
    failing = any(not site.allowed for site in result.indirect)
    if fail_on_indirect and (failing or result.unseen):
        terminal.note(f"--fail-on-indirect: {view.count(result)}")
        raise typer.Exit(1 if failing else CannotMeasure.exit_status)


def _check_outputs(dot: Path | None, output: Path | None, *, both_on_stdout: bool, force: bool) -> None:
    if both_on_stdout or (dot and output and dot.resolve() == output.resolve()):
        raise BadInput("the graph and the JSON would go to the same place", "Give --dot a file of its own.")
    for path in (dot, output):
        if path:
            files.check_writable(path, overwrite=force)
