"""`run --flows` in a real kernel. The programs of flows.bpf.c say by what they return what they were fed."""

import os

import pytest

from tcprof import api
from tcprof_bpf.flows.supply import frame_for
from tcprof_profile.in_kernel import flows
from testkit.samples import compiled, write_capture

KNOWN, NEW, OWN_SOURCE, ELSEWHERE, BAD_CHECKSUM, STALE, OUTSIDE = map(str, range(10, 17))
#: Both come from port 7, and have wrong checksums.
UDP4 = bytes.fromhex(
    "020000000002 020000000001 0800 4500 0052 0000 4000 4011 0000 c0000201 c0000202 0007 0009 003e 1234"
).ljust(96, b"\x55")
TCP6 = bytes.fromhex(
    f"020000000002 020000000001 86dd 60000000 002a 06 40 20010db8{1:024x} 20010db8{2:024x} 0007 0050"
).ljust(96, b"\x55")


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(flows, "_ROUND_MS", 5)


@pytest.fixture
def fed(root, tmp_path):
    def run(entry, traffic, packet=UDP4, *, kernel="host", settings=None, **options):
        if "pcap" not in options:
            (options.setdefault("packet", tmp_path / "packet")).write_bytes(packet)
        workloads = api.workloads(None, api.ObjectChoice(compiled("flows"), entry, **options))
        timing = api.RunSettings(budget_s=0.01, least_rounds=2, flows=traffic, **settings or {})
        return api.summarize(api.run([kernel], workloads, timing))

    return run


@pytest.mark.parametrize(
    ("entry", "packet", "singly"),
    [
        ("judge_xdp", UDP4, False),
        ("judge_xdp", TCP6, False),
        ("judge_tc", TCP6, False),
        ("grows", UDP4, True),
    ],
    ids=["xdp-ipv4", "xdp-ipv6", "tc-ipv6", "tc-encapsulating"],
)
def test_each_packet_is_fresh_with_right_checksums_and_drawn_as_asked(fed, entry, packet, singly):
    [result] = fed(entry, api.Flows([1000], zipf=1, new_share=0.2), packet)
    first_rank = 1 / sum(1 / rank for rank in range(1, 1001))
    expected = {NEW: 0.2, OWN_SOURCE: 0.8 * first_rank, KNOWN: 0.8 * (1 - first_rank)}
    assert result.feeding.returned == pytest.approx(expected, abs=0.03)
    assert result.feeding.singly is singly
    assert any("a test run of its own" in warning for warning in result.warnings) is singly


def test_flows_keep_to_their_cpu_unless_they_are_shared(fed):
    one, on_two, many, apart = fed("judge_tc", api.Flows([1, 50], [1, 2]))
    assert [(row.flows, row.cpus, row.feeding.shared) for row in (one, on_two, many, apart)] == [
        (1, 1, False),
        (1, 2, True),
        (50, 1, False),
        (50, 2, False),
    ]
    assert one.feeding.returned == {OWN_SOURCE: 1}
    assert apart.feeding.returned == pytest.approx({KNOWN: 0.98, OWN_SOURCE: 0.02}, abs=0.01)
    assert len(set(apart.feeding.cpu_ids)) == 2
    assert apart.feeding.contention.ns.value == pytest.approx(apart.ns.value - many.ns.value)
    [shared] = fed("judge_tc", api.Flows([50], [2], shared=True))
    assert shared.feeding.returned[ELSEWHERE] == pytest.approx(0.49, abs=0.03)


def test_the_flows_of_a_small_network_are_all_distinct_and_fill_a_small_map(fed):
    traffic = api.Flows([500, 5000], sources="10.1.2.0/24")
    fitting, crowded = fed("judge_xdp", traffic, globals=["network=10"], max_entries=["seen=2000"])
    assert (fitting.feeding.returned, fitting.feeding.full_maps) == ({KNOWN: 1}, [])
    # Were any two flows the same, the map would hold a greater share of them.
    [full] = crowded.feeding.full_maps
    assert crowded.feeding.returned[KNOWN] == pytest.approx(full.entries / 5000, abs=0.04)
    assert any("outnumber the room in the map seen, which has 2,000" in text for text in crowded.warnings)


def test_new_flows_that_evict_nothing_get_a_warning(fed):
    [result] = fed("judge_xdp", api.Flows([100], new_share=0.001), max_entries=["seen=200000"])
    assert any("of its 200,000 entries, so no new flow evicted one" in text for text in result.warnings)


def test_packets_that_return_something_else_than_is_expected_are_not_timed(fed):
    with pytest.raises(api.BadInput, match=r"with 100 flows on 1 CPU, judge_xdp returned 16 9\d"):
        fed("judge_xdp", api.Flows([100]), frame_for(UDP4), globals=["network=192"], expect=OWN_SOURCE)


@pytest.mark.parametrize("entry", ["ordered_xdp", "ordered_tc"])
def test_a_stream_comes_in_order_and_in_whole_passes(fed, tmp_path, entry):
    frames = [(bytes([number]) + UDP4[1:]).ljust(900)[: 64 + 3 * number] for number in range(250)] * 7
    [result] = fed(entry, api.Flows(stream=True), pcap=write_capture(tmp_path / "in.pcap", frames))
    assert result.feeding.returned == pytest.approx({KNOWN: 0.996, NEW: 0.004})
    assert (result.flows, result.feeding.packets, result.feeding.singly) == (1, 1750, False)


def test_plain_run_gives_a_router_a_fresh_packet_at_each_depth(fed):
    [result] = fed("router", None, slots=["next:0=nothing"])
    assert (result.path, result.returned_name) == (["router", "nothing"], "XDP_TX")
    assert [depth.depth for depth in result.depths] == [0, 1]
    assert not any("rewrite" in warning for warning in result.warnings)


def test_events_are_counted_on_every_cpu_less_those_of_the_feeder(fed):
    [result] = fed("judge_tc", api.Flows([1000], [2]), settings={"method": "perf", "events": "software"})
    assert result.counters_per_run["migrations"].value == 0
    assert result.counters_per_run["task_clock"].value == pytest.approx(result.ns.value, rel=0.5)


def test_what_does_not_fit_is_refused_before_it_is_loaded(fed):
    with pytest.raises(api.CannotMeasure, match=r"takes up to [\d,]{7,} MiB, and host has [\d,]+ MiB free"):
        fed("judge_xdp", api.Flows(), max_entries={"seen": 4_000_000_000})
    with pytest.raises(api.CannotMeasure, match=f"as it may use {len(os.sched_getaffinity(0))}"):
        fed("judge_xdp", api.Flows(cpus=[1024]))
    with pytest.raises(api.BadInput, match="has room for 64,512 flows"):
        fed("judge_xdp", api.Flows([100_000], sources="10.0.0.1/32"))


@pytest.mark.guest
def test_in_a_guest_on_two_cpus(fed):
    [result] = fed("judge_xdp", api.Flows([50], [2]), kernel="debian:bookworm", max_entries=["seen=1000"])
    assert result.feeding.returned.keys() == {KNOWN, OWN_SOURCE}
    assert not result.feeding.singly
    assert (result.feeding.mpps_per_core is None) == result.emulated
