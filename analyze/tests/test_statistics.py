"""Intervals, tests and curves, on simulated rounds whose truth is known."""

import dataclasses
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tcprof_analyze.calls import figures
from tcprof_analyze.calls.agreement import agreement
from tcprof_analyze.regressions import comparison, gates
from tcprof_analyze.regressions.comparison import Outcome
from tcprof_analyze.regressions.gates import Verdict
from tcprof_analyze.stats import regimes
from tcprof_analyze.stats.significance import difference, mann_whitney
from tcprof_core import estimates
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Batch, Round, Series
from tcprof_core.documents.quantities import Quantity
from tcprof_core.errors import BadInput

MACHINE = KernelFacts(release="6.1", cpu="Some CPU")
DEPTHS = np.arange(34)
samples = st.lists(st.floats(1, 1000).map(lambda value: round(value, 3)), min_size=2, max_size=30)


def wandering(random, count, spread, memory):
    """Noise in which each value keeps this share of the last."""
    values = [random.normal(0, spread)]
    while len(values) < count:
        values.append(memory * values[-1] + random.normal(0, spread * (1 - memory**2) ** 0.5))
    return np.array(values)


def simulated(random, rounds, memory):
    """7 ns a call. All batches of a load share its luck, and each load some of the last one's."""
    made = []
    for luck in wandering(random, rounds, 0.5, memory):
        depths = np.repeat([1, 12, 22, 33], 3)
        times = 40 + (7 + luck) * depths + random.normal(0, 1, len(depths))
        made.append(
            Round(batches=[Batch(int(d), 1000, float(t)) for d, t in zip(depths, times, strict=True)])
        )
    return Series(kernel="k", release="6.1", shape="direct", method="time", machine=MACHINE, rounds=made)


def quantity(values, **fields):
    return Quantity(kernel="k", label="x", unit="ns", samples=list(values), **{"machine": MACHINE, **fields})


@pytest.mark.parametrize(("rounds", "memory"), [(5, 0), (20, 0), (32, 0.3)])
def test_intervals_cover_the_truth_95_times_in_100(rounds, memory):
    random = np.random.default_rng(rounds)
    covered = by_batch = 0
    for _ in range(600):
        series = simulated(random, rounds, memory)
        mean = estimates.drifting_mean(series.slopes())
        covered += mean.low <= 7 <= mean.high
        batches = [batch for each in series.rounds for batch in each.batches]
        naive = stats.linregress([batch.depth for batch in batches], [batch.ns for batch in batches])
        by_batch += abs(naive.slope - 7) <= 1.96 * naive.stderr
    assert 0.925 <= covered / 600 <= 0.975
    # The data are correlated enough to fool an interval that takes batches for independent.
    assert by_batch / 600 < 0.8


def test_blocks_keep_the_coverage_that_slow_drift_takes_from_single_rounds():
    random = np.random.default_rng(1)
    runs = [list(wandering(random, 160, 1, 0.7)) for _ in range(500)]
    assert statistics.fmean(estimates.drifting_mean(run).includes_zero for run in runs) > 0.92
    assert statistics.fmean(stats.ttest_1samp(run, 0).pvalue >= 0.05 for run in runs) < 0.7


def test_the_tests_are_scipys_where_each_round_is_a_block():
    a, b = [10.1, 9.8, 10.4, 10.0, 9.9, 10.3], [10.9, 11.4, 10.2, 11.0, 12.1]
    found, welch = difference(a, b), stats.ttest_ind(b, a, equal_var=False)
    assert found.p == pytest.approx(welch.pvalue)
    assert (found.absolute.low, found.absolute.high) == pytest.approx(tuple(welch.confidence_interval()))
    assert mann_whitney(a, b) == pytest.approx(8 / 462)
    assert found.relative.value == pytest.approx(11.12 / (60.5 / 6) - 1)
    assert found.significant


@given(samples, samples)
def test_a_difference_is_antisymmetric_and_agrees_with_its_interval(a, b):
    forth, back = difference(a, b), difference(b, a)
    assert forth.absolute.value == -back.absolute.value
    assert forth.p == pytest.approx(back.p)
    assert forth.significant == (forth.p < 0.05)
    assert not difference(a, a).significant


def test_a_test_that_cannot_run_says_so():
    assert mann_whitney([1, 2, 3], [7, 8, 9]) is None
    with pytest.raises(BadInput, match="at least 2"):
        difference([1], [7, 8, 9])


def test_rounds_follow_the_pilot_and_the_budget():
    assert estimates.plan_rounds([5, 7, 9], 0.5, 10) == 20
    assert estimates.plan_rounds([5, 7, 9], 0.5, 0) == 5
    assert estimates.plan_rounds([5, 7, 9], 0.001, 10) == 200
    assert estimates.plan_rounds([7, 7.001, 7], 0.01, 10) == 16
    assert estimates.plan_rounds([99, 100, 101], 0.01, 10) == int((4.3027 * 2) ** 2)


def test_the_slope_leaves_depth_0_out_if_it_can():
    assert estimates.slope({0: 99, 1: 10, 3: 16}) == 3
    assert estimates.slope({0: 10, 4: 30}) == 5
    assert estimates.slope({4: 30}) is None


def curves(make, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    return [dict(enumerate(make(random) + random.normal(0, noise, 34))) for _ in range(15)]


@pytest.mark.parametrize("noise", [0.1, 3, 20])
def test_a_noisy_line_is_a_line(noise):
    for seed in range(5):
        line = curves(lambda random: 40 + random.normal(7, 0.5) * DEPTHS, noise, seed)
        assert regimes.fit(line) == regimes.Curve(linear=True)


def test_a_knee_that_reproduces_is_reported_with_the_cost_on_each_side():
    found = regimes.fit(curves(lambda _: 40 + 7 * np.maximum(DEPTHS - 6.5, 0)))
    assert (found.linear, found.knees) == (False, [7])
    assert [(each.first_depth, each.last_depth) for each in found.regimes] == [(1, 6), (7, 33)]
    assert [each.ns_per_call.value for each in found.regimes] == pytest.approx([0, 7], abs=0.2)


def test_two_knees():
    found = regimes.fit(curves(lambda _: np.interp(DEPTHS, [0, 8.5, 22.5, 33], [40, 40, 180, 201])))
    assert found.knees == [9, 23]
    assert [each.ns_per_call.value for each in found.regimes] == pytest.approx([0, 10, 2], abs=0.2)


def test_a_knee_that_moves_is_not_reported_but_its_regimes_are():
    def switching(random):
        return 10 + DEPTHS * np.where(np.less(DEPTHS, random.integers(9, 26)), 0.4, 2.7)

    found = regimes.fit(curves(switching, noise=0.3))
    assert (found.linear, found.knees) == (False, [])
    assert [each.ns_per_call.value for each in found.regimes] == pytest.approx([0.4, 2.7], abs=0.05)
    assert found.regimes[1].first_depth < found.regimes[0].last_depth


def test_few_depths_tell_nothing_of_the_curve():
    assert regimes.fit([{1: 1, 9: 50, 33: 60}] * 5).linear is None


def drifting_run(random, cost):
    """A run on a machine whose neighbour is busy for a share of the time that differs from run to run."""
    busy = np.clip(random.uniform(0, 1) + random.normal(0, 0.1, 12), 0, 1)
    times = cost * (1 + 0.4 * busy) * random.normal(1, 0.02, 12)
    return quantity(times, reference_ns=list(12 * (1 + 0.9 * busy)))


def alarms(cost, *, reference=True):
    random = np.random.default_rng(3)
    count = 0
    for _ in range(100):
        a, b = drifting_run(random, 7), drifting_run(random, cost)
        found = comparison.compare_one(a, b if reference else dataclasses.replace(b, reference_ns=None))
        count += gates.by_time(found, 0.05).verdict == "regression"
    return count


def test_drift_between_runs_is_no_regression_but_a_real_one_shows_through_it():
    assert alarms(7) == 0
    assert alarms(7, reference=False) > 15
    assert alarms(12) == 100


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [(1, "pass"), (1.03, "pass"), (1.05, "inconclusive"), (1.08, "regression"), (0.9, "improvement")],
)
def test_the_gate_on_a_steady_machine(factor, verdict):
    values = np.array([99, 101, 100, 100.5, 99.5, 100, 101, 99])
    reference = [12.0] * 8
    found = comparison.compare_one(
        quantity(values, reference_ns=reference), quantity(values * factor, reference_ns=reference)
    )
    assert gates.by_time(found, 0.05).verdict == verdict


@pytest.mark.parametrize("interleaved", [True, False])
def test_compare_and_check_never_contradict_each_other(interleaved):
    random, seen = np.random.default_rng(12), set()
    for _ in range(300):
        count, cost = random.choice([2, 3, 5, 8, 21]), random.choice([0, 7, 7, 7])
        speed = 1 + wandering(random, count, random.choice([0, 0.02, 0.15]), 0.3)
        a, b = (
            quantity(
                (cost + added) * speed + random.normal(0, random.choice([0.02, 0.3]), count),
                reference_ns=list(12 * random.normal(random.normal(1, 0.03), 0.01, count)),
            )
            for added in (0, random.normal(0, 0.7))
        )
        found = comparison.compare_one(a, b, interleaved=interleaved)
        strict, lenient = (gates.by_time(found, limit).verdict for limit in (0, 0.05))
        # With no allowance they are one verdict, and an allowance can only excuse.
        for verdict, outcome in (Verdict.REGRESSION, Outcome.SLOWER), (Verdict.IMPROVEMENT, Outcome.FASTER):
            assert (strict is verdict) == (found.verdict is outcome)
            assert lenient is not verdict or strict is verdict
        if found.relative:
            assert found.relative.includes_zero == found.difference.includes_zero
        seen.add(lenient)
    assert seen == {Verdict.REGRESSION, Verdict.IMPROVEMENT, Verdict.PASS, Verdict.INCONCLUSIVE}


def test_pairs_show_a_change_that_the_machines_speed_hides_from_separate_runs():
    speed = np.array([1, 1.4, 1.1, 1.5, 1.0, 1.3, 1.2, 1.45])
    a, b = quantity(10 * speed), quantity(11 * speed)
    assert comparison.compare_one(a, b).verdict is Outcome.SAME
    found = comparison.compare_one(a, b, interleaved=True)
    assert (found.verdict, gates.by_time(found, 0.05).verdict) == (Outcome.SLOWER, Verdict.REGRESSION)


@pytest.mark.parametrize("paired", [True, False])
def test_the_interval_of_a_change_covers_the_truth(paired):
    random = np.random.default_rng(4)
    runs = ((list(random.normal(10, 1, 16)), list(random.normal(15, 1.5, 16))) for _ in range(600))
    changes = [difference(a, b, paired=paired).relative for a, b in runs]
    assert 0.925 <= statistics.fmean(each.low <= 0.5 <= each.high for each in changes) <= 0.975


def test_a_replays_error_is_the_change_that_compare_finds():
    random = np.random.default_rng(2)
    inside, replayed = simulated(random, 20, 0), simulated(random, 20, 0)
    found = comparison.compare_one(figures.quantity(inside), figures.quantity(replayed), interleaved=True)
    assert found.change and agreement(inside, replayed).error == found.change


def test_more_throughput_is_faster():
    a, b = (quantity(np.arange(8) + base, higher_is_better=True) for base in (100, 200))
    assert comparison.compare_one(a, b).verdict == "faster"


def test_an_object_is_compared_by_its_whole_run():
    series = simulated(np.random.default_rng(0), 20, 0)
    series.shape = "object"
    found = figures.quantity(series)
    assert (found.label, statistics.fmean(found.samples)) == ("object, per run", pytest.approx(271, abs=10))
