"""What a call costs with the core to itself, and while something else runs on its SMT sibling."""

import msgspec

from tcprof_analyze.stats import siblings
from tcprof_core import estimates
from tcprof_core.documents.measurement import Series
from tcprof_core.estimates import Estimate


class SharedCore(msgspec.Struct, frozen=True):
    """The time per call in each kind of round. Rounds of neither kind are left out."""

    alone_ns: Estimate
    shared_ns: Estimate
    alone_rounds: int
    shared_rounds: int


def split(series: Series) -> SharedCore | None:
    """None unless there were rounds of both kinds, and they differ. The reference loop alone sorts them."""
    cycles = [(each.control_ns or 0) * (each.clock_ghz or 0) for each in series.rounds]
    kinds = None if series.emulated else siblings.sort(series.slopes(), cycles)
    if not kinds:
        return None
    alone, shared = kinds
    alone_ns, shared_ns = estimates.drifting_mean(alone), estimates.drifting_mean(shared)
    found = SharedCore(alone_ns, shared_ns, len(alone), len(shared))
    return found if found.shared_ns.low > found.alone_ns.high else None
