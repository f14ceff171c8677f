"""`snapshot` of a datapath that its own loader attached: in a guest, on this host, and over SSH."""

import json
import os
import shutil
import signal
import stat
import struct
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from tcprof import api
from tcprof.engine import resolve
from tcprof_bpf import capture
from tcprof_bpf.objects import loaded
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CapturedReply
from tcprof_bpf.snapshot import packets
from tcprof_bpf.snapshot.folder import Draft
from tcprof_core import tools
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.replay.packet.replay import PacketReplay
from testkit import router
from testkit.commands import Outcome
from testkit.machines import GUEST
from testkit.paths import ROOT
from testkit.samples import compiled

FLOWS = 2000
CAPTURE = ROOT / "bpf/tests/captures/vlan.pcap"
PINS = "/sys/fs/bpf"
PROGRAMS = ["ingress", "filter_by_source_address", "route"]


def names_in(path):
    return sorted(child.name for child in path.iterdir())


def shell(machine, script):
    return machine.run(["sh", "-ec", script], timeout=120).check().text


@pytest.fixture(scope="module")
def live():
    """A guest in which the router runs."""
    needs = Needs(
        files=runner.files() | packets.files() | router.files(),
        tools=["ip", "bpftool"],
        modules=["veth", "sch_ingress", "cls_bpf"],
    )
    with resolve.runnable(GUEST).start(needs) as machine:
        shell(machine, f"sh network.sh; ./loader load router.o {PINS} {FLOWS}")
        yield machine


@pytest.fixture(scope="module")
def take(live, tmp_path_factory):
    """`take(device="eth0")` takes a snapshot of that guest."""

    def snapshot(**options):
        output = tmp_path_factory.mktemp("snapshot") / "prod"
        with pytest.MonkeyPatch.context() as patch:
            kernel = SimpleNamespace(start=lambda needs: nullcontext(live))
            patch.setattr(resolve, "runnable", lambda spec, access: kernel)
            return api.snapshot(output, [compiled("router")], **options)

    return snapshot


@pytest.fixture(scope="module")
def busy(live, take):
    """A snapshot with a capture, taken under traffic, and the verdict that each IP id had live."""
    sender = shell(live, "setsid ./loader send 30000 >/dev/null 2>&1 & echo $!")
    try:
        taken = take(device="eth0", capture_s=1.5)
    finally:
        shell(live, f"kill {sender}")
    rows = map(str.split, shell(live, f"./loader verdicts {PINS}").splitlines())
    return taken, {int(id): int(verdict) for id, verdict in rows}


@pytest.mark.guest
def test_on_another_kernel_every_captured_packet_returns_what_it_returned_live(busy):
    taken, verdicts = busy
    frames = [frame for _, frame in capture.PacketCapture(Path(taken.folder, "packets.pcap")).frames()]
    ids = [struct.unpack_from("<H", frame, 18)[0] for frame in frames]
    assert ids == list(range(ids[0], ids[0] + taken.packets))
    assert [len(frame) for frame in frames] == [64 + id % 100 for id in ids]
    wanted = [verdicts[id] for id in ids]
    assert set(wanted) == {1, 2, 3, 4}
    workloads = api.workloads(None, api.ObjectChoice(setup=Path(taken.setup)))
    [trace] = api.trace(["debian:trixie"], workloads)
    assert trace.kernel.release != taken.release
    assert any(note.startswith("From the snapshot: The queue verdicts will be") for note in trace.notes)
    assert list(trace.packets.returned) == wanted
    # Forwarded packets find their neighbour by a hash of the device's address, which replay moves.
    assert len(PacketReplay(trace).runs) == len(trace.runs)


@pytest.mark.guest
def test_the_folder_is_private_and_can_be_read(busy):
    taken, _ = busy
    root = Path(taken.folder)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (root, *root.rglob("*"))} == {0o700, 0o600}
    assert (taken.programs, taken.attached) == (PROGRAMS, ["XDP on eth0"])
    setup = tomllib.loads(Path(taken.setup).read_text())
    assert setup["slot"] == {"stages:1": PROGRAMS[1], "stages:2": PROGRAMS[2]}
    assert setup["context"] == {"ingress_ifindex": 11}
    assert json.loads(setup["global"]["config"]) == {"enabled": 1, "debugging": 0}
    assert setup["max-entries"] == {"connections_by_flow": 2762, "by_zone[1]": 16}
    assert setup["map"]["connections_by_flow"] == "maps/connections_by_flow.entries"
    assert {
        "rule add from 0.0.0.0/0 to 0.0.0.0/0 priority 101 ipproto 6 dport 81 prohibit",
        "rule delete from 0.0.0.0/0 priority 0",
        "route replace blackhole 203.0.113.0/24",
    } <= set((root / "prepare.sh").read_text().splitlines())
    blocked = json.loads((root / setup["map"]["blocked"]).read_text())
    assert blocked == [{"key": {"length": 10, "address": "10.128.0.0"}, "value": 81}]
    assert {one.name: one.entries for one in taken.maps}["connections_by_flow"] == FLOWS


@pytest.mark.guest
def test_what_is_not_taken_is_named_and_the_queue_keeps_its_entries(busy):
    taken, verdicts = busy
    said = " ".join(taken.warnings)
    assert (
        "queue verdicts will be empty" in said and "listeners will be empty, because it holds sockets" in said
    )
    assert "Stored times, as in connections_by_flow, will lie in the future" in said
    assert sorted(verdicts) == list(range(len(verdicts)))


@pytest.mark.guest
def test_the_maps_that_change_meanwhile_are_named(busy):
    changed = {one.name: one.changed for one in busy[0].maps if one.changed}
    assert changed == {"newcomers": "entries", "connections_by_flow": "values", "counters": "values"}


@pytest.mark.guest
def test_a_tc_program_is_found_and_captured(live, take):
    sender = shell(live, "setsid timeout 60 ping -i 0.05 10.2.0.2 >/dev/null 2>&1 & echo $!")
    try:
        taken = take(device="eth1", capture_s=0.5)
    finally:
        shell(live, f"kill {sender}")
    assert (taken.programs, taken.attached) == (["classify"], ["tc egress on eth1"])
    assert tomllib.loads(Path(taken.setup).read_text())["context"] == {"ifindex": 12}
    frames = capture.sample(Path(taken.folder, "packets.pcap"), 99).packets.values()
    assert any(frame[:6] == bytes.fromhex("020000000022") and frame[30:34] == b"\n\2\0\2" for frame in frames)


@pytest.mark.guest
def test_the_probe_goes_even_on_sigkill(live):
    id = loaded.find_id(live, api.selector(name="ingress"))
    script = [requests.LoadProbe("probe.o", "enters_xdp", id, "ingress", 0), packets.capture(100)]
    live.put({"script": requests.encode(script)})
    attached = "until grep -hs link_type /proc/$!/fdinfo/*; do sleep 0.2; done"
    assert "tracing" in shell(live, f"./{runner.NAME} script & {attached}; kill -KILL $!; wait")
    assert shell(live, "bpftool link") == ""


@pytest.mark.parametrize(
    ("cpus", "by_cpu", "kept", "said"),
    [
        ([0, 1, 1], [], 3, ""),
        ([0, 1, 1], ["flows"], 1, "only the 1 that CPU 0 handled are kept."),
        ([2, 1, 1], ["flows"], 3, "may take the path of a new flow."),
    ],
)
def test_packets_are_kept_with_the_state_of_their_own_cpu(tmp_path, cpus, by_cpu, kept, said):
    records = b"".join(packets._RECORD.pack(96, 0, 64, 64, 1, 1, 0, cpu, 0) + bytes(64) for cpu in cpus)
    machine, outcome = SimpleNamespace(get=lambda name: records), CapturedReply(1000, 0, 0)
    saved = packets.save(machine, outcome, {}, by_cpu, Draft(tmp_path, tmp_path))
    assert (saved.count, [text.endswith(said) for text in saved.warnings]) == (kept, [True] * bool(said))


@pytest.fixture(scope="module")
def inside(root, tmp_path_factory):
    """The words that run a command beside the router, in namespaces of its own on this host."""
    work = tmp_path_factory.mktemp("router")
    for name, file in router.files().items():
        (work / name).symlink_to(file)
    script = (
        f"mkdir pins; mount -t bpf bpf pins; sh network.sh; ./loader load router.o pins {FLOWS}; echo; cat"
    )
    with tools.spawn(["unshare", "-mn", "sh", "-ec", script], cwd=work, stdin=PIPE, stdout=PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield ["nsenter", "-m", "-n", "-w", "-t", str(holder.pid)]


def command_line(inside, output, *words, build=()):
    tcprof = [sys.executable, "-m", "tcprof", "snapshot"]
    return [*inside, *tcprof, "--object", compiled("router", *build), "-o", output, *words]


def run_inside(inside, output, *words, build=(), env=None):
    done = tools.run(command_line(inside, output, *words, build=build), timeout=120, env=env)
    return Outcome(done.status, done.text, done.stderr.decode())


@pytest.fixture(scope="module")
def on_host(inside, tmp_path_factory):
    output = tmp_path_factory.mktemp("host") / "prod"
    words = ("--dev", "eth0", "--pcap", CAPTURE, "--json")
    return run_inside(inside, output, *words, env={"SUDO_UID": "1234", "SUDO_GID": "99"}).json


def test_under_sudo_the_folder_is_the_users_own_and_stands_alone(on_host, tmp_path):
    moved = shutil.copytree(on_host["folder"], tmp_path / "moved")
    assert {path.stat().st_uid for path in Path(on_host["folder"]).rglob("*")} == {1234}
    assert (moved / "packets.pcap").read_bytes() == CAPTURE.read_bytes()
    [workload] = api.workloads(None, api.ObjectChoice(setup=moved / "setup.toml"))
    assert workload.object == moved / "objects" / compiled("router").name
    assert len(workload.state.entries["connections_by_flow"]) == FLOWS


def test_over_ssh_the_maps_are_the_same(on_host, sshd, tcprof, tmp_path):
    words = ("--id", str(on_host["entry_id"]), "--object", compiled("router"), "-o", tmp_path / "far")
    shown = " ".join(tcprof("snapshot", sshd.spec, *words).stdout.split())
    assert "3 programs, 2 slots" in shown and "holds real addresses and payloads" in shown
    near, far = (
        {path.name: path.read_bytes() for path in Path(root, "maps").iterdir()}
        for root in (on_host["folder"], tmp_path / "far")
    )
    assert near == far and not any(sshd.tmp.iterdir())


def test_only_a_snapshot_is_replaced_and_only_by_force(inside, tmp_path):
    words = ("--pinned", "pins/ingress", "--json")
    (tmp_path / "notes").write_text("mine")
    assert "is not a snapshot" in run_inside(inside, tmp_path, *words, "--force").stderr
    assert run_inside(inside, tmp_path / "prod", *words).json["attached"] == ["XDP on eth0"]
    assert "add --force" in run_inside(inside, tmp_path / "prod", "--dev", "eth1").stderr
    assert run_inside(inside, tmp_path / "prod", "--dev", "eth1", "--force", "--json").json["programs"] == [
        "classify"
    ]
    assert names_in(tmp_path) == ["notes", "prod"] and not (tmp_path / "prod/maps").exists()


@pytest.mark.parametrize(
    ("flag", "line"),
    [("-DLEAST_TTL=3", "if (headers->ip.ttl < LEAST_TTL"), ("-DSOURCE=daddr", "source.address = headers")],
)
def test_a_build_that_differs_is_refused_with_the_line(inside, tmp_path, flag, line):
    refused = run_inside(inside, tmp_path / "prod", "--dev", "eth0", build=[flag])
    assert (
        refused.status == 2 and "is not the build that is loaded: filter_by_source_address" in refused.stderr
    )
    assert refused.stderr.count(line) == 2 and not names_in(tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--dev", "eth7"], "These devices have one: eth0, eth1."),
        (["--dev", "eth1", "--pinned", "pins/ingress"], "is not attached to eth1"),
        (["--dev", "eth0", "--capture", "0"], "--capture 0 is not a time"),
        ([], "Add --dev, --id, --name or --pinned."),
    ],
)
def test_a_wrong_choice_is_refused(inside, tmp_path, words, message):
    refused = run_inside(inside, tmp_path / "prod", *words)
    assert refused.status == 2 and message in refused.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_snapshot_never_looks_complete(inside, tmp_path, number):
    os.mkfifo(tmp_path / "pipe")
    argv = command_line(inside, tmp_path / "prod", "--dev", "eth0", "--pcap", tmp_path / "pipe")
    # The command has begun its folder when it opens the pipe.
    with tools.spawn(argv) as process, (tmp_path / "pipe").open("wb"):
        process.send_signal(number)
        assert process.wait(60) != 0
    left = [name for name in names_in(tmp_path) if name != "pipe"]
    assert [name.endswith(".part") for name in left] == [True] * (number == signal.SIGKILL)


def test_copying_an_lru_map_does_not_change_what_it_evicts(inside):
    def bpftool(*words, lines=()):
        # On one CPU, what an LRU map evicts depends only on how it was used.
        argv = [*inside, "taskset", "-c", str(min(os.sched_getaffinity(0))), tools.require("bpftool", "test")]
        return tools.run([*argv, *words], stdin="".join(lines).encode(), timeout=60).check().text

    survivors = []
    for pin in ("pins/alone", "pins/copied"):
        updates = [f"map update pinned {pin} key {n % 256} {n // 256} value 0\n" for n in range(1300)]
        create = f"map create {pin} type lru_hash key 2 value 1 entries 1024 name lru\n"
        bpftool("batch", "file", "-", lines=[create, *updates[:500]])
        if pin == "pins/copied":
            id = json.loads(bpftool("-j", "map", "show", "pinned", pin))["id"]
            with Host().start(Needs(files=runner.files())) as machine:
                assert runner.execute(machine, [requests.CopyMap(id, "copy")], timeout=60)[0].count == 500
        bpftool("batch", "file", "-", lines=updates[500:])
        survivors.append(
            sorted(row["key"] for row in json.loads(bpftool("-j", "map", "dump", "pinned", pin)))
        )
    assert survivors[0] == survivors[1] and ["0x00", "0x00"] not in survivors[0]
