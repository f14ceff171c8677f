"""The sections on what was timed."""

import functools
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls import published
from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present import plots, plotting, remarks
from tcprof_analyze.present.blocks import (
    Bars,
    Block,
    Code,
    Details,
    Heading,
    Picture,
    Section,
    Table,
    Text,
    Tone,
)
from tcprof_analyze.present.numbers import with_margin
from tcprof_core.documents.measurement import REPLAY


def sections(runs: Sequence[Sequence[Result]]) -> Iterator[Section]:
    """`runs` holds the results of each saved measurement. They are never drawn on one axis."""
    runs = [results for results in runs if results]
    if runs:
        yield Section("Cost against depth", list(_each(runs, curves=True)), in_summary=False)
        objects = all(remarks.is_object(result) for results in runs for result in results)
        title = "Cost of one packet" if objects else "Cost of one call"
        yield Section(title, [*_each(runs, curves=False), *_published(runs[0])])


def _each(runs: Sequence[Sequence[Result]], *, curves: bool) -> Iterator[Block]:
    for results in runs:
        if len(runs) > 1:
            how = "Replayed" if results[0].method == REPLAY else "In the kernel"
            yield Heading(f"{how}: {', '.join(dict.fromkeys(result.kernel for result in results))}")
        yield from _curves(results) if curves else _counters(results)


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
    if bent := [
        result.kernel for result in results if result.linear is False and remarks.has_call_cost(result)
    ]:
        yield Text(
            f"Not a straight line, so a call's cost depends on the depth: {', '.join(bent)}.", Tone.NOTE
        )
    if lines := [line for result in results for line in remarks.findings(result)]:
        yield Details("The cost by range of depths, and by placement", [Code("", lines)])


def _plot(results: Sequence[Result]) -> str:
    figure = plots.cost_by_depth(results)
    for axes in figure.axes:
        axes.set_title("", loc="left")
    return plotting.to_svg(figure)


def _counters(results: Sequence[Result]) -> Iterator[Block]:
    if objects := [result for result in results if remarks.is_object(result)]:
        yield from map(Text, remarks.paths(objects))
        rows = [remarks.per_packet_row(result) for result in objects]
        yield Table(remarks.PER_PACKET_COLUMNS[:1], remarks.PER_PACKET_COLUMNS[1:], rows)
    if chains := [result for result in results if remarks.has_call_cost(result)]:
        columns = remarks.PER_CALL_COLUMNS
        rows = [[*remarks.per_call_row(r), _or_unavailable(r.taken_branches_per_call)] for r in chains]
        yield Table(columns[:2], [*columns[2:], "taken branches"], rows)
    if whole := [result for result in results if not (result.ns_per_call or remarks.is_object(result))]:
        unit = {False: "ns", True: "emulated ns"}
        rows = [[r.kernel, r.shape, f"{with_margin(r.ns_per_run)} {unit[r.emulated]}"] for r in whole]
        yield Table(["kernel", "shape"], ["a whole run"], rows)
    counted = [
        [result.kernel, name, _per_call(result, name), with_margin(per_run)]
        for result in results
        for name, per_run in result.counters_per_run.items()
    ]
    if counted:
        yield Table(["kernel", "counter"], ["per call", "per run"], counted)
    yield Text(" ".join(dict.fromkeys(line for r in results for line in remarks.provenance(r))), Tone.NOTE)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        yield Text(warning, Tone.WARNING)


def _per_call(result: Result, counter: str) -> str:
    return with_margin(None if remarks.is_object(result) else result.counters_per_call.get(counter))


def _or_unavailable(count: int | None) -> str:
    return "unavailable" if count is None else str(count)


def _published(results: Sequence[Result]) -> Iterator[Block]:
    slopes = {(curve.kernel, curve.retpoline): curve.ns_per_call for curve in published.curves()}
    figures = [
        f"{slopes[key]:.1f} ns for {result.kernel}"
        for result in results
        if result.shape == "direct"
        and (key := (result.kernel.removesuffix("-noretpoline"), bool(result.retpoline))) in slopes
    ]
    if listed := ", ".join(dict.fromkeys(figures)):
        yield Text(f"For comparison, on an {published.CPU}: {listed}. From {published.CREDIT}.", Tone.NOTE)
