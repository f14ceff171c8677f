"""Tracing real programs in a real kernel."""

import re
import struct

import pytest
from iced_x86 import Code, InstructionInfoFactory, OpAccess, Register

from tcprof import api
from tcprof.engine.sources import Source
from tcprof_bpf import build
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.documents.trace import REGISTERS, RSP
from tcprof_jit.image import traced
from tcprof_jit.image.path import first_path
from tcprof_profile.trace import tracer
from testkit.paths import PROGRAMS

pytestmark = pytest.mark.guest

GUEST = "debian:bookworm"
SOURCE = PROGRAMS / "traced.bpf.c"
BALANCER = build.PROGRAMS / "balancer"


def workload(entry, **options):
    return api.workloads(None, api.ObjectChoice(build.compile_bpf(SOURCE), entry, **options))[0]


def balancer(*flags):
    built = build.compile_bpf(BALANCER / "balancer.bpf.c", flags)
    return api.workloads(None, api.ObjectChoice(built, setup=BALANCER / "balancer.toml"))[0]


@pytest.fixture(scope="module")
def steady(trace):
    return trace(balancer())


def by_name(rows):
    return {row.name: row for row in rows}


def capture(path, last_bytes):
    records = (struct.pack("<4I", 0, 0, 64, 64) + DEFAULT_PACKET[:-1] + bytes([n]) for n in last_bytes)
    path.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records))
    return path


def test_the_balancer_is_counted_by_program_map_helper_and_line(steady):
    counts = api.trace_counts(steady)
    assert (counts.path, counts.returned_name) == (["ingress", "filter", "balance", "forward"], "XDP_TX")
    assert {row.name: row.calls for row in counts.maps} == {
        "blocked": 1,
        "flows": 1,
        "services": 1,
        "counts": 3,
    }
    calls = {row.name: row.calls for row in counts.helpers}
    assert calls == {"bpf_map_lookup_elem": 6, "bpf_xdp_adjust_head": 2, "bpf_jiffies64": 1}
    assert "&blocked" in counts.lines[0].text and counts.lines[0].function == "filter"
    assert counts.lines[0].instructions > by_name(counts.functions)["trie_lookup_elem"].instructions > 100
    assert (counts.tail_calls.taken, counts.tail_calls.fell_through) == (3, 0)


def test_each_step_follows_from_the_one_before(steady):
    """No instruction is missed or counted twice, and no interrupt comes between two."""
    [run] = steady.runs
    decoded = traced.decode(run)
    for address, following in zip(run.addresses, run.addresses[1:], strict=False):
        each = decoded[address]
        if each.flow_control == 0 or each.near_branch_target:
            assert following in (each.next_ip, each.near_branch_target), hex(address)
    assert run.registers[-1, RSP] == run.registers[0, RSP] + 8


def test_pages_hold_what_the_run_first_read(steady):
    [run] = steady.runs
    columns = {getattr(Register, name.upper()): n for n, name in enumerate(REGISTERS[:16])}
    decoded, written, checked = traced.decode(run), set(), 0
    for step, address in enumerate(run.addresses):
        each, row = decoded[address], run.registers[step].tolist()
        for used in InstructionInfoFactory().info(each).used_memory():
            base, index = (row[columns[r]] if r in columns else 0 for r in (used.base, used.index))
            segment = run.gs_base if used.segment == Register.GS else 0
            at = (segment + base + index * used.scale + used.displacement) % (1 << 64)
            if used.access != OpAccess.READ:
                written.update(range(at - 7, at + 8))
            elif each.code == Code.MOV_R64_RM64 and at not in written:
                loaded = run.registers[step + 1, columns[each.op0_register]]
                assert run.read(at, 8) == int(loaded).to_bytes(8, "little")
                checked += 1
    assert checked > 30


def test_a_first_packet_adds_its_flow(trace, steady):
    first = api.trace_counts(trace(balancer(), first_packet=True))
    assert by_name(first.helpers)["bpf_map_update_elem"].calls == 1
    assert first.first_packet and first.instructions > steady.instructions
    assert ["LRU map refilled" in "".join(each.notes) for each in (first, api.trace_counts(steady))] == [
        True,
        False,
    ]


def test_each_path_is_stepped_and_weighed(trace, tmp_path):
    found = trace(workload("dispatch", pcap=capture(tmp_path / "some.pcap", [2, 1, 1, 0, 1, 9, 1, 1])))
    paths = [(run.path, run.returned, run.number, run.weight) for run in found.runs]
    looped = ["dispatch", *["again"] * 33]
    # An empty slot and an index beyond the array take different counts.
    fell_through = [(["dispatch"], 0, number, 1) for number in (1, 6)]
    assert paths == [(["dispatch", "odd"], 2, 2, 5), fell_through[0], (looped, 7, 4, 1), fell_through[1]]
    counts = api.trace_counts(found)
    assert counts.instructions == sum(run.instructions * run.weight for run in found.runs) / 8
    assert (counts.tail_calls.taken, counts.tail_calls.fell_through) == ((5 + 33) / 8, (2 + 1) / 8)
    assert by_name(counts.maps)["nested"].calls == 5 / 8

    # One turn of the loop is what the JIT image says that a call takes.
    steps = [step for step, _ in traced.landings(found, found.runs[2])]
    assert steps[2] - steps[1] == first_path(traced.image(found), "again").instructions_per_call


def test_a_packet_that_needs_a_rejected_program_is_refused(trace, tmp_path):
    with pytest.raises(api.BadInput, match=r"needs unsafe, which Linux \S+ did not load: R1 offset"):
        trace(workload("dispatch", pcap=capture(tmp_path / "some.pcap", [1, 3])))


def test_a_callback_is_counted_under_its_helper(trace):
    found = trace(workload("lookups", globals={"rounds": 3}))
    counts = api.trace_counts(found)
    assert (counts.path, by_name(counts.maps)["seen"].calls) == (["lookups"], 3)
    assert by_name(counts.helpers)["bpf_loop"].calls == 1
    stacks = [stack.frames[:4] for stack in api.trace_profile(found).stacks]
    assert ["bpf:lookups", "bpf_loop", "bpf:look_up", "bpf_map_lookup_elem"] in stacks


@pytest.fixture(scope="module")
def notifying(trace):
    return trace(workload("notify"))


def test_events_have_a_reader_and_helpers_that_fail_are_named(notifying):
    counts = api.trace_counts(notifying)
    assert counts.returned_name == "XDP_PASS"
    assert "perf_output_sample" in by_name(counts.functions)
    assert "irq_work_queue" not in by_name(counts.functions)
    assert by_name(counts.maps)["ring"].calls == 2
    assert [note.partition(",")[0] for note in counts.notes if "fails" in note] == [
        "bpf_fib_lookup() returned BPF_FIB_LKUP_RET_FWD_DISABLED",
        "bpf_map_delete_elem() on nested returned -ENOENT",
        "bpf_redirect_map() on ports returned XDP_ABORTED",
    ]
    remedies = [note.partition("fails.")[2].strip()[:18] for note in counts.notes if "fails" in note]
    assert remedies == ["Add `sysctl -w net", "", "Fill the map with "]
    assert {row.function for row in counts.lines if row.name == "[prologue]"} == {"notify", "count_event"}


def test_explain_takes_a_spin_lock(notifying):
    """It saves the flags in memory, which differ while the run is stepped."""
    experiment = api.explain(notifying, None, budget_s=0.05)
    assert experiment.packets[0].instructions == notifying.instructions
    for notes in experiment.notes, api.replay([notifying], budget_s=0.05).series[0].notes:
        assert "bpf_fib_lookup() returned" in " ".join(notes)


def test_a_rejection_gives_the_reason_and_not_the_report_that_follows_it():
    with pytest.raises(api.BadInput, match=r"rejected unsafe of \S+: R1 .* is outside of"):
        api.trace(["debian:trixie-backports"], workload("unsafe"))


@pytest.mark.parametrize(
    ("entry", "returned"),
    [("tracepoint", 11), ("lookup", 1), ("system_call", 13), ("dissector", 2), ("on_entry", 0)],
)
def test_other_program_types(trace, entry, returned):
    [run] = trace(workload(entry)).runs
    assert (run.path, run.returned) == ([entry], returned)


def test_an_allocators_slow_path_is_named(trace, monkeypatch, tmp_path):
    """No program can make an allocator take it, so a function that always runs stands for it."""
    monkeypatch.setattr(tracer, "_SLOW_PATHS", re.compile("bpf_skb_load_bytes"))
    found = trace(workload("dispatch", pcap=capture(tmp_path / "one.pcap", [2])))
    assert "slow path (bpf_skb_load_bytes)" in found.notes[-1]


def test_what_cannot_be_traced_says_why(trace):
    with pytest.raises(api.BadInput, match="probe has a program type that the kernel cannot test-run"):
        trace(workload("probe"))


def test_a_first_packet_gives_way_to_the_steady_state_if_that_is_not_as_expected(trace):
    made = trace(workload("lookups", expect="XDP_DROP"), first_packet=True)
    assert (made.first_packet, made.expected, made.runs[0].returned) == (False, 1, 2)


def test_another_boot_counts_the_same_and_keeps_the_limit(trace):
    first = trace(workload("chance"))
    guest = Source(GUEST, access=api.Access()).guest()
    with guest.start(runner.needs([workload("chance")])) as machine:
        second = tracer.trace_on(machine, guest, workload("chance"))
        with pytest.raises(api.BadInput, match="more than 100 instructions"):
            tracer.trace_on(machine, guest, workload("chance"), limit=100)
    assert api.trace_counts(first) == api.trace_counts(second)
    assert sum("fixed seed" in note for note in first.notes) == 2


def test_check_traces_a_build_against_a_saved_trace(tcprof, tmp_path):
    old, saved = build.compile_bpf(BALANCER / "balancer.bpf.c"), tmp_path / "old.json"
    setup = "--setup", BALANCER / "balancer.toml"
    made = tcprof("trace", GUEST, "--object", old, *setup, "--cpu", "EPYC-Milan", "-o", saved, "--json")
    assert made.json["results"][0]["guest_cpu"] == "EPYC-Milan"

    added = "bpf_map_lookup_elem(&blocked, &(struct prefix){32, 1});"
    source = (
        (BALANCER / "balancer.bpf.c").read_text().replace("\tcount(FILTER);", f"\t{added}\n\tcount(FILTER);")
    )
    (tmp_path / "balancer.bpf.c").write_text(source)
    new = build.compile_bpf(tmp_path / "balancer.bpf.c")
    done = tcprof("check", "--baseline", saved, GUEST, "--object", new, *setup, "--measure", "instructions")
    assert done.status == 1, done.stderr
    grown = done.stdout.partition("lines that grew")[2]
    assert added[:30] in grown and "trie_lookup_elem" in done.stdout
    # The lines below the edit have moved, and have not grown.
    assert "&services" not in grown and "adjust_head" not in grown


def test_check_traces_two_builds_by_itself():
    before, after = (workload("lookups", globals={"rounds": rounds}) for rounds in (1, 2))
    [judged] = api.check(before, GUEST, "instructions", workloads=[after]).checks
    assert (judged.how, judged.verdict) == ("from exact traces", "regression")
    [grown] = judged.changes.maps
    assert (grown.name, grown.b) == ("seen", 2 * grown.a)
