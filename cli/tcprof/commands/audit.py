import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import dry_run, groups, options
from tcprof.finish import finish
from tcprof_core import files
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
    outputs: groups.Saved,
    access: groups.LiveAccess,
) -> None:
    """List your programs' tail calls: which are direct, which are not and why, and where they lead.

    \b
    Examples:
      sudo tcprof audit prog.o --dot calls.dot
      tcprof audit prog.o --kernel debian:bookworm --fail-on-indirect
      sudo tcprof audit --id 42 --duration 5
    """
    from tcprof.engine import audit as engine
    from tcprof_analyze.present import call_graph
    from tcprof_analyze.present.audit import count, present

    if paths:
        choice = dataclasses.replace(choice, object=[*paths, *choice.objects])
    if access.dry_run:
        dry_run.show([kernel], access, choice)
        return
    groups.check_one_subject(selector, choice)
    only_dot = dot == Path("-")
    if (only_dot and outputs.json) or (dot and outputs.output and dot.resolve() == outputs.output.resolve()):
        raise BadInput("the graph and the JSON would go to the same place", "Give --dot a file of its own.")
    if dot and not only_dot:
        files.check_writable(dot, overwrite=outputs.force)

    result = finish(
        outputs,
        lambda: engine.audit(
            selector or choice,
            kernel,
            cost=not (no_cost or only_dot),
            duration=duration,
            access=access,
            allow_indirect=allow_indirect or (),
        ),
        lambda result: present(result, on_screen=not (outputs.json or only_dot)),
    )
    if only_dot:
        print(call_graph.dot(result), end="")
    elif dot:
        outputs.write(dot, call_graph.dot(result).encode())
    failing = any(not site.allowed for site in result.indirect)
    if fail_on_indirect and (failing or result.unseen):
        terminal.note(f"--fail-on-indirect: {count(result)}")
        raise typer.Exit(1 if failing else CannotMeasure.exit_status)
