"""Work out what each frame costs. Amounts are per run if the profile counts runs, and else totals."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from tcprof_core.documents.profiles import BPF_PREFIX, PARTS, Profile
from tcprof_flame import events, stacks, units

#: Below this many samples of either event, their ratio is wrong by a quarter or more.
FEWEST_FOR_IPC = 30

Frames = Sequence[str]


class FrameCost(msgspec.Struct, kw_only=True):
    """What one frame costs. A figure that is not available is None."""

    #: The frame's name. A part of a program is written as "bpf:link7;prologue".
    frame: str
    #: The samples of the profile's first event.
    samples: int
    weight: float
    share: float
    ns: float | None
    cycles: float | None
    #: Instructions are sampled if the profile has that event, and else counted exactly.
    instructions: float | None
    ipc: float | None


class CallCost(msgspec.Struct, kw_only=True):
    """All that the chain's programs and thunks cost in a run, whole or divided by its calls."""

    ns: float | None
    cycles: float | None
    instructions: float | None
    ipc: float | None
    #: True if `cycles` is time multiplied by the measured clock, because there are no counters.
    estimated: bool


class FrameChange(msgspec.Struct, kw_only=True):
    frame: str
    a: float
    b: float
    change: float


def _counted(profile: Profile) -> list[str]:
    """List the events whose weights are true counts, and that ran on the same cores as the first event."""
    cores = events.pmu(profile.events[0])
    return [
        event for event in profile.events if events.pmu(event) == cores and units.has_periods(profile, event)
    ]


def counter_events(profile: Profile) -> tuple[str, str] | None:
    """Return the names of the cycles and instructions events, if their ratio is an IPC.

    It is not where periods are missing, or where one counts the kernel and the other does not.
    Beside exact instructions, a clock will do for the cycles.
    """
    counted = _counted(profile)
    cycles, instructions = events.find(counted, "cycles"), events.find(counted, "instructions")
    if profile.exact_instructions and profile.clock_ghz:
        cycles = cycles or events.find(counted, *events.CLOCKS)
    if cycles and instructions and events.modes(cycles) == events.modes(instructions):
        return cycles, instructions
    return None


def estimates_ipc(profile: Profile) -> bool:
    """Tell whether the cycles in the profile's IPC are time multiplied by the core clock."""
    return (counter_events(profile) or ("", ""))[0] in events.CLOCKS


def ipc(
    profile: Profile, pair: Sequence[str], weights: Sequence[float], samples: Sequence[int]
) -> float | None:
    """Compute a frame's IPC from its weights and samples of the pair that `counter_events` returns."""
    cycles = weights[0] * ((profile.clock_ghz or 0) if pair[0] in events.CLOCKS else 1)
    fewest = samples[0] if profile.exact_instructions else min(samples)
    return weights[1] / cycles if cycles and fewest >= FEWEST_FOR_IPC else None


def _leaf(frames: Frames) -> str:
    return ";".join(frames[-2:]) if frames[-1] in PARTS else frames[-1]


def _table(profile: Profile, row_of: Callable[[Frames], str | None]) -> list[FrameCost]:
    weights: dict[str, dict[str, float]] = {}
    samples: Counter[tuple[str, str]] = Counter()
    for stack in profile.stacks:
        if (row := row_of(stack.frames)) is not None:
            by_event = weights.get(row) or weights.setdefault(row, {})
            by_event[stack.event] = by_event.get(stack.event, 0) + stack.weight
            if stack.samples:
                samples[row, stack.event] += stack.samples
    executed: Counter[str] = Counter()
    for location in profile.code:
        if location.executed and (row := row_of([location.frame, location.part])) is not None:
            executed[row] += location.executed
            weights.setdefault(row, {})

    first, runs = profile.events[0], profile.runs or 1
    total = stacks.total(profile, first) or 1
    counted = _counted(profile)
    clock = events.find(counted, *events.CLOCKS)
    cycles, instructions = events.find(counted, "cycles"), events.find(counted, "instructions")
    pair = counter_events(profile)

    def cost(row: str) -> FrameCost:
        def per_run(event: str | None) -> float | None:
            return None if event is None else weights[row].get(event, 0) / runs

        share = weights[row].get(first, 0) / total
        ns = per_run(clock)
        if ns is None and first == cycles and profile.cpu_ns:
            ns = share * profile.cpu_ns / runs
        elif ns is None and cycles and profile.clock_ghz:
            ns = weights[row].get(cycles, 0) / runs / profile.clock_ghz
        ratio = None
        if pair:
            amounts = [weights[row].get(event, 0) for event in pair]
            ratio = ipc(profile, pair, amounts, [samples[row, event] for event in pair])
        return FrameCost(
            frame=row,
            samples=samples[row, first],
            weight=weights[row].get(first, 0) / runs,
            share=share,
            ns=ns,
            cycles=per_run(cycles),
            instructions=per_run(instructions) if instructions else executed.get(row),
            ipc=ratio,
        )

    return sorted(map(cost, weights), key=lambda row: (-row.weight, row.frame))


def frame_table(profile: Profile, *, merge_links: bool = False) -> list[FrameCost]:
    """List each frame's own cost, without what it calls. The costliest comes first."""
    return _table(stacks.innermost(stacks.with_links_merged(profile) if merge_links else profile), _leaf)


def program_table(profile: Profile) -> list[FrameCost]:
    """List each BPF function's cost with the helpers that it calls, and each thunk's cost."""
    thunks = stacks.thunk_frames(profile)
    return _table(
        profile,
        lambda frames: next((f for f in reversed(frames) if f.startswith(BPF_PREFIX) or f in thunks), None),
    )


def per_call(profile: Profile) -> CallCost | None:
    """Work out the cost of one call. Return None unless the profile knows its runs and their depth."""
    return _chain_cost(profile, profile.depth)


def per_packet(profile: Profile) -> CallCost | None:
    """Work out what the programs of a user's object, with their helpers, cost in one run."""
    return _chain_cost(profile, 1) if profile.shape == "object" else None


def _chain_cost(profile: Profile, parts: int | None) -> CallCost | None:
    if not (parts and profile.runs):
        return None
    thunks = stacks.thunk_frames(profile)
    rows = _table(
        profile, lambda frames: "" if any(f.startswith(BPF_PREFIX) or f in thunks for f in frames) else None
    )
    if not (rows and rows[0].weight):
        return None
    ns, cycles, instructions = (
        None if value is None else value / parts
        for value in (rows[0].ns, rows[0].cycles, rows[0].instructions)
    )
    estimated = False
    if cycles is None and ns and profile.clock_ghz and not profile.emulated:
        cycles, estimated = ns * profile.clock_ghz, True
    ratio = instructions / cycles if instructions and cycles else None
    return CallCost(ns=ns, cycles=cycles, instructions=instructions, ipc=ratio, estimated=estimated)


def difference_table(a: Profile, b: Profile, *, merge_links: bool = False) -> list[FrameChange]:
    """Compare each frame's own cost in two profiles, in `units.common_unit`, largest change first."""
    units.common_unit(a, b)
    before, after = (
        {row.frame: row.weight for row in frame_table(side, merge_links=merge_links) if row.weight}
        for side in (a, b)
    )
    pairs = {frame: (before.get(frame, 0), after.get(frame, 0)) for frame in before | after}
    changes = [FrameChange(frame=frame, a=x, b=y, change=y - x) for frame, (x, y) in pairs.items()]
    return sorted(changes, key=lambda row: (-abs(row.change), row.frame))
