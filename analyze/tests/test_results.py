"""From batches to results, warnings, CSV and plots; and the exact gates and `impact`."""

import csv
import io
import random
import xml.etree.ElementTree as ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_analyze.calls import impact, published
from tcprof_analyze.calls.summary import summarize, summarize_all
from tcprof_analyze.present import measurement as shown
from tcprof_analyze.present.formats import spreadsheet
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.plots import costs as plots
from tcprof_analyze.present.plots import plotting
from tcprof_analyze.regressions import gates
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import (
    Batch,
    Measurement,
    Round,
    Series,
    parse_depths,
    store_bypass_disabled,
)
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_core.estimates import Estimate
from tcprof_jit.x86.roles import Kind


def series(kernel="k", counters=None, costs=(5, 5, 5), facts=None, **fields):
    """40 ns and then `costs` a call, round by round, at 3 GHz. Each counter gives its count per call."""

    def batch(depth, cost):
        counts = {name: 100 + count * depth for name, count in (counters or {}).items()}
        return Batch(depth, 1000, 40 + cost * depth, counts)

    rounds = [Round(batches=[batch(depth, cost) for depth in (0, 1, 2, 33)], clock_ghz=3) for cost in costs]
    machine = KernelFacts(release="6.1", cpu="Some CPU", **(facts or {}))
    fields = {"shape": "direct", "method": "time", "release": "6.1", **fields}
    return Series(kernel=kernel, machine=machine, rounds=rounds, **fields)


def test_without_counters_cycles_are_estimated_and_marked():
    result = summarize(series(instructions_per_call=12))
    assert shown.per_call_row(result) == ["k", "direct", "5.00 ± 0.00", "~15.0 ± 0.0", "12", "~0.80"]
    assert (result.ns_per_run.value, result.cycles_source, result.warnings) == (205, "estimated", [])


def test_counters_take_the_place_of_estimates():
    result = summarize(series(counters={"cycles": 20, "instructions": 10, "branch_misses": 1}))
    assert shown.per_call_row(result)[3:] == ["20.0 ± 0.0", "10", "0.50"]
    assert (result.cycles_source, result.instructions_source) == ("counted", "counted")
    assert result.counters_per_run["branch_misses"].value == 133


def test_counters_that_never_count_are_unavailable_and_not_zero():
    made = series(instructions_per_call=12)
    for batch in (batch for each in made.rounds for batch in each.batches):
        batch.counters = dict.fromkeys(("cycles", "instructions", "branches", "branch_misses"), 0)
    result = summarize(made)
    assert (result.cycles_source, result.cycles_per_call.value) == ("estimated", 15)
    assert (result.counters_per_call, result.counters_per_run) == ({}, {})
    assert "unavailable: cycles, instructions, branches, branch_misses" in result.warnings[0]
    working = {"cycles": 9, "branches": 2, "branch_misses": 0}
    assert Batch(1, 1, 3, working).counts() == working
    assert "throttled" in summarize(series(method="perf")).warnings[0]


def test_an_instrument_is_taken_out_by_the_slope_and_its_overhead_stated():
    made = series(method="bpftool")
    for each in made.rounds:
        each.instrumented = [Batch(d, 100, 940 + 5 * d, {"cycles": 2000 + 17 * d}) for d in (1, 33)]
    result = summarize(made)
    assert (result.ns_per_run.value, result.overhead_ns.value, result.cycles_per_call.value) == (205, 900, 17)


def test_emulation_gives_no_cycles():
    result = summarize(series(counters={"cycles": 20}, facts={"accelerator": "tcg"}, instructions_per_call=8))
    assert shown.per_call_row(result) == [
        "k (emulated)",
        "direct",
        "5.00 ± 0.00",
        "unavailable",
        "8",
        "unavailable",
    ]


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"governor": "powersave"}, "governor is powersave"),
        ({"sysctls": {"kernel.bpf_stats_enabled": "1"}}, "statistics were left on"),
        ({"sysctls": {"net.core.bpf_jit_harden": "2"}}, "hardening is on"),
        ({"sysctls": {"net.core.bpf_jit_enable": "0"}}, "JIT is off"),
    ],
)
def test_each_bad_setting_has_its_warning(facts, words):
    [warning] = summarize(series(facts=facts)).warnings
    assert words in warning


def test_noise_is_quoted():
    made = series(costs=(4, 5, 6))
    made.rounds[0].discarded, made.rounds[0].clock_ghz = 8, 2
    noisy, interrupted, clock = summarize(made).warnings
    assert "from 4 to 6 ns" in noisy and "8 of 20 batches" in interrupted and "2.00 and 3.00 GHz" in clock


def test_the_noise_of_one_machine_gets_one_warning_of_each_kind():
    replays = [series(name, costs=(4, 5, 6), method="replay") for name in "abc"]
    for each in replays:
        each.rounds[0].discarded = 8
    noisy, interrupted = dict.fromkeys(
        w for r in summarize_all(Measurement(series=replays)) for w in r.warnings
    )
    assert noisy == (
        "The timing of a (direct) is noisy: its 3 rounds range from 4 to 6 ns a call. So is that of "
        "b (direct) and of c (direct). Raise --budget, or choose an idle CPU with --cpu-id."
    )
    assert "24 of 60 batches" in interrupted


def test_the_clock_of_one_machine_gets_one_warning():
    replays = [series(name, method="replay") for name in "ab"]
    replays[0].rounds[0].clock_ghz = 2
    results = summarize_all(Measurement(series=[*replays, series("ssh://far")]))
    warning = results[0].warnings[0]
    assert [each.warnings for each in results] == [[warning], [warning], []]
    assert warning.startswith("host: the core clock moved between 2.00 and 3.00 GHz")


def with_reference_loop(costs, cycles, clocks=(3,) * 12):
    made = series(costs=costs)
    for each, count, ghz in zip(made.rounds, cycles, clocks, strict=True):
        each.control_ns, each.clock_ghz = count / ghz, ghz
    return summarize(made)


def test_rounds_that_shared_the_core_are_shown_apart():
    result = with_reference_loop([7, 11, 9] * 4, [43, 67, 52] * 4)
    assert result.ns_per_call.value == pytest.approx(9)
    assert [each.text for each in shown.findings(result)][:1] == [
        "k, direct, ns by SMT sibling: idle 7.00 ± 0.00 (4 rounds); busy 11.0 ± 0.0 (4)"
    ]


def test_only_the_reference_loop_tells_that_the_core_was_shared():
    assert with_reference_loop([7, 11] * 6, [43] * 12).shared_core is None
    assert with_reference_loop([7, 11] * 6, [43] * 12, clocks=[3, 2] * 6).shared_core is None
    assert with_reference_loop([7, 7, 11, 11] * 3, [43, 67] * 6).shared_core is None
    assert with_reference_loop([7] * 3 + [11] * 9, [43] * 3 + [67] * 9).shared_core is None


def test_rounds_of_different_depths_are_refused():
    made = series()
    made.rounds[1].batches.pop()
    with pytest.raises(BadInput, match="same depths"):
        summarize(made)


@pytest.mark.parametrize(
    ("text", "disabled"),
    [
        ("thread vulnerable", False),
        ("not vulnerable", False),
        ("thread force mitigated", True),
        ("unknown", None),
    ],
)
def test_store_bypass(text, disabled):
    assert store_bypass_disabled(KernelFacts(release="", store_bypass=text)) is disabled


def test_a_margin_is_never_rounded_down():
    assert with_margin(Estimate(7.214, 7.2131, 7.2149)) == "7.214 ± 0.001"
    assert with_margin(Estimate(-1234.5, -1300, -1169), sign=True) == "-1,234 ± 66"
    assert with_margin(Estimate(-0.001, -0.241, 0.239)) == "0.00 ± 0.24"


def test_csv_holds_each_depth_and_no_formula():
    text = spreadsheet.depths_csv([summarize(series('=cmd|"x",y'))]).decode()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["depth"], row["ns"]) for row in rows] == [
        ("0", "40"),
        ("1", "45"),
        ("2", "50"),
        ("33", "205"),
    ]
    assert (rows[0]["kernel"], rows[0]["instructions_per_call"]) == ('\'=cmd|"x",y', "")


def test_bars_put_retpoline_on_beside_off():
    made = [series("v5.4", retpoline=True), series("v5.4-noretpoline", costs=(2, 2), retpoline=False)]
    _, axes = plots.overview([summarize(each) for each in made], depth=2).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["v5.4"]
    assert [bar.get_height() for bar in axes.patches] == [50, 44]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["retpoline on", "retpoline off"]


@pytest.mark.parametrize(
    ("name", "release", "labels"), [("b", "6.1", ["6.1"]), ("a-noretpoline", "5.4", ["a", "a-noretpoline"])]
)
def test_bars_are_paired_by_release_whatever_their_names(name, release, labels):
    made = [series("a", retpoline=True), series(name, release=release, retpoline=False)]
    _, axes = plots.overview([summarize(each) for each in made], depth=2).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == labels


def test_a_published_curve_is_found_by_release_and_retpolines():
    found = published.curve_of("5.10.7-custom", retpoline=False)
    assert (found.kernel, found.retpoline) == ("v5.10", False)
    assert (
        published.curve_of("5.1.0", retpoline=False) is published.curve_of("5.10.7", retpoline=None) is None
    )


def test_real_emulated_and_published_times_get_a_panel_each_and_names_stay_text():
    made = [series("<b>$x^$\x1b</b>"), series("guest", facts={"accelerator": "tcg"})]
    figure = plots.cost_by_depth([summarize(each) for each in made], published=True)
    assert list(figure.axes[0].lines[0].get_ydata()) == [40, 45, 50, 205]
    assert [len(axes.collections) for axes in figure.axes] == [1, 1, 18]
    text = " ".join(ElementTree.fromstring(plotting.to_svg(figure)).itertext())
    assert all(words in text for words in ("<b>$x^$?</b>", "EMULATED", "Paul Chaignon", "Atom C2750"))


def test_the_published_figures():
    slopes = {(curve.kernel, curve.retpoline): curve.ns_per_call for curve in published.curves()}
    assert (slopes["v5.9", False], slopes["v5.10", False]) == pytest.approx((2.8, 9.1), abs=0.05)


@given(st.sets(st.integers(0, 33), min_size=1), st.integers(0, 33))
def test_depths_read_back(depths, start):
    text = ", ".join([*map(str, depths), f"{start}-33"])
    assert parse_depths(text, 33) == sorted(depths | set(range(start, 34)))


@pytest.mark.parametrize(
    "text", ["", "34", "5-2", "-1", "1,,2", "1.5", "\N{SUPERSCRIPT TWO}", "0-" + "9" * 5000]
)
def test_bad_depths(text):
    with pytest.raises(BadInput):
        parse_depths(text, 33)


def test_a_count_at_the_limit_passes():
    assert [gates.by_count("", 20, n, 0.05).verdict for n in (18, 21, 22)] == [
        "improvement",
        "pass",
        "regression",
    ]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("direct-jmp", "retpoline-inline", "regression"),
        ("retpoline-thunk", "lfence-jmp", "improvement"),
        ("retpoline-inline", "retpoline-thunk", "changed"),
        ("unknown-thunk", "unknown-thunk", "pass"),
        ("direct-jmp retpoline-thunk", "retpoline-thunk retpoline-thunk", "regression"),
        ("direct-jmp", "direct-jmp direct-jmp", "changed"),
    ],
)
def test_kinds_are_ranked(before, after, verdict):
    assert (
        gates.by_kind("", *([Kind(word) for word in side.split()] for side in (before, after))).verdict
        == verdict
    )


def test_a_nameless_thunk_is_not_ranked():
    with pytest.raises(CannotMeasure):
        gates.by_kind("", [Kind.INDIRECT_JMP], [Kind.UNKNOWN_THUNK])


@pytest.mark.parametrize("text", ["754Mpps", "754 M", "754e6", "0.754Gpps", "754,000,000", "754000k/s"])
def test_rates(text):
    assert impact.parse_rate(text) == pytest.approx(754e6)


@pytest.mark.parametrize("text", ["", "fast", "1,5M", "754,000", "10Gbps", "nan", "1e999"])
def test_unclear_rates_are_refused(text):
    with pytest.raises(BadInput):
        impact.parse_rate(text)


@pytest.mark.parametrize("text", ["20", "20 ns", "0.02us", "0.02\N{MICRO SIGN}s"])
def test_times(text):
    assert impact.parse_ns(text) == pytest.approx(20)


def test_runs_with_another_share_of_busy_rounds_agree():
    chance = random.Random(1)

    def run(busy_rounds):
        busy = chance.sample([True] * busy_rounds + [False] * (60 - busy_rounds), 60)
        costs = [chance.gauss(8.4 if each else 7.3, 0.1) for each in busy]
        return with_reference_loop(costs, [67 if each else 43 for each in busy], (3,) * 60).ns_per_call

    for found in map(run, (6, 30, 54)):
        assert found.low < 7.4 and found.high > 8.3
    assert run(0).margin < 0.06


def test_a_sibling_that_costs_nothing_widens_nothing():
    costs = [7.0, 7.1, 7.1, 7.0] * 3
    assert with_reference_loop(costs, [43, 67] * 6).ns_per_call == summarize(series(costs=costs)).ns_per_call
