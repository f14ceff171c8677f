"""`tcprof fold`."""

import sys
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import options
from tcprof.engine.fold import read
from tcprof_analyze.present.fold import document, other_events
from tcprof_core import files, keeping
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
        typer.Argument(help="A perf.data, text from perf, bpftrace or bcc, or folded stacks; - is stdin."),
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
    profile = read(file, event=event, kernel=kernel, strip_tags=strip_tags, merge_links=merge_links)
    if note := other_events(profile):
        terminal.note(note)
    for warning in stacks.warnings_of(profile):
        terminal.warn(warning)
    if output:
        keeping.keep(output, lambda: folded.encoded(stacks.sorted_weights(profile)), overwrite=force)
    if json:
        terminal.print_json(document(profile))
    elif not output:
        # The stacks are data, whose bytes stay as they are unless a terminal would obey them.
        for text in folded.encoded(stacks.sorted_weights(profile)):
            shown = (
                terminal.printable(text.decode(errors="replace")).encode() if sys.stdout.isatty() else text
            )
            sys.stdout.buffer.write(shown)
