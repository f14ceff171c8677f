"""The choice of CPUs and of a PMU, by replay and by the runner, on the sysfs of other machines."""

import os
from pathlib import Path

import pytest

from tcprof_bpf import build
from tcprof_bpf.runner import client as runner
from tcprof_core import tools, topology
from tcprof_kernels.guest import qemu
from tcprof_profile.replay import host
from tcprof_profile.replay.sandbox.confinement import Conditions

SPLIT = {"cores": ["0,2", "1,3", "0,2", "1,3"]}
ADJACENT = {"cores": ["0-1", "0-1", "2-3", "2-3"]}
#: A laptop's Alder Lake: two big cores with SMT, and four small ones.
HYBRID = {
    "cores": ["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"],
    "pmus": {"cpu_core": (4, "0-3"), "cpu_atom": (10, "4-7")},
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def write(cores, pmus=None):
        texts = {f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": s for n, s in enumerate(cores)}
        texts["bus/event_source/devices/software/type"] = 1
        for name, (number, cpus) in (pmus or {}).items():
            texts[f"bus/event_source/devices/{name}/type"] = number
            texts[f"bus/event_source/devices/{name}/cpus"] = cpus
        for name, text in texts.items():
            (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sys" / name).write_text(f"{text}\n")

    monkeypatch.setattr(topology, "SYSFS", tmp_path / "sys")
    return write


@pytest.mark.system
@pytest.mark.parametrize(
    ("machine", "allowed", "timed", "server", "pmu"),
    [
        (SPLIT, range(4), 1, 0, 0),
        (ADJACENT, range(4), 2, 0, 0),
        (ADJACENT, [0, 1], 1, 0, 0),
        (ADJACENT, [3], 3, 3, 0),
        ({"cores": []}, range(4), 1, 0, 0),
        (HYBRID, range(8), 2, 0, 4),
        (HYBRID, [0, 1, 4, 5], 1, 4, 4),
        (HYBRID, [4, 5, 6], 5, 4, 10),
    ],
)
def test_the_runner_and_replay_choose_alike(lay_out, tmp_path, machine, allowed, timed, server, pmu):
    lay_out(**machine)
    assert (topology.best_cpu(allowed), topology.pmu_bits(timed)) == (timed, pmu << 32)
    source = Path(__file__).with_name("data") / "choose_cpus.c"
    flags = ["-D_GNU_SOURCE", *build.WARNINGS, "-I", runner.SOURCES, source]
    compiler = tools.require("cc", "build a test")
    program = build.compile_cached(compiler, flags, [source, runner.SOURCES / "cpu.h"], "choose-cpus")
    (tmp_path / "allowed").write_text(",".join(map(str, allowed)))
    printed = tools.run([program, str(timed)], cwd=tmp_path, timeout=30).check().text
    assert [*map(int, printed.split())] == [timed, server, pmu << 32 | 1]


def test_replay_opens_the_pmu_of_a_small_core(lay_out, monkeypatch):
    lay_out(**HYBRID)
    monkeypatch.setattr(host, "store_bypass", lambda proven, conditions: "")
    events = host.with_counters(None, Conditions(6)).events
    assert [divmod(each.config, 1 << 32) for each in events] == [(10, 0), (10, 1), (10, 4), (10, 5)]


@pytest.mark.system
def test_a_kvm_guest_stays_on_the_big_cores(lay_out):
    big = max(os.sched_getaffinity(0))
    lay_out([], {"cpu_core": (4, f"{big},4000")})
    launcher = qemu.on_big_cores(qemu.Processor("kvm", "host"))
    status = tools.run([*launcher, "cat", "/proc/self/status"], timeout=30).check().text
    assert launcher and f"Cpus_allowed_list:\t{big}\n" in status
    assert qemu.on_big_cores(qemu.Processor("tcg", "EPYC")) == []
