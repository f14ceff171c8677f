"""The style that all plots share, and how they are saved."""

import functools
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tcprof_core.estimates import Estimate

#: Okabe and Ito's palette, which colour-blind readers can tell apart, without its yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.prop_cycle": matplotlib.cycler(color=COLORS),  # type: ignore[attr-defined]
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9.5,
    "grid.color": "#e4e4e4",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "tcprof",
    # Names come from users' files, and may hold dollar signs.
    "text.parse_math": False,
}

P = ParamSpec("P")
T = TypeVar("T")


def styled(draw: Callable[P, T]) -> Callable[P, T]:
    """Make a function draw in tcprof's style, and leave the caller's own matplotlib settings alone."""

    @functools.wraps(draw)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **keywords)

    return wrapper


def new_figure(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """Make a figure, and return it with its panels, row by row."""
    figure = Figure(figsize=(8 if columns == 1 else 6 * columns, 4.4 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def label(text: str, longest: int = 48) -> str:
    """Make a name from a file fit for a legend, an axis and XML."""
    plain = "".join(character if character.isprintable() else "?" for character in text).lstrip("_")
    return plain if len(plain) <= longest else f"…{plain[1 - longest :]}"


def grouped_bars(axes: Axes, groups: Sequence[str], bars: Mapping[str, Sequence[Estimate | None]]) -> None:
    """Draw a bar of each name in each group, with its interval and its value."""
    width = 0.8 / len(bars)
    for index, (name, values) in enumerate(bars.items()):
        shift = (index - (len(bars) - 1) / 2) * width
        known = [(place + shift, value) for place, value in enumerate(values) if value is not None]
        heights = [value.value for _, value in known]
        errors = [[v.value - v.low for _, v in known], [v.high - v.value for _, v in known]]
        drawn = axes.bar(
            [place for place, _ in known],
            heights,
            width * 0.92,
            yerr=errors if any(value.margin for _, value in known) else None,
            error_kw={"linewidth": 0.9, "capsize": 2, "ecolor": "#333333"},
            color=COLORS[index % len(COLORS)],
            label=label(name),
        )
        axes.bar_label(drawn, [_number(height) for height in heights], fontsize=7.5, padding=2)
    names = ["\n".join(map(label, group.splitlines())) for group in groups]
    crowded = len(groups) * max((len(line) for name in names for line in name.splitlines()), default=0) > 64
    slant: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(groups)), names, **slant)
    axes.set_xlim(-0.7, len(groups) - 0.3)
    # Room for the legend above the tallest bar.
    axes.margins(y=0.2)
    axes.legend(loc="upper right", ncols=min(len(bars), 3))


def _number(value: float) -> str:
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


@styled
def render(figure: Figure, kind: str) -> bytes:
    """Render the figure as "svg" or "png", with the same bytes each time."""
    stream = io.BytesIO()
    metadata: dict[str, Any] = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    figure.savefig(stream, format=kind, metadata=metadata)
    return stream.getvalue()


def to_svg(figure: Figure) -> str:
    """Render the figure as one <svg> element, for a page."""
    text = render(figure, "svg").decode()
    return text[text.index("<svg") :]
