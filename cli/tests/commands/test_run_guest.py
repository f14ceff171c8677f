"""`run` in a guest, which is also where the real `bpftool prog profile` can attach. All share one boot."""

import json
from contextlib import nullcontext

import pytest

from tcprof import main
from tcprof.engine import resolve, run
from tcprof_analyze.calls.summary import summarize
from tcprof_bpf import build, chain
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import BatchReply, ProfileReply, of_kind
from tcprof_core import tools
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.machine import Needs
from tcprof_profile.in_kernel import bpftool, methods
from testkit.paths import ELSEWHERE, PROGRAMS

pytestmark = pytest.mark.guest

GUEST = "debian:bookworm"
SHORT = ("--depths", "1,33", "--budget", "0.1", "--json")


@pytest.fixture(scope="module")
def machine():
    found = bpftool.features()
    if not (found and found.profile):
        pytest.skip("no complete bpftool: make bpftool")
    source = PROGRAMS / "software_counters.c"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", *build.WARNINGS, source]
    library = build.compile_cached(
        tools.require("cc", "build a test's library"), flags, [source], "counters.so"
    )
    files = runner.files([chain.workload("direct"), chain.workload("indirect")])
    # The kernel hands init a setting that it does not know as an environment variable.
    with resolve.runnable(f"{GUEST}@LD_PRELOAD={library}").start(
        Needs(files=files, tools=["bpftool"], paths=[library])
    ) as started:
        yield started


@pytest.fixture
def one_boot(machine, monkeypatch):
    monkeypatch.setattr(Guest, "start", lambda self, needs: nullcontext(machine))


def test_a_guest_is_marked_if_it_is_emulated(machine, one_boot, capsys):
    assert main.execute(["run", GUEST, *SHORT]) == 0
    [result] = json.loads(capsys.readouterr().out)["results"]
    emulated = machine.facts.accelerator == "tcg"
    assert (result["kernel"], result["emulated"], result["cycles_per_call"] is None) == (
        GUEST,
        emulated,
        emulated,
    )
    assert (result["kind"], result["instructions_per_call"]) == ("direct-jmp", 11)


def test_the_real_bpftool_counts_all_six_metrics(one_boot):
    [series] = run.run([GUEST], None, run.RunSettings("1,33", "bpftool", budget_s=0.1, least_rounds=2)).series
    assert [len(each.instrumented) for each in series.rounds] == [4, 4]
    result = summarize(series)
    assert tuple(result.counters_per_call) == bpftool.METRICS
    assert all(count.value > 0 for count in result.counters_per_run.values())
    assert result.overhead_ns is not None


def test_bpftool_is_awaited_behind_a_wrapper(machine):
    machine.run(["mv", "bin/bpftool", "bin/real-bpftool"], timeout=60).check()
    try:
        machine.put({"bin/bpftool": ELSEWHERE / "bpftool.sh"})
        script = [
            requests.LoadObject("x", "direct.o"),
            requests.TimeWithBpftool("x", "link0", "direct.packet", 100_000, ["cycles"]),
        ]
        replies = runner.execute(machine, script, timeout=120)
    finally:
        machine.run(["mv", "bin/real-bpftool", "bin/bpftool"], timeout=60).check()
    [batch], [profile] = of_kind(replies, BatchReply), of_kind(replies, ProfileReply)
    assert bpftool.parse(profile.output).runs == batch.repeats


def test_bpftool_watches_a_loaded_program(machine, one_boot, monkeypatch, keep_busy):
    monkeypatch.setattr(methods.BpftoolMethod, "WINDOWS", 1)
    monkeypatch.setattr(bpftool, "METRICS", ("cycles",))
    script = [
        requests.LoadObject("x", "direct.o"),
        requests.RunOnce("x", "link0", "loaded"),
        requests.Spin("x", "link0", "direct.packet", 300_000),
    ]
    with keep_busy(machine, script):
        [series] = run.watch(GUEST, Selector("name", "link0"), 1, "bpftool").series
    assert series.rounds[0].batches[0].counters["cycles"] > 0


def test_jit_off_times_the_interpreter(tcprof):
    outcome = tcprof("run", GUEST, "--jit", "off", *SHORT)
    [result] = outcome.json["results"]
    assert (result["kernel"], result["kind"]) == (f"{GUEST}@bpf_jit_enable=0", None)
    assert "the JIT is off" in outcome.stderr
