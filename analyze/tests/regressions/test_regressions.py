"""`compare`, `check`, `bisect` and `impact`."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tcprof import api, main
from tcprof.engine import run
from tcprof.engine.subjects import ChainSubject
from tcprof_analyze.regressions.bisection import search
from tcprof_bpf import build
from tcprof_core import saved
from tcprof_core.documents.measurement import Batch, Measurement, Round
from tcprof_core.errors import Unfinished
from tcprof_jit.image import shipped
from tcprof_profile import timed_code
from testkit.paths import FORMATS, PROGRAMS

SAMPLE = FORMATS / "tcprof-measurement-1.json"
FIREWALL = PROGRAMS / "firewall.bpf.c"
SHORT = ("--depths", "1,33", "--budget", "0.1")


@pytest.fixture
def ask(ask):
    """Every command of this file takes --json."""
    return lambda *words: ask(*words, "--json")


@pytest.fixture
def result(tmp_path):
    """Saves the sample with made-up rounds of so many ns a call, give or take 1%."""

    def make(cost, *, reference=12, depths=(1, 17, 33), machine=None, code=None, **fields):
        measurement = saved.load(SAMPLE, Measurement)
        series = measurement.series[0]
        if code:
            timed_code.keep_recording(measurement, replace(shipped.load(code), name=series.kernel))
        series.rounds = [
            Round(batches=[Batch(d, 1000, 40 + cost * luck * d) for d in depths], control_ns=reference)
            for luck in (0.99, 1.01, 1.0, 0.995, 1.005, 0.992, 1.008, 1.0)
        ]
        for owner, changes in (series, fields), (series.machine, machine or {}):
            for name, value in changes.items():
                setattr(owner, name, value)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        saved.save(path, measurement)
        return path

    return make


@pytest.fixture
def replayed_costs(monkeypatch):
    """Replay runs as ever, but then a call is made to cost 1 ns for each of its instructions."""
    real = ChainSubject.time

    def fixed(*arguments, **options):
        measurement = real(*arguments, **options)
        for series in measurement.series:
            for batch in (batch for each in series.rounds for batch in each.batches):
                batch.ns = 20 + series.instructions_per_call * batch.depth
        return measurement

    monkeypatch.setattr(ChainSubject, "time", staticmethod(fixed))


def test_compare_gives_the_difference_and_both_tests(ask, result):
    _, report, _ = ask("compare", result(8), result(10))
    [found] = report["comparisons"]
    assert found["difference"]["low"] < found["difference"]["value"] == pytest.approx(2)
    assert found["relative"]["value"] == pytest.approx(0.25)
    assert max(found["welch_p"], found["mann_whitney_p"]) < 0.001
    assert (found["verdict"], report["warnings"]) == ("slower", [])


def test_compare_says_when_there_is_no_difference(command, result):
    assert "no significant difference" in command("compare", result(8), result(8.01))[1]


def test_compare_does_not_take_drift_for_a_difference(ask, result):
    [found] = ask("compare", result(8), result(10, reference=20))[1]["comparisons"]
    assert not found["significant"] and "drift" in found["verdict"]


def test_compare_refuses_unlike_timings_and_warns_of_unlike_machines(ask, result):
    real, emulated = result(8), result(80, machine={"accelerator": "tcg"})
    for other, words in (emulated, "emulated timing"), (result(8, method="replay"), "a replay"):
        status, _, error = ask("compare", real, other)
        assert status == 2 and words in error
    assert ask("compare", emulated, "v5.9")[0] == 2
    assert "CPUs differ" in ask("compare", real, result(8, machine={"cpu": "Another"}))[2]
    assert "says nothing about hardware" in ask("compare", emulated, emulated)[2]
    assert "differ in depths" in ask("compare", real, result(8, depths=(1, 2)))[2]


def test_compare_and_check_take_the_same_depths_of_a_curve_that_bends(ask, result):
    baseline, deeper = result(8, depths=(1, 17)), result(8)
    measurement = saved.load(deeper, Measurement)
    for each in measurement.series[0].rounds:
        each.batches[-1].ns *= 2
    saved.save(deeper, measurement, overwrite=True)
    _, report, error = ask("compare", baseline, deeper)
    assert report["comparisons"][0]["verdict"] == "no significant difference" and "only the 2" in error
    assert ask("check", "--baseline", baseline, deeper)[1]["checks"][0]["verdict"] == "pass"


def test_compare_holds_one_shape_against_another(ask, result):
    [found] = ask("compare", result(8), result(24, shape="indirect"))[1]["comparisons"]
    assert (found["label"], found["verdict"]) == ("direct, per call / indirect, per call", "slower")


@pytest.mark.parametrize("kind", ["rulesets", "xdp", "egress"])
def test_compare_reads_the_results_of_other_commands(ask, kind):
    sample = FORMATS / f"tcprof-{kind}-1.json"
    found = ask("compare", sample, sample)[1]["comparisons"]
    assert found and {each["verdict"] for each in found} == {"no significant difference"}
    assert ask("compare", sample, SAMPLE)[0] == 2


def test_compare_replays_kernels_and_reads_a_replay_of_two(ask, tmp_path):
    [found] = ask("compare", "v5.9", "v5.10", *SHORT)[1]["comparisons"]
    assert (found["method"], found["a_kernel"], found["b_kernel"]) == ("replay", "v5.9", "v5.10")
    a, b = ask("replay", "v5.4", "v5.5", *SHORT, "-o", tmp_path / "both.json")[1]["results"]
    [found] = ask("compare", tmp_path / "both.json")[1]["comparisons"]
    assert found["significant"] == (found["paired_p"] < 0.05)
    assert (found["a"], found["b"]) == (a["ns_per_call"], b["ns_per_call"])


@pytest.mark.parametrize(
    ("cost", "options", "status", "verdict"),
    [
        (8.1, [], 0, "pass"),
        (9, [], 1, "regression"),
        (9, ["--max-regression", "20%"], 0, "pass"),
        (6, [], 0, "improvement"),
        (8.4, [], 0, "inconclusive"),
        (8.4, ["--inconclusive", "skip"], 125, "inconclusive"),
    ],
)
def test_check_gates_on_time(ask, result, cost, options, status, verdict):
    found, report, _ = ask("check", "--baseline", result(8), result(cost), *options)
    assert (found, report["checks"][0]["verdict"]) == (status, verdict)


def test_check_says_that_the_code_is_identical_where_drift_hides_the_answer(capsys, result):
    sides = str(result(8, code="v5.9")), str(result(12, reference=20, code="v5.9"))
    assert main.execute(["check", "--baseline", *sides]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "identical JIT code: direct." in output and "too noisy to rule one out elsewhere" in output


@pytest.mark.parametrize(
    ("code", "shape", "instructions"), [("v5.10", "direct", 11), ("v5.9", "indirect", 19)]
)
def test_a_second_judgement_by_replay_can_fail_the_gate(
    ask, result, replayed_costs, code, shape, instructions
):
    sides = result(8, code="v5.9"), result(12, reference=20, code=code, shape=shape)
    found, report, _ = ask("check", "--baseline", *sides, "--budget", "0.1")
    first, second = report["checks"]
    assert (first["how"], first["verdict"], first["same_code"]) == ("in the kernel", "inconclusive", False)
    assert (found, second["how"]) == (1, "by replay, as a second judgement")
    assert (second["baseline"]["value"], second["candidate"]["value"]) == pytest.approx((8, instructions))


def test_a_second_judgement_clears_nothing_and_is_asked_only_in_doubt(ask, result, replayed_costs):
    baseline, doubtful = result(8, code="v5.10"), result(12, reference=20, code="v5.9")
    status, report, _ = ask("check", "--baseline", baseline, doubtful, "--inconclusive", "skip", *SHORT)
    assert (status, [each["verdict"] for each in report["checks"]]) == (125, ["inconclusive", "improvement"])
    assert len(ask("check", "--baseline", baseline, result(8, code="v5.9"))[1]["checks"]) == 1


def test_bisect_takes_a_second_judgement_and_owns_up_to_doubt(ask, result, replayed_costs):
    paths = (
        result(8, code="v5.9"),
        result(12, reference=20, code="v5.9"),
        result(8, reference=20, code="v5.10"),
    )
    _, found, error = ask("bisect", *paths, *SHORT)
    assert found["first_changed"] == str(paths[2]) and "Its JIT code is identical" in error


def test_each_recording_in_a_result_of_several_kernels_is_vetted(ask, result):
    path = result(8)
    measurement = saved.load(path, Measurement)
    measurement.series.append(replace(measurement.series[0], kernel="v5.9"))
    foreign = shipped.load("v5.9")
    foreign = replace(foreign, kernel=replace(foreign.kernel, arch="aarch64"))
    timed_code.keep_recording(measurement, foreign)
    saved.save(path, measurement, overwrite=True)
    status, _, error = ask("check", "--baseline", path, "v5.9", "--measure", "kind")
    assert status == 128 and "aarch64" in error


def test_a_validation_is_a_baseline_by_its_times_in_the_kernel(ask, result):
    path = result(8)
    measurement = saved.load(path, Measurement)
    measurement.series += saved.load(result(4, method="replay"), Measurement).series
    saved.save(path, measurement, overwrite=True)
    [found] = ask("check", "--baseline", path, result(8))[1]["checks"]
    assert (found["how"], found["verdict"]) == ("in the kernel", "pass")


def test_replays_that_were_merged_are_not_taken_for_interleaved(ask, result, tmp_path):
    parts = result(8, method="replay"), result(10, reference=20, method="replay")
    assert ask("run", *parts, "-o", tmp_path / "merged.json")[0] == 0
    [found] = ask("compare", tmp_path / "merged.json")[1]["comparisons"]
    assert "drift" in found["verdict"]


def test_check_compares_only_the_depths_that_both_sides_timed(ask, result):
    _, report, error = ask("check", "--baseline", result(8), result(8, depths=(1, 2, 33)))
    assert (report["checks"][0]["verdict"], error) == ("pass", "")
    assert ask("check", "--baseline", result(8), result(8, depths=(2, 3)))[0] == 128


@pytest.mark.parametrize(
    ("cost", "status", "verdict"), [(8, 0, "pass"), (12, 1, "regression"), (4, 0, "improvement")]
)
def test_check_times_the_host_as_the_baseline_was_timed(ask, result, monkeypatch, cost, status, verdict):
    asked = []

    def made_up(specs, workloads, settings, access):
        asked.append((specs, [each.shape for each in workloads], settings.depths))
        return saved.load(result(cost, shape="indirect"), Measurement)

    monkeypatch.setattr(run, "run", made_up)
    found, report, _ = ask("check", "--baseline", result(8, shape="indirect"))
    [judged] = report["checks"]
    assert (found, judged["how"], judged["verdict"]) == (status, "in the kernel", verdict)
    assert asked == [(["host"], ["indirect"], "1,17,33")]


@pytest.mark.parametrize("command", [["compare"], ["check", "--baseline"], ["bisect"]])
def test_an_interrupted_replay_gives_no_verdict(ask, monkeypatch, command):
    def interrupted(*arguments, **options):
        raise Unfinished(replace(saved.load(SAMPLE, Measurement), complete=False))

    monkeypatch.setattr(ChainSubject, "time", staticmethod(interrupted))
    assert ask(*command, "v5.9", "v5.10")[:2] == (130, "")


@pytest.mark.parametrize(
    ("kernels", "status", "verdict", "outcome"),
    [
        (("v5.9", "v5.10"), 1, "regression", "slower"),
        (("v5.10", "v5.9"), 0, "improvement", "faster"),
        (("v5.5", "v5.9"), 0, "pass", "no significant difference"),
    ],
)
def test_replayed_kernels_get_one_verdict(ask, replayed_costs, kernels, status, verdict, outcome):
    found, report, _ = ask("check", "--baseline", *kernels, *SHORT)
    assert (found, [each["verdict"] for each in report["checks"]]) == (status, [verdict])
    assert ask("compare", *kernels, *SHORT)[1]["comparisons"][0]["verdict"] == outcome


@pytest.mark.parametrize("machine", [{"accelerator": "tcg"}, {"cpu": "Another"}])
def test_check_replays_rather_than_gate_on_times_that_are_emulated_or_from_elsewhere(ask, result, machine):
    _, report, error = ask("check", "--baseline", result(1e6, machine=machine), result(8), *SHORT)
    assert report["checks"][0]["how"] == "by replay" and "were not used" in error
    assert report["checks"][0]["baseline"]["value"] != pytest.approx(1e6)


@pytest.mark.parametrize(
    ("baseline", "kernel", "measure", "status", "values"),
    [
        ("v5.9", "v5.10", "instructions", 1, (8, 11)),
        ("v5.10", "v5.9", "instructions", 0, (11, 8)),
        ("v5.5", "v5.9", "instructions", 0, (8, 8)),
        ("v5.5", "v5.4", "kind", 1, ("direct-jmp", "retpoline-inline")),
        ("v5.4", "v5.5", "kind", 0, ("retpoline-inline", "direct-jmp")),
    ],
)
def test_check_is_exact_on_recordings(ask, baseline, kernel, measure, status, values):
    found, report, _ = ask("check", "--baseline", baseline, kernel, "--measure", measure)
    direct = report["checks"][0]
    assert (found, direct["baseline"], direct["candidate"]) == (status, *values)


def test_check_guards_a_users_object(root, ask, tmp_path):
    baseline, own = tmp_path / "own.json", ("--object", build.compile_bpf(FIREWALL), "--entry", "ethernet")
    shorter = ("--slot", "protocols:17=accept")
    assert ask("run", *own, *shorter, "--budget", "0.1", "-o", baseline)[0] == 0
    words = "check", "--baseline", baseline, "--measure"
    assert ask(*words, "instructions", *own, *shorter)[0] == 0
    status, report, _ = ask(*words, "instructions", *own)
    assert (status, report["checks"][0]["label"]) == (1, "object, per run")
    assert ask(*words, "kind", *own)[1]["checks"][0]["candidate"].startswith("3 direct-jmp, 1 ")
    assert ask(*words, "time", *own, "--budget", "0.1")[1]["checks"][0]["how"] == "in the kernel"
    assert "cannot load" in ask("check", "--baseline", "v5.9", *own)[2]
    status, _, error = ask(*words, "time")
    assert status == 128 and "--object" in error


@pytest.mark.parametrize(
    "words",
    [
        ["--baseline", "missing.json"],
        ["--baseline", FORMATS / "tcprof-rulesets-1.json"],
        ["--baseline", "v5.9", "v5.10", "--max-regression", "0.05"],
        ["--baseline", "v5.9", "v5.10", "--max-regression", "-5%"],
        ["--baseline", "v5.9", "v5.10", "--measure", "cycles"],
        ["v5.10"],
    ],
)
def test_bad_input_to_check_stops_a_bisection(ask, words):
    assert ask("check", *words)[0] == 128


def test_a_kernel_that_cannot_be_measured_is_skipped(ask):
    assert ask("check", "--baseline", "v5.10", "v5.9", "--shape", "subprog", "--measure", "kind")[0] == 125


@pytest.mark.parametrize(
    ("kernels", "measure", "first"),
    [
        ("v4.19 v5.4 v5.5 v5.9 v5.10", "kind", "v5.5"),
        ("v5.5 v5.9 v5.10", "instructions", "v5.10"),
        ("v5.5 v5.9 v5.10", "kind", None),
        ("v5.5 v5.4 v5.9 v5.9 v5.10", "kind", "v5.4"),
    ],
)
def test_bisect_finds_the_first_change(ask, kernels, measure, first):
    status, found, _ = ask("bisect", *kernels.split(), "--measure", measure)
    assert (status, found["first_changed"], found["started"]) == (0, first, [])


def test_bisect_by_time(ask, result):
    paths = [result(cost) for cost in (8, 8.1, 8.3, 12, 12)]
    assert ask("bisect", *paths)[1]["first_changed"] == str(paths[3])
    assert ask("bisect", paths[0], "v5.9", *SHORT)[1]["steps"][0]["checks"][0]["how"] == "by replay"


def test_bisect_skips_a_kernel_that_fails_and_asks_none_beyond_the_change(ask, monkeypatch):
    monkeypatch.setenv("TCPROF_SSH", "false")
    broken = "ssh://127.0.0.1"
    status, found, _ = ask("bisect", "v5.5", broken, "v5.10", "debian:bookworm", "--measure", "instructions")
    assert (status, found["first_changed"], found["undecided"], found["started"]) == (
        125,
        "v5.10",
        [broken],
        [broken],
    )


@given(st.data(), st.integers(2, 70))
def test_the_search_boots_no_more_than_it_must(data, count):
    first = data.draw(st.integers(1, count))
    asked = []
    assert search(count, [], lambda index: asked.append(index) or index >= first) == (first - 1, first)
    assert len(asked) <= math.ceil(math.log2(count))


@given(st.data(), st.integers(2, 20))
def test_the_search_brackets_the_change_whatever_is_skipped(data, count):
    indexes = st.integers(1, count)
    first, free, skipped = data.draw(indexes), data.draw(st.sets(indexes)), data.draw(st.sets(indexes))
    low, high = search(count, free, lambda index: None if index in skipped else index >= first)
    assert low < first <= high and set(range(low + 1, high)) <= skipped


def test_impact(ask, result):
    traffic = "--calls", "4", "--rate", "754Mpps"
    cores = ask("impact", result(25), result(5), *traffic)[1]["cores"]
    assert cores["low"] < cores["value"] == pytest.approx(60.32)
    emulated = result(25, machine={"accelerator": "tcg"})
    for words in [], ["--saving", "20", SAMPLE], [emulated, emulated], ["--saving", "20", "--calls", "0"]:
        assert ask("impact", *traffic, *words)[0] == 2


def test_impact_from_python(result):
    assert api.impact(4, 754e6, saving_ns=20).cores.value == pytest.approx(60.32)
    found = api.impact(4, 754e6, results=[str(result(5)), str(result(25))])
    assert found.cores.value == pytest.approx(-60.32) and "direct, per call" in found.source


@pytest.mark.parametrize(
    ("name", "kind", "field"),
    [
        ("measurement", api.Measurement, "ns_per_call"),
        ("rulesets", api.RulesetsResult, "chained_ns"),
        ("xdp", api.XdpResult, "comparison"),
        ("egress", api.EgressResult, "packets_per_s"),
        ("explanation", api.Experiment, "findings"),
        ("profile", api.Profile, "frame"),
    ],
)
def test_each_saved_result_is_summarized(name, kind, field):
    assert getattr(api.summarize(api.load(FORMATS / f"tcprof-{name}-1.json", kind))[0], field)


def test_a_recording_is_summarized_and_a_path_is_not():
    assert api.summarize(shipped.load("v5.9"))[0]["sites"]
    with pytest.raises(api.BadInput, match="no result"):
        api.summarize(SAMPLE)
