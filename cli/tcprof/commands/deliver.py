"""The options and the last step that `run` and `replay` share: a measurement to its tables and files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from tcprof import terminal
from tcprof_core import files, saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.errors import BadInput

Depths = Annotated[
    str | None, typer.Option("--depths", metavar="LIST", help="Such as 0,1,8-33. Default: every depth.")
]
Budget = Annotated[
    float | None, typer.Option("--budget", metavar="SECONDS", help="How long to spend timing, in all.")
]
CpuId = Annotated[int | None, typer.Option("--cpu-id", min=0, max=1023, help="The CPU to time on.")]
Csv = Annotated[Path | None, typer.Option("--csv", help="Write the estimates to this CSV file.")]
Published = Annotated[bool, typer.Option("--published", help="Add Paul Chaignon's figures of 2021.")]
PlotDepth = Annotated[
    int | None,
    typer.Option("--plot-depth", min=0, help="The depth of the plot's bars. Default: the greatest."),
]


def check_plot(path: Path | None, force: bool) -> None:
    """Refuse a `--plot` now, before long work."""
    if path is None:
        return
    if path.suffix.lower() not in (".svg", ".png"):
        raise BadInput(f"cannot draw into {path}", "Name a file that ends in .svg or .png.")
    files.check_writable(path, overwrite=force)


@dataclass(frozen=True)
class Outputs:
    json: bool = False
    output: Path | None = None
    csv: Path | None = None
    plot: Path | None = None
    plot_depth: int | None = None
    published: bool = False
    force: bool = False

    def check(self) -> None:
        """Refuse now what could not be written after the work."""
        paths = [path for path in (self.output, self.csv, self.plot) if path]
        if len({path.resolve() for path in paths}) < len(paths):
            raise BadInput("two of -o, --csv and --plot name the same file", "Give each its own.")
        if self.plot_depth is not None and self.plot is None:
            raise BadInput("--plot-depth is for a plot, and none was asked for", "Add --plot FILE.")
        check_plot(self.plot, self.force)
        for path in paths:
            files.check_writable(path, overwrite=self.force)

    def check_depth(self, timed: Collection[int]) -> None:
        if self.plot_depth is not None and self.plot_depth not in timed:
            raise BadInput(
                f"--plot-depth {self.plot_depth} is not a depth that is timed", "Choose one that is."
            )


def deliver(measurement: Measurement, outputs: Outputs, extra: Mapping[str, object] | None = None) -> None:
    """Save, show and draw a measurement. `extra` holds further keys for `--json`."""
    from tcprof.views import run as view
    from tcprof_analyze.calls import published, summary
    from tcprof_analyze.present import tables

    # First, so that nothing that goes wrong later can lose it.
    if outputs.output:
        saved.save(outputs.output, measurement, overwrite=outputs.force)
        terminal.note(f"saved {outputs.output}")
    results = summary.summarize_all(measurement)
    if not results:
        raise BadInput("the result holds no series with two finished rounds", "Resume it, or measure again.")
    if outputs.json:
        document = {"results": results, "complete": measurement.complete, **(extra or {})}
        if outputs.published:
            curves = published.curves()
            document["published"] = {"credit": published.CREDIT, "cpu": published.CPU, "curves": curves}
        terminal.print_json(document)
    else:
        view.show(results)
        if outputs.published:
            view.show_published()
    if not measurement.complete:
        terminal.warn("this run is not complete, and has fewer rounds or kernels than were asked for.")
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        terminal.warn(warning)
    if outputs.csv:
        files.write_atomic(outputs.csv, tables.depths_csv(results), overwrite=outputs.force)
        terminal.note(f"wrote {outputs.csv}")
    if outputs.plot:
        from tcprof_analyze.present import plots, plotting

        figure = plots.overview(results, outputs.plot_depth, outputs.published)
        plotting.save(figure, outputs.plot, overwrite=outputs.force)
        terminal.note(f"drew {outputs.plot}")
