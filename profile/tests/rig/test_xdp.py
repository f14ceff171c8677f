import json

import pytest

from tcprof.engine import xdp
from tcprof_profile.rig import xdp_job
from testkit.paths import FORMATS

SAMPLE = FORMATS / "tcprof-xdp-1.json"
SHORT = ("--rounds", "2", "--duration", "0.01")


def test_both_layouts_are_proven_and_timed_on_the_host(root, tcprof, tmp_path):
    options = "--rulesets", "5", "--rules", "7", "--keys", "indirect", "--protocol", "udp", "--length", "64"
    outputs = "--json", "-o", tmp_path / "xdp.json", "--plot", tmp_path / "xdp.svg"
    document = tcprof("xdp", *options, *SHORT, *outputs).json
    assert [each["layout"] for each in document["results"]] == ["chained", "merged"]
    (comparison,) = document["comparisons"]
    for each in document["results"]:
        assert (each["kernel"], each["emulated"], each["rounds"]) == ("host", False, 2)
        assert each["entered"] == each["passed"] > 0 and each["dropped"] == 0
        assert each["rulesets_per_packet"] == 5
        assert each["bits_per_s"]["value"] == pytest.approx(512 * each["packets_per_s"]["value"])
        lacking = {method for method, ns in each["ns_per_packet"].items() if ns is None}
        assert lacking == set(comparison["unavailable"]) <= {"kprobes"}
    assert 0 <= comparison["p"] <= 1

    for series in json.loads((tmp_path / "xdp.json").read_text())["runs"][0]["series"]:
        for each in series["rounds"]:
            # The kernel and the programs count the same packets.
            for method in ("stats", "timestamps"):
                assert each["trials"][method]["timed_packets"] == each["trials"][method]["entered"]
    assert "time in the programs" in (tmp_path / "xdp.svg").read_text()
    assert tcprof("xdp", tmp_path / "xdp.json", "--json").json == document


@pytest.mark.guest
def test_kprobes_time_veth_poll_in_a_guest(tcprof):
    options = "--rulesets", "3", "--threshold", "512"
    document = tcprof("xdp", "debian:bookworm", *options, *SHORT, "--json", timeout=550).json
    assert document["comparisons"][0]["unavailable"] == {}
    for each in document["results"]:
        polls = each["veth_poll"]
        assert polls["polls"] == sum(bucket["polls"] for bucket in polls["histogram"]) > 0
        # The threshold is the edge of a bucket.
        assert polls["short_polls"] == sum(b["polls"] for b in polls["histogram"] if b["from_ns"] < 512_000)
        assert polls["below_ns"] is None or polls["below_ns"]["value"] < 512_000
        assert polls["above_ns"] is None or polls["above_ns"]["value"] >= 512_000
        # 64 is NAPI's budget.
        assert 1 <= polls["packets_per_poll"]["value"] <= 64
        assert each["ns_per_packet"]["kprobes"]["value"] <= polls["overall_ns"]["value"]


def test_the_first_format_is_still_plotted(command, tmp_path):
    assert command("xdp", SAMPLE, "--plot", tmp_path / "xdp.svg")[0] == 0
    assert "(emulated): veth_poll" in (tmp_path / "xdp.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v5.9"], "a recording cannot boot"),
        (["--rulesets", "1"], "has no tail call"),
        (["--duration", "nan"], "Give --duration"),
        (["--length", "9000"], "Give --length from 16 to 1472"),
    ],
)
def test_bad_input_is_refused_before_any_traffic(ask, arguments, message):
    status, _, error = ask("xdp", *arguments)
    assert status == 2 and message in error and "timing" not in error


def test_the_default_sends_for_under_three_minutes():
    assert 100 < xdp_job.plan(xdp.DEFAULTS).traffic_s() <= 180
