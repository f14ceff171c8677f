import os
import re
import sys
import xml.etree.ElementTree as ET

import pytest
from msgspec.structs import replace

from tcprof import inputs
from tcprof.engine import flame
from tcprof_bpf import build
from tcprof_core import saved, tools
from tcprof_core.documents.profiles import Profile
from tcprof_flame import costs, stacks
from testkit.paths import FORMATS, PROGRAMS

SAVED = FORMATS / "tcprof-profile-1.json"
SHORT = ("--duration", "0.3")


def frames(svg):
    return {element.get("data-name") for element in ET.parse(svg).iter()} - {None}


def test_two_recordings_are_replayed_and_subtracted(tcprof, tmp_path):
    done = tcprof("flame", "v5.4", "v5.10", *SHORT, "--merge-links", "-o", tmp_path / "d.svg", "--json")
    a, b = done.json["results"]
    assert (a["method"], a["depth"], a["emulated"], b["release"][:4]) == ("replay", 33, False, "5.10")
    assert (a["unresolved"], a["empty"]) == (0, 0)
    executed = [{row["frame"]: row["instructions"] for row in side["frames"]} for side in (a, b)]
    # 5.4 has a retpoline at each site, and 5.10 pops the counter.
    assert (executed[0]["bpf:link;thunk"], executed[1]["bpf:link;unwind"]) == (33 * 3, 33)
    change = sum(row["change"] for row in done.json["difference"])
    assert change == pytest.approx(
        sum(row["ns"] for row in b["frames"]) - sum(row["ns"] for row in a["frames"])
    )
    assert {path.name for path in tmp_path.iterdir()} == {
        *(f"d-{side}.{suffix}" for side in "ab" for suffix in ("svg", "folded", "json")),
        "d.svg",
        "d.folded",
    }
    assert "bpf:link" in frames(tmp_path / "d.svg")
    assert re.search(r"^bpf:link;\w+ [\d.]+ [\d.]+$", (tmp_path / "d.folded").read_text(), re.MULTILINE)


def test_two_events_are_sampled_together():
    """Two software clocks stand in for the counters, so the IPC is near 1 whatever their periods."""
    clocks = ["cpu-clock/name=cycles,period=100000/", "task-clock/name=instructions,period=310000/"]
    profile = flame.profile("v5.10", shape="subprog", sampling=flame.Sampling(0.3, events=clocks))
    assert profile.events == ["cycles", "instructions"]
    top = costs.frame_table(profile, merge_links=True)[0]
    assert top.ipc == pytest.approx(1, rel=0.5)
    tripled = [replace(s, weight=s.weight * 3) if s.event == "instructions" else s for s in profile.stacks]
    faster = costs.frame_table(replace(profile, stacks=tripled), merge_links=True)[0]
    assert faster.ipc == pytest.approx(3 * top.ipc)
    assert top.ns > 0
    assert not costs.per_call(profile).estimated
    assert any(re.match(r"replay;bpf:link(\d+);bpf:link\1.sub1;", stack) for stack in stacks.weights(profile))


@pytest.mark.system
def test_only_a_replay_takes_no_privilege(tmp_path):
    """With no capability, even root is held to kernel.perf_event_paranoid."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    argv = [*drop, sys.executable, "-m", "tcprof", "flame", "v5.9", *SHORT, "-o", "x.svg"]
    tools.run(argv, cwd=tmp_path, timeout=120).check()
    assert any(name.startswith("bpf:link") for name in frames(tmp_path / "x.svg"))
    inside = tools.run([*drop, sys.executable, "-m", "tcprof", "flame", "host"], cwd=tmp_path, timeout=120)
    assert inside.status == 125 and b"root" in inside.stderr


def test_real_counters(counters):
    profile = flame.profile("v5.9", sampling=flame.Sampling(1))
    assert profile.events == ["cycles", "instructions"]
    exact = sum(location.executed for location in profile.code) / profile.depth
    assert costs.per_call(profile).instructions == pytest.approx(exact, rel=0.2)


def test_the_host_is_profiled_inside(tcprof, root, tmp_path):
    done = tcprof("flame", *SHORT, "--annotate", "--event", "cpu-clock", cwd=tmp_path)
    assert done.status == 0, done.stderr
    assert "in the kernel" in done.stdout and "the software clock" in done.stdout
    assert re.search(r"transfer +jmp link2\b", done.stdout) and "which undoes skid" in done.stdout
    folded = (tmp_path / "flame-host.folded").read_text()
    assert re.search(r"bpf_test_run;bpf:link\d+;(counter|unwind|transfer) \d+", folded)
    # Loading the chain comes before the sampled runs.
    assert "bpf_check" not in folded and not re.search("[0-9a-f]{16}", folded)
    profile = saved.load(tmp_path / "flame-host.json", Profile)
    at_addresses = sum(sum(location.samples.values()) for location in profile.code)
    assert at_addresses == sum(row.samples for row in costs.frame_table(profile) if ";" in row.frame)


def test_the_users_object(tcprof, root, tmp_path):
    program = build.compile_bpf(PROGRAMS / "firewall.bpf.c")
    (result,) = tcprof("flame", "host", "--object", program, *SHORT, "-o", tmp_path, "--json").json["results"]
    assert (result["shape"], result["depth"]) == ("object", 3)
    programs = {row["frame"].partition(";")[0] for row in result["frames"] if row["frame"].startswith("bpf:")}
    assert programs == {"bpf:ethernet", "bpf:ipv4", "bpf:udp", "bpf:accept"}
    wrong = tcprof("flame", "--object", program, "--expect", "77", "-o", tmp_path / "wrong")
    assert wrong.status == 2 and "77" in wrong.stderr
    assert not (tmp_path / "wrong").exists()


def test_a_saved_profile_is_drawn_again(tcprof, tmp_path):
    done = tcprof(
        "flame", SAVED, "--merge-links", "--color", "ipc", "-o", tmp_path / "x.svg", env={"COLUMNS": "80"}
    )
    assert done.status == 0, done.stderr
    assert re.search(r"bpf:link unwind +[\d.]+% +[\d.]+ +- +33 +-\n", done.stdout)
    assert "not coloured by IPC" in done.stderr
    assert {"bpf:link", "counter"} <= frames(tmp_path / "x.svg")


def test_files_are_compared_per_run_and_left_alone(tcprof, tmp_path):
    for name, tag in (("x-a.folded", "0" * 16), ("x-b.folded", "f" * 16)):
        (tmp_path / name).write_text(f"run;bpf_prog_{tag}_f 600\n")
    arguments = [
        "flame",
        "x-a.folded",
        "x-b.folded",
        "--runs",
        "100",
        "--runs",
        "50",
        "-o",
        "x.svg",
        "--json",
    ]
    assert tcprof(*arguments, cwd=tmp_path).json["difference"] == [
        {"frame": "bpf:f", "a": 6, "b": 12, "change": 6}
    ]
    assert "bpf_prog_" in (tmp_path / "x-a.folded").read_text()
    again = tcprof(*arguments, cwd=tmp_path)
    assert again.status == 2 and "already exists" in again.stderr
    assert "these are totals" in tcprof(*arguments[:3], "--json", cwd=tmp_path).stderr


def test_flamegraph_pl_draws_on_request_under_a_free_name(tcprof, tmp_path):
    (tmp_path / "flame-stdin.svg").write_text("mine")
    assert tcprof("flame", "-", "--renderer", "flamegraph.pl", stdin=b"a;b 3\n", cwd=tmp_path).status == 0
    assert (tmp_path / "flame-stdin.svg").read_text() == "mine"
    assert "b (3 samples, 100.00%)" in (tmp_path / "flame-stdin-2.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["v5.9", "--id", "5"], 2, "a recording cannot boot"),
        (["v5.9", "--duration", "nan"], 2, "cannot sample for nan s"),
        (["v5.9", "--event", "no-such-event"], 2, "perf knows no event"),
        (["v5.9", "--shape", "all"], 2, "one shape"),
        ([SAVED, "--duration", "1"], 2, "is a profile already"),
        ([SAVED, "--renderer", "inferno"], 125, "cargo install inferno"),
    ],
)
def test_refusals_write_nothing(tcprof, tmp_path, arguments, status, message):
    done = tcprof("flame", *arguments, cwd=tmp_path, env={"TCPROF_INFERNO_FLAMEGRAPH": "/nowhere"})
    assert (done.status, list(tmp_path.iterdir())) == (status, [])
    assert message in done.stderr


def test_without_perf(tcprof, tmp_path):
    done = tcprof("flame", "v5.9", cwd=tmp_path, env={"TCPROF_PERF": "/nowhere"})
    assert done.status == 125 and "apt install linux-perf" in done.stderr


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a;b 1\n", True),
        (b"a 1 1.0: cycles:\n\t1 f (x)\n", True),
        (b"", True),
        (b'{"format": "tcprof-recording"}', False),
        (b"bpf_prog_0_f:\n   0:\tnopl\t(%rax,%rax)\n\t0f 1f 44 00 00\n   5:\tpushq\t%rbp\n\t55\n", False),
        (b"MZ" + bytes(600), False),
    ],
)
def test_a_file_is_a_profile_or_a_kernel_by_its_content(tmp_path, content, expected):
    (tmp_path / "file").write_bytes(content)
    assert inputs.is_profile(str(tmp_path / "file")) is expected
