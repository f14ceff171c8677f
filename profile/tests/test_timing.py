"""Timing in the host's kernel, and reading bpftool."""

import dataclasses
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import BatchReply, parse
from tcprof_core import tools
from tcprof_core.documents.measurement import medians
from tcprof_core.documents.recording import SHAPES
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.in_kernel import bpftool, timing
from tcprof_profile.in_kernel import counters as hardware
from tcprof_profile.in_kernel.test_runs import Bench

DATA = Path(__file__).with_name("data")


@pytest.fixture(scope="module")
def machine(root):
    with Host().start(Needs(files=runner.files(map(chain.workload, SHAPES)))) as started:
        yield started


def one_round(machine, method, workload=None, depths=(0, 1, 33), **options):
    workload = workload or chain.workload("direct")
    return Bench(machine, [workload], {"direct": depths}, method, **options).round()["direct"]


def test_shapes_and_depths_are_timed_in_random_order(machine):
    workloads = [chain.workload("indirect"), chain.workload("subprog")]
    rounds = Bench(machine, workloads, {"indirect": range(34), "subprog": [2]}, "time").round()
    order = [batch.depth for batch in rounds["indirect"].batches]
    assert sorted(order) == sorted(3 * list(range(34))) != order
    assert list(rounds["subprog"].times()) == [2]
    assert rounds["subprog"].clock_ghz > 0 and rounds["subprog"].control_ns > 0


def test_a_chain_with_an_emptied_slot_is_refused(machine):
    whole = chain.workload("direct")
    slots = (*whole.slots[:9], whole.slots[8], *whole.slots[10:])
    with pytest.raises(CannotMeasure, match="returned 9 at depth 33, not 33, so it was not timed"):
        one_round(machine, "time", dataclasses.replace(whole, slots=slots))


def test_a_cpu_that_is_not_there(machine):
    with pytest.raises(BadInput, match="cannot run on CPU 1023"):
        one_round(machine, "time", cpu_id=1023)


def test_interrupted_batches_are_redone(machine):
    script = [
        requests.LoadObject("x", "direct.o"),
        timing.time_command("x", "link0", "direct.packet", batches=200),
    ]
    machine.put({"script": requests.encode(script)})
    with tools.spawn([runner.binary(), "script"], cwd=machine.folder, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.005)
        [found] = timing.timings(parse(process.stdout.read().decode()))
    assert found.discarded > 0
    assert len(found.batches(0, expect=0, what="link0")) == 200


def test_a_group_of_software_events_takes_the_path_of_counters(machine):
    batches = one_round(machine, "perf", events="software").batches
    assert all(
        set(each.counters) == {"task_clock", "page_faults", "context_switches", "migrations"}
        for each in batches
    )
    assert all(each.counters["migrations"] == 0 < each.counters["task_clock"] for each in batches)


def test_real_counters_count_the_instructions_of_the_jit(machine, counters):
    assert hardware.available(machine)
    counts = medians(one_round(machine, "perf").batches, "instructions")
    assert 5 < (counts[33] - counts[1]) / 32 < 40


def test_statistics_are_read_beside_plain_batches(machine):
    found = one_round(machine, "stats")
    assert not any(batch.counters for batch in found.batches)
    assert list(medians(found.instrumented, "run_time_ns")) == [0, 1, 33]
    assert all(batch.counters["run_time_ns"] > 0 for batch in found.instrumented)


def test_bpftool_counts_are_per_run():
    readings = bpftool.parse((DATA / "profile-entry-program.json").read_text())
    assert readings.runs == 10000
    assert readings.per_run == pytest.approx({"cycles": 1471.0325, "instructions": 1384.9595})


def test_bpftool_counts_are_scaled_for_multiplexing_and_never_a_false_zero():
    shared = {"run_cnt": 10, "value": 500, "enabled": 80, "value_scaled": 2000}
    output = [{"metric": "cycles", "running": 20, **shared}, {"metric": "llc_misses", "running": 0, **shared}]
    assert bpftool.parse(json.dumps(output)).per_run == {"cycles": 200}
    assert bpftool.parse((DATA / "profile-tail-called-program.json").read_text()).per_run == {}


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("built-without-skeletons", "make bpftool"),
        ("no-pmu", "no such counter"),
        ("tracing-refused", "fentry"),
    ],
)
def test_each_refusal_of_bpftool_has_its_remedy(name, remedy):
    with pytest.raises(CannotMeasure, match=remedy):
        bpftool.parse((DATA / f"profile-{name}.json").read_text())


def test_a_metric_that_the_cpu_lacks_is_left_out():
    def lacking(missing):
        failure = json.dumps({"error": f"failed to create event {missing} on cpu 0"})
        return lambda group: bpftool.parse(failure if missing in group else "[]")

    assert bpftool.passes(lacking("llc_misses")) == [
        ["cycles", "instructions", "l1d_loads", "itlb_misses"],
        ["dtlb_misses"],
    ]
    with pytest.raises(CannotMeasure, match="cycles"):
        bpftool.passes(lacking("cycles"))


def test_a_bpftool_without_the_command_is_refused_though_it_exits_0(monkeypatch):
    monkeypatch.setenv("TCPROF_BPFTOOL", "true")
    with pytest.raises(CannotMeasure, match="make bpftool"):
        bpftool.require()


def test_an_offline_cpu_is_not_taken_for_a_missing_counter():
    with pytest.raises(CannotMeasure, match=r"on cpu 8, which is offline.*\nUse --method perf"):
        bpftool.passes(lambda group: bpftool.parse('{"error":"failed to create event cycles on cpu 8"}'))


def test_a_clock_that_stood_still_gives_no_time():
    batches = [BatchReply(repeats=8191, retval=0, ns=ns, counters={}) for ns in (488.0, 0.0)]
    assert timing.Timing(batches[:1], 0).batches(0, expect=0, what="link0")[0].ns == 488
    with pytest.raises(CannotMeasure, match="clock stood still through 8,191 runs of link0"):
        timing.Timing(batches, 0).batches(0, expect=0, what="link0")
