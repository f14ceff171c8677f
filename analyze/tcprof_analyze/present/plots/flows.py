"""Plot the time of a packet, and the rate of a core, against the number of flows."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.plots.plotting import label, new_figure, styled
from tcprof_core.estimates import Estimate

#: Estimates by number of flows, for each curve's name.
Curves = dict[str, dict[int, Estimate]]


@styled
def flows_figure(results: Sequence[Result]) -> Figure:
    """Draw a curve for each kernel and number of CPUs. Emulated times get a panel of their own."""
    several = len({result.kernel for result in results if result.feeding}) > 1
    panels: dict[tuple[str, str], Curves] = {}
    for result in sorted(results, key=lambda result: result.emulated):
        if not (result.feeding and result.flows):
            continue
        name = f"{result.cpus} CPU{'' if result.cpus == 1 else 's'}"
        name = f"{label(result.kernel)}, {name}" if several else name
        views: dict[tuple[str, str], Estimate | None] = {
            ("Time of a packet", "ns per packet"): result.ns,
            ("Rate of one core", "Mpps per core"): result.feeding.mpps_per_core,
        }
        if result.emulated:
            views = {("Under emulation", "emulated ns per packet (not a hardware cost)"): result.ns}
        for view, estimate in views.items():
            if estimate:
                panels.setdefault(view, {}).setdefault(name, {})[result.flows] = estimate
    figure, all_axes = new_figure(columns=len(panels))
    for axes, ((title, unit), curves) in zip(all_axes, panels.items(), strict=True):
        _against_flows(axes, curves)
        axes.set(title=title, xlabel="flows", ylabel=unit)
    return figure


def _against_flows(axes: Axes, curves: Curves) -> None:
    for name, points in curves.items():
        estimates = points.values()
        errors = [[one.value - one.low for one in estimates], [one.high - one.value for one in estimates]]
        values = [one.value for one in estimates]
        axes.errorbar(list(points), values, errors, label=name, marker="o", markersize=4, elinewidth=0.7)
    counts = sorted({count for points in curves.values() for count in points})
    most = max(min(one.high, 2 * one.value) for points in curves.values() for one in points.values())
    axes.set(xscale="log", xlim=(counts[0] / 2, counts[-1] * 2), ylim=(0, max(1.15 * most, 1)))
    axes.set_xticks(counts, map(_short, counts))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.legend()


def _short(count: int) -> str:
    if count >= 10**6:
        return f"{count / 10**6:.3g}M"
    return f"{count / 1000:.3g}k" if count >= 1000 else str(count)
