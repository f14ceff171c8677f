"""The gate, on ordinary changes to gate.bpf.c in a real kernel. Each build is traced once, and saved."""

import functools
import json
import re
import struct

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tcprof import api
from tcprof_bpf.objects.debug_data import origins
from testkit.paths import PROGRAMS
from testkit.samples import compiled

pytestmark = pytest.mark.guest

#: On this CPU model, its memcpy() is a `rep`, and its indirect calls are retpolines.
GUEST, ACCESS = "debian:bookworm", api.Access(cpu="EPYC-Milan")
ICMP, TCP, UDP = 1, 6, 17
CAPTURES = {
    "udp-first": [UDP] + [TCP] * 99,
    "udp-last": [TCP] * 99 + [UDP],
    "rare-icmp": ([UDP] * 499 + [ICMP]) * 10,
}
GATE = ("--measure", "instructions", "--max-regression", "1%")
SETUP = """
expect = "XDP_TX"
[scenario.udp]
packet = "udp.hex"
[scenario."<b>@tcp | #1"]
packet = "tcp.hex"
"""


def frame(protocol):
    header = struct.pack(">BBHIBBH", 0x45, 0, 50, 0, 64, protocol, 0) + bytes([192, 0, 2, 1, 198, 51, 100, 7])
    return (bytes.fromhex("0200000000020200000000010800") + header).ljust(64, b"\0")


def build(change=""):
    return compiled("gate", *([f"-D{change}"] if change else []))


def line_after(marker, lines_down):
    lines = (PROGRAMS / "gate.bpf.c").read_text().splitlines()
    return f"gate.bpf.c:{lines.index(marker) + 1 + lines_down}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("gate")
    for name, protocols in CAPTURES.items():
        records = b"".join(struct.pack("<4I", 0, 0, 64, 64) + frame(protocol) for protocol in protocols)
        (made / name).write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + records)
    for name, protocol in ("udp", UDP), ("tcp", TCP):
        (made / f"{name}.hex").write_text(frame(protocol).hex())
    (made / "setup.toml").write_text(SETUP)
    return made


@pytest.fixture(scope="module")
def traced(folder):
    @functools.cache
    def saved(change, traffic):
        given = (
            {"setup": folder / "setup.toml"}
            if traffic == "scenarios"
            else {"pcap": traffic and folder / traffic}
        )
        (trace,) = api.trace([GUEST], api.workloads(None, api.ObjectChoice(build(change), **given)), ACCESS)
        api.save(folder / f"{change or 'base'}-{traffic}.json", trace)
        return folder / f"{change or 'base'}-{traffic}.json"

    return saved


@pytest.fixture
def check(traced, ask):
    def judge(change, traffic=None, *words):
        return ask("check", "--baseline", traced("", traffic), traced(change, traffic), *GATE, *words)

    return judge


def verdicts(document):
    return {judged["label"]: judged["verdict"] for judged in document["checks"]}


def test_a_build_passes_against_itself_with_no_reservation(traced, ask):
    status, document, _ = ask(
        "check", "--baseline", traced("", None), GUEST, "--object", build(), *GATE, "--json"
    )
    assert (status, document["warnings"], document["uncovered"]) == (0, [], [])
    assert {judged["change"]["value"] for judged in document["checks"]} == {0}


def test_slow_tcp_fails_in_either_order_of_the_capture(check):
    (first, a, _), (last, b, _) = (check("SLOW_TCP", order, "--json") for order in ("udp-first", "udp-last"))
    assert (first, last, a["uncovered"]) == (1, 1, [])
    assert a["checks"][0]["candidate"] == pytest.approx(b["checks"][0]["candidate"], abs=1)
    assert a["checks"][0]["change"]["value"] > 10


def test_a_rare_slow_packet_fails_the_mean_and_beyond_that_the_tail(check):
    status, document, _ = check("SLOW_ICMP", "rare-icmp", "--json")
    assert status == 1 and 0.025 < document["checks"][0]["change"]["value"] < 0.05
    status, document, _ = check("SLOW_ICMP", "rare-icmp", "--json", "--max-regression", "10%")
    assert status == 1
    assert verdicts(document) == {
        "object, per run": "pass",
        "object, p99": "pass",
        "object, maximum": "regression",
    }


def test_a_pass_names_the_changed_lines_that_no_packet_ran(check):
    status, document, _ = check("SLOW_TCP", None, "--json", "--max-regression", "2%")
    assert status == 0
    assert [line["line"] for line in document["uncovered"]] == [line_after("#ifdef SLOW_TCP", 2)]
    assert (
        "That says nothing of 1 changed line that no packet ran"
        in check("SLOW_TCP", None, "--max-regression", "2%")[1]
    )


def test_other_return_values_cannot_pass_even_with_expect(folder, ask):
    traffic = ("--pcap", folder / "udp-first", "--expect", "XDP_TX")
    status, document, error = ask(
        "check", "--baseline", build(), GUEST, "--object", build("DROP_TCP"), *traffic, *GATE, "--json"
    )
    assert (
        status == 125
        and "99 of 100 packets return another value: the first, number 2, returns XDP_TX" in error
    )
    assert document["inconclusive"] and "improvement" not in verdicts(document).values()


@pytest.mark.parametrize(
    ("change", "added", "where"),
    [
        ("LOCKED", "locked instruction", f"forward, at {line_after('#ifdef LOCKED', 1)}"),
        ("SPIN_LOCK", "locked instruction", f"spin_lock.*, at {line_after('#ifdef SPIN_LOCK', 2)}"),
        ("CALLBACK", "retpoline", "indirect_thunk"),
        ("RECORD=16384", "longer rep copy", "memcpy"),
    ],
)
def test_no_allowance_covers_a_lock_a_retpoline_or_a_longer_copy(check, change, added, where):
    status, document, _ = check(change, None, "--json", "--max-regression", "500%")
    failed = {judged["added"]: judged for judged in document["checks"] if judged["verdict"] == "regression"}
    assert status == 1 and None not in failed and re.search(where, failed[added]["where"])


def test_a_lock_that_falls_on_other_repeats_is_not_an_added_one(traced, ask):
    sides = [traced(f"LOCK_PHASE={phase}", None) for phase in (1, 2)]
    status, document, _ = ask("check", "--baseline", *sides, *GATE, "--json")
    assert status == 0 and {judged["added"] for judged in document["checks"]} == {None}


def test_a_build_that_runs_too_long_to_be_traced_does_not_pass(folder, ask):
    words = ("--object", build("LONG_TCP"), "--packet", folder / "tcp.hex", "--max-regression", "50%")
    status, document, _ = ask("check", "--baseline", build(), GUEST, *GATE, *words, "--json")
    assert (status, verdicts(document)["object, per run"]) == (125, "unseen")
    assert "more than 1,000,000 instructions" in document["warnings"][0]


def test_packets_that_are_too_long_to_replay_do_not_pass_by_time(check):
    status, document, _ = check(
        "LONG_TCP", "udp-first", "--json", "--measure", "time", "--max-regression", "900%"
    )
    assert (status, verdicts(document)["timed packets, of the mean count"]) == (125, "unseen")
    assert any("is that of 1 of its 100 packets" in warning for warning in document["warnings"])


def test_an_investigation_of_some_packets_says_so_and_gives_no_gap(traced, ask, tmp_path):
    sides = [traced(change, "udp-first") for change in ("", "LONG_TCP")]
    status, document, _ = ask("investigate", *sides, "--budget", "0.2", "-o", tmp_path, "--json")
    assert status == 0 and not re.search("faster|slower|differ", document["finding"])
    assert any("is that of 1 of its 100 packets" in warning for warning in document["warnings"])


def test_a_changed_constant_of_any_kind_is_a_changed_line():
    def lines(key):
        built = compiled("verdict", f"-DVERDICT={key}")
        return origins.Origins(built.read_bytes()).code_lines

    assert lines("-22") != lines("-2") and lines("-22") == lines("-21-1")


def test_a_helper_that_now_fails_is_named_and_is_no_improvement(check):
    status, document, _ = check("WAKE_UP=64", None, "--json")
    assert (status, verdicts(document)["object, per run"]) == (0, "changed")
    assert any("bpf_ringbuf_output() on events returned -EINVAL" in text for text in document["warnings"])


def test_other_bytes_get_a_warning_and_are_no_improvement(check):
    status, document, _ = check("KEEP_TTL", None, "--json", "--max-regression", "0%")
    assert (status, verdicts(document)["object, per run"]) == (0, "changed")
    (warning,) = document["warnings"]
    assert warning.startswith("the packet leaves changed") and "byte 22 is 0x40, not 0x3f" in warning


def test_other_map_contents_get_a_warning(check):
    status, document, _ = check("STEP=2", None, "--json")
    (warning,) = document["warnings"]
    assert status == 0 and re.fullmatch(r"these maps end with other contents .*: packets\.", warning)


def test_each_scenario_of_a_saved_baseline_is_judged_by_itself(traced, folder, ask):
    words = ("check", "--baseline", traced("", "scenarios"), GUEST, "--setup", folder / "setup.toml")
    status, document, _ = ask(*words, "--object", build("SLOW_TCP"), *GATE[:3], "2%", "--json")
    means = {judged["scenario"]: judged["verdict"] for judged in document["checks"] if judged["changes"]}
    assert (status, means, document["uncovered"]) == (1, {"udp": "pass", "<b>@tcp | #1": "regression"}, [])


def test_a_scenario_is_picked_from_saved_traces(check, traced, ask):
    status, document, _ = check(
        "SLOW_TCP", "scenarios", "--scenario", "udp", "--max-regression", "2%", "--json"
    )
    assert (status, len(document["uncovered"])) == (0, 1)
    status, _, error = check("SLOW_TCP", "scenarios", "--scenario", "upd")
    assert status == 128 and "has no scenario upd Did you mean udp?" in error
    status, _, error = ask("check", "--baseline", traced("", None), traced("", "scenarios"), *GATE)
    assert status == 128 and "has no scenario udp It was saved without scenarios." in error


def test_a_scenario_that_only_the_candidate_has_is_refused(traced, ask, tmp_path):
    [longer] = api.trace([str(traced("", "scenarios"))])
    longer.further_scenarios.append(replace(longer, scenario="new", further_scenarios=[]))
    api.save(tmp_path / "longer.json", longer)
    status, _, error = ask("check", "--baseline", traced("", "scenarios"), tmp_path / "longer.json", *GATE)
    assert status == 128 and "has no scenario new" in error


def test_other_commands_hold_each_scenario_against_itself(traced, ask, tmp_path):
    sides, names = [traced(change, "scenarios") for change in ("", "SLOW_TCP")], ["udp", "<b>@tcp | #1"]
    shown = ask("trace", *sides, "--json")[1]
    assert [result["scenario"] for result in shown["results"]] == [names[0]] * 2 + [names[1]] * 2
    grown = {change["scenario"]: change["change"] for change in shown["changes"]}
    assert grown[names[0]] < 10 < 1000 < grown[names[1]]
    compared = ask("compare", *sides, "--json")[1]["scenarios"]
    assert {name: changes["change"] for name, changes in compared.items()} == grown
    replayed = ask("replay", *sides, "--budget", "0.3", "--json")[1]["results"]
    assert [result["change"] and result["change"]["instructions"] for result in replayed] == [
        None,
        grown[names[0]],
        None,
        grown[names[1]],
    ]
    assert ask("investigate", *sides, "--budget", "0.2", "-o", tmp_path)[0] == 0
    files = json.loads((tmp_path / "investigation.json").read_text())["files"]
    assert {"scenario-1-replay.json", "scenario-2-explanation-1.json"} <= set(files)
    assert "Instructions per packet [udp]" in (tmp_path / "report.html").read_text()


def test_the_comment_leads_with_the_verdict_and_keeps_names_as_text(traced, command):
    words = ("check", "--baseline", traced("", "scenarios"), traced("SLOW_TCP", "scenarios"), *GATE[:3], "2%")
    status, comment, _ = command(*words, "--format", "markdown")
    assert (status, comment) == command(*words, "--format", "md")[:2]
    page = MarkdownIt().enable("table").render(comment)
    assert status == 1 and page.startswith("<h3>tcprof: regression</h3>")
    assert "<td>&lt;b&gt;@\N{WORD JOINER}tcp | #\N{WORD JOINER}1</td>" in page and "<b>" not in page
    status, comment, _ = command(*words, "--format", "md", "--scenario", "udp")
    assert status == 0 and comment.startswith(
        "### tcprof: no regression, but changed lines were not measured"
    )
    assert f"```\n{line_after('#ifdef SLOW_TCP', 2)}  look_up(" in comment
