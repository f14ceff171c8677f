"""The last step of every command that has a result: check where it goes, do the work, and hand it over."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from tcprof import render, terminal
from tcprof_analyze.present.blocks import Presentation
from tcprof_core import files, saved
from tcprof_core.errors import BadInput, Unfinished

R = TypeVar("R")


@dataclass(frozen=True)
class Outputs:
    """Where a result goes: `--json`, `-o`, `--csv`, `--plot` and `--force`."""

    json: bool = False
    output: Path | None = None
    csv: Path | None = None
    plot: Path | None = None
    force: bool = False

    def check(self) -> None:
        """Refuse before the work what could not be written after it."""
        paths = [path for path in (self.output, self.csv, self.plot) if path]
        if len({path.resolve() for path in paths}) < len(paths):
            raise BadInput("two of -o, --csv and --plot name the same file", "Give each its own.")
        if self.plot and self.plot.suffix.lower() not in (".svg", ".png"):
            raise BadInput(f"cannot draw into {self.plot}", "Name a file that ends in .svg or .png.")
        for path in paths:
            files.check_writable(path, overwrite=self.force)

    def write(self, path: Path, content: bytes, verb: str = "wrote") -> None:
        files.write_atomic(path, content, overwrite=self.force)
        terminal.note(f"{verb} {path}")


def finish(
    outputs: Outputs,
    work: Callable[[], R],
    present: Callable[[R], Presentation],
    *,
    to_save: Callable[[R], object] | None = None,
) -> R:
    """What `work` had finished before Ctrl-C is handed over too, and the interruption then goes on.

    `-o` saves the result, which must be a saved document, or else the JSON that `to_save` makes of it.
    """
    outputs.check()
    interruption = None
    try:
        result = work()
    except Unfinished as error:
        result, interruption = error.result, error
    # First, so that nothing that goes wrong later can lose it.
    if outputs.output:
        content = saved.to_json(to_save(result)) if to_save else saved.encode(cast(saved.Document, result))
        outputs.write(outputs.output, content, "saved")
    try:
        show(present(result), outputs)
    except BadInput as error:
        # Too little was finished to show, which must not hide the interruption.
        if not interruption:
            raise
        terminal.error(error)
    if interruption:
        raise interruption
    return result


def show(shown: Presentation, outputs: Outputs) -> None:
    if outputs.json:
        terminal.print_json(shown.json())
    else:
        render.draw(shown.blocks())
    for warning in dict.fromkeys(shown.warnings):
        terminal.warn(warning)
    if outputs.csv and shown.csv:
        outputs.write(outputs.csv, shown.csv())
    if outputs.plot and shown.plot:
        from tcprof_analyze.present.plots import plotting

        outputs.write(outputs.plot, plotting.render(shown.plot(), outputs.plot.suffix[1:].lower()), "drew")
    for path, svg in shown.drawings.items():
        outputs.write(path, svg().encode(), "drew")
