"""Present the result of `egress`."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tcprof_analyze.network import egress
from tcprof_analyze.network.egress import FilterSummary
from tcprof_analyze.present import traffic
from tcprof_analyze.present.blocks import Block, Presentation, Table, Text
from tcprof_analyze.present.traffic import cell
from tcprof_core.documents.egress import EgressResult, EgressRun, EgressSeries
from tcprof_core.documents.profiles import Profile
from tcprof_flame import graphs, stacks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: CPU use, in percent, from which a paced client cannot be sleeping between its packets.
_BUSY = 90


def present(result: EgressResult, flame_paths: Mapping[tuple[str, str], Path] | None = None) -> Presentation:
    """Present a result. `flame_paths` says where the flame graph of each kernel and filter goes."""

    def plot() -> "Figure":
        from tcprof_analyze.present.plots.network import egress_figure  # matplotlib is slow to import.

        return egress_figure(result)

    return Presentation(
        lambda: {
            "results": egress.summarize(result),
            "not_loaded": egress.not_loaded(result),
            **traffic.settings(result),
        },
        lambda: _blocks(result),
        [*traffic.result_warnings(result), *(line for run in result.runs for line in _warnings(result, run))],
        plot=plot,
        drawings={
            path: functools.partial(flame_graph, run, series, profile)
            for run, series, profile in profiles(result)
            if (path := (flame_paths or {}).get((run.kernel, series.filter)))
        },
    )


def profiles(result: EgressResult) -> list[tuple[EgressRun, EgressSeries, Profile]]:
    return [(run, series, series.profile) for run in result.runs for series in run.series if series.profile]


def flame_graph(run: EgressRun, series: EgressSeries, profile: Profile) -> str:
    """Draw the flame graph of one of `profiles`."""
    _, share = egress.filter_share(profile)
    inside = f": {share:.1%} of the samples are in the filter" if share is not None else ""
    title = f"{traffic.title(run)}, {series.name}, {series.cidrs:,} CIDRs{inside}"
    return graphs.flame_graph(profile, title=title)


def _blocks(result: EgressResult) -> Iterator[Block]:
    for run in result.runs:
        results = egress.summarize_run(result, run)
        yield from _timings(result, run, results)
        if sampled := [row for row in results if row.filter_share is not None]:
            rows = [[*_names(row), f"{row.samples:,}", f"{row.filter_share:.1%}"] for row in sampled]
            title = f"{traffic.title(run)}: the client's samples under UDP traffic"
            yield Table(["CIDRs", "filter"], ["samples", "in the filter"], rows, title)


def _names(summary: FilterSummary) -> list[str]:
    fill = f" {100 * summary.map_fill:.3g}% full" if summary.map_size and summary.map_fill else ""
    return [f"{summary.cidrs:,}", summary.filter + fill]


def _timings(result: EgressResult, run: EgressRun, results: list[FilterSummary]) -> Iterator[Block]:
    rows = [
        [
            *_names(row),
            cell(row.packets_per_s, 1e-3),
            cell(row.tcp_bits_per_s, 1e-9),
            cell(row.cpu_percent, missing="unavailable" if run.iperf3_spins else "too slow"),
            cell(row.round_trip_ns, 1e-3),
            "" if row.filter == "none" else f"{row.load_s.value:.3f}",
        ]
        for row in results
    ]
    notes = [
        f"{series.name} did not load {series.cidrs:,} CIDRs"
        f"{f' in round {len(series.rounds) + 1}' if series.rounds else ''}: {series.not_loaded}."
        for series in run.series
        if series.not_loaded
    ]
    if any(row.blocked for row in results):
        notes.append(f"Before each timing, the filter blocked denied addresses and passed {result.allowed}.")
    slow = ', which "too slow" did not reach' if any(row.cpu_percent is None for row in results) else ""
    if not run.iperf3_spins:
        notes.append(f"CPU is the client's use of one CPU at {result.bandwidth / 1e6:g} Mbit/s of UDP{slow}.")
    notes.append(traffic.provenance(run, result, max((row.rounds for row in results), default=0)))
    numbers = ["UDP\nkpackets/s", "TCP\nGbit/s", "CPU\n%", "round trip\nµs", "load\ns"]
    title = f"{traffic.title(run)}: egress filters, with the list of {result.denylist}"
    yield Table(["CIDRs", "filter"], numbers, rows, title)
    yield from map(Text, notes)


def _warnings(result: EgressResult, run: EgressRun) -> Iterator[str]:
    results = egress.summarize_run(result, run)
    flows = [taken.udp for series in run.series for taken in series.rounds]
    yield from traffic.run_warnings(run, flows, [row.packets_per_s for row in results])
    for series in run.series:
        warnings = stacks.warnings_of(series.profile) if series.profile else []
        yield from (f"{run.kernel}, {series.name}: {warning}" for warning in warnings)
    unfiltered = [row.cpu_percent for row in results if row.filter == "none"]
    if run.iperf3_spins:
        yield (
            f"{run.kernel}: CPU use is unavailable, because this iperf3 spins between paced packets, as 3.16 "
            "and 3.17 do. Name another in TCPROF_IPERF3."
        )
    elif unfiltered and all(cpu is None or cpu.value > _BUSY for cpu in unfiltered):
        yield (
            f"{run.kernel}: even with no filter, the client needs all of its CPU for "
            f"{result.bandwidth / 1e6:g} Mbit/s, so CPU use tells no filter from another. Lower --bandwidth."
        )
