"""A report's conclusion on the terminal."""

from collections.abc import Sequence
from pathlib import Path

from tcprof import render, terminal
from tcprof_analyze.present import markdown
from tcprof_analyze.present.blocks import Gap, Report, Text, Tone


def show(report: Report, paths: Sequence[Path], *, as_json: bool, as_markdown: bool) -> None:
    for sentence in report.left_out:
        terminal.warn(f"left out {sentence}")
    if as_json:
        terminal.print_json(
            {"finding": report.finding, "also": report.also, "left_out": report.left_out, "files": paths}
        )
    elif as_markdown:
        print(markdown.render(report), end="")
    else:
        also = (block for sentence in report.also for block in (Gap(), Text(sentence)))
        render.draw([Text(report.finding, Tone.STRONG), *also])
    terminal.note(f"wrote {' and '.join(map(str, paths))}")
