"""`tcprof replay`. No test here depends on how a timing comes out."""

import itertools
from functools import partial

import pytest

from tcprof import api
from tcprof.engine import resolve, workloads
from tcprof_bpf import build
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path
from tcprof_jit.relink.portable import Unreplayable
from tcprof_profile.replay import timers
from tcprof_profile.replay.chain.replay import ChainReplay
from testkit.paths import JIT_SAMPLES, PROGRAMS

QUICK = ("--budget", "0.1", "--depths", "0,1,17,33")


def test_kernels_are_timed_in_the_same_rounds_with_no_tool_but_a_shell(tcprof, tmp_path):
    tools = {"TCPROF_CLANG": "none", "TCPROF_CC": "none", "TCPROF_CACHE": str(tmp_path / "cache")}
    options = ("--shape", "direct,subprog", *QUICK, "--json", "-o", tmp_path / "r.json")
    done = tcprof("replay", "v5.9", "v5.10", *options, env=tools)
    results = done.json["results"]
    assert [(r["kernel"], r["shape"], r["instructions_per_call"]) for r in results] == [
        ("v5.9", "direct", 8),
        ("v5.10", "direct", 11),
        ("v5.10", "subprog", 24),
    ]
    assert {(r["method"], r["emulated"], r["rounds"]) for r in results} == {
        ("replay", False, results[0]["rounds"])
    }
    assert [each["depth"] for each in results[0]["depths"]] == [0, 1, 17, 33]
    assert "v5.9 has no subprog shape" in done.stderr
    assert tcprof("run", tmp_path / "r.json", "--json").json["results"] == results


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["v5.9", "--shape", "subprog"], 125, "v5.9 rejected the subprog shape"),
        (["v5.9", "--shape", "object"], 2, "holds no object shape"),
        (["v5.9", "--budget", "0"], 2, "--budget cannot be 0"),
        (["v5.9", "--cpu-id", "1023"], 2, "may not run on CPU 1023"),
        (["v5.9", "--validate"], 2, "--validate times the host"),
        (
            [JIT_SAMPLES / "dumps/indirect-llvm.txt"],
            2,
            "could not be proven right",
        ),
    ],
)
def test_bad_requests_get_one_message(tcprof, arguments, status, message):
    done = tcprof("replay", *arguments)
    assert (done.status, done.stderr.count("error:")) == (status, 1) and message in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("work", "kept"),
    [
        (partial(api.replay, ["v5.9", "v5.10"]), lambda result: result.series),
        (partial(api.explain, "v5.9", "v5.10"), lambda result: result.trials.values()),
    ],
)
def test_ctrl_c_reaches_the_caller_with_the_rounds_that_all_series_finished(monkeypatch, work, kept):
    take, fifth = timers.Timer.take, []

    def interrupted(subject, turn):
        fifth.extend([subject] * (turn.number == 4))
        if len(fifth) == 2:
            raise KeyboardInterrupt
        return take(subject, turn)

    monkeypatch.setattr(timers.Timer, "take", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        work(depths=[1, 2], budget_s=0.1)
    assert isinstance(caught.value, api.Unfinished) and not caught.value.result.complete
    assert {len(each.rounds) for each in kept(caught.value.result)} == {4}


def test_validate_from_python(root):
    measurement, [agreement] = api.validate(api.workloads(["direct"]), depths=[1, 33], budget_s=0.1)
    inside, replayed = api.summarize(measurement)
    assert (agreement.kernel_ns, agreement.replay_ns) == (inside.ns_per_call, replayed.ns_per_call)


def test_a_verdict_does_not_pass_its_rounds_off_as_a_result(monkeypatch):
    take = timers.Timer.take

    def interrupted(subject, turn):
        if turn.number == 3:
            raise KeyboardInterrupt
        return take(subject, turn)

    monkeypatch.setattr(timers.Timer, "take", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        api.compare("v5.9", "v5.10", settings=api.RunSettings("1,2", budget_s=0.1))
    assert caught.type is KeyboardInterrupt


def test_validate_times_the_host_both_ways(root, tcprof):
    document = tcprof("replay", "--validate", "--shape", "indirect", *QUICK, "--json").json
    [agreement], (inside, replayed) = document["validation"], document["results"]
    assert (inside["method"], replayed["method"]) == ("time", "replay")
    assert (agreement["kernel_ns"], agreement["replay_ns"]) == (
        inside["ns_per_call"],
        replayed["ns_per_call"],
    )


@pytest.mark.parametrize(
    "spec", ["host", pytest.param("debian:bookworm@bpf_jit_harden=2", marks=pytest.mark.guest)]
)
def test_a_kernel_that_was_not_shipped_replays_in_every_shape(root, spec):
    recording = resolve.recording(spec)
    for shape in recording.shapes:
        path = call_path(recording, shape)
        # The image's path steps over a helper's call. Replay takes it, and runs a `ret` in its place.
        helpers = int(shape == "helper")
        instructions, taken = path.instructions_per_call + helpers, path.taken_branches_per_call + 2 * helpers
        # The path always counts a return's ITS thunk. Replay gives the links' mean, which may lack it.
        spares = any(
            line.is_spared for listing in Image(recording, shape).listings() for line in listing.lines
        )
        fewer = {0, spares and any(step.line.follows_address for step in path.steps)}
        assert ChainReplay(recording, shape).proven.counts in [(instructions - n, taken - n) for n in fewer]


def recorded(program, **choice):
    path = build.compile_bpf(PROGRAMS / f"{program}.bpf.c")
    return resolve.recording("host", workloads.choose(None, workloads.ObjectChoice(path, **choice)))


def test_an_object_with_two_prog_arrays_follows_its_packet(root):
    proven = ChainReplay(recorded("firewall"), "object").proven
    names = dict.fromkeys(proven.chain.routines[step.place.routine].program for step in proven.trace)
    assert [name for name in names if name] == ["ethernet", "ipv4", "udp", "accept"]


def test_the_fields_of_a_context_are_derived(root):
    proven = ChainReplay(recorded("context", entry="parses", slots=["jumps:0=leaf"]), "object").proven
    values = sorted(proven.surroundings.context.values())
    assert (values[:2], values[3] - values[2]) == ([0x0008, 64], 64)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("wavers", "depends on the field at offset 0x.. of its context"),
        ("counts", "it uses a map at counts"),
        ("falls_back", "falls_back calls the helper bpf_user_rnd_u32"),
    ],
)
def test_an_object_that_needs_its_kernel_is_refused(root, entry, message):
    with pytest.raises(Unreplayable, match=message):
        ChainReplay(recorded("context", entry=entry, slots=["jumps:0=leaf"]), "object")


def test_a_busy_neighbour_is_waited_out_but_not_for_ever(monkeypatch):
    real, turns = timers.Timer._batches, itertools.count()
    monkeypatch.setattr(timers.Timer, "_batches", lambda *given: real(*given) if next(turns) >= 60 else [])
    [series] = api.replay(["v5.9"], depths=[1, 33], budget_s=0.1).series
    assert series.rounds

    monkeypatch.setattr(timers.Timer, "_batches", lambda *given: [])
    monkeypatch.setattr(timers, "_BUSY_TIMEOUT_S", 0.1)
    with pytest.raises(api.CannotMeasure, match="every batch was interrupted"):
        api.replay(["v5.9"], depths=[1, 33], budget_s=0.1)
