"""The sections on what was timed."""

import functools
import math
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls import published
from tcprof_analyze.calls.summary import Result
from tcprof_analyze.explanation.findings import Explanation
from tcprof_analyze.present import measurement
from tcprof_analyze.present.blocks import (
    Bars,
    Block,
    Details,
    Heading,
    Picture,
    Section,
    Text,
    Tone,
    warned,
)
from tcprof_analyze.present.plots import plotting
from tcprof_analyze.present.plots.costs import cost_by_depth
from tcprof_analyze.present.plots.flows import flows_figure
from tcprof_core.documents.measurement import REPLAY, Measurement

#: A series saves its times to this precision, so the same rounds give means that are no further apart.
_SAVED_NS = 0.001

#: A saved measurement, with its results.
Run = tuple[Measurement, Sequence[Result]]


def explained(result: Result, explanations: Sequence[Explanation]) -> bool:
    """Whether an experiment timed the same thing. It takes only the most common path of a trace."""
    return result.method == REPLAY and len(result.paths) < 2 and bool(_times_of(result, explanations))


def _times_of(result: Result, explanations: Sequence[Explanation]) -> list[float]:
    return [
        ns.value
        for explanation in explanations
        if (costs := explanation.costs)
        and (explanation.shape, bool(explanation.packets)) == (result.shape, bool(result.paths))
        for side, ns in ((explanation.a, costs.a_ns), (explanation.b, costs.b_ns))
        if side.kernel == result.kernel and explanation.per == result.per
    ]


def _costs(run: Run, explanations: Sequence[Explanation]) -> Iterator[Block]:
    """Tabulate a run. Omit the results that an experiment timed separately, so that each has one figure."""
    measured, results = run
    repeated = [result for result in results if explained(result, explanations)]
    if all(
        math.isclose(ns, result.ns.value, abs_tol=_SAVED_NS)
        for result in repeated
        for ns in _times_of(result, explanations)
    ):
        repeated = []
    if own := [result for result in results if result not in repeated]:
        yield from measurement.costs(own, measured.failures)
    if repeated:
        yield Text(
            f"The times of {' and '.join(result.kernel for result in repeated)} are given with the "
            "experiments below. The folder also holds a separate replay, which tcprof show displays.",
            Tone.NOTE,
        )
    yield from warned(measurement.warnings(measured, own))


def sections(runs: Sequence[Run], explanations: Sequence[Explanation]) -> Iterator[Section]:
    """Give the sections on some runs. The results of two runs are never drawn on one axis."""
    curves: list[Block] = []
    costs: list[Block] = []
    for measured, results in runs:
        how = "Replayed" if results[0].method == REPLAY else "In the kernel"
        kernels = ", ".join(dict.fromkeys(result.kernel for result in results))
        heading = [Heading(f"{how}: {kernels}")] if len(runs) > 1 else []
        curves += [] if results[0].paths else [*heading, *_curves(results)]
        costs += [*heading, *_costs((measured, results), explanations)]
    if runs:
        yield Section("Cost against depth", curves, in_summary=False)
        kinds = {(result.per == "packet", bool(result.paths)) for _, results in runs for result in results}
        title = "Cost of one packet" if kinds == {(True, False)} else "Cost of one call"
        yield Section(
            "Time per packet" if (True, True) in kinds else title, [*costs, *_published(runs[0][1])]
        )


def under_flows(runs: Sequence[Run]) -> Iterator[Block]:
    """Plot and tabulate each run of `run --flows`."""
    for measured, results in runs:
        yield Picture(functools.partial(_flows_plot, results))
        yield from measurement.costs(results)
        yield from warned(measurement.warnings(measured, results))


def _flows_plot(results: Sequence[Result]) -> str:
    return plotting.to_svg(flows_figure(results))


def _curves(results: Sequence[Result]) -> Iterator[Block]:
    yield Picture(functools.partial(_plot, results))
    for emulated in sorted({result.emulated for result in results}):
        alike = [result for result in results if result.emulated == emulated]
        shapes = len({result.shape for result in alike}) > 1
        times = [{run.depth: run.ns for run in result.depths} for result in alike]
        yield Bars(
            unit="emulated ns" if emulated else "ns",
            kernels=[result.kernel + (f", {result.shape}" if shapes else "") for result in alike],
            by_depth={depth: [other.get(depth) for other in times] for curve in times for depth in curve},
        )
    yield Text("A run's time includes the loop that starts it. The dark line is the 95% interval.", Tone.NOTE)
    if table := list(measurement.by_depth(results)):
        yield Details("The figures at each depth", table)


def _plot(results: Sequence[Result]) -> str:
    figure = cost_by_depth(results)
    for axes in figure.axes:
        axes.set_title("", loc="left")
    return plotting.to_svg(figure)


def _published(results: Sequence[Result]) -> Iterator[Block]:
    figures = [
        f"{curve.ns_per_call:.1f} ns for {curve.kernel} {'with' if curve.retpoline else 'without'} retpolines"
        for result in results
        if result.shape == "direct" and (curve := published.curve_of(result.release, result.retpoline))
    ]
    if listed := ", ".join(dict.fromkeys(figures)):
        yield Text(f"For comparison, on an {published.CPU}: {listed}. From {published.CREDIT}.", Tone.NOTE)
