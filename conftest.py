"""Fixtures that every package's tests share, the rule on skips, and the choice of the quick tests."""

import getpass
import json
import os
import re
import shlex
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tcprof_core import tools

pytest_plugins = ["testkit.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ALLOWED_SKIP = "no hardware counters"
#: `--quick` leaves out a test that has one of these markers, or that depends on one of these fixtures.
SYSTEM_MARKERS = {"guest", "system"}
SYSTEM_FIXTURES = {
    "bookworm",
    "browser",
    "build_deb",
    "counters",
    "guest",
    "investigation",
    "kernel_package",
    "own_object",
    "perf_data",
    "root",
    "sshd",
}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected screens")
    parser.addoption("--quick", action="store_true", help="only tests that need no guest, root or package")


def needs_the_system(item):
    markers = {marker.name for marker in item.iter_markers()}
    return bool(markers & SYSTEM_MARKERS or SYSTEM_FIXTURES.intersection(item.fixturenames))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Two lanes for pytest-xdist. Tests on the host share its kernel and timed CPU, so they take turns."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("guest" if item.get_closest_marker("guest") else "host"))
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if needs_the_system(item)])
        items[:] = [item for item in items if not needs_the_system(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a skip for any reason but missing counters is a failure."""
    report = yield
    if os.environ.get("CI") and report.skipped and ALLOWED_SKIP not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"CI allows no such skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def sigint_is_reset_in_children():
    """A suite that starts in the background ignores SIGINT, and so would the children that tests interrupt.

    exec keeps an ignored signal ignored, but resets a caught one. So the suite catches it and does nothing.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, frame: None)


@pytest.fixture(scope="session", autouse=True)
def quick_tests_use_no_tool(pytestconfig):
    """Under `--quick`, a test that looks for an outside tool is skipped there, marked or not."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("--quick"):
            patch.setattr(tools, "find", lambda name: pytest.skip(f"not a quick test: it needs {name}"))
        yield


@pytest.fixture(scope="session")
def root():
    """For tests that load programs into the host kernel."""
    if os.geteuid() != 0:
        pytest.skip("not root: the host kernel will not load BPF programs")


@pytest.fixture(scope="session")
def counters():
    result = tools.run([tools.require("perf", "count"), "stat", "-x,", "-e", "cycles", "true"], timeout=30)
    if not result.stderr[:1].isdigit():
        pytest.skip(ALLOWED_SKIP)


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


@dataclass
class Server:
    spec: str
    tmp: Path
    closed_port: int
    #: Holds the keys `user` and `host`, and `known_hosts`.
    folder: Path
    port: int


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    (folder / "tmp").mkdir()
    for key in ("host", "user"):
        tools.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], timeout=30).check()
    # Bound but not listening, so that nothing else can answer there.
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile {folder}/pid\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"SetEnv TMPDIR={folder}/tmp\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
    )
    client = folder / "ssh"
    client.write_text(f'#!/bin/sh\nexec ssh -F {shlex.quote(str(folder / "ssh_config"))} "$@"\n')
    client.chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    argv = [tools.require("sshd", "test SSH"), "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
    with closed, tools.spawn(argv), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCPROF_SSH", str(client))
        deadline = time.monotonic() + 60
        while not (folder / "pid").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield Server(
            f"ssh://{getpass.getuser()}@127.0.0.1:{port}",
            folder / "tmp",
            closed.getsockname()[1],
            folder,
            port,
        )
