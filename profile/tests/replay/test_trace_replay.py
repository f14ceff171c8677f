"""The commands that time traces."""

import re

import msgspec
import pytest

from tcprof import api
from tcprof.engine import explain
from tcprof.engine.sources import Source
from tcprof_analyze.present.conclusion import conclusion, headline
from tcprof_bpf import build
from tcprof_bpf.runner import client as runner
from tcprof_core import tools
from tcprof_core.documents.experiment import FunctionWork
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.documents.packet_counts import pack_columns
from tcprof_profile.experiment import trials
from tcprof_profile.experiment.packet import prepare
from tcprof_profile.replay import host
from tcprof_profile.replay.packet import thunks
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timers
from tcprof_profile.trace import tracer
from testkit.paths import PROGRAMS

OLD, NEW = "balancer-6.1", "balancer-6.12"
GUEST = "debian:bookworm"
PATH = ["ingress", "filter", "balance", "forward"]
BALANCER = build.PROGRAMS / "balancer"
SOURCE = PROGRAMS / "replayed.bpf.c"
QUICKLY = "--budget", "0.05"


def test_replay_gives_ns_per_packet_and_saves_it(ask, tmp_path):
    files = "-o", tmp_path / "replay.json", "--plot", tmp_path / "plot.svg", "--csv", tmp_path / "table.csv"
    status, shown, _ = ask("replay", OLD, NEW, *QUICKLY, *files, "--json")
    assert status == 0
    counts = [(each["kernel"], each["instructions"], each["path"]) for each in shown["results"]]
    assert counts == [("debian:bookworm", 1374, PATH), ("debian:trixie", 1157, PATH)]
    assert all(each["ns_per_run"] == each["ns_per_packet"] for each in shown["results"])
    assert shown["changes"][0]["instructions"] == -217
    assert all(result["ns_cold"] and result["cache_lines"] for result in shown["results"])
    assert "debian:trixie" in (tmp_path / "plot.svg").read_text()
    report = api.load_report(tmp_path)
    assert report.finding.startswith("A packet takes") and report.sections[0].title == "Time per packet"
    again = ask("run", tmp_path / "replay.json")[1]
    assert "contention between CPUs, the driver" in again and "217 fewer" in again


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replay", OLD, "--depths", "1,2"], "--depths does not apply"),
        (["replay", OLD, "--shape", "direct"], "--shape does not apply"),
        (["replay", OLD, "v5.10"], "cannot stand beside a trace"),
        (["replay", OLD, GUEST], "Add --object FILE"),
        (["explain", OLD, NEW, "--shape", "direct"], "--shape does not apply"),
        (["flame", OLD, "--duration", "1"], "Add --replay"),
    ],
)
def test_bad_arguments(ask, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, error = ask(*words)
    assert status == 2 and message in error


def test_check_times_traces_of_the_same_work_only(ask, tmp_path):
    status, shown, _ = ask("check", "--baseline", OLD, NEW, "--max-regression", "900%", *QUICKLY, "--json")
    assert (status, shown["checks"][0]["how"]) == (0, "by replay")
    [dropped] = api.trace([NEW])
    columns = {name: getattr(dropped.packets, name) for name in ("numbers", "instructions", "rep_rounds")}
    packed = pack_columns(columns | {"returned": [1], "digests": dropped.packets.digests})
    dropped.packets = msgspec.structs.replace(dropped.packets, packed=packed)
    api.save(tmp_path / "dropped.json", dropped)
    status, _, error = ask("check", "--baseline", OLD, tmp_path / "dropped.json")
    assert status == 125 and "not of the same work" in error


def untimed(traces):
    return prepare(list(map(PacketReplay, traces)), Timers(Conditions(host.choose_cpu(None))))


@pytest.fixture(scope="module")
def experiment():
    """Of two real traces, but not timed."""
    return untimed(api.trace([OLD, NEW]))


def with_times(experiment, times):
    """Each trial takes its side's time, unless it is named. All drift together, and each has some noise."""
    timed = {}
    for number, (name, trial) in enumerate(experiment.trials.items()):
        ns = times.get(name, times[name[0]])
        each = [ns + turn % 5 + (turn * number % 7) / 10 for turn in range(40)]
        rounds = [Round(batches=[Batch(0, 1, 15.0), Batch(1, 1, 15.0 + value)]) for value in each]
        timed[name] = msgspec.structs.replace(trial, rounds=rounds)
    packets = [
        msgspec.structs.replace(
            packet, parts=[FunctionWork("map m", 9, count), FunctionWork("program p", 1, 1000)]
        )
        for packet, count in zip(experiment.packets, (1000, 2000), strict=True)
    ]
    return msgspec.structs.replace(experiment, trials=timed, packets=packets)


def test_a_cost_takes_an_edit_that_beats_its_control(experiment):
    times = {"a": 198, "b": 298, "a, no tail calls": 193, "b, no tail calls": 283}
    times |= {"a, no store-forwarding": 190, "a, store-forwarding control": 190}
    found = api.packet_findings(with_times(experiment, times))
    a, b = found.packets
    assert [round(each.tail_calls.recovered_ns.value) for each in (a, b)] == [5, 15]
    assert a.tail_calls.verdict == "costs time" and round(found.tail_calls_gap_ns.value) == 10
    assert (a.hazards[0].hazard, a.hazards[0].verdict) == ("store-forwarding", "no cost shown")
    assert [(row.name, round(row.change_ns.value)) for row in found.parts] == [
        ("map m", 100),
        ("program p", 0),
    ]
    said = conclusion(found)
    assert said.startswith("debian:trixie is 100") and "are in map m (+100 ns). " in said


def test_return_thunks_that_are_the_gap_lead_the_conclusion(experiment):
    times = {"a": 300, "b": 200, "a, without all return thunks": 100, "b, without all return thunks": 100}
    explained = api.packet_findings(with_times(experiment, times))
    assert [(finding.hazard, round(finding.recovered_ns.value)) for finding in explained.findings] == [
        ("all return thunks", 100)
    ]
    for said in conclusion(explained), headline(explained):
        assert "The cause is a mitigation: return thunks are 100%" in said and "map m" not in said
        assert re.search(r"runs no return thunks, a packet would take 102\S* ± .* and 102", said)
    # A control that saves as much shows that the thunks were not what cost time.
    times |= {"a, all return thunks control": 100, "b, all return thunks control": 100}
    assert "mitigation" not in conclusion(api.packet_findings(with_times(experiment, times)))


def steps(native):
    """Count the instructions that a run really executes."""
    verified = native.prove()
    return len(verified.rows) - len(verified.memory.prelude)


@pytest.mark.parametrize(("name", "returns"), [(OLD, 23), (NEW, 10)])
def test_an_edit_leaves_out_every_return_thunk_and_its_control_none(name, returns):
    native = PacketReplay(api.show(name)).runs[0]
    passages = list(thunks.return_thunks(native.guest))
    assert len(passages) == returns and not list(thunks.retpolines(native.guest))
    # Safe RET adds a jump, a call and a lea to each return.
    assert steps(thunks.without(native, passages)) == steps(native) - 3 * returns
    assert steps(thunks.through_copies(native, passages)) == steps(native)


def test_only_the_edits_in_doubt_are_timed_further():
    timers = Timers(Conditions(host.choose_cpu(None)))
    experiment = prepare([PacketReplay(trace) for trace in api.trace([NEW])], timers)
    doubtful, original = "a, no tail calls", experiment.trials["a"].rounds
    trials.conduct(timers, [experiment], [original], 0.01, in_doubt=lambda _: [doubtful], is_settled=bool)
    counts = {name: len(trial.rounds) for name, trial in experiment.trials.items()}
    assert counts == dict.fromkeys(counts, 8) | dict.fromkeys(["a", "b", doubtful], 9)


def test_a_time_is_settled_once_the_smt_sibling_sets_its_interval():
    def taken(ns, loop_ns):
        return Round(batches=[Batch(0, 1, 15.0), Batch(1, 1, 15.0 + ns)], control_ns=loop_ns)

    times = [200, 300, 201, 301] * 10
    assert explain.is_settled([taken(ns, 1.0 if ns < 250 else 1.5) for ns in times])
    assert not explain.is_settled([taken(ns, 1.0) for ns in times])
    assert explain.is_settled([taken(200 + ns % 2 / 10, 1.0) for ns in times])


def test_explain_takes_one_trace_and_needs_no_perf(ask, tmp_path, monkeypatch):
    find = tools.find
    monkeypatch.setattr(tools, "find", lambda name: None if name == "perf" else find(name))
    status, shown, warned = ask("explain", NEW, *QUICKLY, "-o", tmp_path / "saved.json", "--json")
    assert status == 0 and "functions have no times" in warned
    assert {"findings", "cleared", "untested", "costs"} <= shown.keys() and shown["per"] == "packet"
    assert shown["functions"][0] == {
        "name": "trie_lookup_elem",
        "instructions": [489],
        "ns": None,
        "change_ns": None,
    }
    assert shown["packets"][0]["tail_calls"]["recovered_ns"]
    assert "map blocked 494" in ask("explain", tmp_path / "saved.json")[1]


@pytest.mark.system
def test_time_is_drawn_on_the_frames_of_the_instructions():
    [trace] = api.trace([NEW])
    timed, exact = api.profile(trace, sampling=api.Sampling(0.5)), api.trace_profile(trace)
    counts = {
        tuple(s.frames): round(s.weight / timed.runs) for s in timed.stacks if s.event == "instructions"
    }
    assert counts == {tuple(s.frames): s.weight for s in exact.stacks}
    sampled = {tuple(s.frames) for s in timed.stacks if s.samples}
    assert ("bpf:filter", "bpf_map_lookup_elem", "trie_lookup_elem") in sampled <= counts.keys()
    assert next(row for row in api.summarize(timed) if row.frame == "trie_lookup_elem").ipc > 0
    assert "IPC" in api.flame_graph(timed, color="ipc")


@pytest.fixture(scope="module")
def traced():
    guest, built = Source(GUEST, access=api.Access(cpu="EPYC-Milan")).guest(), build.compile_bpf(SOURCE)
    with guest.start(runner.needs([])) as machine:

        def take(entry):
            [workload] = api.workloads(None, api.ObjectChoice(built, entry))
            machine.put(workload.files)
            return tracer.trace_on(machine, guest, workload)

        yield take


@pytest.mark.guest
@pytest.mark.parametrize(
    ("entry", "function", "stand_ins"),
    [
        ("stamp", "read_tsc", {"rdtscp", "cli", "sti"}),
        ("rewrite", "bpf_xdp_adjust_head", set()),
        ("translate", "bpf_skb_adjust_room", set()),
        ("encapsulate", "kfree", set()),
        ("peek", "copy_from_kernel_nofault", set()),
    ],
)
def test_hard_paths_pass_their_proof(traced, entry, function, stand_ins):
    trace = traced(entry)
    assert function in {each.name for each in trace.functions}
    [native] = PacketReplay(trace).runs
    assert {each.instruction for each in native.relocated.replaced.listed} == stand_ins


@pytest.mark.guest
def test_a_program_that_is_called_back_stays_in_place(traced):
    [series] = api.replay([traced("visit")], budget_s=0.05).series
    assert any("could not be moved" in note for note in series.notes)


@pytest.mark.guest
def test_indirect_calls_lose_their_retpolines(traced):
    found = untimed([traced("first")])
    tested = {each.hazard: each for each in found.suspects if each.trials}
    assert "+ jmp rcx" in tested["retpoline"].edit and "tail calls" in tested
    assert "+jmp rcx" in tested["all retpolines"].edit


@pytest.mark.guest
@pytest.mark.parametrize("entry", ["stamp", "visit"])
def test_the_kernels_own_retpolines_are_edited_out_after_its_return_thunks(traced, entry):
    suspect = untimed([traced(entry)]).suspects[-1]
    assert (suspect.hazard, suspect.after, suspect.reason) == ("all retpolines", "all return thunks", "")
    assert any(line.startswith("+call r") for line in suspect.edit)


@pytest.mark.guest
def test_investigate_traces_an_object_by_itself(tcprof, tmp_path):
    program = (
        "--object",
        build.compile_bpf(BALANCER / "balancer.bpf.c"),
        "--setup",
        BALANCER / "balancer.toml",
    )
    shown = tcprof(
        "investigate", GUEST, "debian:trixie", *program, "--budget", "1", "-o", tmp_path, "--json"
    ).json
    assert shown["left_out"] == [] and " ns on debian:bookworm and " in shown["finding"]
    page = (tmp_path / "report.html").read_text()
    assert page.count(" → ".join(PATH)) >= 4 and "trie_lookup_elem" in page
    for title in (
        "Time per packet",
        "Flame graphs of instructions",
        "Where the time goes",
        "Flame graphs of time",
    ):
        assert title in page
