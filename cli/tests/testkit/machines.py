"""The machines that tests use: this one, a guest, and an SSH server on loopback."""

import getpass
import os
import shlex
import socket
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from tcprof.engine import flame, resolve
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import tools

GUEST = "debian:bookworm"
KEEP_BUSY = Path(__file__).with_name("keep_busy.sh")


@pytest.fixture(scope="session")
def root():
    """For tests that load programs into the host kernel."""
    if os.geteuid() != 0:
        pytest.skip("not root: the host kernel will not load BPF programs")


@pytest.fixture(scope="session")
def keep_busy():
    """`with keep_busy(machine, script) as process:` leaves the runner at a script that opens "loaded"."""

    @contextmanager
    def running(machine, script):
        machine.put({"busy": requests.encode(script), KEEP_BUSY.name: KEEP_BUSY})
        process = machine.run(["sh", KEEP_BUSY.name], timeout=120).check().text.strip()
        try:
            yield process
        finally:
            machine.run(["sh", "-c", f"kill -KILL {process} && rm loaded"], timeout=60).check()

    return running


@pytest.fixture(scope="module")
def guest():
    """One boot for all of a module's tests. Only there may they sample every CPU, or harden the JIT."""
    with resolve.runnable(GUEST).start(flame.watch_needs()) as machine:
        yield machine


@pytest.fixture
def audit_in_guest(guest, monkeypatch, ask):
    def start(needs):
        guest.put({name: file for name, file in needs.files.items() if name != runner.NAME})
        guest.facts = guest.describe()
        return nullcontext(guest)

    def run(*arguments):
        status, document, error = ask("audit", *arguments, "--kernel", GUEST, "--no-cost", "--json")
        assert status == 0, error
        return document

    monkeypatch.setattr(resolve, "kernel_or_none", lambda spec, access: SimpleNamespace(start=start))
    return run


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
