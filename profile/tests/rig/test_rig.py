"""However a run of `xdp` or `egress` ends, it leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import tools
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs

pytestmark = pytest.mark.usefixtures("root")

EGRESS = ("egress", "--filters", "cgroup", "--cidrs", "10")
XDP = ("xdp", "--rulesets", "3")
SHORT = ("--rounds", "2", "--duration", "0.01")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        # A process may end while it is being looked at.
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.005)
    pytest.fail("it never came about")


def children(pid):
    """By name. The two ends of iperf3 are "client" and "server"."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().partition(" (")[2].rpartition(") ")
            if int(rest.split()[1]) == pid:
                words = stat.with_name("cmdline").read_text().split("\0")
                if name == "iperf3":
                    name = "client" if "-c" in words else "server" if "-s" in words else name
                found[name] = int(stat.parent.name)
    return found


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "gone"


def cgroup_of(pid):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    mount = next(words[1] for words in mounts if words[2] == "cgroup2")
    return Path(mount + Path(f"/proc/{pid}/cgroup").read_text().split("0::")[1].strip())


@dataclass
class Rig:
    """A live rig, as the kernel shows it."""

    runner: int
    client: int
    server: int
    programs: set
    cgroup: Path | None
    folder: Path
    #: Those of the client and the server.
    namespaces: tuple

    @classmethod
    def freeze(cls, tcprof_pid):
        """Stop the runner at a moment when both ends of iperf3 are running."""
        pid = children(tcprof_pid).get(runner.NAME)
        if not pid or "client" not in children(pid):
            return None
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: state(pid) in ("T", "Z", "gone"))
        ends = {name: child for name, child in children(pid).items() if state(child) != "Z"}
        if set(ends) != {"client", "server"}:
            os.kill(pid, signal.SIGCONT)
            return None
        facts = "".join(path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
        programs = {int(line.split()[1]) for line in facts.splitlines() if line.startswith("prog_id:")}
        cgroup = cgroup_of(ends["client"])
        own = None if cgroup == cgroup_of(pid) else cgroup
        namespaces = tuple(str(Path(f"/proc/{ends[end]}/ns/net").readlink()) for end in ("client", "server"))
        folder = Path(f"/proc/{pid}/cwd").resolve()
        return cls(pid, ends["client"], ends["server"], programs, own, folder, namespaces)

    def thaw(self):
        os.kill(self.runner, signal.SIGCONT)

    def loaded_programs(self):
        with Host().start(Needs(files=runner.files())) as machine:
            script = [requests.FindById(program) for program in self.programs]
            return {reply.id for reply in runner.execute(machine, script, timeout=60)}

    def await_end(self):
        """An attached program lives as long as its veth does, and that as long as its namespace."""
        wait_for(lambda: all(state(pid) in ("Z", "gone") for pid in (self.runner, self.client, self.server)))
        wait_for(lambda: not self.loaded_programs())
        wait_for(lambda: not self.holders())

    def holders(self):
        found = []
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with suppress(OSError):
                found += [link] if str(link.readlink()) in self.namespaces else []
        # The kernel gives a namespace's number to the next one, which may be another run's.
        return [link for link in found if str(self.folder) in str((link.parents[1] / "cwd").readlink())]


@contextmanager
def running(*arguments, after_rigs=0):
    """The command, and its rig, frozen in mid-traffic."""
    argv = [sys.executable, "-m", "tcprof", *arguments]
    with tools.spawn(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        seen, namespaces, loaded = set(), set(), 0
        while True:
            rig = wait_for(
                lambda: children(process.pid).get(runner.NAME) not in seen and Rig.freeze(process.pid)
            )
            seen.add(rig.runner)
            namespaces.add(rig.namespaces)
            # egress first tries iperf3's pacing, with no program loaded.
            loaded += bool(rig.programs)
            if loaded > after_rigs:
                break
            rig.thaw()
        assert rig.programs and len(namespaces) == 1 and len(rig.holders()) > 3
        assert rig.programs == rig.loaded_programs()
        yield process, rig


def long_run(command):
    return *command, "--rounds", "100", "--duration", "0.1", "--json"


@pytest.mark.parametrize(("command", "rigs"), [(EGRESS, 1), (XDP, 4)])
def test_ctrl_c_leaves_nothing_and_keeps_the_finished_rounds(command, rigs, tmp_path):
    interfaces = sorted(Path("/sys/class/net").iterdir())
    with running(*long_run(command), "-o", tmp_path / "kept.json", after_rigs=rigs) as (process, rig):
        assert sorted(Path("/sys/class/net").iterdir()) == interfaces
        assert (rig.cgroup is not None) == (command == EGRESS)
        rig.thaw()
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 130, stderr
    assert b"On host, this will make two network namespaces, load " in stderr
    rig.await_end()
    assert not rig.folder.exists() and not (rig.cgroup and rig.cgroup.exists())
    shown, kept = json.loads(stdout), json.loads((tmp_path / "kept.json").read_text())
    assert shown["complete"] is False and kept["complete"] is False
    assert 1 <= shown["results"][0]["rounds"] == len(kept["runs"][0]["series"][0]["rounds"]) < 100


@pytest.mark.parametrize("end", ["client", "server"])
def test_a_crash_of_iperf3_is_reported_and_leaves_nothing(end):
    # A long window, so that the runner has not yet judged this flow.
    with running(*EGRESS, "--duration", "1") as (process, rig):
        os.kill(getattr(rig, end), signal.SIGKILL)
        wait_for(lambda: state(getattr(rig, end)) == "Z")
        rig.thaw()
        _, stderr = process.communicate(timeout=120)
    assert process.returncode == 125
    assert f"the iperf3 {end} died of signal 9" in stderr.decode()
    assert "Check that iperf3 works" in stderr.decode()
    rig.await_end()
    assert not rig.cgroup.exists() and not rig.folder.exists()


def test_the_rig_ends_itself_when_tcprof_is_killed():
    with running(*long_run(EGRESS)) as (process, rig):
        rig.thaw()
        process.kill()
        rig.await_end()
    assert not rig.cgroup.exists()


def test_the_next_run_clears_what_sigkill_left_and_spares_a_live_run(tcprof):
    with running(*EGRESS, "--rounds", "2", "--duration", "0.1", "--json") as (live, live_rig):
        # Without a process in it, nothing but its owner's lock protects a cgroup.
        for pid in Path(live_rig.cgroup, "cgroup.procs").read_text().split():
            Path(live_rig.cgroup.parent, "cgroup.procs").write_text(pid)
        with running(*long_run(EGRESS)) as (doomed, dead_rig):
            os.killpg(doomed.pid, signal.SIGKILL)
            dead_rig.await_end()
        assert tcprof(*EGRESS, *SHORT, "--json").json["complete"]
        assert not dead_rig.cgroup.exists() and not dead_rig.folder.exists()
        assert live_rig.cgroup.exists() and live_rig.loaded_programs() == live_rig.programs
        live_rig.thaw()
        stdout, stderr = live.communicate(timeout=120)
    assert live.returncode == 0, stderr
    assert json.loads(stdout)["results"][0]["rounds"] == 2
    assert not live_rig.cgroup.exists()
