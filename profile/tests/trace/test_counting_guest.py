"""Counting every packet in a real kernel."""

import json
import struct
import zlib

import pytest

from tcprof import api
from tcprof_analyze.present import trace as present
from tcprof_bpf import build
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.documents.trace import NOT_STEPPED
from tcprof_kernels import parallel
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.trace import choosing, counting, playback, tracer
from testkit.paths import PROGRAMS

pytestmark = pytest.mark.guest

GUEST = "debian:bookworm"
PLAIN, SLOW, DROPPED = range(3)


@pytest.fixture
def traced(trace, tmp_path):
    """Trace a program of varying.bpf.c, on a capture of packets that end in these bytes."""

    def take(entry, last_bytes=None, tracing=None, **options):
        if last_bytes:
            frames = (struct.pack("<4I", 0, 0, 64, 64) + DEFAULT_PACKET[:-1] + bytes([n]) for n in last_bytes)
            options["pcap"] = tmp_path / "some.pcap"
            options["pcap"].write_bytes(
                struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 64, 1) + b"".join(frames)
            )
        choice = api.ObjectChoice(build.compile_bpf(PROGRAMS / "varying.bpf.c"), entry, **options)
        return trace(api.workloads(None, choice)[0], **(tracing or {}))

    return take


def assert_adds_up(trace):
    counts = api.trace_counts(trace)
    for rows in counts.functions, counts.programs, counts.lines:
        assert sum(row.instructions for row in rows) == pytest.approx(counts.instructions)
    profile = api.trace_profile(trace)
    assert sum(stack.weight for stack in profile.stacks) / profile.runs == pytest.approx(counts.instructions)
    assert not [note for note in counts.notes if "run again" in note]
    return counts


def test_the_order_of_a_capture_does_not_change_its_mean(traced):
    first, last = traced("by_kind", [PLAIN] + [SLOW] * 99), traced("by_kind", [SLOW] * 99 + [PLAIN])
    slow, plain = (run.instructions for run in first.runs)
    assert slow > 5 * plain
    assert first.instructions == last.instructions == (99 * slow + plain) / 100
    assert [(run.number, run.weight) for run in last.runs] == [(1, 99), (100, 1)]


def test_a_rare_slow_packet_is_kept_and_no_interrupt_is(traced):
    """The guest's timer fires dozens of times during so many runs."""
    trace = traced("by_kind", ([PLAIN] * 499 + [SLOW]) * 20)
    plain, slow = (run.instructions for run in trace.runs)
    assert trace.packets.instructions.tolist() == ([plain] * 499 + [slow]) * 20
    counts = assert_adds_up(trace)
    assert (counts.packets, counts.spread.median, counts.spread.p99, counts.spread.max) == (
        10_000,
        plain,
        plain,
        slow,
    )
    assert (counts.most_expensive[0].packet, counts.not_stepped) == (500, 0)


def test_state_carries_over_from_packet_to_packet_and_from_a_warm_up(traced):
    cold, warm = (traced("by_flow", [7, 7, 9, 7], warm_up=passes) for passes in "01")
    new, known, *rest = cold.packets.instructions.tolist()
    assert new > known and rest == [new, known]
    assert warm.packets.instructions.tolist() == [known] * 4
    assert cold.map_digests["flows"] == warm.map_digests["flows"] and cold.map_digests["flows"].entries == 2
    assert traced("by_flow", [7, 8]).map_digests["flows"].digest != cold.map_digests["flows"].digest
    assert [any("update_elem" in line.text for line in side.covered) for side in (cold, warm)] == [
        True,
        False,
    ]
    assert cold.packets.digests[0] == cold.packets.digests[1] != cold.packets.digests[2]


def test_packets_that_return_something_else_are_counted_and_named(traced):
    trace = traced("by_kind", [PLAIN] + [DROPPED] * 99, expect="XDP_TX")
    assert trace.packets.returned.tolist() == [3] + [1] * 99
    [warning] = present.warnings([trace])
    assert "99 of 100 packets do not return XDP_TX, as --expect asks, but XDP_DROP for 99" in warning


def test_what_is_not_stepped_is_still_counted_and_covered(traced, monkeypatch):
    monkeypatch.setattr(choosing, "RUN_LIMIT", 1)
    trace = traced("by_kind", [PLAIN] * 99 + [SLOW])
    counts = assert_adds_up(trace)
    assert [run.weight for run in trace.runs] == [99] and counts.not_stepped == counts.spread.max / 100
    assert NOT_STEPPED in [row.name for row in counts.lines]
    assert any("&(__u32){i}" in line.text for line in trace.covered)


def test_the_steady_state_is_the_mean_of_periodic_work(traced):
    trace = traced("every_fourth")
    quick, slow = (run.instructions for run in trace.runs)
    assert assert_adds_up(trace).instructions == (3 * quick + slow) / 4


def test_an_lru_map_evicts_in_the_steady_state(traced):
    counts = assert_adds_up(trace := traced("churn"))
    assert "htab_lru_map_delete_node" in [row.name for row in counts.functions]
    assert (trace.packets.instructions > 20 * counts.spread.median).mean() == 1 / 128
    assert counts.instructions > 1.4 * counts.spread.median


def test_a_rep_is_one_instruction_and_a_wake_up_is_none(traced):
    trace = traced("copies", [8, 200] * 20)
    short, long = trace.packets.rep_rounds[:2]
    assert (short, long) == (8 * 8, 8 * 200)
    assert len(set(trace.packets.instructions[1:].tolist())) == 1
    assert "irq_work_queue" in [row.name for row in assert_adds_up(trace).functions]


def test_a_run_that_is_played_back_is_the_one_that_the_stub_steps(traced, monkeypatch):
    sides = []
    for is_played_back in True, False:
        monkeypatch.setattr(playback, "pays_off", lambda memory, length, on=is_played_back: on and length > 0)
        sides.append(traced("by_flow", [7, 7]))
    played, stepped = map(api.trace_counts, sides)
    assert played == stepped
    assert [len(set(run.addresses)) for run in sides[0].runs] == [
        len(set(run.addresses)) for run in sides[1].runs
    ]
    # A replay follows each value from memory through the registers.
    assert len(PacketReplay(sides[0]).runs) == 2


def test_a_run_that_is_too_long_is_refused_before_it_is_stepped(traced, monkeypatch):
    steps, run = [], counting.Stepper.run
    monkeypatch.setattr(counting.Stepper, "run", lambda *given: steps.append(run(*given)) or steps[-1])
    with pytest.raises(api.BadInput, match="more than 500 instructions"):
        traced("by_kind", [SLOW] * 2, tracing={"limit": 500})
    assert sum(stepped.instructions for stepped in steps) < 50


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_finished_trace_survives_what_stops_another(is_interrupted, ask, monkeypatch, tmp_path):
    [finished] = api.trace(["balancer-6.1"])
    given = iter([finished])

    def trace_or_stop(guest, workload, **options):
        for made in given:
            return made
        raise KeyboardInterrupt if is_interrupted else api.CannotMeasure("it did not boot")

    monkeypatch.setattr(parallel, "_MOST_GUESTS", 1)
    monkeypatch.setattr(tracer, "trace", trace_or_stop)
    built = build.compile_bpf(build.PROGRAMS / "balancer/balancer.bpf.c")
    words = GUEST, f"{GUEST}@mitigations=off", "--object", built, "--entry", "ingress", "-o", tmp_path
    assert ask("trace", *words)[0] == (130 if is_interrupted else 125)
    [path] = tmp_path.glob("trace-*.json")
    assert (path.name, api.load(path, api.Trace).instructions) == ("trace-1-debian-bookworm.json", 1374)


def test_an_entry_that_was_not_read_is_not_in_the_file(traced, tmp_path):
    read, unread = 0x1122334455667788, 0x5EC2E75EC2E7
    (tmp_path / "map.json").write_text(json.dumps([{"key": 0, "value": read}, {"key": 1, "value": unread}]))
    api.save(tmp_path / "trace.json", traced("first_secret", maps={"secrets": tmp_path / "map.json"}))
    [run] = api.load(tmp_path / "trace.json", api.Trace).runs
    memory = zlib.decompress(run.packed_pages)
    assert struct.pack("<Q", read) in memory and struct.pack("<Q", unread) not in memory
    assert struct.pack("<Q", unread).hex() not in (tmp_path / "trace.json").read_text()
    assert sum(map(bool, memory)) < 400
