"""`trace --calls`, on traces of story.bpf.c in a real kernel."""

import json
import re
from pathlib import Path

import pytest

from tcprof import api
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core import tools
from testkit.paths import FORMATS, PROGRAMS
from testkit.samples import compiled

pytestmark = pytest.mark.guest

GUEST = "debian:bookworm"
#: The default packet is for port 9, which a little-endian machine reads as 2304.
SERVICE = {"address": "192.0.2.2", "port": 2304, "zone": 5, "tier": 17, "transport": "UDP"}


def line_of(text):
    lines = (PROGRAMS / "story.bpf.c").read_text().splitlines()
    return f"story.bpf.c:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def options(folder, **maps):
    for number, entries in enumerate(maps.values()):
        (folder / f"{number}.json").write_text(json.dumps(entries))
    return [f"{name}={folder / f'{number}.json'}" for number, name in enumerate(maps)]


def saved_trace(folder, entry="serve", built=None, **maps):
    choice = api.ObjectChoice(built or compiled("story"), entry, maps=options(folder, **maps))
    api.save(folder / "trace.json", api.trace([GUEST], api.workloads(None, choice))[0])
    return folder / "trace.json"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    backend = {"number": 7, "weight": -3, "never_read": 0x5EC2E7}
    maps = {"services": [{"key": SERVICE, "value": backend}], "by_cpu[0]": [{"key": 9, "value": 1}]}
    return saved_trace(tmp_path_factory.mktemp("served"), **maps)


@pytest.fixture(scope="module")
def unserved(tmp_path_factory):
    """Both maps hold the packet's key in the wrong byte order."""
    route = {"key": {"length": 24, "address": "2.2.0.192"}, "value": 1}
    services = [{"key": SERVICE | {"port": 9}, "value": {}}]
    return saved_trace(tmp_path_factory.mktemp("unserved"), services=services, routes=[route])


def result_of(ask, trace):
    status, document, error = ask("trace", trace, "--calls", "--json")
    assert status == 0, error
    return document["results"][0]


def test_each_call_is_told_in_order_with_its_key_and_result(served, ask):
    result = result_of(ask, served)
    assert [
        (call["helper"], call.get("map"), call.get("key"), call["result"]) for call in result["calls"]
    ] == [
        ("bpf_map_lookup_elem", "routes", {"length": 32, "address": 0x020200C0}, None),
        ("bpf_map_lookup_elem", "services", SERVICE, {"number": 7, "weight": -3}),
        ("bpf_map_lookup_elem", "ring", 7000, "hit"),
        ("bpf_map_update_elem", "last", 0, 0),
        ("bpf_map_lookup_elem", "by_cpu", 0, "by_cpu[0]"),
        ("bpf_map_lookup_elem", "by_cpu[0]", 9, "hit"),
        ("bpf_ringbuf_reserve", "events", None, "a pointer"),
        ("bpf_ringbuf_submit", "events", None, "done"),
        ("bpf_tail_call", "steps", 1, "fell through"),
        ("bpf_tail_call", "steps", 2, "send"),
        ("bpf_xdp_adjust_head", None, None, "-EINVAL"),
        ("bpf_xdp_adjust_head", None, None, 0),
    ]
    _, lookup, inlined, update, *_ = result["calls"]
    assert (lookup["line"], inlined["line"]) == (line_of("(&services,"), line_of("(&ring,"))
    assert update["value"] == 3
    assert result["calls"][7]["event"] == {"backend": 7, "reason": "served"}


def test_the_calls_instructions_are_those_of_the_tables(served, ask):
    result = result_of(ask, served)
    for helper in result["helpers"]:
        own = [call["instructions"] for call in result["calls"] if call["helper"] == helper["name"]]
        assert sum(own) == pytest.approx(helper["instructions"], rel=0.02)


def test_the_bytes_that_changed_are_told_past_a_new_header(served, ask):
    result = result_of(ask, served)
    assert (
        result["packet_out"]
        == "0102030405060708" + (DEFAULT_PACKET[:22] + b"\x3f" + DEFAULT_PACKET[23:]).hex()
    )
    assert result["packet_changes"] == [
        {"offset": 0, "before": "", "after": "0102030405060708"},
        {"offset": 30, "before": "40", "after": "3f"},
    ]


def test_a_miss_that_another_byte_order_would_have_hit_is_pointed_out(unserved, ask):
    route, service, event = result_of(ask, unserved)["calls"]
    assert (service["result"], service["swapped"], service["swapped_key"]) == (
        None,
        ["port"],
        SERVICE | {"port": 9},
    )
    assert (route["result"], route["swapped"]) == (None, ["address"])
    assert event["event"] == {"backend": 0, "reason": "unknown"}
    assert "with port in the other byte order, it would hit" in ask("trace", unserved, "--calls")[1]


def test_a_miss_that_is_pasted_from_the_screen_becomes_a_hit(unserved, command, ask, tmp_path):
    route, service = re.findall(r"to hit, add: (.*)", command("trace", unserved, "--calls")[1])
    pasted = saved_trace(tmp_path, routes=json.loads(route), services=json.loads(service))
    assert [call["hit"] for call in result_of(ask, pasted)["calls"][:2]] == [True, True]
    (note,) = (note for note in result_of(ask, pasted)["notes"] if "empty" in note)
    assert note.startswith("A lookup missed in by_cpu, which is empty") and "--map by_cpu[KEY]=FILE" in note


def test_only_a_miss_in_a_wholly_empty_map_gets_a_note(served, unserved, ask):
    noted = [
        re.findall(r"missed in (\w+), which is empty", ask("trace", side)[1]) for side in (served, unserved)
    ]
    assert noted == [["routes"], []]


def test_two_sides_part_at_the_first_call_that_differs(served, unserved, ask, tmp_path):
    (parted,) = ask("trace", served, unserved, "--calls", "--json")[1]["partings"]
    assert (parted["after_calls"], parted["a"]["hit"], parted["b"]["hit"]) == (1, True, False)
    assert ask("trace", served, served, "--calls", "--json")[1]["partings"] == []
    for number, side in enumerate((served, unserved)):
        (tmp_path / f"{number}.json").write_bytes(side.read_bytes())
    assert ask("report", tmp_path, "-o", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "The sides part at call 2 of packet" in page and "to hit, add" in page


def test_a_failed_expectation_shows_the_end_of_the_story_and_keeps_the_trace(ask):
    status, _, error = ask(
        "trace", GUEST, "--object", compiled("story"), "--entry", "track", "--expect", "XDP_TX"
    )
    assert status == 2 and "track returned XDP_PASS for this packet, not XDP_TX" in error
    assert "bpf_map_lookup_elem(by_cpu) → miss" in error
    kept = Path(re.search(r"The trace is kept in (\S+)\.$", error)[1])
    try:
        result = result_of(ask, kept)
    finally:
        kept.unlink()
    assert [(call["map"], call["key"], call["result"]) for call in result["calls"]] == [("by_cpu", 0, None)]
    assert any("by_cpu, which is empty" in note for note in result["notes"])


def test_without_btf_keys_are_bytes_and_the_story_says_what_it_lacks(ask, tmp_path):
    flags = ["-O2", "-target", "bpf", "-idirafter", "/usr/include/x86_64-linux-gnu", "-c"]
    tools.run(["clang", *flags, PROGRAMS / "untyped.bpf.c", "-o", tmp_path / "bare.o"], timeout=60).check()
    result = result_of(ask, saved_trace(tmp_path, "untyped", tmp_path / "bare.o"))
    lookup, tail_call = result["calls"]
    assert (lookup["map"], lookup["line"], lookup["result"]) == ("ports", None, None)
    assert lookup["entry"] == {"key": ["0x35", "0x00"], "value": ["0x00"]}
    assert (tail_call["key"], tail_call["result"]) == (3, "fell through")
    assert result["story_notes"][0].startswith("Without BTF")


def test_a_trace_of_version_1_tells_what_it_can(ask):
    result = result_of(ask, FORMATS / "tcprof-trace-1.json")
    taken = [call["result"] for call in result["calls"] if call["helper"] == "bpf_tail_call"]
    assert [program for program in taken if program != "fell through"] == result["path"][1:]
    keys = [call["key"] for call in result["calls"] if "hit" in call]
    assert keys and all(re.fullmatch("0x..", byte) for key in keys for byte in key)
    assert result["packet_out"] is None and "older tcprof" in result["story_notes"][0]
