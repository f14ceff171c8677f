"""The last step of every command that has a result: check where it goes, do the work, and hand it over."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from tcprof import render, terminal
from tcprof_analyze.present.blocks import Presentation
from tcprof_core import files, keeping, saved
from tcprof_core.errors import BadInput, TcprofError, Unfinished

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
        if self.plot and self.plot.suffix.lower() not in (".svg", ".png"):
            raise BadInput(f"cannot draw into {self.plot}", "Name a file that ends in .svg or .png.")
        for path in paths:
            files.check_writable(path, overwrite=self.force)
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise BadInput("two of -o, --csv and --plot name the same file", "Give each its own.")

    def write(self, path: Path, content: bytes, verb: str = "wrote") -> None:
        if keeping.keep(path, content, overwrite=self.force):
            terminal.note(f"{verb} {path}")


class Checkpoint(msgspec.Struct):
    """Where a result is saved, perhaps many times as it grows: -o, or else a spare place."""

    output: Path | None
    #: Whether what is at `output` may be replaced.
    overwrite: bool
    to_save: Callable[[Any], object] | None = None
    #: What was saved last, and where that is, if it could be saved at all.
    result: Any = None
    path: Path | None = None

    def save(self, result: Any) -> None:
        with keeping.uninterrupted():
            self.result = result
            to_save = self.to_save
            content = (lambda: saved.json_pieces(to_save(result))) if to_save else saved.encode(result)
            if not self.output:
                name = getattr(result, "FORMAT", "result").removeprefix("tcprof-")
                self.path = keeping.spare(f"{name}.json", content, self.path)
            elif keeping.keep(self.output, content, overwrite=self.overwrite):
                self.path, self.overwrite = self.output, True
            else:
                self.path = moved if (moved := keeping.where(self.output)) != self.output else None


def finish(
    outputs: Outputs,
    work: Callable[[], R],
    present: Callable[[R], Presentation],
    *,
    to_save: Callable[[R], object] | None = None,
    checkpoint: Checkpoint | None = None,
) -> R:
    """What `work` had finished before Ctrl-C is handed over too, and the interruption then goes on.

    `-o` saves the result, which must be a saved document, or else the JSON that `to_save` makes of it.
    Work that can be resumed is given a `checkpoint`, and saves into it as it goes.
    """
    resumable = checkpoint is not None
    kept = checkpoint or Checkpoint(outputs.output, outputs.force, to_save)
    replace(outputs, output=None if kept.overwrite and not outputs.force else outputs.output).check()
    stop: BaseException | None = None
    try:
        result = work()
    except (KeyboardInterrupt, TcprofError) as error:
        result, stop = cast(R, error.result if isinstance(error, Unfinished) else kept.result), error
        if result is None:
            if isinstance(error, KeyboardInterrupt):
                terminal.note("Interrupted before there was a result, so nothing was saved.")
            raise
    try:
        # First, so that nothing that goes wrong later can lose it.
        with keeping.uninterrupted():
            if stop or outputs.output:
                kept.save(result)
            if outputs.output and kept.path == outputs.output and not stop:
                terminal.note(f"saved {outputs.output}")
        # A file that is written now would be in the way of the same command, which resumes.
        show(present(result), Outputs(json=outputs.json) if stop and resumable else outputs)
    except Exception as error:
        _failed_to_show(error, result, kept, stop)
    finally:
        if stop:
            terminal.note(_what_is_kept(kept, resumable))
    if stop:
        raise stop
    if not outputs.output:
        keeping.discard(kept.path)
    return result


def _failed_to_show(error: Exception, result: object, kept: Checkpoint, stop: BaseException | None) -> None:
    if stop and isinstance(error, BadInput):
        # Too little was finished to show, which must not hide why the work stopped.
        terminal.error(error)
        return
    is_refusal = isinstance(error, TcprofError) and not isinstance(error, keeping.Unsaved)
    if not (is_refusal or stop or kept.output) and isinstance(result, saved.Document):
        kept.save(result)
        if kept.path:
            terminal.note(f"The result is kept in {kept.path}.")
    raise error


def _what_is_kept(kept: Checkpoint, resumable: bool) -> str:
    if not kept.path:
        return "The finished rounds could not be saved anywhere."
    how = "Repeat the command" + ("" if kept.path == kept.output else f" with -o {kept.path}")
    return f"The finished rounds are in {kept.path}." + f" {how} to resume." * resumable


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
    sys.stdout.flush()
