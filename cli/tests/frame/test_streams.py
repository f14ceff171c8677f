"""Status 1 is a verdict. Trouble with a stream never gives it, and never hides it."""

import json
import os
import subprocess
import sys

import pytest

from tcprof import main
from tcprof_core import tools

PASSES = ["check", "--baseline", "v5.5", "v5.9", "--measure", "instructions"]
REGRESSES = ["check", "--baseline", "v5.9", "v5.10", "--measure", "instructions"]


def redirected(words, redirection):
    """In `redirection`, descriptor $GONE is a pipe whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    script = f'exec "$@" {redirection}'.replace("$GONE", str(writer))
    argv = ["bash", "-c", script, "bash", sys.executable, "-m", "tcprof", *words]
    try:
        with tools.spawn(
            argv, pass_fds=[writer], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            errors = process.communicate(timeout=120)[1].decode()
    finally:
        os.close(writer)
    return process.returncode, errors


@pytest.mark.parametrize("redirection", [">&$GONE", ">&-"])
@pytest.mark.parametrize(
    ("words", "status"),
    [
        (PASSES, 0),
        (REGRESSES, 1),
        (["diff-jit", "v5.9", "v5.10", "--full", "--json"], 0),
        (["--help"], 0),
    ],
)
def test_the_status_does_not_depend_on_a_reader(words, status, redirection):
    assert redirected(words, redirection) == (status, "")


def test_fold_into_a_pipe_with_no_reader(tmp_path):
    (tmp_path / "stacks").write_text("".join(f"main;f{number} 1\n" for number in range(5000)))
    assert redirected(["fold", tmp_path / "stacks"], ">&$GONE")[0] == 0


@pytest.mark.parametrize("redirection", ["2>&$GONE", "2>&-", "2>/dev/full"])
def test_an_error_keeps_its_status_with_no_stderr(redirection):
    assert redirected(["dump-jit", "v0.0"], redirection) == (2, "")


def test_a_result_is_saved_after_the_reader_has_left(tmp_path):
    words = ["replay", "v5.9", "--shape", "direct", "--budget", "0.5", "-o", tmp_path / "result.json"]
    assert redirected(words, ">&$GONE 2>&1") == (0, "")
    assert "v5.9" in json.dumps(json.loads((tmp_path / "result.json").read_text()))


@pytest.mark.parametrize(("words", "status"), [(["--version"], 2), (PASSES, 128), ([*PASSES, "--json"], 128)])
def test_a_full_disk_is_one_clear_error(words, status):
    message = "error: cannot write to stdout: No space left on device\nSend it elsewhere.\n"
    assert redirected(words, ">/dev/full") == (status, message)


@pytest.mark.parametrize("crash", [EOFError, BrokenPipeError])
def test_no_crash_reads_as_a_regression(monkeypatch, crash):
    def load(name):
        raise crash(32, "Broken pipe")

    monkeypatch.setattr("tcprof_jit.image.shipped.load", load)
    assert main.execute(PASSES) == main.STOP_BISECTION
