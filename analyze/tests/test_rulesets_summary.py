import pytest

from tcprof_analyze.network import rulesets as analysis
from tcprof_analyze.present.plots import plotting
from tcprof_analyze.present.plots.network import rulesets_figure
from tcprof_analyze.present.rulesets import verdict
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.rulesets import (
    Instructions,
    Packets,
    RulesetsCase,
    RulesetsResult,
    RulesetsRound,
    quantities,
)

SAME = {"chained": Instructions(50, 30), "merged": Instructions(40, 30)}


def case(gaps, *, rulesets=5, instructions=SAME, kernel="host", accelerator=""):
    """Merged runs take 90 and 110 ns, and each has one wild batch. Chained ones take a round's gap more."""
    rounds = [
        RulesetsRound(
            packets=[1, 2],
            chained=[[90 + gap] * 3, [110 + gap] * 3],
            merged=[[90, 90, 900], [110, 1, 110]],
            empty_ns=20,
            control_ns=1,
        )
        for gap in gaps
    ]
    return RulesetsCase(
        kernel=kernel,
        machine=KernelFacts(release="6.1", accelerator=accelerator),
        rulesets=rulesets,
        rules=2,
        keys="direct",
        seed=1,
        packets=Packets(source="generated", total=2, unfit=0, checked=2, dropped=0, skipped=0, passed=2),
        instructions=instructions,
        rounds=rounds,
    )


def summary(*cases):
    return analysis.summarize(RulesetsResult(cases=list(cases)))


def test_a_call_costs_the_difference_over_the_calls():
    [result] = summary(case([36, 40, 44]))
    assert (result.chained_ns.value, result.merged_ns.value, result.ns_per_rule.value) == (140, 100, 8)
    # Student's t for two degrees of freedom is 4.303, and the rounds gave 9, 10 and 11.
    assert (result.ns_per_call.value, result.ns_per_call.margin) == (10, pytest.approx(4.303 / 3**0.5, 1e-3))
    assert (result.call_visible, verdict(result), result.warnings) == (True, "", [])
    assert (result.spread["merged"].p5, result.spread["merged"].median, result.spread["merged"].p95) == (
        90,
        100,
        110,
    )


@pytest.mark.parametrize(
    ("gaps", "why"), [([-8, 4, 12], "includes zero"), ([-9, -8, -9], "chain was the faster")]
)
def test_a_cost_that_cannot_be_seen_is_said_to_be_so(gaps, why):
    [result] = summary(case(gaps))
    assert result.call_visible is False
    assert "cannot be seen" in verdict(result) and why in verdict(result)


def test_one_ruleset_makes_no_call_and_one_round_makes_no_result():
    [result] = summary(case([0, 1], rulesets=1), case([3]))
    assert (result.ns_per_call, verdict(result)) == (None, "")


def test_unequal_or_unknown_work_draws_a_warning():
    unequal, unknown = summary(
        case([1, 2], instructions=SAME | {"merged": Instructions(40, 25)}), case([1, 2], instructions={})
    )
    assert "do not do the same work: 30 " in unequal.warnings[0] and "25 when merged" in unequal.warnings[0]
    assert "were not compared" in unknown.warnings[0]


def test_compare_gets_a_sample_for_each_round():
    found = {each.label: each.samples for each in quantities(RulesetsResult(cases=[case([36, 40])]))}
    assert found == {
        "5 x 2 rules, chained": [136, 140],
        "5 x 2 rules, merged": [100, 100],
        "5 x 2 rules, per call": [9, 10],
    }


def test_emulated_bars_never_share_an_axis_with_real_ones():
    figure = rulesets_figure(summary(case([36, 44]), case([400, 400], kernel="guest", accelerator="tcg")))
    real, emulated = figure.axes
    assert [[bar.get_height() for bar in axes.patches] for axes in (real, emulated)] == [
        [140, 100],
        [500, 100],
    ]
    assert "emulated" in emulated.get_ylabel() and "emulated" not in real.get_ylabel()
    assert "5 rulesets of 2 rules" in plotting.to_svg(figure)
