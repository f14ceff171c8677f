"""What a call costs with the core to itself, and while something else runs on its SMT sibling."""

import msgspec

from tcprof_core import estimates
from tcprof_core.documents.measurement import Series
from tcprof_core.estimates import Estimate

#: A round had the core to itself if the reference loop took at most this multiple of its fewest cycles.
_ALONE = 1.1
#: It shared the core from this multiple on. A busy thread makes it about 1.5.
_SHARED = 1.3
_LEAST_ROUNDS = 4


class SharedCore(msgspec.Struct, frozen=True):
    """The time per call in each kind of round. Rounds of neither kind are left out."""

    alone_ns: Estimate
    shared_ns: Estimate
    alone_rounds: int
    shared_rounds: int


def split(series: Series) -> SharedCore | None:
    """None unless there were rounds of both kinds, and they differ. The reference loop alone sorts them."""
    rounds = [
        (each.control_ns * each.clock_ghz, slope)
        for each in series.rounds
        if each.control_ns and each.clock_ghz and (slope := each.slope()) is not None
    ]
    if series.emulated or len(rounds) < 2 * _LEAST_ROUNDS:
        return None
    # Not the very fewest, which one bad reading of the clock could set.
    fewest = sorted(cycles for cycles, _ in rounds)[1]
    alone = [slope for cycles, slope in rounds if cycles <= _ALONE * fewest]
    shared = [slope for cycles, slope in rounds if cycles >= _SHARED * fewest]
    if min(len(alone), len(shared)) < _LEAST_ROUNDS:
        return None
    alone_ns, shared_ns = estimates.drifting_mean(alone), estimates.drifting_mean(shared)
    found = SharedCore(alone_ns, shared_ns, len(alone), len(shared))
    return found if found.shared_ns.low > found.alone_ns.high else None
