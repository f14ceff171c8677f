"""Running a command: `tcprof` in a new process, or `command` and `ask`, which are quicker, in this one."""

import functools
import json
import re
import sys
from dataclasses import dataclass

import pytest

from tcprof import main
from tcprof_core import tools


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture(scope="session")
def tcprof(pytestconfig):
    """Runs the real command in a new process: `tcprof("diff-jit", "v5.9", "v5.10", "--json").json`."""

    def invoke(*arguments, env=None, cwd=None, stdin=b"", timeout=300):
        environment = {"COLUMNS": "120", "NO_COLOR": "1", **(env or {})}
        argv = [sys.executable, "-m", "tcprof", *arguments]
        done = tools.run(argv, timeout=timeout, env=environment, cwd=cwd, stdin=stdin)
        outcome = Outcome(done.status, done.text, done.stderr.decode())
        assert "Traceback" not in outcome.stderr and "internal error" not in outcome.stderr, outcome.stderr
        missing = re.search(r"error: (\S+) is needed to .*, and was not found", outcome.stderr)
        if missing and pytestconfig.getoption("--quick"):
            pytest.skip(f"not a quick test: it needs {missing[1]}")
        return outcome

    return invoke


def execute(capsys, *words):
    status = main.execute([str(word) for word in words])
    output, error = capsys.readouterr()
    assert status != main.INTERNAL_ERROR, error
    return status, output, error


@pytest.fixture
def command(capsys):
    """Runs a command in this process. Gives its status, stdout and stderr."""
    return functools.partial(execute, capsys)


@pytest.fixture
def ask(capsys):
    """As `command`, but stdout is parsed under --json, and all other text is unwrapped into one line."""

    def invoke(*words):
        status, output, error = execute(capsys, *words)
        answer = json.loads(output) if "--json" in words and output else " ".join(output.split())
        return status, answer, " ".join(error.split())

    return invoke
