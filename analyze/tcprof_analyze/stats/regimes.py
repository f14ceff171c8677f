"""Whether time grows with depth along one line, and if not, along which lines.

A slope alone hides that the first calls may cost nothing, or that a predictor gives up at some depth.
"""

import itertools
import statistics
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from tcprof_analyze.stats.timings import Loop, Timings
from tcprof_core.estimates import Estimate

Floats = NDArray[np.float64]

#: The fewest depths that make a regime.
SHORTEST = 3
MOST_KNEES = 2
#: A departure from the line matters from this share of the curve's whole rise.
MATERIAL = 0.02
#: A knee must leave at most this share of the squared error: in the mean curve, and in a single round.
KNEE_GAIN, CLEAR_KNEE_GAIN = 0.5, 0.2
#: A knee reproduces if this share of the rounds, each on its own, puts it within so many depths.
AGREEMENT, TOLERANCE = 2 / 3, 2


class Regime(msgspec.Struct, frozen=True):
    first_depth: int
    last_depth: int
    ns_per_call: Estimate


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    #: None where there are too few depths or rounds to tell.
    linear: bool | None
    #: The first depth of each later regime, for the knees that reproduce.
    knees: list[int] = []
    #: Empty for a line. Two regimes overlap where the knee between them moves from round to round.
    regimes: list[Regime] = []


def fit(rounds: Sequence[Mapping[int, float]], loop: Loop = ()) -> Curve:
    """Fit the curve through each round's time by depth. Depth 0 takes no call, and is left out."""
    depths = sorted(depth for depth in rounds[0] if depth and all(depth in times for times in rounds))
    if len(depths) < 2 * SHORTEST + 2 or len(rounds) < 3:
        return Curve(linear=None)
    x = np.array(depths, dtype=float)
    curves = np.array([[times[depth] for depth in depths] for times in rounds])
    material = MATERIAL * float(np.ptp(curves.mean(axis=0)))
    if not material:
        return Curve(linear=True)
    own_cuts = [_clear_cut(x, curve, material) for curve in curves]
    clear = [cut for cut in own_cuts if cut is not None]
    most_bend = len(clear) >= max(AGREEMENT * len(curves), 3)
    if not most_bend and not _mean_bends(x, curves, material):
        return Curve(linear=True)

    # Noise grows with depth, and would drown a knee among the first few calls.
    weights = 1 / (curves.var(axis=0) + (material / 2) ** 2)
    edges = _edges(x, curves.mean(axis=0), weights, material)
    knees = [
        depths[cut]
        for start, cut, end in zip(edges, edges[1:], edges[2:], strict=False)
        if _reproduces(x[start:end], curves[:, start:end], weights[start:end], depths[cut])
    ]
    if most_bend and not knees:
        bent = {index: cut for index, cut in enumerate(own_cuts) if cut is not None}
        below = {index: slice(0, cut) for index, cut in bent.items()}
        above = {index: slice(cut, len(x)) for index, cut in bent.items()}
        return Curve(linear=False, regimes=[_regime(x, curves, loop, spans) for spans in (below, above)])
    spans = [slice(start, end) for start, end in itertools.pairwise(edges)]
    regimes = [_regime(x, curves, loop, dict.fromkeys(range(len(curves)), span)) for span in spans]
    return Curve(linear=False, knees=knees, regimes=regimes)


def _line(x: Floats, y: Floats, weights: Floats | None = None) -> tuple[float, Floats]:
    """The slope, and the residuals."""
    w = np.ones(len(x)) if weights is None else weights
    dx, dy = x - w @ x / w.sum(), y - w @ y / w.sum()
    slope = float((w * dx) @ dy / ((w * dx) @ dx))
    return slope, dy - slope * dx


def _error(x: Floats, y: Floats, w: Floats, edges: Sequence[int]) -> float:
    """The weighted squared error of a line of its own between each two edges."""
    spans = (slice(start, end) for start, end in itertools.pairwise(edges))
    return sum(float(w[span] @ _line(x[span], y[span], w[span])[1] ** 2) for span in spans)


def _best_edges(x: Floats, y: Floats, w: Floats, knees: int) -> list[int] | None:
    places = itertools.combinations(range(SHORTEST, len(x) - SHORTEST + 1), knees)
    choices = [[0, *cuts, len(x)] for cuts in places if all(np.diff(cuts) >= SHORTEST)]
    return min(choices, key=lambda edges: _error(x, y, w, edges), default=None)


def _best_cut(x: Floats, y: Floats, w: Floats) -> int:
    return min(range(SHORTEST, len(x) - SHORTEST + 1), key=lambda cut: _error(x, y, w, [0, cut, len(x)]))


def _clear_cut(x: Floats, y: Floats, material: float) -> int | None:
    """Where one round bends, if that stands far out of its noise."""
    w = np.ones(len(x))
    straight = _error(x, y, w, [0, len(x)])
    if straight <= len(x) * material**2:
        return None
    cut = _best_cut(x, y, w)
    return cut if _error(x, y, w, [0, cut, len(x)]) < CLEAR_KNEE_GAIN * straight else None


def _mean_bends(x: Floats, curves: Floats, material: float) -> bool:
    """Whether some depth lies off the line by enough to matter, and in too many rounds for chance."""
    residuals = np.array([_line(x, curve)[1] for curve in curves])
    off = np.abs(residuals.mean(axis=0))
    error = residuals.std(axis=0, ddof=1) / np.sqrt(len(curves))
    # Bonferroni's correction, as every depth gets a chance.
    threshold = float(stdtrit(len(curves) - 1, 1 - 0.025 / len(x)))
    return bool(np.any((off > material) & (off > threshold * error)))


def _edges(x: Floats, mean: Floats, w: Floats, material: float) -> list[int]:
    """Where to cut a curve that is known to bend: once, and again while that gains enough."""
    edges = [0, _best_cut(x, mean, w), len(x)]
    for knees in range(2, MOST_KNEES + 1):
        error, finer = _error(x, mean, w, edges), _best_edges(x, mean, w, knees)
        if finer and error > w.sum() * (material / 2) ** 2 and _error(x, mean, w, finer) < KNEE_GAIN * error:
            edges = finer
    return edges


def _reproduces(x: Floats, curves: Floats, w: Floats, depth: int) -> bool:
    near = [abs(x[_best_cut(x, curve, w)] - depth) <= TOLERANCE for curve in curves]
    return statistics.fmean(near) >= AGREEMENT


def _regime(x: Floats, curves: Floats, loop: Loop, spans: Mapping[int, slice]) -> Regime:
    """The regime that takes a span of each of some rounds, which are given by their index."""
    slopes = [_line(x[span], curves[index][span])[0] for index, span in spans.items()]
    return Regime(
        min(int(x[span][0]) for span in spans.values()),
        max(int(x[span][-1]) for span in spans.values()),
        Timings(slopes, [[loop[index] for index in spans]] if loop else []).estimate(),
    )
