"""The terminal, HTML and Markdown draw the same blocks."""

import html
import re
import shutil

import pytest

from tcprof import main, render, terminal
from tcprof.engine import report
from tcprof_analyze.present.blocks import Code, Gap, Heading, Picture, Preformatted, Span, Table, Text, Tone
from tcprof_core import saved
from tcprof_core.documents.experiment import Experiment
from testkit.paths import FORMATS

SAVED = {
    "run": "measurement",
    "explain": "explanation",
    "rulesets": "rulesets",
    "xdp": "xdp",
    "egress": "egress",
}


@pytest.fixture
def columns(monkeypatch):
    monkeypatch.setattr(terminal.out, "no_color", True)
    return lambda width: monkeypatch.setattr(terminal.out, "_width", width)


def squeezed(text):
    return re.sub(r"\s", "", text)


def pages(folder):
    """The text of the report in each format, without its markup."""
    built = report.load(folder)
    report.write(built, folder / "report.html")
    report.write(built, folder / "report.md", "md")
    page = html.unescape(re.sub(r"<[^>]*>", "", (folder / "report.html").read_text()))
    return page, re.sub(r"[\\|`]", "", (folder / "report.md").read_text())


@pytest.mark.parametrize("command", SAVED)
def test_a_report_holds_every_line_of_the_screen(command, tmp_path, capsys, columns):
    path = shutil.copy(FORMATS / f"tcprof-{SAVED[command]}-1.json", tmp_path)
    columns(1000)
    assert main.execute([command, str(path)]) == 0
    screen = capsys.readouterr()
    # A header of two lines runs across the columns on a terminal, and down each one on a page.
    body = re.sub(r"(?m)(^.*  .*\n){1,2}─+\n", "", screen.out + screen.err.replace("warning: ", ""))
    lines = [line for line in body.splitlines() if line.strip()]
    page, summary = map(squeezed, pages(tmp_path))
    assert len(lines) > 5
    assert [line for line in lines if squeezed(line) not in page] == []
    # A summary leaves out the figures at each depth.
    kept = lines[lines.index("Per call") :] if command == "run" else lines
    assert [line for line in kept if squeezed(line.replace("`", "")) not in summary] == []


def test_a_partial_cause_is_nowhere_called_the_cause(tmp_path, capsys, columns):
    experiment = saved.load(FORMATS / "tcprof-explanation-1.json", Experiment)
    base, edit, control = next(
        each.trials for each in experiment.suspects if each.hazard == "store-forwarding"
    )
    # The sample's control recovers about half of the gap, so it stands in for the edit.
    trials = experiment.trials
    trials[edit], trials[control] = trials[control], trials[base]
    saved.save(tmp_path / "partial.json", experiment)
    columns(1000)
    assert main.execute(["explain", str(tmp_path / "partial.json")]) == 0
    for text in (capsys.readouterr().out, report.load(tmp_path).finding, *pages(tmp_path)):
        assert "Onlyapartofthegapisexplained:store-forwarding" in squeezed(text)
        assert "Thecauseis" not in squeezed(text)


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("command", SAVED)
def test_a_screen_fits_the_terminal(command, width, capsys, columns):
    columns(width)
    assert main.execute([command, str(FORMATS / f"tcprof-{SAVED[command]}-1.json")]) == 0
    assert 60 < max(map(len, capsys.readouterr().out.splitlines())) <= width


def test_no_block_lets_text_steer_the_terminal(capsys, columns):
    name = "\x1b[2J[bold]x\x07"
    columns(80)
    render.draw(
        [
            Heading(name),
            Text([name, Span(name, Tone.BAD)], label=name),
            Table([name], [name], [[name, Span(name)]], name),
            Code(name, [name]),
            Preformatted(lambda width: [name]),
        ]
    )
    shown = capsys.readouterr().out
    assert shown.count(r"\x1b[2J[bold]x\x07") == 12
    assert "\x1b[2J" not in shown and "\x07" not in shown


def test_blocks_are_set_apart_by_one_blank_line_at_most(capsys, columns):
    columns(30)
    render.draw(
        [
            Gap(),
            Text("one two three four five six seven", label="note: "),
            Picture(lambda: pytest.fail("a terminal draws no picture")),
            Gap(),
            Table(["", ""], [], [["a", "b"]], "title"),
            Text("verdict"),
            Heading("next"),
            Gap(),
        ]
    )
    assert (
        capsys.readouterr().out
        == "note: one two three four five\n      six seven\n\ntitle\na  b\nverdict\n\nnext\n"
    )
