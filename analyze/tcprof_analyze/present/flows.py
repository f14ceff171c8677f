"""The result of `run --flows`: what a packet costs at each number of flows and of CPUs."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.flows import Feeding
from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.blocks import Block, Table, Text, Tone
from tcprof_analyze.present.numbers import UNAVAILABLE, percent_margin, with_margin
from tcprof_core import packet_path
from tcprof_core.documents.facts import cpu_name

Row = tuple[Result, Feeding]


def rows_by_kernel(results: Sequence[Result]) -> list[list[Row]]:
    """Pick the results that were fed flows, and group them by kernel."""
    groups: dict[str, list[Row]] = {}
    for result in results:
        if result.feeding:
            groups.setdefault(result.kernel, []).append((result, result.feeding))
    return list(groups.values())


def blocks(results: Sequence[Result]) -> Iterator[Block]:
    for rows in rows_by_kernel(results):
        yield _times(rows)
        yield from _counters(rows)
        yield Text(_traffic(rows))
        yield from map(Text, _returns(rows))
        feeders = [feeding.feeder_ns.value for _, feeding in rows]
        cost = " to ".join(dict.fromkeys(f"{ns:,.0f}" for ns in (min(feeders), max(feeders))))
        worst = max((feeding.empty_ns for _, feeding in rows), key=lambda ns: abs(ns.value))
        yield Text(
            f"Feeding a packet takes {cost} ns, which are taken out. An empty program, measured in the same "
            f"way, is furthest from zero at {with_margin(worst)} ns.",
            Tone.NOTE,
        )


def _cpus(result: Result, feeding: Feeding) -> str:
    return f"{result.cpus}{' shared' if feeding.shared else ''}"


def _times(rows: Sequence[Row]) -> Table:
    first = rows[0][0]
    # A rate invites planning with it, and an emulated one is of no machine.
    columns = {"emulated ns" if first.emulated else "ns": [with_margin(result.ns) for result, _ in rows]}
    if not first.emulated:
        columns["Mpps\nper core"] = [_rate(feeding, 1) for _, feeding in rows]
    if not first.emulated and any(len(feeding.cpu_ids) > 1 for _, feeding in rows):
        columns["Mpps\nin all"] = [_rate(feeding, len(feeding.cpu_ids)) for _, feeding in rows]
    if any(feeding.contention for _, feeding in rows):
        columns["against\none CPU"] = [_contention(feeding) for _, feeding in rows]
    cells = [
        [f"{result.flows:,}", _cpus(result, feeding), *(column[index] for column in columns.values())]
        for index, (result, feeding) in enumerate(rows)
    ]
    where = f"{first.host} ({cpu_name(first, short=True)}, {first.release})" if first.host else first.kernel
    return Table([], ["flows", "CPUs", *columns], cells, f"{where}, per packet")


def _rate(feeding: Feeding, cpus: int) -> str:
    return f"{feeding.mpps_per_core.value * cpus:,.2f}" if feeding.mpps_per_core else UNAVAILABLE


def _contention(feeding: Feeding) -> str:
    if (gap := feeding.contention) is None:
        return ""
    return percent_margin(gap.relative) if gap.relative else f"{with_margin(gap.ns, sign=True)} ns"


def _counters(rows: Sequence[Row]) -> Iterator[Table]:
    if names := list(dict.fromkeys(name for result, _ in rows for name in result.counters_per_run)):
        cells = [
            [
                f"{result.flows:,}",
                _cpus(result, feeding),
                *(with_margin(result.counters_per_run.get(n)) for n in names),
            ]
            for result, feeding in rows
        ]
        yield Table([], ["flows", "CPUs", *names], cells, "Counted, per packet")


def _traffic(rows: Sequence[Row]) -> str:
    feeding = rows[0][1]
    if feeding.capture:
        words = f"The {feeding.packets:,} packets of {feeding.capture} were fed in order, over and over."
    else:
        popularity = f"by Zipf's law, with exponent {feeding.zipf:g}" if feeding.zipf else "uniformly"
        words = f"Flows come from {feeding.sources or 'any unicast address'}, and are drawn {popularity}."
    if feeding.new_share:
        words += f" {feeding.new_share * 100:g}% of the packets each start a new flow."
    if any(len(other.cpu_ids) > 1 and not other.shared for _, other in rows):
        words += " Each flow keeps to one CPU, unless its row says shared."
    return words


def _returns(rows: Sequence[Row]) -> Iterator[str]:
    mixed = [feeding for _, feeding in rows if len(feeding.returned) > 1]
    alike = {name for _, feeding in rows if len(feeding.returned) == 1 for name in feeding.returned}
    for feeding in mixed if len(alike) < 2 else [feeding for _, feeding in rows]:
        yield f"With {feeding.label}, the packets returned {packet_path.mix(feeding.returned)}."
    if len(alike) == 1:
        yield f"Every {'other ' if mixed else ''}packet returned {alike.pop()}."


def finding(rows: Sequence[Row]) -> str:
    """Sum up one kernel's rows by the two ends of those on the fewest CPUs."""
    fewest = min(len(feeding.cpu_ids) for _, feeding in rows)
    first, *others = [row for row in rows if len(row[1].cpu_ids) == fewest]
    unit = "emulated ns" if first[0].emulated else "ns"
    times = [
        f"{with_margin(result.ns)} {unit} with {feeding.label}" for result, feeding in (first, *others[-1:])
    ]
    return f"Inside {first[0].kernel}, a packet takes {', and '.join(times)}."
