"""Filling maps: inner maps, every form that bpftool prints, and compact files."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof import api
from tcprof_bpf import entries
from tcprof_bpf.entries import Entries
from tcprof_bpf.objects import path
from tcprof_bpf.objects.contents import dump_text
from tcprof_bpf.runner import client as runner
from tcprof_core import tools
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from testkit.paths import FORMATS
from testkit.samples import compiled

MAKE_DUMPS = Path(__file__).with_name("make_dumps.sh")
SESSION = struct.pack("<QBB2x5I", 0, 1, 5, 1, 2, 3, 4, 5)


def number(value):
    return struct.pack("<I", value)


def workload(maps, **options):
    [found] = api.workloads(None, api.ObjectChoice(compiled("tables"), maps=maps, **options))
    return found


def returned(found):
    with Host().start(runner.needs([found])) as machine:
        return path.settle(machine, found, "run").route.returned


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """`dump(content)` writes text, bytes or JSON to a file of its own."""

    def write(content):
        file = tmp_path_factory.mktemp("dump") / "dump"
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return file

    return write


@pytest.fixture(scope="module")
def printed(root, tmp_path_factory):
    """The folder of what the real bpftool prints, with mounts and a network of its own."""
    folder = tmp_path_factory.mktemp("printed")
    argv = ["unshare", "-mn", "sh", MAKE_DUMPS, tools.require("bpftool", "dump maps"), compiled("tables")]
    tools.run(argv, cwd=folder, timeout=120).check()
    return folder


@pytest.mark.parametrize("form", ["plain", "json", "pretty"])
def test_each_form_of_bpftools_gives_the_maps_bytes(printed, form):
    maps = {name: printed / f"{name}.{form}" for name in ("ports", "limits", "sessions", "recent")}
    found = workload(maps)
    assert found.state.entries == {
        "ports": [(number(1), number(1))],
        "limits": [(number(1), number(3))],
        "sessions": [(number(7), SESSION)],
        "recent": [],
    }
    assert returned(found) == 106
    for name in ("wide", "lookup"):
        assert workload({"sessions": printed / f"{name}.{form}"}).state.entries["sessions"] == [
            (number(7), SESSION)
        ]


def test_plain_text_has_a_value_for_each_cpu(printed):
    choice = api.ObjectChoice(compiled("stateful"), maps={"per_cpu": printed / "per_cpu.plain"})
    [found] = api.workloads(None, choice)
    cpus = (printed / "per_cpu.plain").read_text().count("(CPU") // 2
    assert found.state.entries["per_cpu"] == [(number(0), bytes(4 * cpus)), (number(1), number(3) * cpus)]


# bpftool prints these when a key goes between its two system calls, which no test can time.
@pytest.mark.parametrize(
    "text",
    [
        '[key: 02 00 00 00  value: <no entry>\n{\n"key": 1,\n"value": 3\n}'
        "key: 04 00 00 00  value: <no entry>\nkey:\n05 00 00 00\nvalue:\n<no entry>\n\n]\n",
        '[{"key":["0x02","0x00","0x00","0x00"],"value":{"error":"No such file or directory"}},'
        '{"key":["0x01","0x00","0x00","0x00"],"value":["0x03","0x00","0x00","0x00"]}]',
    ],
)
def test_an_entry_that_was_deleted_during_the_dump_is_left_out(dump, text):
    assert workload({"limits": dump(text)}).state.entries["limits"] == [(number(1), number(3))]


@given(st.dictionaries(st.integers(0, 99), st.integers(0, 7), max_size=8), st.integers(8, 300), st.booleans())
def test_a_dump_is_read_alike_wherever_its_chunks_end(dump, table, chunk, in_bytes):
    def spelled(data):
        return [f"0x{byte:02x}" for byte in data]

    wanted = [(number(key), struct.pack("<QBB22x", 0, ord("}"), low)) for key, low in table.items()]
    if in_bytes:
        rows = [{"key": spelled(k), "value": spelled(v), "formatted": {"key": "}"}} for k, v in wanted]
        text = json.dumps(rows, separators=(",", ":"))
    else:
        row = '{{\n"key": {},\n"value": {{\n"owner": (nil),\n"state": "}}",\n"low": {:#x}\n}}\n}}'
        text = "[" + ",".join(row.format(*item) for item in table.items()) + "\n]\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dump_text, "_CHUNK", chunk)
        assert workload({"sessions": dump(text)}).state.entries["sessions"] == wanted


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("limits", "key: 01 00 00 00  value: 03 00 00 00\nFound 2 elements\n", "only 1 of its 2 entries"),
        ("limits", "key: 01 00 00 00  value: 03 00\n", "entry 1: its value has 2 bytes"),
        ("limits", "key: 01 00 00 00  value: three\n", "entry 1 is not hexadecimal"),
        ("limits", "key: 01 00 00 00\n", "entry 1 has no value"),
        ("limits", "7: hash  name limits  flags 0x0\nFound 0 elements\n", "several maps"),
        ("limits", '[{"key": 1, "value": 3},\n{"key": 2, "val', r"cut off: .*\(line 2\)"),
        ("limits", '[{"key": 1, "value": 3}', "cut off"),
        ("limits", "[] []", "more follows its end"),
        ("limits", entries.MAGIC + number(2) + bytes(20), "version 2.*\nUpgrade"),
        ("limits", (FORMATS / "map-1.entries").read_bytes()[:-1], "cut off or corrupt"),
        ("sessions", (FORMATS / "map-1.entries").read_bytes(), "values of 4, and sessions has 4 and 32"),
        ("by_zone", "[]", r"--map 'by_zone\[KEY\]=FILE'"),
        ("by_zone[8]", "[]", r"there is no by_zone\[8\]"),
        ("by_zone[x]", "[]", "the key of by_zone cannot be x"),
        ("limits[0]", "[]", "holds no maps"),
    ],
)
def test_a_bad_dump_is_refused_with_its_fault(dump, name, content, message):
    with pytest.raises(BadInput, match=message):
        workload({name: dump(content)})


def test_the_first_version_of_a_compact_file_opens():
    wanted = [(number(1), number(3)), (number(2), number(5))]
    assert workload({"limits": FORMATS / "map-1.entries"}).state.entries["limits"] == wanted
    assert b"".join(entries.compact(Entries.of(wanted), 4)) == (FORMATS / "map-1.entries").read_bytes()


def test_running_out_of_memory_is_a_clear_error(dump):
    file = dump(entries.MAGIC + struct.pack("<IIIIQ", 1, 4, 4, 1, 1 << 29))
    with file.open("ab") as stream:
        stream.truncate(6 << 30)
    command = [sys.executable, "-m", "tcprof", "audit", compiled("tables"), "--map", f"limits={file}"]
    done = subprocess.run(["prlimit", f"--data={1 << 29}", *command], capture_output=True, text=True)
    assert done.returncode == 125 and "ran out of memory" in done.stderr


def test_inner_maps_are_made_and_filled(root, dump):
    nine = dump([{"key": 9, "value": 1}])
    assert returned(workload({"by_zone[1]": nine})) == 100
    assert returned(workload({"by_zone[0]": nine})) == 108
    name = "by_address[10.0.0.1]"
    assert returned(workload({name: nine}, max_entries={name: 10})) == 116


def test_an_lru_map_that_is_filled_to_its_size_keeps_every_entry(root, dump):
    assert returned(workload({"recent": dump([{"key": key, "value": 1} for key in range(1000)])})) == 101


def test_an_lru_map_that_cannot_keep_its_entries_says_how_many_it_lost(root, dump):
    # Each CPU has its own share of such a map, and one CPU fills it.
    source = compiled("tables", "-DRECENT_FLAGS=BPF_F_NO_COMMON_LRU")
    full = dump([{"key": key, "value": 1} for key in range(1000)])
    [found] = api.workloads(None, api.ObjectChoice(source, maps={"recent": full}))
    with pytest.raises(BadInput, match=r"evicted \d+ of its 1000 entries"):
        returned(found)


def test_a_device_that_the_machine_lacks_is_named(root, dump):
    with pytest.raises(BadInput, match="no network device with the index 99999"):
        returned(workload({"ports": dump([{"key": 1, "value": 99999}])}))
