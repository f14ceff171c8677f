"""How a chain's sampled time divides among its programs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tcprof_core.documents.profiles import BPF_PREFIX, Profile
from tcprof_core.errors import CannotMeasure
from tcprof_flame import costs
from tcprof_jit.record.audit import TimeShare


def by_program(profile: Profile, programs: Sequence[str]) -> list[TimeShare]:
    """Shares of the chain's own time. A thunk belongs to no program, and gets a row of its own."""
    rows: dict[str, list[costs.FrameCost]] = defaultdict(list, {name: [] for name in programs})
    for row in costs.program_table(profile):
        rows[re.sub(r"\.sub\d+$", "", row.frame.removeprefix(BPF_PREFIX))].append(row)
    total = sum(row.weight for parts in rows.values() for row in parts)
    if not total:
        raise CannotMeasure("no sample hit the chain's programs", "Sample for a longer --duration.")
    timed = bool(profile.runs) and all(row.ns is not None for parts in rows.values() for row in parts)
    shares = [
        TimeShare(
            name,
            samples=sum(row.samples for row in parts),
            share=sum(row.weight for row in parts) / total,
            ns_per_run=sum(row.ns or 0 for row in parts) if timed else None,
        )
        for name, parts in rows.items()
    ]
    return sorted(shares, key=lambda program: -program.share)
