"""A report from a folder of saved results."""

from pathlib import Path
from typing import Literal

from tcprof_analyze.present.blocks import Report
from tcprof_analyze.present.formats import html, markdown
from tcprof_analyze.present.report.compose import compose
from tcprof_analyze.present.report.folder import read_folder
from tcprof_core import keeping


def load(folder: Path | str) -> Report:
    """Nothing is measured, so the same files always give the same report."""
    return compose(read_folder(Path(folder)))


def write(
    report: Report, path: Path, format: Literal["html", "md", "markdown"] = "html", *, overwrite: bool = False
) -> None:
    text = html.render(report) if format == "html" else markdown.render(report)
    keeping.keep(path, text.encode(errors="replace"), overwrite=overwrite)
