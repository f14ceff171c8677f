"""What changed between traces."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from tcprof_analyze.traces import behaviour, counts, guests
from tcprof_analyze.traces.counts import Counted, TraceCounts
from tcprof_core import packet_path
from tcprof_core.documents.trace import Trace


class CountChange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    a: float
    b: float
    change: float
    #: Of a source line, which has the name that it has in b if it ran there.
    function: str = ""
    text: str = ""


class TraceChanges(msgspec.Struct, frozen=True, kw_only=True):
    """B minus a, in instructions per packet. Each list holds only what changed, the largest first."""

    a_kernel: str
    b_kernel: str
    a: float
    b: float
    change: float
    functions: list[CountChange]
    programs: list[CountChange]
    lines: list[CountChange]
    helpers: list[CountChange]
    maps: list[CountChange]
    #: What one run is: "packet" or "event".
    unit: str = "packet"


def named_apart(traces: Sequence[Trace], others: Sequence[str] = ()) -> list[Trace]:
    """Name traces by the first of these that tells them apart: kernels, `others`, objects, numbers."""
    choices = (
        [trace.name for trace in traces],
        others,
        [f"{', '.join(trace.objects)} on {trace.name}" for trace in traces],
        [f"{trace.name} ({number})" for number, trace in enumerate(traces, 1)],
    )
    names = next(choice for choice in choices if len(set(choice)) == len(traces))
    return [msgspec.structs.replace(trace, name=name) for trace, name in zip(traces, names, strict=False)]


def between(a: TraceCounts, b: TraceCounts) -> TraceChanges:
    return TraceChanges(
        a_kernel=a.kernel,
        b_kernel=b.kernel,
        a=a.instructions,
        b=b.instructions,
        change=b.instructions - a.instructions,
        functions=_changed(a.functions, b.functions),
        programs=_changed(a.programs, b.programs),
        lines=_changed(a.lines, b.lines) if a.lines and b.lines else [],
        helpers=_changed(a.helpers, b.helpers),
        maps=_changed(a.maps, b.maps),
        unit=packet_path.unit(b.program_type),
    )


def aligned(sides: Sequence[Sequence[Counted]]) -> list[tuple[Counted, list[float]]]:
    """Each row, as the last side that has it names it, with its instructions on every side.

    An edit moves the lines below it, so a line is known by its function and its text. Several that are
    alike in both pair up by their numbers, or if they have moved, in order.
    """
    alike: dict[tuple[str, str], list[list[Counted]]] = defaultdict(lambda: [[] for _ in sides])
    for side, counted in enumerate(sides):
        for row in sorted(counted, key=lambda row: (len(row.name), row.name)):
            is_line = row.function and ":" in row.name
            alike[row.function, row.text if is_line else row.name][side].append(row)
    rows: dict[object, tuple[Counted, list[float]]] = {}
    for kind, groups in alike.items():
        moved = len({row.name for group in groups for row in group}) > max(map(len, groups))
        for side, group in enumerate(groups):
            for order, row in enumerate(group):
                key = kind, order if moved else row.name
                values: list[float] = rows[key][1] if key in rows else [0 for _ in sides]
                values[side] = row.instructions
                rows[key] = row, values
    return list(rows.values())


def _changed(a: Sequence[Counted], b: Sequence[Counted]) -> list[CountChange]:
    changed = [
        CountChange(name=row.name, a=x, b=y, change=y - x, function=row.function, text=row.text)
        for row, (x, y) in aligned([a, b])
        if x != y
    ]
    return sorted(changed, key=lambda row: (-abs(row.change), row.name))


def conditions(a: Trace, b: Trace) -> Iterator[str]:
    """Say how two traces were made differently, in ways that change a count by themselves."""
    if a.kernel.guest_cpu != b.kernel.guest_cpu:
        yield (
            f"{a.name} was traced on the CPU model {a.kernel.guest_cpu} and {b.name} on "
            f"{b.kernel.guest_cpu}, by which a kernel chooses some of its code"
        )
    if a.first_packet != b.first_packet:
        first, steady = (a, b) if a.first_packet else (b, a)
        yield f"{first.name} is of a first packet, and {steady.name} of the steady state"


def do_other_work(a: Trace, b: Trace) -> bool:
    """Tell whether `b` may take less than `a` only because it leaves work undone, or is given other work."""
    return bool(
        behaviour.other_results(a, b)
        or behaviour.other_packets(a, b)
        or any(behaviour.other_effects(a, b, only_certain=True))
        or len(b.not_loaded) > len(a.not_loaded)
        or set(counts.failures(b)) - set(counts.failures(a))
    )


def notes(traces: Sequence[Trace]) -> list[str]:
    """Give what limits the figures of these traces, such as a helper that failed or a map that was empty."""
    return by_holder({trace.name: [*counts.failures(trace), *trace.notes] for trace in traces})


def by_holder(notes: Mapping[str, Sequence[str]], kind: str = "") -> list[str]:
    """Merge the notes of several sides. One that does not hold for all starts with the names that it does."""
    merged = []
    for note in dict.fromkeys(itertools.chain(*notes.values())):
        names = [name for name, own in notes.items() if note in own]
        merged.append(note if len(names) == len(notes) else f"{kind}{', '.join(names)}: {note}")
    return merged


def warnings(a: Trace, b: Trace) -> Iterator[str]:
    """Name all that keeps the difference from being that of one kernel, or one build, to another."""
    yield from (f"{condition}." for condition in (*conditions(a, b), *guests.differences(a, b)))
    if results := behaviour.other_results(a, b):
        yield f"{results}, so they did different work."
    elif behaviour.other_paths(a, b):
        yield f"the packets take different paths in {a.name} and {b.name}."
    if packets := behaviour.other_packets(a, b):
        yield f"{packets}."
    yield from behaviour.other_effects(a, b)
    if a.bytecode_sha256 != b.bytecode_sha256 and a.kernel.release != b.kernel.release:
        yield f"both the kernel and the bytecode differ between {a.name} and {b.name}."
