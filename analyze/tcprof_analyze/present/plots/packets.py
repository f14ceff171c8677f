"""Plot how the instructions of a trace's packets are spread."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tcprof_analyze.present.plots.plotting import COLORS, label, new_figure, styled
from tcprof_core.documents.trace import Trace

_BINS = 80
#: Counts that span more than this factor get a logarithmic axis.
_WIDE = 5
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:,.10g}")


@styled
def histogram(traces: Sequence[Trace]) -> Figure:
    """Draw a panel for each trace, over the same bins. The heights are logarithmic, so one packet shows."""
    least, most = min(trace.spread.min for trace in traces), max(trace.spread.max for trace in traces)
    is_wide = most > _WIDE * max(least, 1)
    if is_wide:
        edges = np.geomspace(max(least, 1) / 1.02, most * 1.02, _BINS + 1)
    else:
        width = (most - least) // _BINS + 1
        edges = np.arange(least - width - 0.5, most + 2 * width, width, dtype=np.float64)
    figure, panels = new_figure(rows=len(traces))
    figure.set_figheight(2.8 * len(traces))
    for axes, trace in zip(panels, traces, strict=True):
        axes.stairs(np.histogram(trace.packet_instructions, edges)[0], edges, fill=True, baseline=0.5)
        axes.set(xscale="log" if is_wide else "linear", yscale="log", xlabel="instructions", ylabel="packets")
        axes.set(title=label(f"{trace.name} {trace.scenario}"), ylim=(0.5, 20 * trace.packet_count))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if is_wide else MaxNLocator(integer=True))
        for axis in axes.xaxis, axes.yaxis:
            axis.set(major_formatter=_PLAIN_NUMBER, minor_formatter=NullFormatter())
        _mark(axes, trace)
    return figure


def _mark(axes: Axes, trace: Trace) -> None:
    marks = {"median": trace.spread.median, "mean": round(trace.instructions, 1), "p99": trace.spread.p99}
    for (name, value), color, style in zip(marks.items(), COLORS[1:], (":", "-", "--"), strict=False):
        axes.axvline(value, ymax=0.85, color=color, linestyle=style, linewidth=1.2, label=f"{name} {value:,}")
    axes.legend(loc="upper right", ncols=len(marks))
