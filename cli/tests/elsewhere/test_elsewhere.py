"""tcprof on machines unlike this one. The stand-ins are in elsewhere/."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from tcprof import main
from tcprof_bpf import build, chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import NotLoadedReply, OnceReply, of_kind
from tcprof_core import files, saved, tools
from tcprof_core.documents.egress import EgressResult, quantities
from tcprof_core.documents.traffic import Flow
from tcprof_core.errors import CannotMeasure
from tcprof_kernels import bundle, describe
from tcprof_kernels.guest import qemu
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel
from tcprof_profile.rig import pacing
from tcprof_profile.sampling import perf_record
from testkit.paths import ELSEWHERE, FORMATS, PROGRAMS, ROOT

MEASUREMENT = FORMATS / "tcprof-measurement-1.json"


def under(python, *arguments, cwd=None):
    argv = [sys.executable, ELSEWHERE / "python.py", python, *arguments]
    return tools.run(argv, timeout=300, cwd=cwd, env={"COLUMNS": "200"})


def shared_library(name):
    source = ELSEWHERE / f"{name}.c"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", *build.WARNINGS, source]
    return build.compile_cached(tools.require("cc", "build a test's library"), flags, [source], f"{name}.so")


def test_replay_needs_nothing_that_condas_python_lacks():
    done = under("conda", "replay", "v5.9", "--depths", "1,33", "--budget", "0.1", "--json").check()
    assert json.loads(done.stdout)["results"][0]["instructions_per_call"] == 8


def test_a_mac_reads_recordings_and_saved_results(tmp_path):
    assert "8 -> 11 instructions" in under("macos", "diff-jit", "v5.9", "v5.10").check().text
    assert "ns per run" in under("macos", "run", MEASUREMENT).check().text
    [check] = json.loads(under("macos", "doctor", "--json").check().stdout)["checks"]
    assert not check["ok"] and "this is Darwin on arm64" in check["found"]


@pytest.mark.parametrize(
    ("python", "line"),
    [
        ("macos", "explain v5.9 v5.10"),
        ("macos", "flame v5.9"),
        ("macos", "run host"),
        ("linux-arm64", "replay v5.9"),
        ("linux-arm64", "dump-jit debian:bookworm"),
    ],
)
def test_what_cannot_work_on_arm64_says_why(tmp_path, python, line):
    done = under(python, *line.split(), cwd=tmp_path)
    assert done.status == 125 and b"needs x86-64 Linux, and this is" in done.stderr, done.stderr


@pytest.mark.system
def test_a_perf_that_samples_a_clock_in_place_of_cycles_is_found_out(monkeypatch):
    monkeypatch.setenv("TCPROF_PERF", str(ELSEWHERE / "perf.sh"))
    with Host().start(perf_record.needs(Needs())) as machine:
        assert perf_record.Sampler(machine, perf_record.Sampling(), "user").events == ["cpu-clock"]
        with pytest.raises(CannotMeasure, match="no sample of cycles, only of task-clock"):
            perf_record.Sampler(machine, perf_record.Sampling(events=["cycles:pp"]), "user")
        # The probe causes none of these, which is no reason to refuse them.
        rare = perf_record.Sampling(events=["major-faults"])
        assert perf_record.Sampler(machine, rare, "user").events == rare.events


def descendants(pid):
    """The names of those that are alive, by their ids."""
    found = {}
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listed.read_text().split():
            found |= {child: name_if_alive(child), **descendants(child)}
    return found


def name_if_alive(pid):
    try:
        head, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    except OSError:
        return None
    return None if rest.split()[0] == "Z" else head.partition("(")[2]


@pytest.mark.system
def test_perf_and_what_it_samples_end_when_tcprof_is_killed(tmp_path):
    argv = [sys.executable, "-m", "tcprof", "flame", "v5.9", "--duration", "100"]
    deadline, started = time.monotonic() + 60, {}
    with tools.spawn(argv, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not {"perf", "tcprof-replay"} <= set(started.values()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
            with suppress(OSError):
                started = descendants(process.pid)
        process.kill()
    while any(map(name_if_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def dynamic_files():
    """The files of a job, with a runner that was built where there are no static libraries."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCPROF_CC", str(ELSEWHERE / "cc.sh"))
        program = runner.binary.__wrapped__()
    assert "libbpf.so.1" in bundle.linkage(program).needed
    return {**chain.workload("subprog").files, runner.NAME: program}


def loads_a_program_at_a_time(machine, *prefix):
    """That works only if the runner stands between libbpf and the kernel."""
    script = [
        requests.StartLoad("x"),
        requests.OpenObject("x", "subprog.o"),
        requests.VerifyPrograms("x", ["link0"]),
        requests.RunOnce("x", "link0", "subprog.packet"),
    ]
    done = machine.run([*prefix, f"./{runner.NAME}"], stdin=requests.encode(script), timeout=120)
    replies = runner.decode(done)
    assert [each.errno for each in of_kind(replies, OnceReply)] == [0] and not of_kind(
        replies, NotLoadedReply
    )
    return done.stderr.decode()


def test_a_dynamic_runner_takes_its_libraries_to_an_ssh_host(root, sshd, dynamic_files):
    with open_kernel(sshd.spec).start(Needs(files=dynamic_files)) as machine:
        trace = loads_a_program_at_a_time(machine, "env", "LD_DEBUG=libs")
    [used] = [line for line in trace.splitlines() if "calling init:" in line and "libbpf" in line]
    assert used.endswith("./../lib/libbpf.so.1")


def test_the_verifier_log_fits_linux_before_5_2(root, dynamic_files):
    library = shared_library("old_verifier")
    with Host().start(Needs(files=dynamic_files)) as machine:
        assert "a log was asked for" in loads_a_program_at_a_time(machine, "env", f"LD_PRELOAD={library}")


@pytest.mark.system
def test_a_libbpf_that_is_too_old_is_named(tmp_path, monkeypatch):
    (tmp_path / "bpf").mkdir()
    (tmp_path / "bpf" / "libbpf.h").write_text("int libbpf_num_possible_cpus(void);\n")
    (tmp_path / "main.c").write_text("#include <bpf/libbpf.h>\nvoid *used = libbpf_bpf_map_type_str;\n")
    monkeypatch.setenv("CPATH", str(tmp_path))
    monkeypatch.setenv("TCPROF_CACHE", str(tmp_path))
    with pytest.raises(CannotMeasure, match=r"libbpf is too old.*\n.*make libbpf"):
        build.compile_with_libbpf(tmp_path, [], "program")


@pytest.fixture(scope="module")
def newer_libbpf(tmp_path_factory):
    """A cache with the library of `make libbpf`, which shares its kernels with the user's cache."""
    cache, scripts = tmp_path_factory.mktemp("cache"), ROOT / "profile"
    source = tools.run(["sh", scripts / "linux-source.sh"], timeout=600).check().text.strip()
    (cache / "linux-source").symlink_to(source)
    for name in "kernels", "guests", "recordings", "symbols":
        (cache / name).symlink_to(files.cache_dir(name))
    environment = {"CFLAGS": "-O0", "TCPROF_CACHE": str(cache)}
    tools.run(["sh", scripts / "build-libbpf.sh"], env=environment, timeout=600).check()
    return cache


@pytest.mark.system
def test_a_netfilter_program_meets_a_frame_without_its_ethernet_header(tcprof, newer_libbpf, tmp_path):
    built, environment = build.compile_bpf(PROGRAMS / "netfilter.bpf.c"), {"TCPROF_CACHE": str(newer_libbpf)}
    (tmp_path / "ipv6.hex").write_text(("02" * 12 + "86dd" + "60000000000a11ff").ljust(128, "0"))
    for packet in [], ["--packet", tmp_path / "ipv6.hex"]:
        done = tcprof("trace", "debian:trixie", "--object", built, *packet, env=environment)
        assert done.status == 0 and "returned NF_ACCEPT" in done.stdout, done.stderr


@pytest.mark.guest
def test_a_resizable_hash_is_filled_and_its_random_seed_is_named(ask, tmp_path):
    (tmp_path / "flows.json").write_text('[{"key": 1, "value": 5}]')
    built = build.compile_bpf(PROGRAMS / "resizable.bpf.c")
    words = "--object", built, "--map", f"flows={tmp_path}/flows.json"
    status, shown, warned = ask("trace", "debian:trixie-backports", *words)
    assert status == 0 and "returned XDP_TX" in shown and "takes no fixed seed" in shown + warned


def test_make_libbpf_builds_one_that_the_runner_works_with(root, newer_libbpf, monkeypatch):
    """From 1.4, libbpf probes the kernel with a program of its own in the middle of a load."""
    monkeypatch.setenv("TCPROF_CACHE", str(newer_libbpf))
    program = runner.binary.__wrapped__()
    assert b"det_arg_ctx" in program.read_bytes()
    with Host().start(Needs(files={**chain.workload("subprog").files, runner.NAME: program})) as machine:
        loads_a_program_at_a_time(machine)


def test_an_iperf3_that_spins_gives_no_cpu_use(root, tcprof, tmp_path):
    env = {"TCPROF_IPERF3": str(ELSEWHERE / "iperf3.sh"), "SPINNING": str(shared_library("spinning"))}
    options = "--filters none --cidrs 10 --bandwidth 10M --rounds 2 --duration 0.01 -o e.json --json"
    done = tcprof("egress", *options.split(), env=env, cwd=tmp_path)
    assert [each["cpu_percent"] for each in done.json["results"]] == [None]
    assert "this iperf3 spins" in done.stderr and "Lower --bandwidth" not in done.stderr
    compared = quantities(saved.load(tmp_path / "e.json", EgressResult))
    assert [each.unit for each in compared] == ["packets/s", "bit/s", "ns"]


@pytest.mark.parametrize(
    ("ran", "waited", "spins"), [(99, 0, True), (15, 84, True), (2, 0, False), (2, 97, False), (20, 5, False)]
)
def test_spinning_is_told_from_waiting_for_a_busy_cpu(ran, waited, spins):
    flow = Flow(ns=100, packets=1, payload_bytes=1, client_cpu_ns=ran, client_waited_ns=waited)
    assert pacing.never_slept(flow) is spins


@pytest.fixture
def kvm(monkeypatch):
    monkeypatch.setenv("TCPROF_QEMU_SYSTEM_X86_64", str(ELSEWHERE / "qemu.sh"))
    monkeypatch.setattr(qemu, "kvm_gap", lambda: None)
    host = describe.this_host()
    amd = replace(host, cpu_identity=replace(host.cpu_identity, vendor="AuthenticAMD"))
    monkeypatch.setattr(describe, "this_host", lambda: amd)


@pytest.mark.guest
def test_a_recording_under_kvm_says_that_the_model_kept_the_hosts_vendor(
    kvm, dynamic_files, monkeypatch, tmp_path, capsys
):
    """The one boot also has the dynamic runner, and a Python without memfd_create."""
    monkeypatch.setattr(runner, "binary", lambda: dynamic_files[runner.NAME])
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv("COLUMNS", "400")
    path = tmp_path / "kvm.json"
    line = ["dump-jit", "debian:bookworm", "--accel", "kvm", "--cpu", "Haswell-noTSX", "--refresh"]
    assert main.execute([*line, "--shape", "direct", "-o", str(path)]) == 0
    assert main.execute(["diff-jit", str(path), "v6.1"]) == 0
    said = "kept the host's vendor, AuthenticAMD, in place of GenuineIntel"
    assert " ".join(capsys.readouterr().out.split()).count(said) == 2
    facts = json.loads(path.read_text())["kernel"]
    assert (facts["accelerator"], facts["cpu"]) == ("kvm", describe.this_host().cpu)


@pytest.mark.guest
@pytest.mark.parametrize(
    ("fault", "seconds", "expected"),
    [("", "0.2", "did not boot within 0.2 s"), ("KVM: entry failed, hardware error 0x7\n", "", "error 0x7")],
)
def test_a_kvm_guest_that_does_not_boot_suggests_emulation(kvm, monkeypatch, fault, seconds, expected):
    monkeypatch.setenv("KVM_FAULT", fault)
    monkeypatch.setenv("TCPROF_BOOT_TIMEOUT", seconds)
    with pytest.raises(CannotMeasure) as caught, open_kernel("debian:bookworm").start(Needs()):
        pass
    assert expected in caught.value.message and "--accel tcg" in caught.value.remedy


def test_accel_overrides_the_choice(kvm, monkeypatch, capsys):
    assert main.execute(["dump-jit", "debian:bookworm", "--dry-run", "--accel", "tcg"]) == 0
    assert "-accel tcg -cpu Haswell-noTSX" in capsys.readouterr().out
    monkeypatch.setattr(qemu, "kvm_gap", lambda: CannotMeasure("there is no /dev/kvm"))
    with (
        pytest.raises(CannotMeasure, match=r"cannot run under KVM: there is no /dev/kvm\n.*--accel tcg"),
        open_kernel("debian:bookworm", accel="kvm").start(Needs()),
    ):
        pass
