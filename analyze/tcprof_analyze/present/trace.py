"""Traces: where the instructions of one go, or several side by side with what changed first."""

import itertools
import string
from collections.abc import Callable, Iterator, Sequence

from tcprof_analyze.present.blocks import Block, Heading, Presentation, Span, Table, Text, Tone, Words
from tcprof_analyze.traces import changes, counts
from tcprof_analyze.traces.changes import CountChange, TraceChanges
from tcprof_analyze.traces.counts import Counted, PathCount, TraceCounts
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.trace import NOT_STEPPED, Trace

#: The rows of a table, and the names in a sentence.
_ROWS, _NAMED = 8, 3
_LONGEST_TEXT = 46
_LONGEST_HEADER = 20
_LONGEST_PATH, _LONGEST_ROUTE = 12, 8
_TABLES: dict[str, Callable[[TraceCounts], Sequence[Counted]]] = {
    "program, with its helpers": lambda counted: counted.programs,
    "map": lambda counted: counted.maps,
    "helper": lambda counted: counted.helpers,
    "source line, with its helpers": lambda counted: counted.lines,
    "function, without what it calls": lambda counted: counted.functions,
}


def present(traces: Sequence[Trace], *, full: bool = False) -> Presentation:
    """Show traces. `full` lists every row of each table."""
    results = [counts.count(trace) for trace in traces]
    steps = [changes.between(a, b) for a, b in itertools.pairwise(results)]
    return Presentation(
        lambda: {"results": results, "changes": steps, "warnings": warnings(traces)},
        lambda: blocks(results, full=full),
        warnings(traces),
    )


def warnings(traces: Sequence[Trace]) -> list[str]:
    between = (warning for a, b in itertools.pairwise(traces) for warning in changes.warnings(a, b))
    return [*(warning for trace in traces for warning in counts.unexpected(trace)), *dict.fromkeys(between)]


def headlines(results: Sequence[TraceCounts]) -> list[str]:
    """Word the change from each trace to the next, unless they start in different programs."""
    pairs = itertools.pairwise(results)
    return [headline(changes.between(a, b)) for a, b in pairs if a.path[0] == b.path[0]]


def blocks(results: Sequence[TraceCounts], *, full: bool = False) -> Iterator[Block]:
    yield from (Text(line, Tone.STRONG) for line in headlines(results))
    names = [result.kernel for result in results]
    for result, header in zip(results, _headers(names), strict=True):
        yield from _summary(
            result, result.kernel if header == result.kernel else f"{header}, {result.kernel}", full
        )
    tables = [
        _alone(results[0], title, full) if len(results) == 1 else _beside(results, title, full)
        for title in _TABLES
    ]
    yield from (table for table in tables if table.rows)
    in_force = [(result.kernel, result.mitigations) for result in results]
    yield from (Text(line, Tone.NOTE) for line in mitigations.sentences(in_force))
    notes = changes.by_holder({result.kernel: result.notes for result in results})
    yield from (Text(note, Tone.NOTE) for note in notes)
    if not all(result.lines for result in results):
        yield Text("The object has no BTF, so there are no source lines. Compile it with -g.", Tone.NOTE)
    unit = packet_path.unit(results[0].program_type)
    yield Text(
        f"Exact instructions per {unit}, which are not time: `tcprof replay` times a trace.", Tone.NOTE
    )


def number(value: float, *, signed: bool = False) -> str:
    """A whole count as it is, and a mean with one decimal, or with three if it would then look like none."""
    decimals = 0 if value == int(value) else 1 if abs(value) >= 0.1 else 3
    return f"{value:{'+' if signed and value else ''},.{decimals}f}"


def route(path: Sequence[str]) -> str:
    """Write a path for a table, without the middle of a long one."""
    return " → ".join(path if len(path) <= _LONGEST_ROUTE else [path[0], f"({len(path) - 2} more)", path[-1]])


def headline(changed: TraceChanges) -> str:
    a, b, one = changed.a_kernel, changed.b_kernel, packet_path.a_run(changed.unit).capitalize()
    if not changed.change:
        total = f"{one} takes {number(changed.a)} instructions in both {a} and {b}"
        return f"{total}{', but not in the same functions' if changed.functions else ''}."
    direction = "more" if changed.change > 0 else "fewer"
    total = (
        f"{one} takes {number(changed.b)} instructions in {b}: {number(abs(changed.change))} {direction} "
        f"than in {a} ({changed.change / changed.a:+z.1%})."
    )
    kind, rows = _main_changes(changed)
    largest = ", ".join(
        f"{name} {number(change, signed=True)} instructions" for name, change in rows[:_NAMED]
    )
    rest = f", and {len(rows) - _NAMED} more" if rows[_NAMED:] else ""
    return f"{total} By {kind}: {largest}{rest}."


def _main_changes(changed: TraceChanges) -> tuple[str, list[tuple[str, float]]]:
    """Choose the table that accounts for the change. Maps and helpers are best, as inlining moves neither."""
    maps, helpers, functions = (
        [(row.name, row.change) for row in rows]
        for rows in (changed.maps, changed.helpers, changed.functions)
    )
    if abs(sum(change for _, change in maps) - changed.change) < abs(changed.change) / 2:
        return "map", maps
    if not helpers:
        return "function", functions
    helpers += [(name, change) for name, change in functions if name == NOT_STEPPED]
    if own := round(changed.change - sum(change for _, change in helpers), 1):
        helpers.append(("the programs' own code", own))
    return "helper", sorted(helpers, key=lambda row: -abs(row[1]))


def difference(changed: TraceChanges) -> Iterator[Block]:
    yield Text(headline(changed), Tone.STRONG)
    names = changed.a_kernel, changed.b_kernel
    yield from _changes("functions that changed", changed.functions, names)
    yield from _changes("lines that changed", changed.lines, names)


def growth(changed: TraceChanges) -> Iterator[Block]:
    """Tabulate what grew, for a gate that failed."""
    for title, rows in ("functions that grew", changed.functions), ("lines that grew", changed.lines):
        yield from _changes(title, [row for row in rows if row.change > 0], ("baseline", "now"))


def _changes(title: str, rows: Sequence[CountChange], sides: Sequence[str]) -> Iterator[Table]:
    if rows:
        yield _columns(title, sides, [(row, [row.a, row.b]) for row in rows], full=False)


def _headers(names: Sequence[str]) -> Sequence[str]:
    """Head the sides' columns, with letters where the names would leave the rows no room."""
    is_long = 1 < len(names) <= len(string.ascii_uppercase) and max(map(len, names)) > _LONGEST_HEADER
    return list(string.ascii_uppercase[: len(names)]) if is_long else names


def _summary(result: TraceCounts, name: str, full: bool) -> Iterator[Block]:
    where = f"{result.release}, {result.guest_cpu}, {_state(result)}"
    yield Heading(f"{name}: {', '.join(result.objects)} on {where}")
    if result.packets == 1:
        yield Text(
            packet_path.describe(result.path, result.returned, result.program_type, most=_LONGEST_PATH)
        )
    else:
        yield from _packets(result, full)
    in_kernel = sum(program.in_kernel or 0 for program in result.programs)
    in_programs = result.instructions - result.not_stepped - in_kernel
    mean = f" per {packet_path.unit(result.program_type)}" if result.packets > 1 else ""
    rest = ""
    if result.not_stepped:
        share = result.not_stepped / result.instructions
        rest = f"The other {number(result.not_stepped)} ({share:.1%}) were counted, but not stepped. "
    yield Text(
        f"{number(result.instructions)} instructions{mean}: {number(in_programs)} in BPF programs, and "
        f"{number(in_kernel)} in the kernel's helpers, maps and thunks. {rest}{_tail_calls(result)}"
    )


def _state(result: TraceCounts) -> str:
    if result.trigger:
        return f"{result.packets:,} event{'s' * (result.packets > 1)} of `{result.trigger}`"
    if result.is_capture:
        return f"{result.packets:,} packets{' after a warm-up' if result.warm_up_runs else ''}"
    if result.first_packet:
        return "first packet"
    return "steady state" if result.packets == 1 else f"steady state of {result.packets:,} repeats"


def _packets(result: TraceCounts, full: bool) -> Iterator[Block]:
    """Show how the packets' counts are spread, and the packets that were stepped."""
    if (spread := result.spread) and len(result.most_expensive) > 1:
        listed = ", ".join(f"{one.packet} ({one.instructions:,})" for one in result.most_expensive)
        runs = f"{packet_path.unit(result.program_type)}s" if result.is_capture else "repeats"
        yield Text(
            f"Mean {number(result.instructions)}, median {spread.median:,}, p99 {spread.p99:,} and maximum "
            f"{spread.max:,}. The most expensive {runs}: {listed}."
        )
    yield _paths(result, full)


def _paths(result: TraceCounts, full: bool) -> Table:
    """Tabulate the stepped packets. Unless `full`, those with one path and one result share a row."""
    groups: dict[object, list[PathCount]] = {}
    for taken in result.paths:
        groups.setdefault(taken.packet if full else (*taken.path, taken.returned), []).append(taken)
    rows = []
    for group in sorted(groups.values(), key=lambda group: -sum(taken.packets for taken in group)):
        first, lengths = group[0], sorted(taken.instructions for taken in group)
        rows.append(
            [
                " → ".join(first.path),
                first.returned_name or str(first.returned),
                f"{first.packet} +{len(group) - 1}" if len(group) > 1 else str(first.packet),
                f"{sum(taken.packets for taken in group):,}",
                f"{sum(taken.share for taken in group):.1%}",
                " to ".join(map(number, dict.fromkeys((lengths[0], lengths[-1])))),
            ]
        )
    return Table(["path", "returned"], ["stepped", "stand for", "share", "instructions"], rows)


def _tail_calls(result: TraceCounts) -> str:
    calls = result.tail_calls
    if calls.instructions is None:
        return "The tail calls' share is not known, as tcprof does not recognise this JIT's sites."
    if not calls.instructions:
        return ""
    missed = f", and {number(calls.fell_through)} that fell through" if calls.fell_through else ""
    share = calls.instructions / result.instructions
    return f"Tail calls take {number(calls.instructions)} ({share:.1%}): {number(calls.taken)} taken{missed}."


def _name(row: Counted | CountChange) -> Words:
    if not row.function:
        return row.name
    text = row.text if len(row.text) <= _LONGEST_TEXT else row.text[: _LONGEST_TEXT - 3] + "..."
    return [f"{row.name} ", Span(text or f"in {row.function}", Tone.NOTE)]


def _notes(*cells: str) -> list[Words]:
    return [Span(cell, Tone.NOTE) for cell in cells]


def _change(change: float) -> Words:
    return Span(number(change, signed=True), Tone.BAD if change > 0 else Tone.GOOD) if change else ""


def _shown(count: int, full: bool) -> int:
    """How many rows to show. The row that sums up the rest never stands for a single one."""
    return count if full or count <= _ROWS + 1 else _ROWS


def _alone(result: TraceCounts, title: str, full: bool) -> Table:
    rows = _TABLES[title](result)
    with_calls = any(row.calls for row in rows)
    shown = len(rows) if rows is result.programs else _shown(len(rows), full)

    def figures(some: Sequence[Counted]) -> list[str]:
        total, calls = sum(row.instructions for row in some), sum(row.calls or 0 for row in some)
        return [*[number(calls)] * with_calls, number(total), f"{total / result.instructions:.1%}"]

    cells: list[list[Words]] = [[_name(row), *figures([row])] for row in rows[:shown]]
    if rest := rows[shown:]:
        cells.append(_notes(f"{len(rest)} more", *figures(rest)))
    return Table([title], [*["calls"] * with_calls, "instructions", "share"], cells)


def _beside(results: Sequence[TraceCounts], title: str, full: bool) -> Table:
    rows = changes.aligned([_TABLES[title](result) for result in results])
    rows.sort(key=lambda row: (min(row[1]) - max(row[1]), -row[1][-1], row[0].name))
    return _columns(title, _headers([result.kernel for result in results]), rows, full=full)


def _columns(
    title: str,
    sides: Sequence[str],
    rows: Sequence[tuple[Counted | CountChange, Sequence[float]]],
    *,
    full: bool,
) -> Table:
    """Tabulate sides beside each other, with the change from the first to the last."""
    shown = _shown(len(rows), full)
    cells: list[list[Words]] = [
        [_name(row), *(number(value) if value else "-" for value in values), _change(values[-1] - values[0])]
        for row, values in rows[:shown]
    ]
    if rest := [values for _, values in rows[shown:]]:
        sums = [sum(column) for column in zip(*rest, strict=True)]
        cells.append(_notes(f"{len(rest)} more", *map(number, sums), number(sums[-1] - sums[0], signed=True)))
    return Table([title], [*sides, "change"], cells)
