"""The README and the docs say only what is so."""

import re
import shlex
import sys
import tomllib

import pytest
import typer

from tcprof import main
from tcprof_core import tools
from testkit.paths import ROOT

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = sorted(
    [ROOT / "README.md", *MANUAL, *ROOT.glob("[!.]*/README.md"), *ROOT.glob("cli/tests/*/README.md")]
)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_stays_short():
    """Words are counted as `wc -w` counts them."""
    assert 0 < len(MANUAL) <= 16
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 30_000


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / name for name in linked} == set(MANUAL)


def test_the_walk_through_shows_the_setup_file_that_it_runs():
    (shown,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/your-programs.md").read_text(), re.DOTALL)
    shipped = (ROOT / "bpf/tcprof_bpf/programs/balancer/balancer.toml").read_text()
    assert tomllib.loads(shown) == tomllib.loads(shipped)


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
