"""`tcprof show`"""

from pathlib import Path
from typing import Annotated

import typer

from tcprof import finish
from tcprof.commands import groups, options
from tcprof.engine import report
from tcprof.engine import show as engine
from tcprof_analyze.present import documents
from tcprof_analyze.present.report import compose
from tcprof_core.documents.investigation import Investigation
from tcprof_core.errors import BadInput

app = options.new_app()


@app.command()
@groups.expand
def show(
    file: Annotated[str, typer.Argument(help="A saved result, or the folder of an investigation.")],
    *,
    outputs: Annotated[finish.Outputs, groups.OUTPUTS.without("output")],
) -> None:
    """Show any saved result again, as the command that saved it did. Nothing is measured.

    \b
    Examples:
      tcprof show replayed.json --plot cost.svg
      tcprof show balancer-6.12
    """
    outputs.check()
    path = Path(file)
    document = None if path.is_dir() else engine.show(file)
    if document is None or isinstance(document, Investigation):
        shown = compose.present(report.load(path.parent if document else path), [], as_markdown=False)
    else:
        shown = documents.present(document)
    for option, asked, able in ("--csv", outputs.csv, shown.csv), ("--plot", outputs.plot, shown.plot):
        if asked and not able:
            raise BadInput(f"{file} holds nothing for {option}", f"Leave {option} out.")
    finish.show(shown, outputs)
