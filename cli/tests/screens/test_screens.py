"""Whole screens, against golden/. `make golden` rewrites them."""

import re
from pathlib import Path

import pytest

from testkit.paths import ROOT

GOLDEN = Path(__file__).with_name("golden")
SCREENS = {
    "main-job": "diff-jit v5.9 v5.10",
    "retpoline-to-direct": "diff-jit 5.4 V5.5 --unified --syntax att",
    "thunk": "diff-jit v5.10 v6.12 --shape indirect",
    "full-opcodes": "diff-jit v5.9 v5.10 --full --opcodes",
    "rejected": "diff-jit v5.9 v5.10 --shape subprog",
    "dump": "dump-jit v5.10 --shape framed",
}


@pytest.mark.parametrize("name", SCREENS)
def test_screen_at_80_columns(tcprof, request, name):
    outcome = tcprof(*SCREENS[name].split(), env={"COLUMNS": "80"})
    assert (outcome.status, outcome.stderr) == (0, "")
    if request.config.getoption("--update-golden"):
        (GOLDEN / f"{name}.txt").write_text(outcome.stdout)
    assert outcome.stdout == (GOLDEN / f"{name}.txt").read_text()
    assert max(map(len, outcome.stdout.splitlines())) <= 80


def test_the_readme_shows_real_output():
    readme = (ROOT / "README.md").read_text()
    assert (GOLDEN / "main-job.txt").read_text() in readme


def test_colour_adds_only_colour_and_obeys_no_color(tcprof):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}
    coloured = tcprof("diff-jit", "v5.9", "v5.10", env={**terminal, "NO_COLOR": ""}).stdout
    plain = tcprof("diff-jit", "v5.9", "v5.10", env=terminal).stdout
    assert "\x1b[32m" in coloured
    assert re.sub(r" *\n", "\n", re.sub(r"\x1b\[\d+m", "", coloured)) == plain
