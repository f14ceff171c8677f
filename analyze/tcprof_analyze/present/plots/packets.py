"""The time of a packet on each kernel."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.plots.plotting import grouped_bars, label, new_figure, styled
from tcprof_core.documents.facts import cpu_name


@styled
def packet_bars(results: Sequence[Result]) -> Figure:
    figure, [axes] = new_figure(columns=1, rows=1)
    grouped_bars(axes, [each.kernel for each in results], {"replayed": [each.ns_per_run for each in results]})
    axes.set_title(f"Cost of a packet on {label(cpu_name(results[0], short=True), 72)}")
    axes.set_ylabel("ns, with 95% intervals")
    return figure
