"""Loading what can be loaded of an object, and no more than a packet needs."""

import dataclasses
import json
import shutil
from contextlib import nullcontext

import pytest

from tcprof import main
from tcprof.engine import resolve
from tcprof.engine.workloads import ObjectChoice
from tcprof_bpf.objects import path
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import memory
from tcprof_bpf.workload import Route
from tcprof_core.errors import BadInput
from tcprof_jit.record.recorder import record
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from testkit.samples import compiled

QUICK = ("--budget", "0.1", "--json")


def partial(entry="entry", beside=(), **options):
    return from_object(ObjectChoice([compiled("partial"), *beside], entry, **options))


def settled(workload, need="path"):
    with Host().start(runner.needs([workload])) as machine:
        return path.settle(machine, workload, need)


def recorded(workload):
    with Host().start(runner.needs([workload])) as machine:
        return record(machine, "host", [workload]).shape("object")


def test_each_program_that_does_not_load_is_named_and_blocks_no_other(root):
    shape = recorded(partial())
    assert {each.name for each in shape.filled} == {"entry", "leaf", "other", "uses_table", "rewrites"}
    missing = {each.program: each for each in shape.not_loaded}
    sites = {name: each.sites for name, each in missing.items()}
    assert sites == {"unsafe": 2, "uses_impossible": 1, "uses_kfunc": 0, "uses_type": 0}
    assert "is outside of the" in missing["unsafe"].reason
    assert "cannot create its map impossible" in missing["uses_impossible"].reason
    assert "no_such_kfunc" in missing["uses_kfunc"].reason
    assert "a type or a field that neither this kernel nor a loaded module has" in missing["uses_type"].reason
    assert [slot.program for slot in shape.slots] == ["leaf", "other"]
    assert (shape.path, shape.returned) == (["entry", "leaf"], 7)


def test_a_refused_entry_leaves_the_others_to_be_read(root):
    shape = recorded(partial("unsafe"))
    assert (len(shape.filled), shape.path, shape.returned) == (5, [], None)
    assert "the packet needs unsafe" in shape.notes[-1]


def test_a_packet_loads_only_the_programs_that_it_gets_to(root):
    workload = settled(partial(context=["mark=2"]))
    assert workload.route == Route(("entry", "other"), 8, needed=("entry", "other"))


@pytest.mark.parametrize(
    ("entry", "mark", "message"),
    [
        ("entry", 1, "the packet needs unsafe, which Linux .* did not load"),
        ("unsafe", 0, "rejected unsafe of"),
    ],
)
def test_a_path_through_a_refused_program_is_not_timed(root, entry, mark, message):
    with pytest.raises(BadInput, match=message):
        settled(partial(entry, context=[f"mark={mark}"]))


def test_a_saved_run_accounts_for_every_program(root, tmp_path):
    saved = tmp_path / "run.json"
    options = ["--object", str(compiled("partial")), "--entry", "entry", "-o", str(saved)]
    assert main.execute(["run", *options, *QUICK]) == 0
    shape = resolve.recording(str(saved)).shape("object")
    assert {each.name for each in shape.filled} == {"entry", "leaf", "other", "uses_table", "rewrites"}
    assert [each.refused for each in shape.not_loaded] == [True] * 4


@pytest.mark.parametrize(("entries", "returned"), [(1, 42), (2, 2)])
def test_objects_share_only_maps_of_one_name_and_shape(root, tmp_path, entries, returned):
    partner = shutil.copy(compiled("partner", f"-DENTRIES={entries}"), tmp_path / "partner.o")
    workload = settled(partial("uses_table", [partner], slots=["jumps:3=partner.leaf"], globals=["added=2"]))
    assert (workload.route.programs, workload.route.returned) == (("uses_table", "partner.leaf"), returned)


def test_a_rewritten_packet_that_keeps_its_path_gets_a_warning_unless_it_is_restored(root):
    assert "rewrite the packet" in settled(partial("rewrites")).notes[-1]
    assert not settled(partial()).notes


def test_a_rewritten_packet_that_leaves_its_path_is_not_passed_off_as_it(root):
    workload = partial("rewrites", context=["mark=1"])
    with pytest.raises(BadInput, match="changes from run to run, and the programs rewrite the packet"):
        settled(workload)
    assert "is not what the samples are of" in settled(workload, "run").notes[-1]


@pytest.mark.parametrize("mark", [0, 1])
def test_run_gives_a_rewritten_packet_back_fresh(root, ask, mark):
    options = ["--object", compiled("partial"), "--entry", "rewrites", "--context", f"mark={mark}"]
    [result] = ask("run", *options, *QUICK)[1]["results"]
    assert result["path"] == ["rewrites", "leaf"] and result["ns_per_packet"]
    assert not any("rewrite" in warning for warning in result["warnings"])


def test_replay_does_not_guess_at_a_context_that_was_given(root, capsys):
    options = ["--object", str(compiled("partial")), "--entry", "rewrites", "--context", "priority=1"]
    assert main.execute(["replay", "host", *options, *QUICK])
    assert "--context" in capsys.readouterr().err


def test_a_guest_has_room_for_the_maps_unless_its_memory_is_given():
    large = partial(max_entries={"table": 8 << 20})
    assert memory.guest_mib([partial()]) == Needs.memory_mib
    assert memory.guest_mib([large]) == Needs.memory_mib + 2 * 64
    assert memory.guest_mib([dataclasses.replace(large, memory=300 << 20)]) == 300


@pytest.mark.guest
def test_in_a_guest_that_is_short_of_memory(monkeypatch, capsys):
    guest, sizes = "debian:bookworm", {"table": 100 << 20}
    workload = partial(max_entries=sizes, memory="256M")
    options = ["--object", str(compiled("partial")), "--max-entries", f"table={sizes['table']}", *QUICK]
    with resolve.runnable(guest).start(runner.needs([workload])) as machine:
        monkeypatch.setattr(Guest, "start", lambda self, needs: nullcontext(machine))
        shape = record(machine, guest, [workload]).shape("object")
        reasons = {each.program: each.reason for each in shape.not_loaded}
        assert "--memory" in reasons["uses_table"]
        assert [name for name in reasons if "no_such_kfunc" in reasons[name]] == ["uses_kfunc"]

        assert main.execute(["run", guest, "--entry", "uses_table", *options])
        assert "short of memory. Give a guest more with --memory" in " ".join(capsys.readouterr().err.split())

        assert main.execute(["run", guest, "--entry", "entry", "--context", "mark=2", *options]) == 0
        [result] = json.loads(capsys.readouterr().out)["results"]
        assert (result["path"], result["returned"]) == (["entry", "other"], 8)

        shape = record(machine, guest, [path.settle(machine, workload, "path")]).shape("object")
        assert {each.name for each in shape.filled} == {"entry", "leaf"}
        assert [each.refused for each in shape.not_loaded] == [False] * 7
