"""Whether two traces do the same: packet by packet, what is returned and sent on, and what the maps hold."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tcprof_core import packet_path
from tcprof_core.documents.packet_counts import CountedPackets
from tcprof_core.documents.trace import Trace, TracedRun

_NAMED = 4
#: A stepped packet stands in for another whose count is within this share of its own.
_ALIKE = 0.1
_CLOCKS = ("bpf_ktime_get", "bpf_jiffies64")


def same_packets(a: Trace, b: Trace) -> tuple[CountedPackets, CountedPackets] | None:
    """Give the packets that both sides ran, in pairs. Repeats that were all alike are a single packet."""
    x, y = a.packets, b.packets
    if not (x and y) or (x.traffic_sha256, x.is_capture) != (y.traffic_sha256, y.is_capture):
        return None
    if np.array_equal(x.numbers, y.numbers) or (not x.is_capture and 1 in (x.count, y.count)):
        return x, y
    # A kernel may refuse some of a capture's packets. Events have only their order to be paired by.
    is_paired = not b.trigger and np.isin(x.numbers, y.numbers).any()
    return (x.among(y.numbers), y.among(x.numbers)) if is_paired else None


def counterparts(run: TracedRun, own: Trace, other: Trace) -> list[TracedRun] | None:
    """Find the stepped runs of `other` that show what it does with a run's packet, the nearest first.

    Return None if the two traces cannot be paired.
    """
    if not (pair := same_packets(own, other)):
        return None
    ours, theirs = pair
    if ours.is_capture and (same := [stepped for stepped in other.runs if stepped.number == run.number]):
        return same
    counts = theirs.instructions[theirs.numbers == run.number].tolist()
    if not ours.is_capture:
        # Periodic work may fall on other repeats, so the repeat whose count has the same rank will do too.
        rank = np.mean(ours.instructions < run.instructions) + np.mean(ours.instructions <= run.instructions)
        counts.insert(0, int(np.quantile(theirs.instructions, rank / 2, method="nearest")))
    return [stepped for count in counts for stepped in _of_about(count, other.runs)]


def _of_about(count: int, runs: Sequence[TracedRun]) -> list[TracedRun]:
    """Pick the runs of that many instructions, or else those near it."""
    near = [run for run in runs if abs(run.instructions - count) <= _ALIKE * count]
    exact = [run for run in near if run.instructions == count]
    return exact or sorted(near, key=lambda run: abs(run.instructions - count))


def other_packets(a: Trace, b: Trace) -> str:
    """Say how the figures of two traces are not of the same packets, if they are not."""
    x, y = a.packets, b.packets
    if x and y and x.traffic_sha256 == y.traffic_sha256:
        if not (x.is_capture or y.is_capture) or np.array_equal(x.numbers, y.numbers):
            return ""
        unit = packet_path.unit(b.program_type)
        ran = f"{x.count:,} ran in {a.name}, and {y.count:,} in {b.name}"
        return f"the figures are not of the same {unit}s: {ran}"
    if (x and y) or {run.packet for run in a.runs}.isdisjoint(run.packet for run in b.runs):
        return f"{a.name} and {b.name} are traces of different packets"
    return ""


def other_paths(a: Trace, b: Trace) -> bool:
    """Tell whether the most common packet, or one that both have stepped, goes through other programs."""
    shared = ((x, y) for x in a.runs for y in b.runs if (x.number, x.packet) == (y.number, y.packet))
    return all(run.path != a.runs[0].path for run in b.runs) or any(x.path != y.path for x, y in shared)


def other_results(a: Trace, b: Trace) -> str:
    """Say which packets return another value in `b` than in `a`, if any do."""
    pair = same_packets(a, b)
    if not pair or pair[0].count == pair[1].count == 1:
        results = [_results(a), _results(b)]
        if _shares(results[0]) == _shares(results[1]):
            return ""
        return f"the programs return {_listed(results[0])} in {a.name}, and {_listed(results[1])} in {b.name}"
    longer = max(pair, key=lambda packets: packets.count)
    before, after = np.broadcast_arrays(pair[0].returned, pair[1].returned)
    differing = np.flatnonzero(before != after)
    if not differing.size:
        return ""
    first = differing[0]
    old, new = (packet_path.action(int(side[first]), b.program_type) for side in (before, after))
    return (
        f"{differing.size:,} of {longer.count:,} {'packets' if longer.is_capture else 'repeats'} return "
        f"another value: the first, number {longer.numbers[first]}, returns {old} in {a.name} "
        f"and {new} in {b.name}"
    )


def _results(trace: Trace) -> Counter[str]:
    values = Counter(trace.packets.returned.tolist() if trace.packets else ())
    for run in () if trace.packets else trace.runs:
        values[run.returned] += run.weight
    return Counter({packet_path.action(value, trace.program_type): n for value, n in values.items()})


def _shares(results: Counter[str]) -> dict[str, float]:
    return {value: count / results.total() for value, count in results.items()}


def _listed(results: Counter[str]) -> str:
    if len(results) == 1:
        return next(iter(results))
    return ", ".join(f"{value} for {count:,} packets" for value, count in sorted(results.most_common(_NAMED)))


def other_effects(a: Trace, b: Trace, *, only_certain: bool = False) -> Iterator[str]:
    """Say how the same packets leave with other bytes, or leave other contents in the maps.

    The time differs between any two traces. So where programs read it, a map is only certain to differ if
    it has another number of entries.
    """
    if not (pair := same_packets(a, b)):
        return
    reads_time = any(place.helper.startswith(_CLOCKS) for place in b.places)
    caveat = " A time that the programs store differs with the instructions before it." if reads_time else ""
    x, y = pair
    # Of repeats that were kept as one packet, only the first one's bytes are known.
    common = min(x.count, y.count)
    if (differing := np.flatnonzero(x.digests[:common] != y.digests[:common])).size:
        numbers = set(x.numbers[differing].tolist())
        which = "the packet leaves"
        if x.is_capture:
            which = f"{differing.size:,} of {common:,} packets, from number {min(numbers)} on, leave"
        where = _first_byte(a, b, numbers if x.is_capture else None)
        yield f"{which} changed: with other bytes in {b.name} than in {a.name}{where}.{caveat}"
    maps = [] if other_packets(a, b) else _other_maps(a, b)
    if only_certain and reads_time:
        before, after = ({name: held.entries for name, held in side.map_digests.items()} for side in (a, b))
        maps = [name for name in maps if before.get(name) != after.get(name)]
    if maps:
        listed = ", ".join(maps[:_NAMED]) + (f" and {len(maps) - _NAMED} more" if len(maps) > _NAMED else "")
        yield f"these maps end with other contents in {b.name} than in {a.name}: {listed}.{caveat}"


def _first_byte(a: Trace, b: Trace, numbers: set[int] | None) -> str:
    """Point to the first byte that differs, in one of these packets that both sides have stepped."""
    for one, other in ((x, y) for x in a.runs for y in b.runs if x.packet == y.packet):
        before, after = one.packet_out or b"", other.packet_out or b""
        if before == after or (numbers and not (one.number == other.number and one.number in numbers)):
            continue
        packet = f"in packet {one.number}, " if numbers else ""
        if len(before) != len(after):
            return f" ({packet}its length is {len(after)}, not {len(before)})"
        at = next(n for n, (old, new) in enumerate(zip(before, after, strict=True)) if old != new)
        return f" ({packet}byte {at} is {after[at]:#04x}, not {before[at]:#04x})"
    return ""


def _other_maps(a: Trace, b: Trace) -> list[str]:
    """Name the maps that were read and that differ. One that a side lacks counts as empty there."""
    differing = []
    for name in sorted(a.map_digests.keys() | b.map_digests.keys()):
        digests = [side.map_digests[name] for side in (a, b) if name in side.map_digests]
        if any(digest.entries is None for digest in digests) or not any(digest.entries for digest in digests):
            continue
        if len(digests) == 1 or digests[0].digest != digests[1].digest:
            differing.append(name)
    return differing


def unread_maps(a: Trace, b: Trace) -> list[str]:
    """Name the maps whose contents were not compared, for their size."""
    return sorted(
        {name for side in (a, b) for name, held in side.map_digests.items() if held.entries is None}
    )
