"""Render a report as one HTML file that loads nothing."""

from pathlib import Path

import jinja2

from tcprof_analyze.present.blocks import CODE, Bars, Report, plain, spans
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.plots.plotting import COLORS
from tcprof_core.escaping import printable


def _bars_data(bars: Bars) -> dict[str, object]:
    depths = sorted(bars.by_depth)
    return {
        "depths": depths,
        "longest": max(ns.high for row in bars.by_depth.values() for ns in row if ns),
        "rows": [
            [
                ns and [ns.value, ns.low, ns.high, f"{with_margin(ns)} {bars.unit}"]
                for ns in bars.by_depth[depth]
            ]
            for depth in depths
        ],
    }


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "bars_data": _bars_data,
        "parts": CODE.split,
        "spans": spans,
    }
    # A bar made of characters lines up only in a fixed width.
    environment.tests["drawn"] = lambda cell: plain(cell).endswith(("█", "·"))
    return printable(environment.get_template("report.html").render(report=report, colors=COLORS))
