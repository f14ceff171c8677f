"""The sections on what was timed."""

import functools
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls import published
from tcprof_analyze.calls.summary import Result, summarize_all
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
from tcprof_core.documents.measurement import REPLAY, Measurement


def sections(measurements: Sequence[Measurement]) -> Iterator[Section]:
    """The results of two saved measurements are never drawn on one axis."""
    runs = [(each, results) for each in measurements if (results := summarize_all(each))]
    curves: list[Block] = []
    costs: list[Block] = []
    for each, results in runs:
        how = "Replayed" if results[0].method == REPLAY else "In the kernel"
        kernels = ", ".join(dict.fromkeys(result.kernel for result in results))
        heading = [Heading(f"{how}: {kernels}")] if len(runs) > 1 else []
        curves += [*heading, *_curves(results)]
        costs += [
            *heading,
            *measurement.costs(results, each.failures),
            *warned(measurement.warnings(each, results)),
        ]
    if runs:
        yield Section("Cost against depth", curves, in_summary=False)
        objects = all(measurement.is_object(result) for _, results in runs for result in results)
        yield Section(
            "Cost of one packet" if objects else "Cost of one call", [*costs, *_published(runs[0][1])]
        )


def _curves(results: Sequence[Result]) -> Iterator[Block]:
    yield Picture(functools.partial(_plot, results))
    for emulated in sorted({result.emulated for result in results}):
        alike = [result for result in results if result.emulated == emulated]
        shapes = len({result.shape for result in alike}) > 1
        times = [{each.depth: each.ns for each in result.depths} for result in alike]
        yield Bars(
            unit="emulated ns" if emulated else "ns",
            kernels=[result.kernel + (f", {result.shape}" if shapes else "") for result in alike],
            by_depth={depth: [each.get(depth) for each in times] for curve in times for depth in curve},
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
