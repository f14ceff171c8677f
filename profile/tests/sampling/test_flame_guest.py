"""Profiling inside a guest, which is also where every CPU may be sampled. All share one boot."""

import json
from contextlib import nullcontext

import pytest

from tcprof import main
from tcprof.engine import flame, resolve
from tcprof_bpf import chain
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core.errors import CannotMeasure
from tcprof_flame import costs, stacks
from tcprof_kernels.machine import Needs
from tcprof_profile.sampling import perf_record

pytestmark = pytest.mark.guest

GUEST = "debian:bookworm"
SHORT = flame.Sampling(duration=0.5)


@pytest.fixture(scope="module")
def machine():
    files = runner.files([chain.workload("direct"), chain.workload("indirect")])
    needs = perf_record.needs(Needs(files=files, tools=["bpftool"]))
    with resolve.runnable(GUEST).start(needs) as started:
        yield started


@pytest.fixture(autouse=True)
def one_boot(machine, monkeypatch):
    def start(needs):
        machine.put({name: file for name, file in needs.files.items() if name != runner.NAME})
        return nullcontext(machine)

    kernel = resolve.runnable(GUEST)
    monkeypatch.setattr(kernel, "start", start)
    monkeypatch.setattr(resolve, "kernel_or_none", lambda spec, access: kernel)


def test_an_indirect_chain_has_its_thunk(machine):
    profile = flame.profile(GUEST, shape="indirect", sampling=SHORT)
    rows = {row.frame: row for row in costs.frame_table(profile, merge_links=True)}
    assert rows["bpf:link;thunk"].samples > 0
    # A call, a store and a return in each retpoline.
    assert rows["bpf:link;thunk"].instructions == 33 * 3
    assert profile.release == machine.facts.release
    assert (costs.per_call(profile).ipc is None) == profile.emulated


def test_the_interpreter_is_drawn_with_a_warning(machine):
    machine.run(["sysctl", "net.core.bpf_jit_enable=0"], timeout=30).check()
    try:
        profile = flame.profile(GUEST, sampling=SHORT)
    finally:
        machine.run(["sysctl", "net.core.bpf_jit_enable=1"], timeout=30).check()
    assert any("the BPF interpreter" in warning for warning in stacks.warnings_of(profile))


@pytest.fixture
def busy_chain(machine, keep_busy):
    """A context in which a chain of three calls runs. It gives the id of the process that runs it."""
    workload = chain.workload("direct")
    script = [
        requests.LoadObject("chain", workload.object_file),
        *requests.fills("chain", workload.slots[:3]),
        # The runner waits at this pipe, so that the chain is whole before it is watched.
        requests.RunOnce("chain", workload.entry, "loaded"),
        requests.Spin("chain", workload.entry, workload.packet_file, 300_000),
    ]
    return keep_busy(machine, script)


def test_a_loaded_chain_is_watched(machine, busy_chain, tmp_path, capsys):
    with busy_chain as process:
        arguments = ["flame", GUEST, "--name", "link0", "--duration", "1", "-o", str(tmp_path), "--json"]
        assert main.execute(arguments) == 0
        # Its prog array holds link1 too, but no call of link2's leads there.
        later = flame.watch(machine, GUEST, Selector("name", "link2"), SHORT)
        assert {location.frame for location in later.code} == {"bpf:link2", "bpf:link3"}
        assert not any("link1" in frame for stack in later.stacks for frame in stack.frames)
        machine.run(["kill", "-STOP", process], timeout=30).check()
        with pytest.raises(CannotMeasure, match=r"no sample hit the program .* ran 0 times"):
            flame.watch(machine, GUEST, Selector("name", "link0"), SHORT)
    (result,) = json.loads(capsys.readouterr().out)["results"]
    programs = {row["frame"].partition(";")[0] for row in result["frames"] if row["frame"].startswith("bpf:")}
    assert programs == {"bpf:link0", "bpf:link1", "bpf:link2", "bpf:link3"}
    assert (result["method"], result["depth"]) == ("watch", None)
    assert result["runs"] > 0
    assert machine.describe().sysctls["kernel.bpf_stats_enabled"] == "0"


def test_a_pinned_chain_is_found_by_each_command(machine, busy_chain, tmp_path, capsys):
    def watch(*arguments):
        assert main.execute([*arguments, "--pinned", "/pins/entry", "--duration", "0.5", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    with busy_chain:
        pin = "mkdir /pins && mount -t bpf bpf /pins && bpftool prog pin name link0 /pins/entry"
        machine.run(["sh", "-c", pin], timeout=60).check()
        try:
            (timed,) = watch("run", GUEST)["results"]
            (sampled,) = watch("flame", GUEST, "-o", str(tmp_path))["results"]
            audited = watch("audit", "--kernel", GUEST, "--no-cost")
        finally:
            machine.run(["umount", "/pins"], timeout=30).check()
    assert timed["ns_per_run"]["value"] > 0
    assert any(row["frame"].startswith("bpf:link3") for row in sampled["frames"])
    assert {each["program"] for each in audited["time"]} == {"link0", "link1", "link2", "link3"}
