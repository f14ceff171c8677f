"""How estimates, and the conditions that they hold under, are written.

A verdict goes by whether an interval holds zero. So an estimate gets as many digits as it takes for the
printed interval to hold zero exactly when the estimate does.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tcprof_core.estimates import Estimate
from tcprof_core.packet_path import a_run

if TYPE_CHECKING:
    from tcprof_analyze.stats.modes import Mode

UNAVAILABLE = "unavailable"
INCOMPLETE = "this run is not complete, and has fewer rounds or kernels than were asked for."
_MOST_DECIMALS = 12
_WELL_OVER = 1.2


def count(number: int | None) -> str:
    return UNAVAILABLE if number is None else str(number)


def _decimals(value: float, margin: float = 0) -> int:
    """Enough for three digits of the value, or two of a margin that is larger."""
    size = max(abs(value), margin * 10)
    return min(max(2 - math.floor(math.log10(size)), 0), 4) if size else 0


def mean_count(value: float | None) -> str:
    """A count that may be a counter's mean, such as "16" or "16.2"."""
    return UNAVAILABLE if value is None else f"{round(value, 1):g}"


def _ends(estimate: Estimate, decimals: int, sign: str, unit: str = "") -> str:
    """Write a value and the ends of its interval, such as "18 (10 to 46)"."""
    nearest = 0 if estimate.includes_zero else min(abs(estimate.low), abs(estimate.high))
    while nearest and not round(nearest, decimals) and decimals < _MOST_DECIMALS:
        decimals += 1
    value, low, high = (
        f"{number:{sign}z,.{decimals}f}{unit}" for number in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({low} to {high})"


def _plus_minus(estimate: Estimate, decimals: int, sign: str, unit: str = "") -> str:
    """Write a value and its margin, or the ends of an interval that is too uneven for one."""
    # The wider half, rounded up, so that no interval looks narrower than it is.
    wider = max(estimate.high - estimate.value, estimate.value - estimate.low)
    for digits in range(decimals, decimals + 3):
        margin = math.ceil(round(wider * 10**digits, 6)) / 10**digits
        if (abs(round(estimate.value, digits)) <= margin) == estimate.includes_zero:
            return f"{estimate.value:{sign}z,.{digits}f}{unit} ± {margin:,.{digits}f}"
    return _ends(estimate, decimals, sign, unit)


def with_margin(estimate: Estimate | None, *, sign: bool = False) -> str:
    """Write an estimate as "7.21 ± 0.08"."""
    if estimate is None:
        return UNAVAILABLE
    decimals = _decimals(estimate.value, estimate.margin)
    if 0 < estimate.margin < 10**-decimals:
        decimals += 1
    return _plus_minus(estimate, decimals, "+" if sign else "")


def percent_margin(change: Estimate) -> str:
    """Write a relative change as "+12.0% ± 2.9"."""
    decimals = 1 if max(abs(change.value), change.margin * 10) < 1 else 0
    return _plus_minus(change.scaled(100), decimals, "+", "%")


def percent_range(change: Estimate) -> str:
    """Write a relative change as "+12.0% (+9.1% to +14.9%)"."""
    return _ends(change.scaled(100), 1, "+", "%")


def share_range(share: Estimate | None) -> str:
    """Write a part of a whole as "98% (95% to 101%)"."""
    return _ends(share.scaled(100), 0, "", "%") if share else UNAVAILABLE


def is_whole_gap(share: Estimate) -> bool:
    """Tell whether an edit recovers so much more than the gap that a percentage would only puzzle."""
    return share.value > _WELL_OVER


def part_of_gap(share: Estimate | None) -> str:
    """Write what an edit recovers, as "98% (95% to 101%) of the gap"."""
    if share is None:
        return "an uncertain part of the gap"
    if is_whole_gap(share):
        return "more than the whole gap" if share.low > 1 else f"at least {max(share.low, 0):.0%} of the gap"
    return f"{share_range(share)} of the gap"


def time_change(a: str, b: str, ns: Estimate, relative: Estimate | None, per: str) -> str:
    """Say how b's time differs from a's, given b minus a. The caller ends the sentence."""
    if ns.includes_zero:
        return f"{a} and {b} do not differ measurably ({with_margin(ns, sign=True)} ns {a_run(per)})"
    size, way = (ns, "slower") if ns.value > 0 else (ns.scaled(-1), "faster")
    share = f", or {percent_range(relative)}" if relative else ""
    return f"{b} is {with_margin(size)} ns {a_run(per)} {way} than {a}{share}"


def modes_of(name: str, modes: Sequence["Mode"]) -> str:
    parts = [f"{mode.ns:z,.{_decimals(mode.ns)}f} ns in {mode.share:.0%}" for mode in modes]
    return (
        f"{name} has {len(modes)} modes: {', '.join(parts)} of the rounds. Its figure is the mean over all."
    )


def store_bypass(ssbd: bool | None) -> str:
    state = {True: "disabled (SSBD)", False: "allowed", None: "in an unknown state"}[ssbd]
    return f"speculative store bypass {state}"


def p_value(value: float | None) -> str:
    if value is None:
        return "too few rounds"
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
