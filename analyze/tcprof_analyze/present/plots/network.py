"""Plot the results of `rulesets`, `xdp` and `egress`."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from tcprof_analyze.network import egress, xdp
from tcprof_analyze.network.rulesets import RulesetsSummary
from tcprof_analyze.network.traffic import is_bounded
from tcprof_analyze.present import traffic
from tcprof_analyze.present.plots.plotting import COLORS, grouped_bars, label, new_figure, styled
from tcprof_core.documents.egress import FILTERS, EgressResult, EgressRun
from tcprof_core.documents.xdp import FIRST_BUCKET_NS, METHODS, XdpResult
from tcprof_core.estimates import Estimate
from tcprof_jit.diff.calls import counted

#: A filter keeps its colour from plot to plot. "none" is grey.
_FILTER_COLORS = dict(
    zip(FILTERS, (COLORS[-1], COLORS[1], COLORS[4], COLORS[2], COLORS[0], COLORS[3]), strict=True)
)
_MARKERS = "osD^vP"
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:,.10g}")


@styled
def egress_figure(result: EgressResult) -> Figure:
    """Plot throughput, CPU use and latency against the size of the list."""
    figure, panels = new_figure(columns=2, rows=2 * max(len(result.runs), 1))
    views = (
        ("packets_per_s", 1e-3, "UDP throughput", "thousand packets/s"),
        ("cpu_percent", 1, f"CPU use at {result.bandwidth / 1e6:g} Mbit/s", "% of the client's CPU"),
        ("tcp_bits_per_s", 1e-9, "TCP throughput", "Gbit/s"),
        ("round_trip_ns", 1e-3, "round trip", "µs"),
    )
    for index, run in enumerate(result.runs):
        for axes, (key, factor, title, unit) in zip(panels[4 * index :], views, strict=False):
            _against_size(axes, result, run, key, factor)
            axes.set(title=f"{label(traffic.title(run))}: {title}", xlabel="CIDRs in the list", ylabel=unit)
    return figure


def _against_size(axes: Axes, result: EgressResult, run: EgressRun, key: str, factor: float) -> None:
    curves: dict[tuple[str, str], dict[int, Estimate]] = {}
    for series in run.series:
        if series.rounds and (value := getattr(egress.summarize_series(result, run, series), key)):
            curves.setdefault((series.filter, series.name), {})[series.cidrs] = value.scaled(factor)
    for index, ((kind, name), points) in enumerate(curves.items()):
        # Shift each curve a little, so that the intervals of equal filters do not hide each other.
        shift = 1.05 ** (index - (len(curves) - 1) / 2)
        earlier = sum(other == kind for other, _ in list(curves)[:index])
        axes.errorbar(
            [size * shift for size in points],
            [point.value for point in points.values()],
            [point.margin if is_bounded(point) else 0 for point in points.values()],
            label=label(name),
            color=_FILTER_COLORS.get(kind),
            linestyle=("-", "--", ":", "-.")[earlier % 4],
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=4,
            elinewidth=0.7,
        )
    if not curves:
        _say_unavailable(axes)
        return
    drawn = [point for points in curves.values() for point in points.values()]
    least = min(point.value for point in drawn)
    most = max(min(point.high, 2 * point.value) for point in drawn)
    sizes = sorted({series.cidrs for series in run.series})
    axes.set(xscale="log", xlim=(sizes[0] / 1.6, sizes[-1] * 1.6))
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    if key == "round_trip_ns" and most > 20 * least > 0:
        axes.set(yscale="log", ylim=(least / 2, most * 3))
        axes.yaxis.set_major_formatter(_PLAIN_NUMBER)
    else:
        axes.set_ylim(0, 1.2 * most or 1)
    axes.legend(loc="upper left", ncols=3 if all(kind == name for kind, name in curves) else 2)


@styled
def xdp_figure(result: XdpResult) -> Figure:
    """Plot throughput, the rulesets' cost by each method, and with kprobes the durations of the polls."""
    summaries = xdp.summarize(result)
    columns = 3 if any(summary.chained.veth_poll for summary in summaries) else 2
    figure, panels = new_figure(columns=columns, rows=max(len(summaries), 1))
    for index, summary in enumerate(summaries):
        throughput, cost, *polls = panels[columns * index : columns * (index + 1)]
        name = label(traffic.title(summary.run))
        layouts = summary.chained, summary.merged, summary.comparison.baseline
        rates = {one.layout: [_drawable(one.packets_per_s.scaled(1e-3))] for one in layouts}
        grouped_bars(throughput, [f"{result.rulesets} x {result.rules} rules"], rates)
        throughput.set(title=f"{name}: {result.protocol.upper()} throughput", ylabel="thousand packets/s")
        # The other methods see the whole network stack, beside which these bars would vanish.
        methods = [key for key in ("test_run", "timestamps", "stats") if summary.chained.ns_per_packet[key]]
        times = {one.layout: [_drawable(one.ns_per_packet[key]) for key in methods] for one in layouts}
        grouped_bars(cost, [METHODS[key] for key in methods], times)
        cost.set(title=f"{name}: time in the programs", ylabel="ns per packet")
        throughput.set_ylim(bottom=0)
        cost.set_ylim(bottom=0)
        for axes in polls:
            _poll_histogram(axes, layouts[:2], result.threshold_ns)
            axes.set(title=f"{name}: veth_poll", xlabel="µs per poll", ylabel="% of polls")
    return figure


def _say_unavailable(axes: Axes) -> None:
    axes.text(0.5, 0.5, "unavailable", ha="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def _drawable(estimate: Estimate | None) -> Estimate | None:
    if estimate is None or is_bounded(estimate):
        return estimate
    return Estimate(estimate.value, estimate.value, estimate.value)


def _poll_histogram(axes: Axes, layouts: Sequence[xdp.LayoutSummary], threshold_ns: int) -> None:
    polled = {layout.layout: layout.veth_poll for layout in layouts if layout.veth_poll}
    if not polled:
        _say_unavailable(axes)
        return
    for (layout, polls), color in zip(polled.items(), COLORS, strict=False):
        starts = [(bucket.from_ns or FIRST_BUCKET_NS / 2) / 1000 for bucket in polls.histogram]
        shares = [100 * bucket.polls / polls.polls for bucket in polls.histogram]
        axes.stairs(shares, [*starts, 2 * starts[-1]], label=layout, color=color, linewidth=1.6)
    axes.axvline(threshold_ns / 1000, color=COLORS[-1], linestyle="--", label="threshold")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(_PLAIN_NUMBER)
    axes.legend()


@styled
def rulesets_figure(results: Sequence[RulesetsSummary]) -> Figure:
    """Plot a panel for each case, with a chained and a merged bar for each kernel."""
    labels = list(dict.fromkeys(result.label for result in results))
    # Emulated times are no hardware cost, so they never share an axis with one.
    rows = sorted({result.emulated for result in results})
    figure, panels = new_figure(columns=len(labels), rows=len(rows))
    figure.set_size_inches(max(3.6 * len(labels), 6), 3.8 * len(rows))
    for axes, (emulated, case) in zip(panels, itertools.product(rows, labels), strict=True):
        shown = [result for result in results if (result.emulated, result.label) == (emulated, case)]
        if not shown:
            axes.set_visible(False)
            continue
        bars = {"chained": [row.chained_ns for row in shown], "merged": [row.merged_ns for row in shown]}
        grouped_bars(axes, [f"{row.kernel}\n{row.kind or ''}" for row in shown], bars)
        axes.set_title(f"{counted(shown[0].rulesets, 'ruleset')} of {counted(shown[0].rules, 'rule')}")
        axes.set_ylabel("emulated ns per packet (not a hardware cost)" if emulated else "ns per packet")
    return figure
