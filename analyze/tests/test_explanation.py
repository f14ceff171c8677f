"""Verdicts from made-up timings, and suspects from static paths."""

import random
import re
import subprocess
import sys

import pytest

from tcprof_analyze.explanation.findings import explain, in_doubt
from tcprof_analyze.explanation.reasons import Reason
from tcprof_analyze.present import explanation as explanation_text
from tcprof_analyze.present.blocks import Text
from tcprof_analyze.stats import significance
from tcprof_core.documents.experiment import Experiment, ExperimentSide, Suspect, Trial
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.errors import BadInput
from tcprof_jit.hazards import suspects
from tcprof_jit.image import shipped
from tcprof_jit.image.path import call_path
from tcprof_jit.x86 import text


def suspect(hazard, side="b", **fields):
    trials = (side, f"{side}, no {hazard}", f"{side}, {hazard} control")
    return Suspect(**{"side": side, "hazard": hazard, "instructions": [], "trials": trials} | fields)


def experiment(costs, listed=(), *, ssbd=None, noise=0.02, seed=1):
    rng = random.Random(seed)

    def rounds(ns):
        return [
            Round(batches=[Batch(1, 1, 20), Batch(11, 1, 20 + 10 * rng.gauss(ns, noise))]) for _ in range(24)
        ]

    a, b = (
        ExperimentSide(
            kernel=k, release=k, kind="direct-jmp", instructions_per_call=8, taken_branches_per_call=1
        )
        for k in "AB"
    )
    trials = {
        name: Trial(rounds=rounds(ns), ssbd_rounds=rounds(ssbd[name]) if ssbd else [])
        for name, ns in costs.items()
    }
    machine = KernelFacts(release="6.1", store_bypass="thread vulnerable")
    return Experiment(shape="direct", a=a, b=b, machine=machine, suspects=list(listed), trials=trials)


def one_suspect(edited, control, **options):
    costs = {"a": 2, "b": 10, "b, no fence": edited, "b, fence control": control}
    return explain(experiment(costs, [suspect("fence")], **options))


def test_a_share_above_the_whole_gap_is_not_clamped_and_ssbd_has_its_own():
    result = one_suspect(0.4, 10, ssbd={"a": 2.6, "b": 8.4, "b, no fence": 4.7, "b, fence control": 8.4})
    [finding] = result.findings
    assert finding.recovered_share.value == pytest.approx(1.2, abs=0.01)
    assert finding.ssbd.recovered_share.value == pytest.approx(3.7 / 5.8, abs=0.01)
    assert result.unexplained.ns.value == pytest.approx(-1.6, abs=0.05)
    said = " ".join([*explanation_text.evidence(finding), *explanation_text.provenance(result)])
    assert "more than the whole gap" in said and "With SSBD, the edit recovers 3." in said
    assert "the gap is reversed" in explanation_text.remainder(result)


@pytest.mark.parametrize(
    ("edited", "control", "reason"),
    [
        (10.1, 10, "it recovers nothing that can be measured"),
        (9.8, 10, "it recovers under 5% of the gap"),
        (9.4, 10, "it recovers under 10% of the gap"),
        (4, 4.2, "its control recovers about as much, with the cause left in"),
    ],
)
def test_a_suspect_is_ruled_out(edited, control, reason):
    result = one_suspect(edited, control)
    assert (result.findings, [each.reason for each in result.cleared]) == ([], [reason])
    assert result.unexplained.share.value == 1 and "unexplained" in explanation_text.conclusion(result)


@pytest.mark.parametrize("control", [6, 10])
def test_a_control_that_helps_is_pointed_out(control):
    [finding] = one_suspect(2, control).findings
    assert any("control helps too" in line for line in explanation_text.evidence(finding)) == (control == 6)


def test_noise_clears_nothing():
    made = experiment({"a": 2, "b": 10, "b, fence control": 10}, [suspect("fence")])
    made.trials |= experiment({"b, no fence": 10}, noise=15).trials
    result = explain(made)
    assert (result.findings, result.cleared) == ([], []) and "too noisy" in result.untested[0].reason


def test_half_of_the_gap_within_the_interval_is_never_ruled_out():
    for seed in range(40):
        made = experiment({"a": 2, "b": 8}, [suspect("fence")])
        made.trials |= experiment({"b, no fence": 4.9, "b, fence control": 8}, noise=7, seed=seed).trials
        assert explain(made).cleared == []


def test_a_quarter_of_the_gap_is_not_called_the_cause():
    said = explanation_text.conclusion(one_suspect(8, 10))
    assert "Only a part of the gap is explained: fence accounts for 25%" in said and "cause" not in said
    assert "The cause is fence" in explanation_text.conclusion(one_suspect(3, 10))


def test_an_edit_that_slows_its_side_is_a_failed_experiment():
    assert [each.reason for each in one_suspect(14, 10).untested] == [Reason.FAILED]
    # On the faster side it closes the gap, which must not pass for a cause.
    costs = {
        "a": 2,
        "a, no fence": 9,
        "a, fence control": 2,
        "b": 10,
        "b, no fence": 10,
        "b, fence control": 10,
    }
    both = [suspect("fence", "a"), suspect("fence")]
    assert [each.reason for each in explain(experiment(costs, both)).untested] == [Reason.FAILED]
    costs["a, no fence"] = 0.5
    assert [each.reason for each in explain(experiment(costs, both)).cleared] == [Reason.WIDENS]


def test_a_gap_that_noise_hides_is_not_denied():
    costs = {"a": 10, "b": 10, "b, no fence": 10, "b, fence control": 10}
    result = explain(experiment(costs, [suspect("fence")], noise=4))
    assert result.cleared == [] and "too noisy to tell whether" in explanation_text.conclusion(result)


def test_rounds_go_to_the_suspects_in_doubt_and_shorter_trials_stay_paired():
    costs = {"a": 2, "b": 10, "b, no fence": 2, "b, fence control": 10, "b, retpoline control": 10}
    made = experiment(costs, [suspect("fence"), suspect("retpoline")])
    made.trials |= experiment({"b, no retpoline": 10}, noise=3).trials
    assert in_doubt(made) == {"b", "b, no retpoline", "b, retpoline control"}
    # The machine slows down after the fence's trials have ended.
    for trial in made.trials.values():
        for each in trial.rounds[12:]:
            each.batches[1].ns *= 1.2
    for name in "b, no fence", "b, fence control":
        del made.trials[name].rounds[12:]
    result = explain(made)
    assert (result.rounds, result.findings[0].rounds) == (24, 12)
    assert result.findings[0].recovered_share.value == pytest.approx(1, abs=0.01)


def test_a_sides_modes_are_shown():
    made = experiment({"a": 2, "b": 6})
    made.trials["b"].rounds[::4] = experiment({"b": 26}).trials["b"].rounds[::4]
    said = [
        block.text for block in explanation_text.present(explain(made)).blocks() if isinstance(block, Text)
    ]
    assert any(re.match(r"B has 2 modes: \d.\d\d ns in 75%, 26.0 ns in 25% ", each) for each in said)


def test_findings_are_ranked_whichever_side_is_slower():
    costs = {"a": 12, "b": 2, "a, no fence": 10, "a, no retpoline": 5, "a, all edits": 3}
    costs |= {"a, fence control": 12, "a, retpoline control": 12}
    result = explain(experiment(costs, [suspect("fence", "a"), suspect("retpoline", "a")]))
    assert [(each.hazard, each.kernel, round(each.recovered_share.value, 1)) for each in result.findings] == [
        ("retpoline", "A", 0.7),
        ("fence", "A", 0.2),
    ]
    assert (result.unexplained.without, round(result.unexplained.share.value, 1)) == (
        ["fence", "retpoline"],
        0.1,
    )
    assert re.search(
        r"^B is 9.99.* ns a call faster than A. The gap has several parts: "
        r"retpoline in A accounts for 70% .*; fence accounts for 20% ",
        explanation_text.conclusion(result),
    )


def test_a_cost_that_both_sides_pay_explains_nothing():
    costs = {
        "a": 10,
        "b": 14,
        "a, no fence": 2,
        "b, no fence": 6.1,
        "a, fence control": 10,
        "b, fence control": 14,
    }
    result = explain(experiment(costs, [suspect("fence", "a"), suspect("fence", "b")]))
    assert not result.findings and result.cleared[0].on_both_sides


def test_equal_sides_never_give_a_finding():
    costs = {"a": 10, "b": 10, "b, no fence": 2, "b, fence control": 10}
    for seed in range(100):
        result = explain(experiment(costs, [suspect("fence")], noise=0.2, seed=seed))
        assert (result.slower, result.findings, result.unexplained) == (None, [], None)


def test_a_small_gap_that_compare_would_show_is_not_denied():
    result = explain(experiment({"a": 10, "b": 10.1}))
    assert result.slower is None and "differ too little" in explanation_text.conclusion(result)


def test_trials_that_disagree_are_refused():
    made = experiment({"a": 2, "b": 10, "b, no fence": 2}, [suspect("fence")])
    with pytest.raises(BadInput, match="corrupt"):
        explain(made)


def test_the_interval_of_a_ratio_covers_as_it_claims():
    rng, covered = random.Random(5), 0
    for _ in range(400):
        speeds = [rng.gauss(1, 0.2) for _ in range(24)]
        found = significance.ratio(
            [6 * s + rng.gauss(0, 1) for s in speeds], [8 * s + rng.gauss(0, 1) for s in speeds]
        )
        covered += found.low <= 0.75 <= found.high
    assert 0.92 <= covered / 400 <= 0.98
    assert significance.ratio([1, 2, 3, 4], [-1, 1, -1, 1]) is None


def marks(name, shape, other=None):
    path = call_path(shipped.load(name), shape)
    found = suspects.on_path(path, other and call_path(shipped.load(other), shape))
    return {mark.hazard: [text.text(path.steps[index].line) for index in mark.steps] for mark in found}


@pytest.mark.parametrize(
    ("shape", "slot"), [("direct", "4"), ("indirect", "4"), ("framed", "0xc"), ("subprog", "0xc")]
)
def test_the_stall_is_marked_in_every_shape(shape, slot):
    assert marks("v5.10", shape)["store-forwarding"] == [f"mov [rbp-{slot}], eax", "pop rax"]


@pytest.mark.parametrize(
    ("name", "shape", "hazards"),
    [
        ("v4.19", "direct", {"retpoline", "memory-dependency"}),
        ("v5.4-noretpoline", "direct", {"memory-dependency"}),
        ("v5.9", "framed", {"memory-dependency"}),
        ("v5.10", "framed", {"store-forwarding", "memory-dependency", "save-restore"}),
        ("v6.1", "indirect", {"store-forwarding", "retpoline", "memory-dependency"}),
        ("v6.12", "direct", {"aliased-store", "memory-dependency"}),
        ("v6.12", "subprog", {"return-thunk", "memory-dependency", "save-restore"}),
    ],
)
def test_a_static_path_shows_just_its_hazards(name, shape, hazards):
    assert marks(name, shape).keys() == hazards


def test_only_the_longer_side_has_added_instructions():
    assert marks("v5.10", "direct", "v5.9")["instructions"] == ["push rax", "nop", "pop rax"]
    assert "instructions" not in marks("v5.9", "direct", "v5.10") | marks("v5.9", "direct", "v5.5")


def test_marking_suspects_loads_no_numerical_library():
    script = (
        "import sys, tcprof_jit.hazards.suspects; sys.exit('numpy' in sys.modules or 'scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_speed_up_reads_well():
    costs = {"a": 10, "b": 7, "a, no locked-instruction": 3.6, "a, locked-instruction control": 10}
    result = explain(experiment(costs, [suspect("locked-instruction", "a")]))
    said = explanation_text.conclusion(result)
    assert "The cause is locked-instruction in A: removing it recovers more than the whole gap." in said
    row = explanation_text._edit_row(result, result.findings[0], "cause")
    assert (row[1], row[4]) == ("slower", "all")
    assert "%" not in " ".join(
        [*explanation_text.evidence(result.findings[0]), explanation_text.remainder(result)]
    )
