"""Whole screens, against golden/. `make golden` rewrites them."""

import re
from pathlib import Path

import pytest

from tcprof import terminal
from testkit.paths import FORMATS, JIT_SAMPLES, ROOT

GOLDEN = Path(__file__).with_name("golden")
SCREENS = {
    "main-job": "diff-jit v5.9 v5.10",
    "retpoline-to-direct": "diff-jit 5.4 V5.5 --unified --syntax att",
    "thunk": "diff-jit v5.10 v6.12 --shape indirect",
    "full-opcodes": "diff-jit v5.9 v5.10 --full --opcodes",
    "rejected": "diff-jit v5.9 v5.10 --shape subprog",
    "dump": "dump-jit v5.10 --shape framed",
    "kernels": "kernels list",
    "trace": "trace formats/tcprof-trace-1.json",
    "trace-changes": "trace balancer-6.1 balancer-6.12",
    "compare-traces": "compare balancer-6.12 balancer-6.1",
    "bisect-traces": "bisect balancer-6.1 balancer-6.12 --measure instructions",
    "check-traces": "check --baseline balancer-6.12 balancer-6.1 --measure instructions",
    "check-instructions": "check --baseline v5.9 v5.10 --measure instructions",
    "check-kind": "check --baseline v5.4 v5.5 --measure kind",
    "check-broken": "check --baseline v6.12 jit/patched/c-no-bounds.json --measure instructions",
    "bisect-kind": "bisect v4.19 v5.4 v5.5 v5.9 --measure kind",
    "verify": "verify jit/patched/base.json",
    "verify-broken": "verify jit/patched/c-no-restore.json",
    "verify-untried": "verify jit/dumps/subprog-llvm.txt",
    "audit": "show formats/tcprof-audit-1.json",
    "fold": "fold formats/tcprof-profile-1.json --merge-links",
    "impact": "impact --saving 20ns --calls 4 --rate 754Mpps",
    "rulesets": "rulesets formats/tcprof-rulesets-1.json",
    "xdp": "xdp formats/tcprof-xdp-1.json",
    "egress": "egress formats/tcprof-egress-1.json",
    "compare-xdp": "compare formats/tcprof-xdp-1.json formats/tcprof-xdp-1.json",
    "compare-egress": "compare formats/tcprof-egress-1.json formats/tcprof-egress-1.json",
}
#: The screens whose exit status is not 0.
STATUSES = {
    "check-traces": 1,
    "check-instructions": 1,
    "check-broken": 1,
    "verify-broken": 1,
    "verify-untried": 125,
}


@pytest.fixture
def same_surroundings(tmp_path, monkeypatch):
    """80 columns, an empty cache, and short names for the samples, so that no screen shows this machine."""
    (tmp_path / "formats").symlink_to(FORMATS)
    (tmp_path / "jit").symlink_to(JIT_SAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TCPROF_CACHE", "/proc/self/cwd/cache")
    monkeypatch.setattr(terminal.out, "width", 80)


@pytest.mark.parametrize("name", SCREENS)
def test_screen_at_80_columns(command, same_surroundings, pytestconfig, name):
    """A golden file holds stdout and then stderr."""
    status, output, error = command(*SCREENS[name].split())
    assert status == STATUSES.get(name, 0), error
    if pytestconfig.getoption("--update-golden"):
        (GOLDEN / f"{name}.txt").write_text(output + error)
    assert output + error == (GOLDEN / f"{name}.txt").read_text()
    assert max(map(len, output.splitlines())) <= 80


def test_every_golden_file_is_compared():
    assert {path.stem for path in GOLDEN.iterdir()} == SCREENS.keys()


def test_the_readme_shows_real_output():
    readme = (ROOT / "README.md").read_text()
    assert (GOLDEN / "main-job.txt").read_text() in readme


def test_colour_adds_only_colour_and_obeys_no_color(tcprof):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}
    coloured = tcprof("diff-jit", "v5.9", "v5.10", env={**terminal, "NO_COLOR": ""}).stdout
    plain = tcprof("diff-jit", "v5.9", "v5.10", env=terminal).stdout
    assert "\x1b[32m" in coloured
    assert re.sub(r" *\n", "\n", re.sub(r"\x1b\[\d+m", "", coloured)) == plain
