"""The host, a guest and a real sshd on loopback must all behave alike."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tcprof_core import tools
from tcprof_core.errors import CannotMeasure
from tcprof_kernels import parallel
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel

NEEDS = Needs(
    files={"early": b"here from the start", "program": Path("/bin/true")},
    tools=["ip", "perf", "iptables-legacy", "iptables-legacy-save"],
    modules=["veth", "xt_set", "ext4", "no_such_module"],
)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(
    scope="module",
    params=[
        "host",
        pytest.param("ssh", marks=pytest.mark.system),
        pytest.param("guest", marks=pytest.mark.guest),
    ],
)
def machine(request):
    spec = {"host": "host", "guest": "debian:bookworm"}.get(request.param)
    with open_kernel(spec or request.getfixturevalue("sshd").spec).start(NEEDS) as started:
        yield started


def shell(machine, script):
    return machine.run(["sh", "-c", script], timeout=60).check().text


def test_a_command_gives_its_status_and_both_streams(machine):
    done = machine.run(
        ["sh", "-c", "cat; echo 'tcprof: 0 0 0' >&2; exit 3"], stdin=b"a\0\r\n\3\xff", timeout=60
    )
    assert (done.status, done.stdout, done.stderr) == (3, b"a\0\r\n\3\xff", b"tcprof: 0 0 0\n")


def test_words_arrive_unchanged(machine):
    words = ["", "a b", "it's", '"$HOME"', "`id`", "two\nlines\n", "\\", "*", "é", "x" * 6000]
    assert machine.run(["printf", "%s|", *words], timeout=60).text == "|".join([*words, ""])


@pytest.mark.parametrize("size", [0, 1, 513, 4 << 20, (4 << 20) + 4097])
def test_files_make_the_round_trip(machine, size):
    data = random.Random(size).randbytes(size)
    machine.put({"-a file": data})
    assert shell(machine, "stat -c %s './-a file'") == f"{size}\n"
    assert machine.get("-a file") == data


def test_needed_files_are_there_and_programs_can_run(machine):
    assert machine.get("early") == b"here from the start"
    assert machine.run(["./program"], timeout=60).status == 0


def test_a_missing_file_is_an_error(machine):
    with pytest.raises(CannotMeasure, match="no readable absent"):
        machine.get("absent")


def test_the_real_tools_run_with_their_libraries_and_plugins(machine):
    assert "iproute2" in machine.run(["ip", "-V"], timeout=60).text
    assert "iproute2" in shell(machine, "ip -V")
    assert shell(machine, "perf --version").startswith("perf version")
    assert "--match-set" in shell(machine, "iptables-legacy -m set --help")
    assert shell(machine, "iptables-legacy-save -V").startswith("iptables-save")


def test_a_command_that_overruns_is_stopped_and_the_machine_lives_on(machine):
    with pytest.raises(CannotMeasure, match="sh did not finish within 2 s"):
        machine.run(["sh", "-c", "echo $$ >pid; exec sleep 600"], timeout=2)
    assert machine.run(["sh", "-c", "test -s pid && ! kill -0 $(cat pid)"], timeout=60).status == 0


def test_commands_do_not_start_with_sigint_ignored(machine):
    """perf and bpftool are ended with it."""
    ignored = int(shell(machine, "grep SigIgn /proc/self/status").split()[1], 16)
    own = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    assert own or not ignored & 1 << signal.SIGINT - 1


def test_it_describes_itself(machine):
    assert machine.facts.release == shell(machine, "uname -r").strip()
    assert machine.facts.arch == "x86_64"
    assert machine.facts.cpu_identity.vendor in shell(machine, "cat /proc/cpuinfo")
    assert "spectre_v2" in machine.facts.vulnerabilities


def test_ssh_tools_use_the_libraries_that_were_sent_and_nothing_is_left(sshd):
    before = set(sshd.tmp.iterdir())
    with open_kernel(sshd.spec).start(Needs(tools=["cat"])) as machine:
        maps = machine.run(["cat", "/proc/self/maps"], timeout=60).text
    libraries = [line.split()[-1] for line in maps.splitlines() if ".so" in line]
    assert libraries and all(path.startswith(str(sshd.tmp)) for path in libraries)
    assert set(sshd.tmp.iterdir()) == before


def test_ssh_is_left_clean_when_tcprof_is_killed(sshd, tmp_path):
    before, pid_file = set(sshd.tmp.iterdir()), tmp_path / "pid"
    program = Path(__file__).with_name("run_command.py")
    argv = [sys.executable, program, sshd.spec, "sh", "-c", f"echo $$ >{pid_file}; exec sleep 600"]
    with tools.spawn(argv, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: pid_file.exists() and pid_file.read_text())
        process.kill()
    wait_for(lambda: not is_running(int(pid_file.read_text())) and set(sshd.tmp.iterdir()) == before)


def test_sudo(sshd, root):
    with open_kernel(sshd.spec, sudo=True).start(Needs()) as machine:
        assert shell(machine, "echo $SUDO_USER; id -u") == "root\n0\n"
        folder = Path(shell(machine, "pwd").strip())
    assert not folder.parent.exists()


def test_one_unreachable_host_does_not_lose_the_others(sshd):
    specs = ["ssh://first", f"ssh://second:{sshd.closed_port}", "ssh://third"]

    def release(kernel):
        with kernel.start(Needs()) as machine:
            return machine.facts.release

    first, second, third = parallel.on_each([open_kernel(spec) for spec in specs], release, timing=True)
    assert first.value == third.value == os.uname().release
    assert second.error.message == f"cannot connect to {specs[1]}"
    assert "Connection refused" in second.error.detail


def test_a_recording_over_ssh_is_that_of_the_host(sshd, tcprof, root):
    assert tcprof("diff-jit", "host", sshd.spec, "--json").json["identical"]


def test_the_next_run_clears_the_work_folder_of_one_that_was_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = Path(__file__).with_name("run_command.py")
    tools.run([sys.executable, program, "host", "sh", "-c", "kill -KILL $PPID"], timeout=60)
    (left,) = tmp_path.iterdir()
    with open_kernel("host").start(Needs()) as first, open_kernel("host").start(Needs()):
        assert not left.exists()
        assert first.folder.exists()


@pytest.mark.guest
def test_qemu_dies_with_tcprof(bookworm):
    argv = [sys.executable, Path(__file__).with_name("run_command.py"), "debian:bookworm", "sleep", "600"]
    with tools.spawn(argv, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        (child,) = (
            path.parent for path in Path("/proc").glob("[0-9]*/stat") if parent_of(path) == process.pid
        )
        assert (child / "comm").read_text().startswith("qemu")
        process.kill()
    wait_for(lambda: not is_running(child.name))


def parent_of(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None
