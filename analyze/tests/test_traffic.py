import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import skew, ttest_rel

from tcprof_analyze.network import egress, xdp
from tcprof_analyze.present.blocks import Table, Text
from tcprof_analyze.present.egress import present as present_egress
from tcprof_analyze.present.plots.network import egress_figure, xdp_figure
from tcprof_analyze.present.xdp import present as present_xdp
from tcprof_analyze.stats.significance import difference
from tcprof_core import saved
from tcprof_core.documents.egress import EgressResult, EgressRound, EgressRun, EgressSeries, quantities
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Batch
from tcprof_core.documents.profiles import Profile, Stack
from tcprof_core.documents.traffic import Flow
from tcprof_core.documents.xdp import Polls, XdpResult, XdpRound, XdpRun, XdpSeries, XdpTrial

MACHINE = KernelFacts(release="6.1")


def flow(ns_per_packet, cpu_share=1.0):
    ns = 1000 * ns_per_packet
    return Flow(ns=ns, packets=1000, payload_bytes=125_000, client_cpu_ns=int(ns * cpu_share))


def xdp_round(test_run, timestamps, poll, whole):
    def trial(timed, slower=0, polls=None):
        counts = {"entered": 1000, "passed": 1000, "dropped": 0, "timed_packets": 1000}
        return XdpTrial(flow=flow(whole + slower), timed_ns=1000 * timed, polls=polls, **counts)

    # 60 polls of 5 µs, and 40 longer ones.
    polls = Polls(histogram=[0, 0, 0, 0, 0, 60, 0, 40, 0], short=60, short_ns=300_000)
    return XdpRound(
        test_run=[Batch(0, 100, test_run)],
        instrumented={"timestamps": [Batch(0, 100, test_run + 44)]},
        trials={
            "throughput": trial(whole),
            "timestamps": trial(timestamps, slower=50),
            "kprobes": trial(poll, slower=8, polls=polls),
        },
    )


def xdp_result(rounds):
    readings = {
        "chained": (230, 260, 1300, 4000),
        "merged": (50, 55, 1095, 3800),
        "empty": (30, 25, 1000, 3700),
    }
    series = [
        XdpSeries(layout=layout, proof_packets=5, proof_rulesets=50, rounds=[xdp_round(*each)] * rounds)
        for layout, each in readings.items()
    ]
    run = XdpRun(kernel="host", machine=MACHINE, series=series, unavailable={"stats": "too old"})
    settings = {"keys": "direct", "seed": 1, "protocol": "tcp", "length": None, "duration_s": 1}
    return XdpResult(rulesets=10, rules=1, threshold_ns=16_000, runs=[run], **settings)


def values(estimates):
    return {name: estimate and pytest.approx(estimate.value) for name, estimate in estimates.items()}


def test_the_parts_of_a_packets_time_add_up_to_the_whole():
    (summary,) = xdp.summarize(xdp_result(2))
    parts = {"rules": 20, "calls": 180, "in_traffic": 35, "rest_of_poll": 1065, "elsewhere": 2700}
    assert values(summary.comparison.breakdown_ns) == parts
    assert sum(parts.values()) == summary.chained.ns_per_packet["throughput"].value


def test_cost_per_call_and_overhead_by_method():
    (summary,) = xdp.summarize(xdp_result(2))
    per_call = {
        "test_run": 20,
        "timestamps": 205 / 9,
        "stats": None,
        "kprobes": 205 / 9,
        "throughput": 200 / 9,
    }
    assert values(summary.comparison.ns_per_call) == per_call
    assert values(summary.comparison.slowdown_ns) == {"timestamps": 50, "stats": None, "kprobes": 8}
    assert values(summary.comparison.overhead_ns) == {"timestamps": 44, "stats": None, "kprobes": 8}


def test_polls_are_averaged_on_each_side_of_the_threshold():
    polls = xdp.summarize(xdp_result(2))[0].chained.veth_poll
    assert (polls.below_ns.value, polls.above_ns.value, polls.overall_ns.value) == (5000, 25_000, 13_000)
    assert polls.packets_per_poll.value == 10
    assert [(each.from_ns, each.polls) for each in polls.histogram] == [(4000, 120), (8000, 0), (16_000, 80)]


def test_one_round_has_a_value_but_no_interval_and_no_test():
    result = xdp_result(1)
    (summary,) = xdp.summarize(result)
    assert json.loads(saved.to_json(summary.chained.packets_per_s)) == {
        "value": 250_000,
        "low": None,
        "high": None,
    }
    throughput, note, *_ = present_xdp(result).blocks()
    assert isinstance(throughput, Table) and isinstance(note, Text)
    assert throughput.rows[0][1] == "250.0 ± ?" and "too few for a t-test" in note.text
    assert len(xdp_figure(result).axes) == 3


@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(1, 1000)), min_size=2, max_size=8))
def test_the_paired_test_is_students_but_for_skew(pairs):
    gaps = [a - b for a, b in pairs]
    expected = float(gaps[0] == 0) if len(set(gaps)) == 1 else ttest_rel(*zip(*pairs, strict=True)).pvalue
    found = difference(*zip(*pairs, strict=True), paired=True).p
    skewed = len(set(gaps)) > 1 and skew(gaps) ** 2 > 6 / len(gaps)
    assert found >= expected - 1e-9 if skewed else found == pytest.approx(expected)


def egress_result():
    def series(name, paced_ns):
        flows = {"udp": flow(2000), "tcp": flow(4000), "paced": flow(paced_ns, cpu_share=0.25)}
        each = EgressRound(load_ns=10**6, round_trip_ns=5000, round_trips=10, **flows)
        return EgressSeries(filter=name, cidrs=1000, rounds=[each, each])

    absent = EgressSeries(filter="iptables", cidrs=10**6, not_loaded="over the time limit")
    run = EgressRun(
        kernel="host", machine=MACHINE, series=[series("ipset", 10_000), series("iptables", 20_000), absent]
    )
    listed = {"denylist": "seed 1", "denylist_sha256": "", "allowed": "198.18.0.2"}
    return EgressResult(bandwidth=10**8, length=125, duration_s=1, runs=[run], **listed)


def test_cpu_use_is_withheld_where_the_bandwidth_was_not_reached():
    result = egress_result()
    kept, slow = egress.summarize(result)
    assert (kept.cpu_percent.value, kept.packets_per_s.value, kept.tcp_bits_per_s.value) == (25, 5e5, 2.5e8)
    assert slow.cpu_percent is None and slow.paced_bits_per_s.value == 5e7
    assert [each.label for each in quantities(result) if "CPU" in each.label] == ["ipset, 1,000 CIDRs, CPU"]
    table, note, *_ = present_egress(result).blocks()
    assert isinstance(table, Table) and isinstance(note, Text)
    assert table.rows[1][4] == "too slow"
    assert note.text == "iptables did not load 1,000,000 CIDRs: over the time limit."
    udp, cpu, *_ = egress_figure(result).axes
    assert udp.get_legend_handles_labels()[1] == ["ipset", "iptables"]
    assert cpu.get_legend_handles_labels()[1] == ["ipset"]


def test_a_filters_share_takes_in_its_hook_and_what_it_calls():
    weights = {
        "udp_sendmsg;tc_run;cls_bpf_classify;bpf:denylist;trie_lookup_elem": 3,
        "udp_sendmsg;tc_run.constprop.0": 1,
        "bpf:denylist": 1,
        "udp_sendmsg;tcp_v4_rcv;bpf:other": 15,
    }
    stacks = [
        Stack(frames=k.split(";"), event="cpu-clock", samples=n, weight=7 * n) for k, n in weights.items()
    ]
    profile = Profile(kernel="host", method="kernel", events=["cpu-clock"], stacks=stacks)
    assert egress.filter_share(profile) == (20, 0.25)


def test_a_client_that_had_to_wait_for_its_cpu_draws_a_warning():
    result = egress_result()
    assert present_egress(result).warnings == []
    result.runs[0].series[0].rounds[0].udp.client_waited_ns = 1_000_000
    (warning,) = present_egress(result).warnings
    assert warning.startswith("host: the client waited for its CPU 25% of the time")
