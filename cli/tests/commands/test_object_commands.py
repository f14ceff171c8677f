"""`--object` in each command that takes it."""

import pytest

from tcprof_bpf import build
from tcprof_bpf.rulesets import builds as rulesets
from testkit.paths import PROGRAMS
from testkit.samples import compiled

QUICK = ("--budget", "0.1")


@pytest.fixture(scope="module")
def firewall(root):
    return "--object", build.compile_bpf(PROGRAMS / "firewall.bpf.c")


@pytest.fixture(scope="module")
def awkward(root):
    return "--object", build.compile_bpf(PROGRAMS / "awkward.bpf.c")


def test_dump_jit_lists_the_objects_sites(tcprof, firewall):
    sites = tcprof("dump-jit", "host", *firewall, "--json").json["sites"]
    direct = sorted((site["program"], site["kind"] == "direct-jmp") for site in sites)
    assert direct == [("ethernet", True), ("ethernet", True), ("ipv4", False), ("udp", True)]


def test_a_program_that_cannot_be_test_run_can_still_be_dumped(tcprof, awkward):
    assert tcprof("dump-jit", "host", *awkward, "--entry", "unrunnable", "--json").json["sites"]


@pytest.mark.guest
def test_diff_jit_and_check_compare_two_kernels(tcprof, firewall):
    assert tcprof("diff-jit", "host", "host", *firewall, "--json").json["identical"]
    hardened = "debian:bookworm@bpf_jit_harden=2"
    assert not tcprof("diff-jit", "host", hardened, *firewall, "--json").json["shapes"]["object"]["identical"]
    assert tcprof("check", hardened, "--baseline", "host", *firewall, "--measure", "kind").status == 1


@pytest.mark.parametrize("command", ["run", "replay"])
def test_a_ruleset_chain_is_timed_at_each_depth(root, tcprof, command):
    chain = rulesets.workload(rulesets.generate(3, 7), "chained")
    slots = ("--slot", "rulesets:2=ruleset2", "--slot", "rulesets:1=ruleset1")
    options = ("--object", chain.object, *slots, "--expect", "XDP_PASS", *QUICK, "--json")
    [result] = tcprof(command, "host", *options).json["results"]
    assert (result["shape"], [each["depth"] for each in result["depths"]]) == ("object", [0, 1, 2])


def test_flame_shows_only_the_packets_path(tcprof, firewall, tmp_path):
    [result] = tcprof("flame", "host", *firewall, "--duration", "0.3", "-o", tmp_path, "--json").json[
        "results"
    ]
    sampled = {row["frame"].partition(";")[0] for row in result["frames"] if row["samples"]}
    assert result["depth"] == 3
    assert sampled & {"bpf:ethernet", "bpf:ipv4", "bpf:udp"} and not sampled & {"bpf:tcp", "bpf:ipv6"}


def test_explain_tests_its_suspects_only_where_the_path_replays(tcprof, firewall, awkward):
    assert tcprof("explain", "host", "host", *firewall, *QUICK, "--json").json["cleared"]
    helped = (*awkward, "--entry", "helped", "--slot", "jumps:0=leaf")
    explained = tcprof("explain", "host", "host", *helped, "--json").json
    assert explained["untested"] and not explained["findings"] and not explained["cleared"]
    assert "bpf_ktime_get_ns" in tcprof("replay", "host", *helped).stderr


def test_investigate_reports_on_the_object(tcprof, firewall, tmp_path):
    recording = tmp_path / "before.json"
    assert tcprof("dump-jit", "host", *firewall, "-o", recording).status == 0
    done = tcprof("investigate", recording, "host", *firewall, *QUICK, "-o", tmp_path / "out")
    assert done.status == 0, done.stderr
    page = (tmp_path / "out" / "report.html").read_text()
    assert "ethernet" in page and "link0" not in page


@pytest.mark.parametrize("command", ["run", "replay"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--entry", "unrunnable"], "cannot test-run"),
        (["--entry", "start", "--slot", "jumps:0=again"], "loops"),
        (["--entry", "start", *(f"--slot=jumps:{n}=step" for n in range(34))], "more than 33 calls"),
        (["--entry", "start", "--slot", "jumps:0=leaf", "--expect", "8"], "returned TC_ACT_REDIRECT"),
    ],
)
def test_what_cannot_be_timed_gets_one_clear_message(tcprof, awkward, command, options, message):
    done = tcprof(command, "host", *awkward, *options, *QUICK)
    assert (done.status, message in done.stderr, done.stderr.count("error:")) == (2, True, 1), done.stderr


def test_another_return_value_does_not_pass_by_time_either(root, ask):
    old, new = (compiled("verdict", f"-DVERDICT={verdict}") for verdict in ("XDP_TX", "XDP_DROP"))
    words = ("--baseline", old, "--object", new, "--budget", "0.2", "--max-regression", "900%")
    status, _, error = ask("check", *words)
    assert status == 125 and "the programs return XDP_TX in" in error and "and XDP_DROP in" in error
