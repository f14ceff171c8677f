"""The README and the docs say only what is so."""

import re
import shlex
import sys

import pytest
import typer

from tcprof import main
from tcprof_core import tools
from testkit.paths import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[!.]*/README.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_command_line_uses_options_that_exist():
    root = typer.main.get_command(main.app)
    lines = [line for page in PAGES for line in re.findall(r"\btcprof ([a-z][^`#|\n]*)", page.read_text())]
    commands = [shlex.split(line, posix=False) for line in lines if " -" in line and "'" not in line]
    commands = [words for words in commands if words[0] in main.COMMANDS]
    assert len(commands) > 50
    for name, *words in commands:
        command = root.commands[name]
        command = getattr(command, "commands", {}).get(words[0], command)
        known = {
            flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        used = {word.rstrip(".,") for word in words if re.match(r"--?[a-z]", word)}
        assert used <= known | {"--help", "--debug"}, (name, words)


def test_the_python_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scripting.md").read_text(), re.DOTALL)
    lines = tools.run([sys.executable, "-c", example], timeout=300, cwd=tmp_path).check().text.splitlines()
    assert [line.partition(" Estimate")[0] for line in lines[:3]] == ["11", "v5.9 8", "v5.10 11"]
