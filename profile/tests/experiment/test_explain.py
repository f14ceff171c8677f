"""`tcprof explain`: its suspects, edits and proofs. How the timings come out is a benchmark's matter."""

import itertools

import pytest

from tcprof.engine import explain, resolve, workloads
from tcprof_analyze.explanation import findings as explanation
from tcprof_bpf import build
from tcprof_core.saved import Hex
from tcprof_jit.hazards.editing import Rewrite
from tcprof_jit.hazards.hazard import Hazard
from tcprof_jit.hazards.known.store_forwarding import STORE_FORWARDING
from tcprof_jit.image import shipped
from tcprof_jit.x86.assembler import encode
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile.experiment import trials
from tcprof_profile.experiment.chain import ProvenChain
from tcprof_profile.replay import host
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.replay.sandbox import confinement
from tcprof_profile.trace import guests
from testkit.paths import FORMATS, PROGRAMS

SAMPLE = FORMATS / "tcprof-explanation-1.json"
QUICK = ("--budget", "0.1", "--depths", "1,33")


@pytest.fixture
def suspects_of(monkeypatch):
    """The suspects of an experiment by side and hazard, all edited and proven, and nothing timed."""
    monkeypatch.setattr(trials, "conduct", lambda *arguments, **rules: None)

    def find(a, b, shape="direct"):
        return {(each.side, each.hazard): each for each in explain.explain(a, b, shape=shape).suspects}

    return find


def changed(lines):
    return [line for line in lines if line[0] in "+-"]


def rewritten(name, shape, change):
    recording = shipped.load(name)
    # The new code need not have the thunks that the kernel claimed.
    recording.kernel.vulnerabilities = {}
    for program in (*recording.shapes[shape].filled, *recording.shapes[shape].empty):
        for function in program.functions:
            function.code = Hex(change(bytes(function.code), function.address))
    return recording


@pytest.mark.parametrize(
    ("other", "shape", "narrow", "wide"),
    [("v5.9", "direct", "4", "8"), ("v5.9", "framed", "0xc", "0x10"), ("v6.12", "subprog", "0xc", "0x10")],
)
def test_the_stall_is_edited_out_in_every_shape(suspects_of, other, shape, narrow, wide):
    found = suspects_of(other, "v5.10", shape)
    stall = found["b", "store-forwarding"]
    assert stall.instructions == [f"mov [rbp-{narrow}], eax", "pop rax"]
    assert changed(stall.edit)[-2:] == [f"- mov [rbp-{narrow}], eax", f"+ mov [rbp-{wide}], rax"]
    assert f"+ mov [rbp-{wide}], eax" in stall.control and len(stall.proofs) == 2
    assert found["b", "memory-dependency"].trials[0] == stall.trials[1]
    assert [key for key, each in found.items() if not each.trials] == []


def test_the_rules_follow_other_registers(suspects_of):
    def with_ecx(code, _):
        for old, new in [
            ("8b85fcffffff83f820", "8b8dfcffffff83f920"),
            ("83c0018985fcffffff", "83c101898dfcffffff"),
        ]:
            code = code.replace(bytes.fromhex(old), bytes.fromhex(new))
        return code

    stall = suspects_of("v5.9", rewritten("v5.10", "direct", with_ecx))["b", "store-forwarding"]
    assert changed(stall.edit)[-1] == "+ mov [rbp-8], rcx"


@pytest.mark.parametrize(
    ("a", "b", "shape", "jump"),
    [("v5.5", "v5.4", "direct", "rax"), ("v5.10-noretpoline", "v6.1", "indirect", "rcx")],
)
def test_a_retpoline_becomes_a_jump_in_line_or_through_a_thunk(suspects_of, a, b, shape, jump):
    found = suspects_of(a, b, shape)
    assert f"+ jmp {jump}" in found["b", "retpoline"].edit
    assert not any("jmp r" in line for line in found["b", "retpoline"].control)
    assert found["b", "memory-dependency"].shared and ("a", "retpoline") not in found


def test_a_fence_is_edited_out(suspects_of):
    thunk = next(each for each in shipped.load("v6.1").symbols if each.name == "__x86_indirect_thunk_rcx")

    def fenced(code, address):
        jump = next(line for line in instructions(code, address) if line.target == thunk.address)
        return code[: jump.offset] + encode("lfence") + encode("jmp rcx") + code[jump.end :]

    fence = suspects_of("v5.10-noretpoline", rewritten("v6.1", "indirect", fenced), "indirect")["b", "fence"]
    assert (changed(fence.edit), changed(fence.control)) == (["- lfence", "+ nop4"], ["+ nop1"])


def test_every_suspect_of_v6_12_is_tested(suspects_of):
    found = suspects_of("v5.9", "v6.12")
    tested = {hazard for (side, hazard), each in found.items() if side == "b" and each.trials}
    assert tested == {"aliased-store", "memory-dependency", "taken-branches", "instructions"}
    assert changed(found["b", "aliased-store"].edit) == [
        "- add qword ptr [rax], 1",
        "+ add qword ptr [rbp-8], 1",
    ]


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("mov [rbp-8], rdx", "returns|makes"),
        ("mov qword ptr [rbp-8], 0", "more than 33 calls when it is looped"),
    ],
)
def test_an_edit_that_breaks_the_counter_is_never_timed(suspects_of, monkeypatch, instruction, reason):
    def broken(evidence):
        stores = {step.place for step in evidence.steps if step.store}
        chain = evidence.chain.edited({Place(*place): [new_op(instruction)] for place in stores})
        return Rewrite(chain, evidence.chain)

    monkeypatch.setattr(STORE_FORWARDING, "edits", [broken])
    stall = suspects_of("v5.9", "v5.10")["b", "store-forwarding"]
    assert stall.trials is None and stall.reason.startswith("the edit failed its proof")
    assert any(words in stall.reason for words in reason.split("|"))


def test_each_edit_is_laid_out_as_its_control_is(monkeypatch):
    candidates, pairs = Hazard.candidates, []

    def noting(hazard, evidence):
        for each in itertools.islice(candidates(hazard, evidence), 1):
            pairs.append((hazard, each))
            yield each

    monkeypatch.setattr(Hazard, "candidates", noting)
    monkeypatch.setattr(trials, "conduct", lambda *arguments, **rules: None)
    explain.explain("v5.4", "v6.12", shape="framed")
    assert len({hazard for hazard, _ in pairs}) == 6
    for hazard, (edited, control) in pairs:
        same = [each.size for each in edited.routines] == [each.size for each in control.routines]
        assert same == (hazard.name != "instructions"), hazard.name


def made_to_cost(experiment, cost):
    """Its findings, once a call costs `cost(trial, ssbd)` ns in every round."""
    for name, trial in experiment.trials.items():
        for ssbd, taken in (False, trial.rounds), (True, trial.ssbd_rounds):
            for batch in (batch for each in taken for batch in each.batches):
                batch.ns = 20 + cost(name, ssbd) * batch.depth
    return explanation.explain(experiment)


def test_the_same_instructions_give_no_finding_even_where_their_times_differ():
    experiment = explain.explain("v5.5", "v5.9", depths=[1, 33], budget_s=0.1)
    assert made_to_cost(experiment, lambda *_: 2).slower is None
    result = made_to_cost(experiment, lambda trial, _: 2 if trial == "a" else 5)
    assert (result.slower, result.findings, result.untested, result.same_instructions) == ("b", [], [], True)
    assert result.unexplained.share.value == pytest.approx(1)


def test_every_trial_is_timed_with_ssbd_too_where_that_can_be_had(monkeypatch):
    monkeypatch.setattr(confinement, "_PR_SET_SPECULATION_CTRL", 3)  # PR_GET_DUMPABLE, which any host allows.
    monkeypatch.setattr(host, "with_counters", lambda _, conditions: conditions)
    monkeypatch.setattr(
        host, "store_bypass", lambda _, asked: f"thread {'mitigated' if asked.ssbd else 'vulnerable'}"
    )
    experiment = explain.explain("v5.9", "v5.10", depths=[1, 33], budget_s=0.1)
    assert all(min(len(trial.ssbd_rounds), len(trial.rounds)) >= 8 for trial in experiment.trials.values())
    [stall] = [each for each in experiment.suspects if each.hazard == "store-forwarding"]
    costs = {("a", False): 2, ("a", True): 2, (stall.trials[1], False): 2, (stall.trials[1], True): 6}
    result = made_to_cost(experiment, lambda *trial: costs.get(trial, 10))
    [finding] = result.findings
    assert finding.hazard == "store-forwarding"
    assert (finding.recovered_share.value, finding.ssbd.recovered_share.value) == pytest.approx((1, 0.5))


def test_a_result_is_saved_and_shown_again(tcprof, tmp_path):
    document = tcprof("explain", "v5.5", "v5.4", *QUICK, "--json", "-o", tmp_path / "e.json").json
    judged = {each["hazard"]: each for key in ("findings", "cleared", "untested") for each in document[key]}
    assert judged.keys() == {"retpoline", "memory-dependency", "instructions"}
    assert (judged["retpoline"]["kernel"], *judged["retpoline"]["recovered_ns"]) == (
        "v5.4",
        "value",
        "low",
        "high",
    )
    assert tcprof("explain", tmp_path / "e.json", "--json").json == document


def test_the_first_format_still_reads_at_80_columns(tcprof):
    shown = tcprof("explain", SAMPLE, env={"COLUMNS": "80"}).stdout
    assert "1. store-forwarding in v5.10" in shown and "+ mov [rbp-8], rax" in shown
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v5.9"], "v5.9 is not a saved explanation"),
        ([SAMPLE, "--shape", "framed"], "shown as it was measured"),
        (["v5.9", "v5.10", "--shape", "all"], "one shape at a time"),
        (["v5.9", "v5.10", "--depths", "3"], "two or more depths"),
    ],
)
def test_bad_requests_get_one_message(tcprof, arguments, message):
    done = tcprof("explain", *arguments)
    assert (done.status, done.stderr.count("error:")) == (2, 1) and message in done.stderr, done.stderr


def own(entry):
    path = build.compile_bpf(PROGRAMS / "context.bpf.c")
    return workloads.choose(None, workloads.ObjectChoice(path, entry, ["jumps:0=leaf"]))


def test_an_object_that_cannot_be_replayed_has_untested_suspects(root, monkeypatch):
    monkeypatch.setattr(guests, "_IMAGES", ["/nowhere"])
    chosen = own("counts")
    result = explanation.explain(explain.explain("host", "host", chosen))
    assert (result.costs, result.findings, result.cleared) == (None, [], [])
    assert "memory-dependency" in {each.hazard for each in result.untested}
    assert "uses a map" in result.notes[0] and "A trace could be replayed, but" in result.notes[-1]


def test_a_stall_in_an_objects_own_code_is_merged_away(root):
    version = ProvenChain(ChainReplay(resolve.recording("host", own("stalls")), "object").proven)
    stalls = version.suspects(version)[STORE_FORWARDING]
    edited, control = version.without(STORE_FORWARDING, stalls)
    assert STORE_FORWARDING in control.suspects(control).keys() - edited.suspects(edited).keys()
