"""Several objects, their state, and setup files. The files in dumps/ were printed by bpftool."""

import json
import shutil
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof import api
from tcprof_bpf import build
from tcprof_bpf.objects import compose, path, setup
from tcprof_bpf.runner import client as runner
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from testkit.paths import PROGRAMS
from testkit.samples import compiled

DUMPS = Path(__file__).with_name("dumps")
EXAMPLE = build.PROGRAMS / "balancer"
ONE = struct.pack("<I", 1)
PEER = struct.pack("<H?BIq8s4B2H", 256, True, 5 << 3 | 3, 6, -2, b"eth0", 10, 0, 0, 1, 1, 2)
PATH = ["ingress", "filter", "balance", "forward"]
WENT = "The packet went ingress → filter → balance → forward and returned XDP_TX."


def workload(*others, **options):
    [found] = api.workloads(None, api.ObjectChoice([compiled("stateful"), *others], **options))
    return found


def returned(found):
    with Host().start(runner.needs([found])) as machine:
        return path.settle(machine, found, "run").route.returned


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "balancer")
    shutil.copy(build.compile_bpf(EXAMPLE / "balancer.bpf.c"), folder / "balancer.o")
    return folder


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 2),
        ({"max_entries": ["jumps=8", "peers=1"], "slots": ["jumps:7=leaf"]}, 2),
        ({"globals": ["report=1", "settings.mode=SAFE", "settings.high=0x1f"]}, 80 << 16 | 0x1F16),
        ({"globals": {"report": 1, "settings": {"port": 443, "low": 7}}}, 443 << 16 | 0x270),
        ({"globals": ["report=2", "address=10.0.0.1", "mac=02:00:00:00:00:05"]}, 0x0100000A + 5),
        ({"globals": ["report=3", "in_data=-2", "in_bss=50"]}, 48),
        ({"globals": ["report=5"], "context": ["mark=0x200", "cb[4]=30", "priority=4"]}, 546),
        (
            {
                "globals": ["report=4"],
                "maps": {name: DUMPS / f"{name}.json" for name in ("peers", "per_cpu", "untyped")},
            },
            256 + 20 + 3,
        ),
    ],
)
def test_the_program_sees_its_state(root, options, value):
    assert returned(workload(**options)) == value


def test_objects_share_maps_of_one_shape_and_fill_each_others_slots(root):
    plugin = compiled("plugin")
    found = workload(
        plugin,
        slots=[f"jumps:0={plugin.stem}.leaf"],
        globals=["report=300"],
        maps={"per_cpu": DUMPS / "per_cpu.json"},
    )
    assert list(found.objects[1].maps) == ["per_cpu", f"{plugin.stem}.untyped"]
    assert any(f"{plugin.stem}.untyped" in note for note in found.notes)
    assert returned(found) == 1320


@pytest.mark.parametrize("form", ["json", "txt"])
def test_a_dump_gives_the_same_bytes_with_and_without_json_flag(form):
    entries = workload(maps={name: DUMPS / f"{name}.{form}" for name in ("peers", "per_cpu")}).state.entries
    assert entries == {
        "peers": [(ONE, PEER)],
        "per_cpu": [(bytes(4), bytes(8)), (ONE, struct.pack("<2I", 20, 20))],
    }


def test_the_formatted_part_of_a_dump_is_enough(tmp_path):
    # json.loads would keep only the last of the anonymous members.
    text = (DUMPS / "peers.json").read_text()
    (tmp_path / "dump").write_text("[{" + text[text.index('"formatted"') :], encoding="utf-16")
    assert workload(maps={"peers": tmp_path / "dump"}).state.entries == {"peers": [(ONE, PEER)]}


def test_a_map_can_be_made_large_enough_for_its_dump(tmp_path):
    (tmp_path / "dump").write_text('[{"key": 9, "value": 1}]')
    with pytest.raises(BadInput, match="Add --max-entries per_cpu=10"):
        workload(maps={"per_cpu": tmp_path / "dump"})
    state = workload(maps={"per_cpu": tmp_path / "dump"}, max_entries={"per_cpu": 10}).state
    assert (state.sizes, len(state.entries["per_cpu"])) == ({"per_cpu": 10}, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"globals": ["reprot=1"]}, "no global reprot\nDid you mean report. It has .*in_bss"),
        ({"globals": ["report"]}, "needs a name and a value"),
        ({"globals": ["report=1", "report=2"]}, "both 1 and 2"),
        ({"globals": ["report=-1"]}, "from 0 to 4294967295"),
        ({"globals": ["settings.low=8"]}, "from 0 to 7"),
        ({"globals": ["settings.mode=SLOW"]}, "one of OFF, FAST, SAFE"),
        ({"globals": ["settings.name=much-too-long"]}, "at most 8 bytes"),
        ({"globals": ["settings.prot=1"]}, "It has port, on, .* word, bytes, weights"),
        ({"globals": ["mac[6]=1"]}, r"no mac\[6\]"),
        ({"maps": ["peer=x"]}, "no map peer\n.*It has jumps, peers, per_cpu, untyped"),
        ({"maps": {"jumps": DUMPS / "peers.json"}}, "Use --slot"),
        ({"maps": {"untyped": DUMPS / "peers.json"}}, "entry 1: its value has 32 bytes, .* has 2"),
        ({"maps": {"untyped": DUMPS / "peers.txt"}}, "no BTF"),
        ({"maps": {"peers": DUMPS / "per_cpu.json"}}, "a value for each CPU"),
        ({"maps": {"peers": PROGRAMS / "stateful.bpf.c"}}, "is not JSON"),
        ({"max_entries": ["peers=0"]}, "It has 2"),
        ({"max_entries": ["peer=1"]}, "no map peer"),
        ({"context": ["len=1"]}, "no settable field len\nIt has mark, priority"),
        ({"context": ["cb[5]=1"]}, "It has 5"),
        ({"types": ["nowhere=tc"]}, "The programs are in tc"),
        ({"memory": "lots"}, "not a size"),
    ],
)
def test_an_error_lists_what_the_object_has(options, message):
    with pytest.raises(BadInput, match=message):
        workload(**options)


def test_memory_sizes():
    sizes = [compose.parse_memory(text) >> 20 for text in ("768", "768M", "2g", "1.5 GiB")]
    assert sizes == [768, 768, 2048, 1536]


def test_a_dry_run_shows_the_guests_memory(tcprof):
    command = ("audit", compiled("stateful"), "--kernel", "debian:bookworm", "--dry-run")
    assert " -m 2048M " in tcprof(*command, "--memory", "2G").stdout
    assert " -m 1536M " in tcprof(*command, "--max-entries", f"per_cpu={1 << 25}").stdout


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["0x01", "SAFE", "é", ""])
_KEYS = st.sampled_from(["key", "value", "values", "formatted", "elements", "port", "name", "weights", ""])
_JSON = st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=8)


@given(_JSON, _JSON)
def test_any_json_is_read_as_a_dump_or_refused(tmp_path_factory, value, entry):
    file = tmp_path_factory.getbasetemp() / "any.json"
    file.write_text(json.dumps([{"key": 1, "value": value}, entry]))
    try:
        entries = workload(maps={"peers": file}).state.entries["peers"]
    except BadInput as error:
        assert str(file) in error.message
    else:
        assert {(len(key), len(data)) for key, data in entries} == {(4, len(PEER))}


def test_paths_in_a_setup_file_are_relative_to_it_and_options_win(example):
    choice = api.ObjectChoice(setup=example / "balancer.toml", globals=["enabled=0x102"], expect="XDP_DROP")
    [found] = api.workloads(None, choice)
    assert (found.object, found.traffic.expect) == (example / "balancer.o", 1)
    assert [each.value for each in found.state.globals] == [struct.pack("<I", 0x102)]
    assert {name: len(each) for name, each in found.state.entries.items()} == {"blocked": 999, "services": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("object = prog.o", "is not TOML"),
        ("# nothing", "sets no option"),
        ("[globals]\nenabled = 1", "Did you mean global"),
        ("entry = [1]", "entry has a value of the wrong kind"),
    ],
)
def test_bad_setup_files(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        setup.resolve(api.ObjectChoice(setup=tmp_path / "bad.toml"))


def test_run_leads_with_the_path_and_the_cost_per_packet(root, tcprof, example, tmp_path):
    options = ("--object", example / "balancer.o", "--setup", example / "balancer.toml", "--budget", "0.1")
    [result] = tcprof("run", *options, "--json", "-o", tmp_path / "run.json").json["results"]
    assert (result["path"], result["returned"], result["returned_name"]) == (PATH, 3, "XDP_TX")
    assert result["ns_per_packet"] == result["depths"][3]["ns"]
    shown = tcprof("run", tmp_path / "run.json").stdout
    assert shown.startswith(WENT) and "Per packet" in shown and "Per call" not in shown
    passed = (
        "--object",
        example / "balancer.o",
        "--global",
        "enabled=1",
        "--budget",
        "0.1",
        "--depths",
        "0-1",
    )
    [result] = tcprof("run", *passed, "--json", "-o", tmp_path / "passed.json").json["results"]
    assert (result["path"], result["returned_name"], result["ns_per_packet"]) == (PATH[:3], "XDP_PASS", None)
    compared = tcprof("compare", tmp_path / "run.json", tmp_path / "passed.json")
    assert "differ in the packet's path" in compared.stderr


def test_a_flame_graph_states_the_path(root, tcprof, example, tmp_path):
    options = ("--setup", example / "balancer.toml", "--duration", "0.3", "-o", tmp_path / "flame.svg")
    shown = tcprof("flame", *options).stdout
    assert WENT in shown and "Per packet:" in shown and "Per call" not in shown
    assert WENT in (tmp_path / "flame.svg").read_text()


def test_a_replay_states_the_path(root, tcprof):
    shown = tcprof("replay", "host", "--object", compiled("firewall"), "--budget", "0.1").stdout
    assert shown.startswith("The packet went ethernet → ipv4 → udp → accept and returned XDP_PASS.")


def test_audit_takes_a_setup_file_with_a_packet(root, tcprof, example):
    options = ("--setup", example / "balancer.toml", "--no-cost", "--json")
    assert len(tcprof("audit", example / "balancer.o", *options).json["sites"]) == 3


@pytest.mark.parametrize(("entry", "warned"), [("notify", True), ("lookups", False)])
def test_run_says_when_nothing_reads_the_events_of_its_path(root, entry, warned):
    found = api.workloads(None, api.ObjectChoice(compiled("traced"), entry=entry))
    [series] = api.run(["host"], found, api.RunSettings(budget_s=0.05)).series
    assert any(note.startswith("nothing reads ring, samples here") for note in series.notes) == warned
