"""How estimates, and the conditions that they hold under, are written."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tcprof_core.estimates import Estimate

if TYPE_CHECKING:
    from tcprof_analyze.stats.modes import Mode

UNAVAILABLE = "unavailable"
INCOMPLETE = "this run is not complete, and has fewer rounds or kernels than were asked for."


def count(number: int | None) -> str:
    return UNAVAILABLE if number is None else str(number)


def _decimals(value: float, margin: float = 0) -> int:
    """Enough for three digits of the value, or two of a margin that is larger."""
    size = max(abs(value), margin * 10)
    return min(max(2 - math.floor(math.log10(size)), 0), 4) if size else 0


def mean_count(value: float | None) -> str:
    """A count that may be a counter's mean, such as "16" or "16.2"."""
    return UNAVAILABLE if value is None else f"{round(value, 1):g}"


def with_margin(estimate: Estimate | None, *, sign: bool = False) -> str:
    """Such as "7.21 ± 0.08"."""
    if estimate is None:
        return UNAVAILABLE
    decimals = _decimals(estimate.value, estimate.margin)
    if 0 < estimate.margin < 10**-decimals:
        decimals += 1
    # Rounded up, so that no interval looks narrower than it is.
    margin = math.ceil(round(estimate.margin * 10**decimals, 6)) / 10**decimals
    return f"{estimate.value:{'+' if sign else ''}z,.{decimals}f} ± {margin:,.{decimals}f}"


def percent_range(estimate: Estimate) -> str:
    """Such as "+12.0% (+9.1% to +14.9%)"."""
    return f"{estimate.value:+z.1%} ({estimate.low:+z.1%} to {estimate.high:+z.1%})"


def modes_of(name: str, modes: Sequence["Mode"]) -> str:
    parts = [f"{each.ns:z,.{_decimals(each.ns)}f} ns in {each.share:.0%}" for each in modes]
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
