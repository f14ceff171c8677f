"""`tcprof fold`."""

from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import options
from tcprof.views import fold as view
from tcprof.workflows.fold import fold as fold_file
from tcprof_core import files
from tcprof_core.files import STDIN
from tcprof_flame import folded, stacks

app = options.new_app()

MergeLinks = Annotated[
    bool, typer.Option("--merge-links", help="Make one frame of the reference chain's 34 links.")
]


@app.command()
def fold(
    file: Annotated[
        str,
        typer.Argument(help="A perf.data, `perf script` text or folded stacks, gzipped or not; - is stdin."),
    ] = STDIN,
    event: Annotated[str | None, typer.Option("--event", help="Fold this event, not the first.")] = None,
    kernel: Annotated[bool, typer.Option("--kernel", help="Mark kernel frames with _[k].")] = False,
    strip_tags: Annotated[
        bool, typer.Option("--strip-tags", help="Write bpf_prog_<tag>_NAME as bpf:NAME.")
    ] = False,
    merge_links: MergeLinks = False,
    output: options.Output = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Print a profile as folded stacks, the input of every flame graph tool.

    \b
    Example:
      perf script | tcprof fold --kernel > out.folded
    """
    if output:
        files.check_writable(output, overwrite=force)
    profile = fold_file(file, event=event, kernel=kernel, strip_tags=strip_tags, merge_links=merge_links)
    view.show_other_events(profile)
    view.show_doubts(profile)
    if output:
        files.write_atomic(output, folded.encode(stacks.weights(profile)), overwrite=force)
    if json:
        terminal.print_json(view.document(profile))
    elif not output:
        view.show(profile)
