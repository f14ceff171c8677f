"""The plots of `run` and `replay`. Emulated and published times never share a panel with this CPU's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tcprof_analyze.calls import published as literature
from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present import fleet
from tcprof_analyze.present.plots.plotting import COLORS, grouped_bars, label, new_figure, styled
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.recording import ALTERNATIVES
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

_RETPOLINE = {True: "retpoline on", False: "retpoline off", None: "retpoline not known"}


@dataclass(frozen=True)
class _PlotLine:
    name: str
    #: Shared by two that are one release, with retpolines and without.
    group: str
    retpoline: bool | None
    ns: dict[int, Estimate]


@dataclass(frozen=True)
class _Panel:
    source: str
    lines: list[_PlotLine]
    #: What its depth counts.
    unit: str = "calls"


@styled
def cost_by_depth(results: Sequence[Result], published: bool = False) -> Figure:
    """Draw a line for each result, with its 95% band."""
    return _figure(_panels(results, published), [_draw_lines])


@styled
def overview(results: Sequence[Result], depth: int | None = None, published: bool = False) -> Figure:
    """Draw those lines, and bars at one depth, by default the greatest. A trace has only its bar."""
    if all(result.paths for result in results):
        figure, [axes] = new_figure(columns=1, rows=1)
        grouped_bars(
            axes, [result.kernel for result in results], {"replayed": [result.ns for result in results]}
        )
        axes.set_title(f"Cost of a packet on {label(cpu_name(results[0], short=True), 72)}")
        axes.set_ylabel("ns, with 95% intervals")
        return figure
    return _figure(_panels(results, published), [_draw_lines, _bars_at(results, depth)])


def _figure(panels: Sequence[_Panel], drawings: Sequence[Callable[[Axes, _Panel], None]]) -> Figure:
    figure, all_axes = new_figure(columns=len(drawings), rows=len(panels))
    jobs = [(draw, panel) for panel in panels for draw in drawings]
    for axes, (draw, panel) in zip(all_axes, jobs, strict=True):
        draw(axes, panel)
        axes.set_ylabel("ns per run")
        axes.text(0, 1.02, panel.source, transform=axes.transAxes, fontsize=8.5, color="#555555")
    return figure


def _panels(results: Sequence[Result], published: bool) -> list[_Panel]:
    several_shapes = len({result.shape for result in results}) > 1
    sources: dict[str, list[_PlotLine]] = {}
    for result in fleet.in_order(results) if fleet.is_fleet(results) else results:
        shape = f", {result.shape}" if several_shapes else ""
        name, group, source = (
            _name(result) + shape,
            _group(result, results) + shape,
            _source(result, several_shapes),
        )
        if several_shapes and len(set(map(_name, results))) == 1:
            name, group, source = result.shape, result.shape, f"{label(_name(result))}, {source}"
        line = _PlotLine(name, group, result.retpoline, {d.depth: d.ns for d in result.depths})
        sources.setdefault(source, []).append(line)
    unit = "stages" if any(result.shape in ALTERNATIVES for result in results) else "calls"
    panels = [_Panel(source, lines, unit) for source, lines in sources.items()]
    return [*panels, _published_panel()] if published else panels


def _name(result: Result) -> str:
    return f"{result.release}, {result.host}" if result.host else result.kernel


def _group(result: Result, results: Sequence[Result]) -> str:
    """The kernel's name, or one for it and its twin: the same release, with retpolines the other way."""
    alike = [other for other in results if (other.release, other.shape) == (result.release, result.shape)]
    on, off = (
        next((other.kernel for other in alike if other.retpoline is state), "") for state in (True, False)
    )
    if result.host or not (on and off and result.release) or result.kernel not in (on, off):
        return _name(result)
    short, long = sorted((on, off), key=len)
    return short if short in long else result.release


def _source(result: Result, several_shapes: bool) -> str:
    shape = "" if several_shapes else f"{label(result.shape)} shape, "
    if result.emulated:
        return f"{shape}EMULATED: says nothing about hardware"
    how = "replayed" if result.method == REPLAY else "in the kernel"
    return f"{shape}{how} on {label(cpu_name(result, short=True), 72)}, with 95% intervals"


def _published_panel() -> _Panel:
    lines = [
        _PlotLine(
            curve.kernel,
            curve.kernel,
            curve.retpoline,
            {depth: Estimate(ns, ns, ns) for depth, ns in curve.ns.items()},
        )
        for curve in literature.curves()
    ]
    return _Panel(f"published by {literature.CREDIT}; {literature.CPU}", lines)


def _draw_lines(axes: Axes, panel: _Panel) -> None:
    groups = list(dict.fromkeys(line.group for line in panel.lines))
    paired = {line.retpoline for line in panel.lines} >= {True, False}
    named: set[str] = set()
    for line in panel.lines:
        index = groups.index(line.group)
        color = COLORS[index % len(COLORS)]
        depths, values = list(line.ns), list(line.ns.values())
        axes.plot(
            depths,
            [value.value for value in values],
            color=color,
            linewidth=1.3,
            linestyle="--" if paired and line.retpoline is False else "-",
            marker="os^D"[index // len(COLORS) % 4],
            markersize=2 if index < len(COLORS) else 3.5,
            label=None if line.name in named else label(line.name),
        )
        named.add(line.name)
        low, high = [value.low for value in values], [value.high for value in values]
        axes.fill_between(depths, low, high, color=color, alpha=0.18, linewidth=0)
    if paired:
        axes.plot([], [], "--", color="#555555", linewidth=1.3, label="dashed: retpoline off")
    axes.set_title("Cost against depth", pad=18)
    axes.set_xlabel("tail calls" if panel.unit == "calls" else panel.unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    axes.legend(loc="upper left", ncols=1 + len(named) // 7)


def _bars_at(results: Sequence[Result], depth: int | None) -> Callable[[Axes, _Panel], None]:
    timed = {run.depth for result in results for run in result.depths}
    chosen = max(timed) if depth is None else depth
    if chosen not in timed:
        raise BadInput(
            f"depth {chosen} was not timed", f"Choose one of {', '.join(map(str, sorted(timed)))}."
        )

    def draw(axes: Axes, panel: _Panel) -> None:
        cells: dict[tuple[str, bool | None], Estimate | None] = {}
        for line in panel.lines:
            # Two that differ in something else, as a retpoline does from an lfence, keep their own names.
            group = line.name if (line.group, line.retpoline) in cells else line.group
            while (group, line.retpoline) in cells:
                group += "'"
            cells[group, line.retpoline] = line.ns.get(chosen)
        groups = list(dict.fromkeys(group for group, _ in cells))
        states = [state for state in _RETPOLINE if any(retpoline is state for _, retpoline in cells)]
        bars = {_RETPOLINE[state]: [cells.get((group, state)) for group in groups] for state in states}
        grouped_bars(axes, groups, bars)
        axes.set_title(f"Cost of a run of {chosen} {panel.unit}", pad=18)

    return draw
