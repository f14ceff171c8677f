"""A trace as a profile, from which its flame graphs are drawn."""

from collections import Counter

from tcprof_analyze.traces import stacks
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.profiles import MAX_FRAMES, Profile, Stack
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import NOT_STEPPED, Trace

EVENT = "instructions"


def profile(trace: Trace) -> Profile:
    """Turn a trace into a profile of exact counts, in which each run counts as often as its weight says."""
    totals: Counter[tuple[str, ...]] = Counter()
    for run in trace.runs:
        for frames, steps in Counter(stacks.of_steps(trace, run)).items():
            totals[frames[:MAX_FRAMES]] += steps * run.weight
    if trace.unstepped_total:
        totals[NOT_STEPPED,] = trace.unstepped_total
    only = trace.runs[0] if len(trace.runs) == 1 else None
    return Profile(
        kernel=trace.name,
        release=trace.kernel.release,
        shape=OBJECT,
        method="trace",
        mitigations=Mitigations.of(trace.kernel),
        events=[EVENT],
        stacks=[Stack(frames=list(frames), event=EVENT, samples=0, weight=n) for frames, n in totals.items()],
        runs=trace.packet_count,
        path=only.path if only else [],
        returned=only.returned if only else None,
        program_type=trace.program_type,
    )
