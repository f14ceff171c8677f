from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from tcprof import terminal
from tcprof.commands import options
from tcprof.finish import Outputs, show
from tcprof_analyze.present.blocks import Report
from tcprof_core import files, keeping

app = options.new_app()

Format = Annotated[
    Literal["html", "md", "markdown"],
    typer.Option("--format", help="md gives a summary for a mailing list or a pull request, and prints it."),
]


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of saved results.")],
    format: Format = "html",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Default: DIR/report.html or .md.")
    ] = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Build the report from saved results, without measuring again.

    \b
    Examples:
      tcprof report tcprof-v5.9-v5.10
      tcprof report tcprof-v5.9-v5.10 --format md
    """
    from tcprof.engine import report as engine

    if output:
        files.check_writable(output, overwrite=force)
    built = engine.load(folder)
    path = output or folder / ("report.html" if format == "html" else "report.md")
    engine.write(built, path, format, overwrite=force or not output)
    show_report(built, [path], json=json, format=format)


def show_report(built: Report, paths: Sequence[Path], *, json: bool, format: str) -> None:
    from tcprof_analyze.present.report.compose import present

    paths = list(map(keeping.where, paths))
    show(present(built, paths, as_markdown=format != "html"), Outputs(json))
    terminal.note(f"wrote {' and '.join(map(str, paths))}")
