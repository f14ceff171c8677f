"""What is done with a trace while its objects are still at hand: it is described, and held to `--expect`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tcprof_analyze.present import story as story_text
from tcprof_analyze.traces import calls, misses, story
from tcprof_analyze.traces.calls import MadeCall
from tcprof_analyze.traces.memory import whole
from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.debug_data import declarations
from tcprof_bpf.workload import Workload
from tcprof_core.documents.object_facts import Layout, NearMiss
from tcprof_core.documents.trace import CodePlace, Trace
from tcprof_core.errors import BadInput
from tcprof_core.saved import Address


class Unexpected(BadInput):
    """No packet returned what `--expect` names. Its `evidence` is the trace."""


def describe(trace: Trace, workload: Workload) -> None:
    """Add all that a story or a gate will need of the objects and of their maps' contents."""
    trace.scenario = workload.scenario
    trace.declared = facts = declarations.facts(workload)
    made = [call for run in trace.runs for call in calls.made_in(trace, run)]
    facts.events = list(_event_layouts(workload, made))
    facts.near_misses = list(_near_misses(workload, made))
    trace.notes += misses.in_empty_maps(trace, made)


def _event_layouts(workload: Workload, made: Sequence[MadeCall]) -> Iterator[tuple[Address, Layout]]:
    events: dict[CodePlace, MadeCall] = {
        call.context.place: call for call in made if call.event and call.context.place
    }
    for place, call in events.items():
        if layout := declarations.event_layout(
            workload, call.context.program, place.frames, len(call.event or ())
        ):
            yield place.address, layout


def _near_misses(workload: Workload, made: Sequence[MadeCall]) -> Iterator[NearMiss]:
    missed: dict[str, dict[bytes, MadeCall]] = defaultdict(dict)
    for call in made:
        if call.call.missed and (key := whole(call.key or ())):
            missed[call.map][key] = call
    for name, by_key in missed.items():
        if (layout := next(iter(by_key.values())).layout) and (entries := workload.state.entries.get(name)):
            yield from misses.in_other_order(name, layout, by_key, (key for key, _ in entries))


def require_expected(trace: Trace, workload: Workload) -> None:
    """Raise Unexpected, with the end of the packet's story, if no packet returned what the user expects."""
    if trace.expected is None or not trace.packets or trace.expected in trace.packets.returned:
        return
    told = story.tell(trace, trace.runs[0])
    error = Unexpected(
        obstacles.unexpected(workload, set(trace.packets.returned.tolist())).message,
        f"These are the last calls of packet {told.packet}. `tcprof trace FILE --calls` shows all of them.",
        detail=story_text.ending(told),
    )
    error.evidence = trace
    raise error
