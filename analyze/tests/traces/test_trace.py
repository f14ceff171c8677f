"""Saved traces, which need no guest."""

import json
import random

import msgspec
import pytest

from tcprof import api
from tcprof_analyze.present import trace as present
from tcprof_analyze.traces import changes
from tcprof_analyze.traces.counts import Counted
from tcprof_core import saved
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.trace import pack_pages, pack_registers
from tcprof_profile.trace import guests
from testkit.paths import FORMATS

OLD, NEW = "balancer-6.1", "balancer-6.12"
SAMPLE = FORMATS / "tcprof-trace-1.json"


def edited(path, **run_fields):
    [found] = api.trace([NEW])
    found.runs = [msgspec.structs.replace(found.runs[0], **run_fields)]
    if run_fields:
        found.packets = None
    api.save(path, found)
    return path


def test_the_example_adds_up(ask):
    status, shown, _ = ask("trace", OLD, NEW, "--json")
    assert status == 0 and [each["instructions"] for each in shown["results"]] == [1374, 1157]
    for result in shown["results"]:
        assert (result["path"], result["returned"]) == (["ingress", "filter", "balance", "forward"], 3)
        for table in "functions", "programs", "lines":
            assert sum(row["instructions"] for row in result[table]) == result["instructions"]
    assert [each["tail_calls"]["instructions"] for each in shown["results"]] == [46, 59]
    [change] = shown["changes"]
    assert sum(row["change"] for row in change["lines"]) == change["change"] == -217


def test_the_headline_names_what_accounts_for_the_change():
    def rows(**found):
        return [changes.CountChange(name=name, a=100, b=100 + by, change=by) for name, by in found.items()]

    def named(change, **tables):
        tables = {
            "functions": rows(f=change),
            "programs": [],
            "lines": [],
            "helpers": [],
            "maps": [],
        } | tables
        found = changes.TraceChanges(
            a_kernel="a", b_kernel="b", a=500, b=500 + change, change=change, **tables
        )
        return present.headline(found).partition(" By ")[2]

    shrunk = {"maps": rows(flows=-30), "helpers": rows(grow=60, lookup=-30)}
    assert (
        named(40, **shrunk)
        == "helper: grow +60 instructions, lookup -30 instructions, the programs' own code +10 instructions."
    )
    assert (
        named(-2, **shrunk)
        == "helper: grow +60 instructions, the programs' own code -32 instructions, lookup -30 instructions."
    )
    assert named(-35, **shrunk) == "map: flows -30 instructions."
    assert named(5) == "function: f +5 instructions."


def test_unrelated_programs_get_no_headline():
    old, new, other = map(api.trace_counts, api.trace([OLD, NEW, str(SAMPLE)]))
    [only] = present.headlines([old, new, other])
    assert "217 fewer" in only


def test_bisect_takes_traces(ask, tmp_path):
    same = edited(tmp_path / "same.json")
    status, shown, _ = ask("bisect", NEW, same, OLD, "--measure", "instructions", "--json")
    assert (status, shown["last_unchanged"], shown["first_changed"]) == (0, str(same), OLD)


def test_the_sample_of_the_format_opens_whole():
    body = json.loads(SAMPLE.read_text())
    found = api.load(SAMPLE, api.Trace)
    again = json.loads(saved.encode(found))
    upgraded = "sha256", "version", "kernel", "runs"
    assert [key for key in body if key not in upgraded and again[key] != body[key]] == []
    assert all(old.items() <= new.items() for old, new in zip(body["runs"], again["runs"], strict=True))
    assert [run.path for run in found.runs] == [["dispatch", "odd"], ["dispatch"]]
    assert api.trace_counts(found).tail_calls.taken == 2 / 3


def test_the_sample_of_version_2_opens_and_holds_no_whole_page():
    trace = api.load(FORMATS / "tcprof-trace-2.json", api.Trace)
    [run] = trace.runs
    assert trace.packets.instructions.tolist() == [run.instructions] == [1157]
    assert all(map(run.is_kept, run.addresses)) and not any(run.is_kept(page, 4096) for page in run.pages)


def test_several_traces_are_saved_in_order_and_reported(ask, tmp_path):
    assert ask("trace", NEW, OLD, "-o", tmp_path / "out")[0] == 0
    assert ask("trace", NEW, OLD, "-o", tmp_path / "out")[2].count("already exists") == 1
    report = api.load_report(tmp_path / "out")
    assert "1,374 instructions in debian:bookworm: 217 more" in report.finding
    api.write_report(report, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "ingress → filter → balance → forward" in page and "Flame graphs of instructions" in page


def test_flame_is_exact_through_inlined_functions_and_helpers(ask, tmp_path):
    assert ask("flame", OLD, NEW, "-o", tmp_path / "diff.svg")[0] == 0
    folded = dict(line.rsplit(" ", 1) for line in (tmp_path / "diff-b.folded").read_text().splitlines())
    assert sum(map(int, folded.values())) == 1157
    assert folded["bpf:filter;bpf:count;bpf_map_lookup_elem"] == "9"
    assert folded["bpf:filter;bpf_map_lookup_elem;trie_lookup_elem"] == "489"
    picture = (tmp_path / "diff.svg").read_text()
    assert "-217 instructions" in picture and "Sampled" not in picture


def test_check_and_compare_name_what_grew(ask):
    words = "--measure", "instructions", "--json"
    assert ask("check", "--baseline", OLD, NEW, *words)[0] == 0
    status, report, _ = ask("check", "--baseline", NEW, OLD, *words)
    [judged] = report["checks"]
    assert (status, judged["baseline"], judged["candidate"]) == (1, 1157, 1374)
    assert judged["changes"]["lines"][0]["name"] == "balancer.bpf.c:129"
    assert ask("check", "--baseline", NEW, OLD, *words, "--max-regression", "20%")[0] == 0
    assert ask("compare", NEW, OLD, "--json")[1]["instructions"]["lines"] == judged["changes"]["lines"]


def test_a_gate_does_not_pass_other_work(ask, tmp_path):
    dropped = edited(tmp_path / "dropped.json", returned=1)
    status, _, error = ask("check", "--baseline", OLD, dropped, "--measure", "instructions")
    assert status == 125 and "XDP_DROP in" in error

    [other] = api.trace([NEW])
    other.kernel.guest_cpu = "Haswell-noTSX"
    api.save(tmp_path / "haswell.json", other)
    status, _, error = ask("check", "--baseline", NEW, tmp_path / "haswell.json", "--measure", "instructions")
    assert status == 128 and "CPU model EPYC-Milan" in error
    assert "CPU model EPYC-Milan" in ask("trace", NEW, tmp_path / "haswell.json")[2]


def test_a_line_that_moved_is_the_same_line():
    def lines(*rows):
        return [
            Counted(name=f"a.c:{n}", instructions=count, function="f", text=text) for n, text, count in rows
        ]

    before = lines((9, "x++;", 1), (10, "g();", 5), (11, "x++;", 2))
    after = lines((9, "h();", 7), (10, "x++;", 1), (11, "g();", 5), (12, "x++;", 3))
    found = {row.name: values for row, values in changes.aligned([before, after])}
    assert found == {"a.c:9": [0, 7], "a.c:10": [1, 1], "a.c:11": [5, 5], "a.c:12": [2, 3]}
    found = {row.name: values for row, values in changes.aligned([before, before[1:]])}
    assert found == {"a.c:9": [1, 0], "a.c:10": [5, 5], "a.c:11": [2, 2]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trace", "debian:trixie"], "Add --object FILE"),
        (["trace", "balancer-6.2"], "balancer-6.12"),
        (["trace", "v5.10"], "a recording cannot boot"),
        (["trace", SAMPLE.with_name("tcprof-xdp-1.json")], "is a tcprof-xdp file, not a trace"),
        (["trace", __file__], "is neither a trace nor a kernel"),
        (["trace", NEW, "--first-packet"], "is a saved trace, so --first-packet does not apply"),
        (["trace", "ssh://127.0.0.1:1", "--dry-run"], "needs an emulated guest"),
        (["trace", "debian:trixie", "--cpu", "host", "--dry-run"], "no CPU model named host"),
        (["compare", NEW, "v5.10"], "v5.10 is a recording, and cannot stand beside a trace"),
        (["diff-jit", OLD, NEW], "is a trace"),
    ],
)
def test_bad_arguments(ask, words, message):
    status, _, error = ask(*words)
    assert status == 2 and message in error


def test_host_boots_its_image_or_says_what_to_name(ask, monkeypatch, tmp_path):
    monkeypatch.setattr(guests, "_IMAGES", [str(tmp_path / "vmlinuz")])
    status, _, error = ask("trace", "host", "--dry-run")
    assert status == 125 and "Name this kernel's vmlinuz" in error

    header = bytearray(4096)
    header[0x202:0x206], header[0x236] = b"HdrS", 1
    (tmp_path / "vmlinuz").write_bytes(header)
    here = KernelFacts(
        release="6.1", cmdline="root=/dev/sda1 preempt=full", vulnerabilities={"spectre_v2": "Vulnerable"}
    )
    monkeypatch.setattr(guests.describe, "this_host", lambda: here)
    command = ask("trace", "host", "--dry-run")[1]
    assert f"-kernel {tmp_path}/vmlinuz" in command and "-accel tcg" in command
    assert "preempt=full spectre_v2=off" in command and "root=" not in command


def scrambled(value, rng):
    """With one of its leaves, or one of its lists, changed."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = scrambled(value[key], rng)
        return value
    if isinstance(value, str):
        return rng.choice(["", "0x0", "0xffffffffffffffff", value[: len(value) // 4 * 2], "c3"])
    return rng.choice([0, -1, 1 << 62] if isinstance(value, int) else [[], None])


def test_a_damaged_trace_is_shown_or_refused():
    rng, outcomes = random.Random(1), set()
    for number in range(90):
        body = json.loads(SAMPLE.read_text())
        del body["sha256"]
        try:
            if number % 3:
                key = rng.choice(["runs", "functions", "places", "programs", "slots"])
                body[key] = scrambled(body[key], rng)
            found = saved.decode(json.dumps(body), api.Trace, "damaged")
            if not number % 3:
                run = found.runs[0]
                rows, pages = run.registers.copy(), {at: bytearray(page) for at, page in run.pages.items()}
                for address in rng.sample(run.addresses, 5):
                    pages[address & -4096][address % 4096] = rng.randrange(256)
                    rows[rng.randrange(len(rows)), rng.choice([7, 16])] = rng.getrandbits(64)
                packed = {
                    "packed_registers": pack_registers(rows.tobytes()),
                    "packed_pages": pack_pages(pages),
                }
                found.runs[0] = msgspec.structs.replace(run, **packed)
            list(present.present([found, found]).blocks())
            api.flame_graph(api.trace_profile(found))
            outcomes.add("shown")
        except api.BadInput:
            outcomes.add("refused")
    assert outcomes == {"shown", "refused"}
