"""A figure is the same wherever it is shown, and what is printed agrees with the verdict."""

import csv
import io
import random
import re
from pathlib import Path

import msgspec
import pytest

import tcprof
import tcprof_analyze
from tcprof import api
from tcprof_analyze.calls import figures
from tcprof_analyze.explanation.findings import EditOutcome, explain, in_doubt
from tcprof_analyze.present import comparison, conclusion, cover_letter, explanation, measurement, numbers
from tcprof_analyze.present.formats import markdown
from tcprof_analyze.present.report.compose import compose
from tcprof_analyze.present.report.folder import Results
from tcprof_analyze.regressions import results
from tcprof_analyze.regressions.accounts import KernelAccount, VerifiedComparisons
from tcprof_analyze.regressions.comparison import Outcome, compare_one
from tcprof_core.documents.experiment import (
    TAIL_CALLS,
    Experiment,
    ExperimentSide,
    FunctionWork,
    Suspect,
    TracedPacket,
    Trial,
)
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Batch, Measurement, Round, Series
from tcprof_core.documents.trace_timing import TimedPath, TraceTiming
from tcprof_core.estimates import Estimate
from tcprof_jit.image import shipped
from tcprof_jit.verify import verdict

MACHINE = KernelFacts(release="6.1", cpu="Some CPU")
PATH = ["ingress", "forward"]
SHAPES = {"call": "direct", "packet": "object"}
NUMBER = r"[-+]?[\d,]+\.?\d*"
both_kinds = pytest.mark.parametrize("per", ["call", "packet"])


def timed(rng, ns, *, busy=1.4, noise=1, count=48):
    """Rounds of a time and a reference loop. The SMT sibling is busy in every third."""
    shared = [turn % 3 == 0 for turn in range(count)]
    return [(rng.gauss(ns * (busy if is_busy else 1), noise), 22 if is_busy else 14) for is_busy in shared]


def as_slopes(times):
    return [Round(batches=[Batch(0, 1, 15), Batch(1, 1, 15 + ns)], control_ns=loop) for ns, loop in times]


def series(per, kernel, times):
    made = Series(
        kernel=kernel,
        release="6.1",
        shape=SHAPES[per],
        method=REPLAY,
        machine=MACHINE,
        rounds=as_slopes(times),
    )
    if per == "packet":
        made.rounds = [Round(batches=[Batch(1, 1, ns)], control_ns=loop, clock_ghz=3) for ns, loop in times]
        made.path, made.returned = PATH, 2
        path = TimedPath(
            number=1, share=1, path=PATH, returned=2, instructions=900, stand_ins=[], restored_bytes=8
        )
        path.ns, path.preparing_ns = [ns for ns, _ in times], [15] * len(times)
        made.traced = TraceTiming(guest_cpu="EPYC", instructions=900, paths=[path])
    return made


def replay(per, a, b):
    return Measurement(series=[series(per, "old", a), series(per, "new", b)])


def experiment(per, trials, hazard="fence"):
    a, b = (
        ExperimentSide(kernel=name, release=name, kind="", instructions_per_call=8, taken_branches_per_call=1)
        for name in ("old", "new")
    )
    edit = Suspect(side="b", hazard=hazard, instructions=[], trials=("b", "edit", "control"))
    packets = [
        TracedPacket(path=PATH, returned=2, program_type="", instructions=900, parts=[part])
        for part in (FunctionWork("map blocked", 900, 4000), FunctionWork("map blocked", 700, 4000))
    ]
    return Experiment(
        shape=SHAPES[per],
        a=a,
        b=b,
        machine=MACHINE,
        suspects=[edit] if "edit" in trials else [],
        trials={name: Trial(rounds=as_slopes(times)) for name, times in trials.items()},
        packets=packets if per == "packet" else [],
    )


def text_of(blocks):
    return " ".join(markdown.render_blocks(list(blocks)).split())


def printed_holds_zero(words):
    """Read the first interval in some text as a person would."""
    match = re.search(rf"({NUMBER})%? (?:± ({NUMBER})|\(({NUMBER})%? to ({NUMBER})%?\))", words)
    value, margin, low, high = (part and float(part.replace(",", "")) for part in match.groups())
    return abs(value) <= margin if margin is not None else low <= 0 <= high


@both_kinds
def test_one_saved_replay_has_one_interval_everywhere(per):
    rng = random.Random(1)
    a, b = timed(rng, 200), timed(rng, 130)
    saved = replay(per, a, b)
    shown, (old, new) = measurement.present(saved), api.summarize(saved)
    assert old.ns.low < 201 and old.ns.high > 279, "it holds the sibling's two states"

    [compared] = results.within(saved, "replay.json").comparisons
    [separately] = results.between(*(Measurement(series=[one]) for one in saved.series)).comparisons
    costs = explain(experiment(per, {"a": a, "b": b})).costs
    for sides in (compared.a, compared.b), (separately.a, separately.b), (costs.a_ns, costs.b_ns):
        assert list(map(numbers.with_margin, sides)) == list(map(numbers.with_margin, (old.ns, new.ns)))
    assert numbers.with_margin(costs.change_ns) == numbers.with_margin(compared.difference)
    assert numbers.with_margin(old.ns) in text_of(shown.blocks())
    row = next(csv.DictReader(io.StringIO(shown.csv().decode())))
    assert float(row["ns_per_call_low" if per == "call" else "ns_low"]) == pytest.approx(old.ns.low)
    if per == "packet":
        assert (new.change.ns, old.paths[0].ns) == (compared.difference, old.ns)


def test_only_the_statistics_make_an_interval_from_rounds():
    sources = [
        path for package in (tcprof, tcprof_analyze) for path in Path(package.__file__).parent.rglob("*.py")
    ]
    makers = {path for path in sources if re.search(r"\bdrifting_mean\b", path.read_text())}
    # The traffic benchmarks have no reference loop, and so cannot tell what the sibling did.
    assert {path.parent.name for path in makers} <= {"stats", "network"}


@pytest.mark.parametrize(
    "write", [numbers.with_margin, numbers.percent_margin, numbers.percent_range, numbers.share_range]
)
def test_a_printed_interval_holds_zero_exactly_when_the_estimate_does(write):
    rng = random.Random(2)
    for _ in range(5000):
        value = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 3)
        near = abs(value) * (1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-5, -0.1))
        far = near * rng.choice([1, 1, rng.uniform(0.3, 4)])
        below, above = (near, far) if value > 0 else (far, near)
        estimate = Estimate(value, value - below, value + above)
        assert printed_holds_zero(write(estimate)) == estimate.includes_zero, estimate


def test_an_uneven_interval_is_printed_by_its_ends():
    assert numbers.with_margin(Estimate(18, 10, 46)) == "18 (10 to 46)"
    assert numbers.percent_margin(Estimate(0.15, 0.06, 0.33)) == "+15% (+6% to +33%)"


@pytest.mark.parametrize("interleaved", [True, False])
def test_a_comparison_is_significant_exactly_when_its_printed_interval_excludes_zero(interleaved):
    rng, verdicts = random.Random(3), set()
    verified = verdict.verify(shipped.load("v5.9"))
    kernels = [KernelAccount(side="A", kernel="old", verification=verified)]
    for _ in range(150):
        per, count = rng.choice(list(SHAPES)), rng.choice([5, 12, 24])
        a = timed(rng, 100, busy=rng.choice([1, 1.1]), noise=rng.choice([1, 5]), count=count)
        b = timed(rng, rng.gauss(100, 4), busy=rng.choice([1, 1.1]), count=count)
        drift = 1 if interleaved else rng.gauss(1, 0.02)
        sides = replay(per, a, [(ns, loop * drift) for ns, loop in b]).series
        compared = compare_one(*map(figures.quantity, sides), interleaved=interleaved)
        verdicts.add(compared.verdict)

        report = VerifiedComparisons(comparisons=[compared], warnings=[], kernels=kernels)
        [letter] = cover_letter.blocks(report, "markdown")
        [cell] = re.findall(r"\| +((?:n\.s\. )?[-+][\d.]+%[^|]*)\|", "\n".join(letter.lines(72)))
        assert printed_holds_zero(cell) == cell.startswith("n.s.") == (not compared.significant)
        screen = text_of(comparison.blocks([compared]))
        deciding = re.split("B - A|allowing for it|by both tests", screen)[-1]
        assert printed_holds_zero(deciding) == ("no significant difference" in screen)
    assert verdicts >= {Outcome.SLOWER, Outcome.FASTER, Outcome.SIBLING if interleaved else Outcome.DRIFT}


def test_the_same_timings_give_an_edit_of_a_packet_and_of_a_chain_one_verdict():
    rng, verdicts = random.Random(4), set()
    for _ in range(80):
        saving, noise = rng.uniform(10, 30), rng.choice([5, 30, 50])
        trials = {"a": timed(rng, 70, busy=1), "b": timed(rng, 100, busy=1)}
        trials |= {"edit": timed(rng, 100 - saving, busy=1, noise=noise), "control": timed(rng, 100, busy=1)}
        chain = explain(experiment("call", trials))
        edit = explain(experiment("packet", trials, TAIL_CALLS)).packets[1].tail_calls
        verdicts.add(edit.verdict)
        # A chain's cause must also be 5% of its gap, which is 1.5 ns here.
        if not 0 < edit.recovered_ns.widened(1.6).low < 2:
            assert (edit.verdict is EditOutcome.COSTS) == bool(chain.findings)
        if edit.verdict is EditOutcome.COSTS:
            assert not printed_holds_zero(numbers.with_margin(edit.recovered_ns))
    assert verdicts == {EditOutcome.COSTS, EditOutcome.NOT_SHOWN}


@pytest.mark.parametrize(("ns", "noise", "settled"), [(80, 1, True), (100, 1, True), (97, 30, False)])
def test_an_edit_of_a_packet_is_timed_until_it_is_shown_or_negligible(ns, noise, settled):
    rng = random.Random(5)
    trials = {"a": timed(rng, 70), "b": timed(rng, 100), "control": timed(rng, 100)}
    trials["edit"] = timed(rng, ns, noise=noise)
    assert in_doubt(experiment("packet", trials, TAIL_CALLS)) == (
        set() if settled else {"b", "edit", "control"}
    )


def test_a_packets_parts_add_up_although_its_edit_ended_before_the_machine_slowed():
    def steady(*stretches):
        return [(ns + turn % 2 / 10, 14) for ns in stretches for turn in range(16)]

    trials = {"a": steady(50, 75), "b": steady(100, 150), "edit": steady(60), "control": steady(100)}
    packet = explain(experiment("packet", trials)).packets[1]
    [edit] = packet.hazards
    assert edit.recovered_ns.value + edit.edited_ns.value == pytest.approx(packet.ns.value)
    assert edit.recovered_ns.value == pytest.approx(edit.recovered_share.value * packet.ns.value)


def test_an_edit_that_slows_a_packet_is_untested_and_gives_no_cost_of_zero():
    rng = random.Random(1)
    trials = {name: timed(rng, ns) for name, ns in {"a": 100, "b": 100, "edit": 120, "control": 100}.items()}
    explained = explain(experiment("packet", trials, TAIL_CALLS))
    assert explained.packets[1].tail_calls.verdict is EditOutcome.UNTESTED
    assert "at most" not in conclusion.conclusion(explained)


def test_an_experiment_on_one_packet_of_many_says_so():
    rng = random.Random(1)
    made = experiment("packet", {name: timed(rng, 100) for name in ("a", "b", "edit", "control")})
    made.packets[0].share = 0.3
    assert conclusion.conclusion(explain(made)).startswith(
        "The experiments replay one of the packets: on old, number 1 stands for 30% of them"
    )


@both_kinds
@pytest.mark.parametrize("timed_twice", [True, False])
def test_a_report_gives_one_gap_with_one_sign(per, timed_twice):
    rng = random.Random(6)
    a, b = timed(rng, 335, busy=1), timed(rng, 200, busy=1)
    as_saved = [[(round(ns, 3), loop) for ns, loop in side] for side in (a, b)]
    again = (timed(rng, 357, busy=1), timed(rng, 220, busy=1)) if timed_twice else as_saved
    report = compose(Results([replay(per, *again), experiment(per, {"a": a, "b": b})]))
    said = " ".join(markdown.render(report).split())
    assert set(re.findall(rf"new is (\S+ ± \S+) ns a {per} faster than old", said)) == {"134.9 ± 0.5"}
    assert not re.search(r"\b(357|220|137)[. ]", said)
    assert ("a separate replay" in said) == timed_twice
    assert ("map blocked (-135 ns)" in said) == (per == "packet")


@both_kinds
def test_the_api_summarizes_as_the_json_does_and_both_say_what_a_figure_is_of(per):
    rng = random.Random(7)
    a, b = timed(rng, 200), timed(rng, 130)
    saved, tried = replay(per, a, b), experiment(per, {"a": a, "b": b})
    of_replay, of_experiment = measurement.present(saved), explanation.present(api.findings(tried))
    summaries = msgspec.to_builtins(api.summarize(saved))
    assert summaries == msgspec.to_builtins(of_replay.json()["results"])
    [explained] = msgspec.to_builtins(api.summarize(tried))
    assert msgspec.to_builtins(of_experiment.json()).keys() - explained.keys() == {"conclusion", "caution"}
    assert summaries[0]["per"] == explained["per"] == per
    for shown in of_replay, of_experiment:
        assert f"Figures are per {per}, because" in text_of(shown.blocks())
    if per == "packet":
        assert (summaries[0]["instructions"], explained["packets"][0]["instructions"]) == (900, 900)
        assert msgspec.to_builtins(of_replay.json()["changes"]) == [summaries[1]["change"]]
