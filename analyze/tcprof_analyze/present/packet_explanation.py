"""The result of `explain` for traces."""

from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.explanation.effects import hides_a_gap
from tcprof_analyze.explanation.packets import (
    EditCost,
    EditOutcome,
    FunctionGap,
    PacketCost,
    PacketExplanation,
)
from tcprof_analyze.present.blocks import Block, Code, Details, Presentation, Span, Table, Text, Tone, Words
from tcprof_analyze.present.explanation import share
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.packet_times import BLIND_SPOTS
from tcprof_core.documents.facts import cpu_name

_ROWS, _NAMED = 10, 3


def present(found: PacketExplanation) -> Presentation:
    cut_short = ["this run was interrupted, and has fewer rounds than were planned."] * (
        not found.gap.complete
    )
    return Presentation(
        lambda: _document(found),
        lambda: _blocks(found),
        [*cut_short, *found.gap.notes],
    )


def _document(found: PacketExplanation) -> dict[str, object]:
    own = msgspec.structs.asdict(found)
    return {"conclusion": conclusion(found), "per": "packet", **msgspec.structs.asdict(own.pop("gap")), **own}


def conclusion(found: PacketExplanation) -> str:
    """The answer, in a few plain sentences."""
    return f"{_gap(found)} {causes(found)}".rstrip()


def causes(found: PacketExplanation) -> str:
    return " ".join(filter(None, [_largest(found), _tail_calls(found), _hazards(found)]))


def _gap(found: PacketExplanation) -> str:
    a, b = found.packets[0], found.packets[-1]
    if a is b or found.gap.costs is None:
        return f"A packet takes {with_margin(a.ns)} ns on {a.kernel}."
    if found.gap.slower:
        slower, faster = (a, b) if found.gap.slower == "a" else (b, a)
        size = with_margin(found.gap.costs.gap_ns)
        return f"{slower.kernel} is {size} ns a packet slower than {faster.kernel}."
    gap = f"({with_margin(found.gap.costs.gap_ns, sign=True)} ns a packet)"
    if hides_a_gap(found.gap.costs):
        return f"The timings are too noisy to tell {a.kernel} from {b.kernel} {gap}: raise --budget."
    return f"{a.kernel} and {b.kernel} differ too little to matter, if at all {gap}."


def _largest(found: PacketExplanation) -> str:
    """The parts that take longer on the slower side."""
    sign = 1 if found.gap.slower == "b" else -1
    changes = [(row.name, row.change_ns.scaled(sign)) for row in found.parts if row.change_ns]
    named = [f"{name} ({change.value:+.0f} ns)" for name, change in changes if change.low > 0.5][:_NAMED]
    return f"The largest parts of the gap are in {', '.join(named)}." if named and found.gap.slower else ""


def _tail_calls(found: PacketExplanation) -> str:
    costs = [
        f"{_cost(side.tail_calls)} on {side.kernel}"
        for side in found.packets
        if side.tail_calls and side.tail_calls.recovered_ns
    ]
    if not costs:
        return ""
    part = found.tail_calls_gap_ns if found.gap.slower else None
    of_gap = f". They account for {with_margin(part)} ns of the gap" if part and part.low > 0 else ""
    return f"Beyond plain jumps, the tail calls cost {' and '.join(costs)}{of_gap}."


def _hazards(found: PacketExplanation) -> str:
    named = [f"{each.hazard} recovers {share(each.recovered_share)}" for each in found.gap.findings]
    return f"Of the gap, removing {' and '.join(named)}." if named else ""


def _cost(edit: EditCost) -> str:
    assert edit.recovered_ns and edit.beyond_control_ns
    if edit.verdict is not EditOutcome.COSTS:
        return f"at most {max(edit.recovered_ns.high, edit.beyond_control_ns.high, 0):.1f} ns"
    share = f" ({edit.recovered_share.value:.1%} of a packet)" if edit.recovered_share else ""
    return f"{with_margin(edit.recovered_ns)} ns{share}"


def _blocks(found: PacketExplanation) -> Iterator[Block]:
    yield Text(conclusion(found), Tone.STRONG)
    rows = [[s.kernel, str(len(s.path) - 1), f"{s.instructions:,}", with_margin(s.ns)] for s in found.packets]
    names = ["kernel"]
    if found.packets[1:]:
        names, rows = ["", *names], [[letter, *row] for letter, row in zip("ab", rows, strict=True)]
    yield Table(names, ["tail calls", "instructions", "ns"], rows, "Per packet")
    yield _divided(found, found.parts, "map, helper or program")
    yield _divided(found, found.functions, "function, without what it calls")
    edits = [(side, each) for side in found.packets for each in (side.tail_calls, *side.hazards) if each]
    if timed := [_edit_row(side, each) for side, each in edits if each.recovered_ns]:
        names, numbers = ["without", "in", "verdict"], ["saves, ns", "control, ns"]
        yield Table(names, numbers, timed, "Edits of the tail calls")
    for side, each in edits:
        if each.verdict is EditOutcome.UNTESTED:
            yield Text(f"Untested: {each.hazard} in {side.kernel}, as {each.reason}.")
        elif each.verdict is EditOutcome.COSTS and each.why:
            yield Code(f"{each.hazard} in {side.kernel}. {each.why} The edit:", each.edit)
        else:
            yield Details(f"The edit without {each.hazard} in {side.kernel}", [Code("", each.edit)])
    yield from (Text(line, Tone.NOTE) for line in _provenance(found, [each for _, each in edits]))


def _edit_row(side: PacketCost, edit: EditCost) -> list[str]:
    name = f"{edit.hazard}, after {edit.after}" if edit.after else edit.hazard
    return [name, side.kernel, edit.verdict, with_margin(edit.recovered_ns), with_margin(edit.control_ns)]


def _divided(found: PacketExplanation, listed: Sequence[FunctionGap], by: str) -> Table:
    sides = ["a", "b"] if found.packets[1:] else [""]
    timed = any(row.ns for row in listed)

    def figures(some: Sequence[FunctionGap]) -> list[str]:
        counts = [sum(column) for column in zip(*(row.instructions for row in some), strict=True)]
        cells = [f"{each:,}" if each else "-" for each in counts]
        times = [sum(column) for column in zip(*(row.ns for row in some if row.ns), strict=True)]
        cells += [f"{ns:.1f}" if count else "-" for ns, count in zip(times, counts, strict=False)]
        if not counts[1:]:
            return cells
        if len(some) == 1 and some[0].change_ns:
            return [*cells, f"{some[0].change_ns.value:+z.1f} ± {some[0].change_ns.margin:.1f}"]
        return [*cells, f"{times[1] - times[0]:+z.1f}" if timed else f"{counts[1] - counts[0]:+,}"]

    shown = len(listed) if len(listed) <= _ROWS + 1 else _ROWS
    rows: list[list[Words]] = [[row.name, *figures([row])] for row in listed[:shown]]
    if rest := listed[shown:]:
        rows.append([Span(cell, Tone.NOTE) for cell in (f"{len(rest)} more", *figures(rest))])
    units = ["insns", "ns"] if timed else ["instructions"]
    numbers = [f"{unit} {side}".strip() for unit in units for side in sides]
    change = [f"change, {units[-1]}"] if found.packets[1:] else []
    return Table([by], [*numbers, *change], rows)


def _provenance(found: PacketExplanation, edits: Sequence[EditCost]) -> Iterator[str]:
    removed = [s.tail_calls.instructions for s in found.packets if s.tail_calls and s.tail_calls.recovered_ns]
    for what in dict.fromkeys(each for listed in removed for each in listed):
        yield f"Without tail calls, each call is a plain jump, and has lost {what}."
    if proofs := next((each.proofs for each in edits if each.proofs), None):
        yield (
            "A control is an edit of the same size that leaves the cause in. "
            f"Every edit and control was shown to {', and to '.join(proofs)}."
        )
    if any(row.ns for row in found.functions):
        yield (
            "Instructions are exact. A function's ns are its share of perf's samples, and their ± covers the "
            "sampling alone. A stall is charged to the instruction that waits, perhaps in a later function."
        )
    yield f"Replayed on {cpu_name(found.gap)}. ± is a 95% interval over {found.gap.rounds} rounds."
    yield BLIND_SPOTS
