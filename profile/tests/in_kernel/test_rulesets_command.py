import dataclasses
import os
import struct
from contextlib import nullcontext

import pytest

from tcprof import api
from tcprof_analyze.network import rulesets as analysis
from tcprof_bpf import capture
from tcprof_bpf.rulesets import builds as rulesets
from tcprof_bpf.rulesets import frames
from tcprof_bpf.rulesets.frames import Fields
from tcprof_core import saved
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.host import Host
from tcprof_profile import rounds
from tcprof_profile.in_kernel.rulesets import TimedPairs, checked_pairs
from tcprof_profile.in_kernel.rulesets_plan import Builds, RulesetsPlan
from testkit.paths import FORMATS

SMALL = ("--rulesets", "3", "--rules", "7", "--budget", "0.1")
IPV6 = Fields().frame()[:12] + b"\x86\xdd" + bytes(60)


def write_capture(path, packets):
    records = [struct.pack("<4I", 0, 0, len(each), len(each)) + each for each in packets]
    path.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records))
    return str(path)


def check_the_papers_cases(results, kind):
    assert [(each["rulesets"], each["rules"]) for each in results] == [(1, 1), (20, 1), (2, 300)]
    assert results[0]["ns_per_call"] is None
    for each in results[1:]:
        gap = each["chained_ns"]["value"] - each["merged_ns"]["value"]
        assert each["ns_per_call"]["value"] == pytest.approx(gap / (each["rulesets"] - 1))
        assert each["call_visible"] == (each["ns_per_call"]["low"] > 0)
        chained, merged = each["instructions"]["chained"], each["instructions"]["merged"]
        assert chained["work"] == merged["work"] > 2 * each["rulesets"] * each["rules"]
        assert chained["total"] > merged["total"]
        assert each["kind"] == kind


def test_the_default_runs_the_papers_cases(root, tcprof, tmp_path):
    result, plot = tmp_path / "result.json", tmp_path / "plot.svg"
    results = tcprof("rulesets", "--budget", "0.1", "--json", "-o", result, "--plot", plot).json["results"]
    check_the_papers_cases(results, "direct-jmp")
    assert not any(each["emulated"] for each in results)
    assert "2 rulesets of 300 rules" in plot.read_text()
    again = analysis.summarize(saved.load(result, RulesetsResult))
    assert [each.chained_ns.value for each in again] == [each["chained_ns"]["value"] for each in results]
    assert "20 x 1 rules, per call" in tcprof("compare", result, result, env={"COLUMNS": "200"}).stdout


@pytest.mark.guest
def test_the_papers_cases_run_in_a_guest(tcprof):
    results = tcprof("rulesets", "debian:bookworm", "--keys", "indirect", "--budget", "0.1", "--json").json[
        "results"
    ]
    check_the_papers_cases(results, "retpoline-thunk")
    assert {each["kernel"] for each in results} == {"debian:bookworm"}


def test_only_the_packets_that_pass_are_timed(root, tcprof, tmp_path):
    dropped = frames.probes(rulesets.generate(3, 7))[-2:]
    long = Fields(length=900).frame()
    passing = [Fields().frame(), long[:12] + bytes.fromhex("88a80001 81000002") + long[12:]]
    pcap = write_capture(
        tmp_path / "edge.pcap", [IPV6, passing[0], *dropped, bytes(9000), passing[1], IPV6, IPV6]
    )
    done = tcprof("rulesets", *SMALL, "--pcap", pcap, "-o", tmp_path / "result.json")
    assert "same verdict on each of 7 packets of edge.pcap" in done.stdout
    assert "left out for being over 3520 bytes: 1. Segmentation" in done.stdout
    assert "VLAN tags were removed, as a card does: 1." in done.stdout
    assert "Left out 3 that meet no rule" in done.stdout
    assert "left out 2 that a rule drops; timed 2 of the 2 that pass" in done.stdout
    [case] = saved.load(tmp_path / "result.json", RulesetsResult).cases
    assert {number for each in case.rounds for number in each.packets} == {2, 6}


def test_a_capture_of_which_nothing_passes(root, tcprof, tmp_path):
    done = tcprof("rulesets", *SMALL, "--pcap", write_capture(tmp_path / "v6.pcap", [IPV6]))
    assert (done.status, "no packet of v6.pcap passes" in done.stderr) == (2, True)


@pytest.mark.parametrize("fault", ["another rule", "lost rules", "empty slot"])
def test_builds_that_do_not_do_the_work_are_not_timed(root, fault):
    rules, other = rulesets.generate(3, 7), rulesets.generate(3, 7, seed=3)
    chained, merged = (rulesets.workload(rules, layout) for layout in rulesets.LAYOUTS)
    packet, message = Fields().frame(), "packet 1 got XDP_ABORTED from chained and XDP_PASS from merged"
    if fault == "empty slot":
        chained = dataclasses.replace(chained, slots=chained.slots[:1])
    else:
        merged, message = rulesets.workload(other, "merged"), "rules of merged did not drop"
    if fault == "another rule":
        packet, message = (
            frames.probes(rules)[0],
            "packet 1 got XDP_DROP from chained and XDP_PASS from merged",
        )
    plan = RulesetsPlan(
        [Builds(rules, chained, merged)], merged, capture.Sample({1: packet}, 1), "one", "direct", 1, 1, None
    )
    with Host().start(plan.needs()) as machine, pytest.raises(CannotMeasure, match=message):
        checked_pairs(machine, "host", plan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v5.9"], "a recording cannot boot"),
        (["--rulesets", "35"], "allows 33 calls"),
        (["--rules", "351"], "Give --rules up to 350"),
        (["--budget", "nan"], "--budget cannot be"),
        (["--pcap", __file__], "not a whole pcap"),
        (["--plot", "bars.pdf"], "ends in .svg or .png"),
    ],
)
def test_bad_input(ask, arguments, message):
    status, _, error = ask("rulesets", *arguments)
    assert status == 2 and message in error


def test_the_first_saved_format_still_loads():
    document = saved.load(FORMATS / "tcprof-rulesets-1.json", RulesetsResult)
    [result] = analysis.summarize(document)
    assert (result.label, result.rounds, result.kind) == ("3 x 2", 5, "direct-jmp")


def test_the_cpu_is_kept_awake_and_ctrl_c_keeps_the_finished_rounds(root, monkeypatch):
    take, awake, cpu_id = TimedPairs.take, [], min(os.sched_getaffinity(0))

    def interrupted(pairs, turn):
        if turn.number == 3:
            raise KeyboardInterrupt
        return take(pairs, turn)

    monkeypatch.setattr(TimedPairs, "take", interrupted)
    monkeypatch.setattr(rounds, "keep_awake", lambda cpu: nullcontext(awake.append(cpu)))
    with pytest.raises(api.Unfinished) as caught:
        api.rulesets(["host"], [(2, 1)], packets=20, budget_s=0.1, cpu_id=cpu_id)
    [case] = caught.value.result.cases
    assert (len(case.rounds), caught.value.result.complete, set(awake)) == (3, False, {cpu_id})
