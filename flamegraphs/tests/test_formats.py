"""Profiles as other tools write them."""

import io
import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core import tools
from tcprof_core.errors import BadInput
from tcprof_flame import costs, flame_files, forked, names, sources, stacks, tree, units
from tcprof_flame.fold import read_profile

PROFILES = Path(__file__).with_name("profiles")
HYBRID = PROFILES / "hybrid-cycles-instructions.txt"


def read(text, **options):
    return read_profile(io.BytesIO(text if isinstance(text, bytes) else text.encode()), "input", **options)


def counters(profile):
    return {
        row.frame: [row.cycles, row.instructions]
        for row in costs.frame_table(stacks.renamed(profile, names.strip_tag))
    }


@pytest.mark.parametrize("case", json.loads((PROFILES / "index.json").read_text())["cases"])
def test_profiles_that_users_bring(case):
    data, args = (PROFILES / case["file"]).read_bytes(), case.get("args", [])
    if "refuse" in case["expect"]:
        with pytest.raises(BadInput, match=case["expect"]["refuse"]):
            read(data)
        return
    profile = read(data, mark_kernel="--kernel" in args, event=args[1] if "--event" in args else None)
    assert (stacks.weights(profile), profile.warnings) == (case["expect"], [])
    if "counters" in case:
        assert counters(read(data)) == case["counters"]


def test_one_kind_of_core_is_paired_with_itself():
    profile = read(HYBRID.read_bytes(), event="cpu_atom/cycles/")
    assert costs.counter_events(profile) == ("cpu_atom/cycles/", "cpu_atom/instructions/")
    assert counters(profile)["bpf:parse_eth"] == [200_000, 150_000]


def test_all_cores_are_not_paired_with_some():
    profile = read(HYBRID.read_bytes().replace(b"cpu_atom/instructions/", b"cpu_atom/branches/"))
    assert profile.events[0] == "cycles" and costs.counter_events(profile) is None


PROGRAM = """
volatile long sum;
void add(void) { for (long i = 0; i < 9000000; i++) sum += i; }
void fill(void) { for (long i = 0; i < 9000000; i++) sum ^= i; add(); }
int main(void) { fill(); add(); }
"""
PERIOD = 1_000_000
FIELDS = """
    +addr +srcline +iregs +flags +data_src +weight +insn,+insnlen +misc +srccode +tod +pid +code_page_size
    +phys_addr,+data_page_size +phys_addr -dso -period -tid -time -event -comm -time,-event -event,-period
    -comm,-tid,-cpu -time,-cpu,-period -event,+addr,+weight,+insn ip,sym period,ip,sym comm,ip,sym tid,ip,sym
    comm,period,ip,sym comm,tid,ip,sym comm,pid,tid,cpu,misc,period,ip,sym event,ip,sym,dso time,ip,sym
    comm,event,ip,sym comm,period,event,ip,sym comm,tod,ip,sym,insn comm,misc,ip,sym ip,sym,srcline
"""


@pytest.mark.parametrize("call_chains", [["-g"], []])
def test_every_choice_of_fields_gives_the_same_stacks(root, call_chains, tmp_path):
    """The command and a function have names that are hexadecimal numbers."""
    perf, clang = tools.require("perf", "record"), tools.require("clang", "compile")

    def run(*argv):
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, timeout=120).stdout

    (tmp_path / "dd.c").write_text(PROGRAM)
    run(clang, "-gdwarf-4", "-o", "dd", "dd.c")
    extras = ["-k", "mono", "--sample-cpu", "-dWNI", "-o", "perf.data"]
    extras += ["--data-page-size", "--code-page-size", "--phys-data"]
    run(perf, "record", "-e", "cpu-clock:u", "-c", str(PERIOD), *extras, *call_chains, "./dd")
    plain = stacks.weights(read(run(perf, "script", "-i", "perf.data")))
    assert {"add", "fill"} <= {stack.rpartition(";")[2] for stack in plain}
    for fields in FIELDS.split():
        words = fields.split(",")
        has = {
            name: name in words or (fields[0] in "+-" and f"-{name}" not in words)
            for name in ("comm", "period")
        }
        expected = Counter()
        for stack, weight in plain.items():
            expected[stack if has["comm"] else stack.partition(";")[2]] += weight // (
                1 if has["period"] else PERIOD
            )
        profile = read(run(perf, "script", "-i", "perf.data", "-F", fields))
        # Without its module, code that has no symbol has another name.
        named = [
            {s: n for s, n in each.items() if "[" not in s} for each in (stacks.weights(profile), expected)
        ]
        assert (named[0], profile.warnings) == (named[1], []), fields
        assert sum(stacks.weights(profile).values()) == expected.total(), fields


@pytest.mark.parametrize(
    "junk", ["add more", "12 packets captured", "Warning:", "perf version 6.1: no symbols", "  a remark"]
)
def test_a_line_that_fits_no_form_is_counted_and_is_no_frame(junk):
    sample = f"app 12 1.5: 3 cycles: \n\t4005 f (/x)\n{junk}\n\t4006 main (/x)\n\n"
    profile = read(f"\t4006 cut_off (/x)\n\n{sample * 4}")
    assert stacks.weights(profile) == {"app;main;f": 12}
    assert "left out: 5," in profile.warnings[0]


def test_a_sentence_that_ends_in_a_number_is_no_stack():
    profile = read("Profile of run 2\na;b 1\na;c 2.5e3\nidle 4\nSamples: 2505\n")
    assert stacks.weights(profile) == {"a;b": 1, "a;c": 2500, "idle": 4}
    assert "left out: 2," in profile.warnings[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@[sender, \n    b+1\n    a+2\n]: 3\n@[idle, ]: 4\n", {"sender;a;b": 3, "idle": 4}),
        ("@[\n    b+1\n    asm_a+2\n, \n    f(int)+3\n    main+4\n, app]: 3\n", {"app;main;f;asm_a;b": 3}),
        ("@[\n    f+3\n    main+4\n, \n    b+1\n    asm_a+2\n]: 3\n", {"main;f;asm_a;b": 3}),
        ("@[]: 2\n@[\n\t7f0000001000 f+3 (/bin/x)\n    0x7f00\n]: 3\n", {"[unknown]": 2, "0x7f00;f": 3}),
        ('{"type": "map", "data": {"@": {"\\n    b+1\\n    a+2\\n,app": 3}}}\n', {"app;a;b": 3}),
        ("  b'b'\n  b'a'\n    --\n  b'main'\n    b'my app' [7]\n    3\n", {"my_app;main;a;b": 3}),
        ("  ffffffff81000001 b+0x1\n  ffffffff81000002 a+0x2\n    -   app (7)\n        3\n", {"app;a;b": 3}),
        ("    #0  0xffffffff81000001 b+0x1 [veth]\n    -   app (7)\n        3\n\n", {"app;b": 3}),
        ("@[\n\t401000 f+3 (/bin/x)\n, \n\tffffffff81000001 b+1\n]: 3\n", {"f;b": 3}),
        ("@[(app, \n    b+1\n    a+2\n)]: 3\n", {"app;a;b": 3}),
        ("@[\n    [inlined] b+0@/x.c:3\n    a+2@/x.c:9\n]: 3\n", {"a;b": 3}),
        (
            "    #0  0x00007f0000001000 f+0x12 (libc.so.6+0x1000)\n    #1  0x0000000000402000 (x+0x2000)\n"
            "    -   app (7)\n        3\n",
            {"app;[x];f": 3},
        ),
        ("^Capp;a 3\napp;a 4\n", {"app;a": 7}),
        ("app\t12/13 [001] 5.000001: 3 cpu-cycles:\n\t  1000 f (/system/bin/x)\n", {"app;f": 3}),
        (
            f"app 12 5.000001: 3 branches: {'401000':>16} main+0x1 (/x) => {'402000':>16} f+0x0 (/x)\n",
            {"app;main": 3},
        ),
    ],
)
def test_stacks_that_tracers_count(text, expected):
    profile = read(text)
    assert (stacks.weights(profile), profile.warnings) == (expected, [])


def test_time_off_the_cpu_is_not_called_samples():
    profile = read("Tracing off-CPU time (us) of PID 7\n\n    schedule\n    -   app (7)\n        300\n")
    assert (units.unit_of(profile).name, stacks.weights(profile)) == (
        "us of off-CPU time",
        {"app;schedule": 300},
    )


def test_each_map_of_bpftrace_is_an_event_and_the_rest_is_counted():
    text = (
        "@bytes[\n    a+1\n]: 900\n@calls[\n    a+1\n]: 3\n@by[app]: 3\n@size[\n    a+1\n]:\n[0, 1)  4 |@@|\n"
    )
    profile = read(text, event="@calls")
    assert (profile.events, stacks.weights(profile)) == (["@calls", "@bytes"], {"a": 3})
    assert "left out: 4," in profile.warnings[0]


@pytest.mark.parametrize("name", ["hybrid-cycles-instructions.txt", "perf-insn.txt"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_parts_that_are_read_side_by_side_add_up(name, line_end, tmp_path, monkeypatch):
    text = ((PROFILES / name).read_bytes() + b"Warning: x\na 1 1.1: PERF_RECORD_LOST lost 4\n") * 50
    (tmp_path / "input").write_bytes(text.replace(b"\n", line_end))
    monkeypatch.setattr(sources, "SMALLEST_PART", 1000)
    monkeypatch.setattr(sources, "BLOCK_SIZE", 1500)
    monkeypatch.setattr(forked, "cores", lambda: 3)
    assert len(sources.parts(tmp_path / "input", 3, lambda text: 1)) == 3
    assert read_profile(tmp_path / "input", "input") == read(text)


def test_an_error_in_another_process_is_raised_here():
    with pytest.raises(ZeroDivisionError):
        forked.results([lambda: 1, lambda: 1 / 0])


STACK = st.lists(st.sampled_from(["f", "f1", "f.g", "f<", "g"]), min_size=1, max_size=4).map(";".join)


@given(st.dictionaries(STACK, st.sampled_from([0, 1, 3, 6, 10, 20_000]), min_size=1, max_size=40))
def test_every_wide_frame_is_drawn_inside_its_caller(weights):
    totals = Counter()
    for stack, weight in weights.items():
        frames = stack.split(";")
        totals.update({tuple(frames[: level + 1]): weight for level in range(len(frames))})
    whole = sum(weights.values()) or 1
    drawn, path = {}, []
    for place in tree.lay_out({"weight": weights}):
        path[place.level :] = [place]
        if place.level:
            drawn[tuple(each.name for each in path[1:])] = place.amounts["weight"]
            assert path[-2].left <= place.left <= path[-2].left + path[-2].width - place.width + 1e-9
    assert drawn == {key: total for key, total in totals.items() if total / whole >= tree.NARROWEST}


def test_a_map_of_statistics_is_refused_for_that_reason():
    with pytest.raises(BadInput, match=r"stats\(\)"):
        read("@[\n    b+1\n]: count 3, average 10, total 30\n")


def test_a_picture_that_is_drawn_in_another_process_is_the_same(tmp_path, monkeypatch):
    def drawn(name):
        outputs = flame_files.FlameFiles(tmp_path / name, [HYBRID], overwrite=False)
        outputs.write_side(0, read_profile(HYBRID, "input"), flame_files.Style())
        return [path.read_bytes() for path in outputs.paths()]

    alone = drawn("alone")
    monkeypatch.setattr(flame_files, "_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(forked, "cores", lambda: 2)
    assert drawn("forked") == alone
