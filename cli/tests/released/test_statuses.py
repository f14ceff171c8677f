"""The exit statuses of failures. test_json.py has those of verdicts."""

import signal
from pathlib import Path

import pytest

HERE = Path(__file__).parent
#: Never contacted: the tests put another program in the place of ssh.
REMOTE = "ssh://127.0.0.1"

#: Commands that go on after a kernel fails, or keep its finished rounds, and so choose their own status.
MEASURING = [
    f"check --baseline v5.9 {REMOTE} --measure kind",
    f"rulesets {REMOTE} --rulesets 2 --rules 1 --packets 10",
    f"run {REMOTE}",
    f"xdp {REMOTE} --rulesets 2",
]
BAD_INPUT = [
    "check --baseline v5.9 missing.json",
    "check --no-such-flag",
    "no-such-command",
    "run missing.json",
]


@pytest.fixture
def sigint():
    """A child inherits an ignored SIGINT, as a suite that was started in the background has it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("line", BAD_INPUT)
def test_bad_input(tcprof, tmp_path, line):
    done = tcprof(*line.split(), cwd=tmp_path)
    assert (done.status, done.stdout) == (128 if line.startswith("check") else 2, ""), done.stderr
    assert done.stderr


@pytest.mark.parametrize("line", MEASURING)
def test_a_kernel_that_cannot_be_reached(tcprof, tmp_path, line):
    done = tcprof(*line.split(), cwd=tmp_path, env={"TCPROF_SSH": "false"})
    assert done.status == 125, done.stderr


@pytest.mark.parametrize("line", MEASURING)
def test_ctrl_c(tcprof, tmp_path, sigint, line):
    environment = {"TCPROF_SSH": str(HERE / "interrupting_ssh.sh")}
    done = tcprof(*line.split(), cwd=tmp_path, env=environment)
    assert done.status == 130, done.stderr


def test_a_bisection_that_had_to_skip_a_kernel(tcprof):
    done = tcprof("bisect", "v5.9", REMOTE, "v5.10", "--measure", "instructions", env={"TCPROF_SSH": "false"})
    assert done.status == 125, done.stderr


@pytest.mark.parametrize("line", ["replay", "explain v5.10", "compare v5.10"])
def test_a_broken_kernel(tcprof, tmp_path, broken, line):
    done = tcprof(*line.split(), broken, cwd=tmp_path)
    assert done.status == 1 and "bounds" in done.stdout + done.stderr


@pytest.mark.parametrize("command", ["trace", "verify"])
def test_a_missing_file_to_trace_or_verify(tcprof, tmp_path, command):
    done = tcprof(command, "missing.json", cwd=tmp_path)
    assert (done.status, done.stdout) == (2, ""), done.stderr


def test_the_kernel_configuration_is_printed(tcprof):
    done = tcprof("kernels", "config")
    assert done.status == 0 and "CONFIG_BPF_JIT=y" in done.stdout.splitlines()
