import json
import re
from xml.etree import ElementTree

import pytest

from tcprof.commands.traffic_options import amount
from tcprof_core.documents.egress import FILTERS
from tcprof_profile.rig import egress_job
from testkit.paths import FORMATS

SAMPLE = FORMATS / "tcprof-egress-1.json"
SHORT = ("--rounds", "2", "--duration", "0.01")
PROBES = ["198.51.100.255", "203.0.113.255", "198.19.255.255"]


@pytest.fixture(scope="module")
def measured(root, tcprof, tmp_path_factory):
    folder = tmp_path_factory.mktemp("egress")
    options = "--cidrs", "200", "--length", "100", "--bandwidth", "1M", "--rounds", "2", "--duration", "0.05"
    outputs = "--flame", "--json", "-o", "egress.json", "--plot", "egress.svg"
    return tcprof("egress", *options, *outputs, cwd=folder).json, folder


def test_every_filter_is_proven_and_timed(measured):
    document, _ = measured
    assert [(each["filter"], each["cidrs"]) for each in document["results"]] == [(f, 200) for f in FILTERS]
    assert document["complete"] and document["not_loaded"] == []
    for each in document["results"]:
        assert (each["kernel"], each["emulated"], each["rounds"]) == ("host", False, 2)
        assert each["blocked"] == ([] if each["filter"] == "none" else PROBES)
        assert each["packets_per_s"]["low"] <= each["packets_per_s"]["value"] <= each["packets_per_s"]["high"]
        assert each["bits_per_s"]["value"] == pytest.approx(800 * each["packets_per_s"]["value"])
        assert each["tcp_bits_per_s"]["value"] > 0 and each["round_trip_ns"]["value"] > 0
        assert each["map_fill"] == (0.5 if each["filter"] in ("tc-hash", "cgroup") else None)


def test_each_filter_has_a_flame_graph_of_the_client_alone(measured):
    document, folder = measured
    assert sorted(path.stem for path in (folder / "egress-flames").iterdir()) == sorted(FILTERS)
    for each in document["results"]:
        text = "".join(
            ElementTree.parse(folder / "egress-flames" / f"{each['filter']}.svg").getroot().itertext()
        )
        assert f"{each['filter_share']:.1%} of the samples are in the filter" in text
        # The server reads every packet. The client reads one, the reply to its greeting.
        received = sum(map(int, re.findall(r"udp_recvmsg: .*?%, (\d+) samples", text)))
        assert "udp_sendmsg" in text and received <= 2 and "tcprof-runner" not in text
    assert re.search("nft_do_chain|ipt_do", (folder / "egress-flames/iptables.svg").read_text())


def test_a_saved_result_is_shown_again_as_it_was(measured, tcprof):
    document, folder = measured
    assert tcprof("egress", folder / "egress.json", "--json").json == document
    assert "CPU use at 1 Mbit/s" in (folder / "egress.svg").read_text()


def test_iptables_out_of_time_is_reported_and_the_rest_goes_on(root, tcprof):
    options = "--filters", "iptables,tc-hash", "--cidrs", "50k,60k", "--load-limit", "0.001"
    document = tcprof("egress", *options, "--map-size", "59400,1M", *SHORT, "--json").json
    assert [(each["cidrs"], each["reason"]) for each in document["not_loaded"]] == [
        (50_000, "over the time limit of 0.001 s (--load-limit)"),
        (60_000, "not tried, as 50,000 CIDRs did not load"),
    ]
    assert [(each["cidrs"], each["map_size"], each["map_fill"]) for each in document["results"]] == [
        (50_000, 1_000_000, 0.0495),
        (50_000, 59_400, 49_500 / 59_400),
        (60_000, 1_000_000, 0.0594),
        (60_000, 59_400, 1),
    ]


def test_a_file_may_deny_the_rigs_own_addresses(root, tcprof, tmp_path):
    (tmp_path / "deny.txt").write_text(
        "# ours\n198.18.0.0/15 ; both ends\n192.0.2.1\n192.0.2.1\n203.0.113.64/27"
    )
    outcome = tcprof("egress", "--cidr-file", tmp_path / "deny.txt", *SHORT, "--json")
    assert outcome.json["allowed"] == "192.0.2.2"
    assert [each["cidrs"] for each in outcome.json["results"]] == [3] * len(FILTERS)
    for each in outcome.json["results"][1:]:
        assert sorted(each["blocked"]) == ["192.0.2.1", "198.19.255.255", "203.0.113.95"]
    assert "duplicates left out: 1" in outcome.stderr


@pytest.mark.guest
def test_in_a_guest_without_the_jit(tcprof, tmp_path):
    options = "--filters", "ipset,cgroup", "--cidrs", "10", "--bandwidth", "1M", "-o", tmp_path / "off.json"
    outcome = tcprof("egress", "debian:bookworm@bpf_jit_enable=0", *options, *SHORT, "--json", timeout=550)
    assert [each["blocked"] for each in outcome.json["results"]] == [PROBES, PROBES]
    assert "the JIT is off" in outcome.stderr
    (run,) = json.loads((tmp_path / "off.json").read_text())["runs"]
    assert run["jitted"] is False
    assert outcome.json["results"][0]["emulated"] == (run["machine"]["accelerator"] == "tcg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v5.9"], "a recording cannot boot"),
        (["--cidrs", "1,000"], "with no commas inside them"),
        (["--cidrs", "10", "--filters", "tc-hahs"], "Did you mean tc-hash?"),
        (["--cidrs", "1000", "--map-size", "500"], "will not do for 990 CIDRs of length /24"),
        ([SAMPLE, "--rounds", "3"], "Leave out --rounds."),
        (["-o", SAMPLE], "already exists"),
    ],
)
def test_bad_input_is_refused_before_any_traffic(ask, arguments, message):
    status, _, error = ask("egress", *arguments)
    assert status == 2 and message in error and "timing" not in error


def test_a_cpu_that_is_not_there(root, tcprof):
    outcome = tcprof("egress", "--cidrs", "10", "--filters", "none", "--cpu-id", "1023")
    assert outcome.status == 2 and "cannot run on CPU 1023" in outcome.stderr


def test_a_missing_tool_is_named(tcprof):
    outcome = tcprof("egress", "--cidrs", "10", env={"TCPROF_IPERF3": "/nonexistent"})
    assert outcome.status == 125 and "apt install iperf3" in outcome.stderr


@pytest.mark.parametrize(("text", "value"), [("2500", 2500), ("2.5k", 2500), ("1M", 10**6), ("1e6", 10**6)])
def test_amounts(text, value):
    assert amount(text, "--cidrs") == value


def test_the_default_sends_for_under_three_minutes():
    one_size, _ = egress_job.plan(egress_job.EgressSettings(cidrs=[10]))
    assert 100 < one_size.traffic_s * len(egress_job.DEFAULT_SIZES) <= 180
