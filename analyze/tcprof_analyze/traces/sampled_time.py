"""From the samples of a trace's replay to its time, on the frames of its graph of instructions."""

import io
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from tcprof_analyze.calls import samples
from tcprof_analyze.calls.skid import Predecessors
from tcprof_analyze.traces import helper_calls, stacks
from tcprof_core.documents.experiment import FunctionWork, TracedPacket
from tcprof_core.documents.profiles import MAX_FRAMES, Attribution, Profile, Stack
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_flame import events, perf_script, sources

_INSTRUCTIONS = "instructions"
K = TypeVar("K", bound=Hashable)


class PathSamples(Protocol):
    """What perf printed of the replay of one path, and how many runs it sampled."""

    @property
    def text(self) -> bytes: ...
    @property
    def runs(self) -> int: ...
    @property
    def addresses(self) -> Sequence[int]: ...
    @property
    def steps(self) -> Sequence[int | None]: ...


class _Charge(NamedTuple):
    event: str
    #: A step that has the key which the samples are charged to.
    step: int
    samples: int
    weight: float


def _read(path: PathSamples) -> perf_script.Samples[int]:
    with sources.text_blocks(io.BytesIO(path.text), "perf's output") as blocks:
        return perf_script.read(blocks, lambda frame: frame.address)


def _charged(
    path: PathSamples, read: perf_script.Samples[int], keys: Sequence[K], *, raw: bool
) -> Iterator[_Charge]:
    """Charge samples to a path's steps, each of which has a key. The harness's samples are left out."""
    first = {key: step for step, key in reversed(list(enumerate(keys)))}
    # Before each address stands the step that its samples go to, as a negative number. -1 is the harness.
    owners = [-1 if step is None else -2 - first[keys[step]] for step in path.steps]
    for event, tallies in read.tallies.items():
        late = not (raw or events.is_precise(event))
        pairs = zip([-1, *owners] if late else owners, path.addresses, strict=False)
        before = Predecessors([address for pair in pairs for address in pair])
        for (_, addresses), (weight, count) in tallies.items():
            for owner, share in before.charge(addresses[0], count).items() if addresses else ():
                if owner < -1:
                    yield _Charge(events.base_name(event), -2 - owner, share, weight * share / count)


def fill(profile: Profile, trace: Trace, paths: Sequence[PathSamples]) -> Profile:
    """Give a blank profile its stacks. Its instructions are the trace's own, which are exact."""
    precise = events.is_precise(profile.events[0])
    sampled = [name for name in dict.fromkeys(map(events.base_name, profile.events)) if name != _INSTRUCTIONS]
    if not sampled:
        raise BadInput(
            "a trace holds its instructions exactly, so they need no samples", "Leave out --replay."
        )
    profile.events, profile.runs = [*sampled, _INSTRUCTIONS], sum(path.runs for path in paths)
    tables: dict[bool, dict[tuple[str, ...], Stack]] = {False: {}, True: {}}
    for run, share, path in zip(trace.runs, trace.shares, paths, strict=True):
        frames, read = stacks.of_steps(trace, run), _read(path)
        profile.lost += read.lost
        # As if each path had been run for its share of all the runs.
        runs = share * profile.runs
        for raw, table in tables.items():
            charges = (charge for charge in _charged(path, read, frames, raw=raw) if charge.event in sampled)
            exact = (_Charge(_INSTRUCTIONS, step, 0, path.runs) for step in range(len(frames)))
            for event, step, count, weight in (*charges, *exact):
                blank = Stack(frames=list(frames[step][:MAX_FRAMES]), event=event, samples=0, weight=0)
                stack = table.setdefault((event, *frames[step]), blank)
                stack.samples += count
                stack.weight += weight * runs / path.runs
    profile.exact_instructions = True
    profile.stacks = list(tables[False].values())
    profile.raw_stacks = [] if precise else list(tables[True].values())
    profile.attribution = Attribution.PRECISE if precise else Attribution.PREVIOUS
    return samples.checked(profile)


def divide(packet: TracedPacket, trace: Trace, path: PathSamples | None) -> None:
    """Give the trace's most common path its functions and parts, with their samples if there are any."""
    contexts = list(stacks.contexts(trace, trace.runs[0]))
    calls = helper_calls.of_steps(trace, trace.runs[0], contexts)
    parts = [_part(call, context) for call, context in zip(calls, contexts, strict=True)]
    read = _read(path) if path else None

    def work(names: Sequence[str]) -> list[FunctionWork]:
        sampled: Counter[str] = Counter()
        for charge in _charged(path, read, names, raw=False) if path and read else ():
            sampled[names[charge.step]] += charge.samples if charge.event != _INSTRUCTIONS else 0
        return [FunctionWork(name, count, sampled[name]) for name, count in Counter(names).items()]

    packet.functions, packet.parts = work([context.function for context in contexts]), work(parts)


def _part(call: helper_calls.HelperCall | None, context: stacks.StepContext) -> str:
    if call is None:
        return f"program {context.program}"
    return f"map {call.map}" if call.map else f"helper {call.helper}"
