"""The story of a packet, call by call, and where two sides' stories part."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from tcprof_analyze.present.blocks import Block, Heading, Preformatted, Span, Text, Tone, Words, plain
from tcprof_analyze.traces import story
from tcprof_analyze.traces.helper_calls import TAIL_CALL
from tcprof_analyze.traces.story import Parting, Story, ToldCall
from tcprof_core.documents.trace import Trace

#: Unless all is asked for: the most stories of a trace, the calls at each end of a long one, the changes to
#: a packet, and the characters of a value. A key is never cut.
_STORIES, _END_CALLS, _CHANGES, _VALUE = 3, 40, 12, 400
#: The calls that an error shows.
_LAST_CALLS = 6
_INDENT = " " * 7


def blocks(trace: Trace, stories: Sequence[Story], *, full: bool = False) -> Iterator[Block]:
    """Tell the stories of a trace. Of those that make the same calls with the same hits, only the first."""
    distinct: dict[object, Story] = {}
    for told in stories:
        course = tuple((call.helper, call.line, call.hit) for call in told.calls)
        distinct.setdefault(told.packet if full else (course, told.returned), told)
    shown = list(distinct.values())[: None if full else _STORIES]
    for told in shown:
        packet = f"packet {told.packet}" if len(stories) > 1 else "the packet"
        yield Heading(f"What {packet} did in {trace.name}, with each call's instructions")
        yield _preformatted(list(_lines(told, full)))
    if left_out := len(stories) - len(shown):
        yield Text(f"--full also tells of the other stepped packets: {left_out}.", Tone.NOTE)
    yield from (Text(limit, Tone.NOTE) for limit in story.limits(trace))


def ending(told: Story) -> str:
    """Give the last calls of a story as plain text, for an error."""
    earlier = len(told.calls) - _LAST_CALLS
    lines = [line for call in told.calls[-_LAST_CALLS:] for line in _call(call, full=False)]
    lead = [f"{_INDENT}({earlier} earlier calls)"] if earlier > 0 else []
    return "\n".join(map(plain, [*lead, *lines, f"{_INDENT}returned {told.returned}"]))


def parting_sentence(parted: Parting) -> str:
    sides = ((parted.a_kernel, parted.a), (parted.b_kernel, parted.b))
    what = "; ".join(f"in {name}, {_in_brief(call)}" for name, call in sides)
    return f"The sides part at call {parted.after_calls + 1} of packet {parted.packet}: {what}."


def _in_brief(call: ToldCall | None) -> str:
    if call is None:
        return "there is no further call"
    key = "" if call.key is None else f" with the key {_json(call.key)}"
    return f"{_name(call)}{key}{f' at {call.line}' if call.line else ''} gives {plain(_result(call))}"


def _preformatted(lines: Sequence[Words]) -> Preformatted:
    return Preformatted(lambda width: lines)


def _lines(told: Story, full: bool) -> Iterator[Words]:
    middle = range(0) if full else range(_END_CALLS, len(told.calls) - _END_CALLS)
    for index, call in enumerate(told.calls):
        if index not in middle:
            yield from _call(call, full=full)
        elif index == middle.start:
            yield Span(f"{_INDENT}({len(middle):,} more calls, which --full lists)", Tone.NOTE)
    if told.packet_out is None:
        yield f"{_INDENT}returned {told.returned}"
        return
    changes = told.packet_changes
    state = "these bytes changed:" if changes else "the packet unchanged"
    yield f"{_INDENT}returned {told.returned}" + (f", with {state}" if told.packet_out or changes else "")
    for change in itertools.islice(changes, None if full else _CHANGES):
        before, after = (_cut(data.hex(" "), full) for data in (change.before, change.after))
        what = f"{before} → {after}" if before and after else f"added {after}" if after else f"cut {before}"
        yield f"{_INDENT}  at {change.offset}: {what}"
    if not full and len(changes) > _CHANGES:
        yield Span(f"{_INDENT}  ({len(changes) - _CHANGES} more)", Tone.NOTE)


def _call(call: ToldCall, *, full: bool) -> Iterator[Words]:
    where = Span(f"  {call.line or f'in {call.program}'}", Tone.NOTE)
    yield [f"{call.instructions:>5,}  {_name(call)} → ", _result(call), where]
    details = {
        "key": "" if call.key is None or call.helper == TAIL_CALL else _json(call.key),
        "value": "" if call.value is None else _cut(_json(call.value), full),
        f"event of {call.event_size} bytes": "" if call.event is None else _cut(_event(call.event), full),
        "to hit, add": "" if call.entry is None else _json(call.entry),
    }
    for name, text in details.items():
        if text:
            yield [Span(f"{_INDENT}  {name}: ", Tone.NOTE), text]
    if call.swapped_key is not None:
        members = " and ".join(call.swapped) or "the key"
        hint = f"with {members} in the other byte order, it would hit: {_json(call.swapped_key)}"
        yield Span(f"{_INDENT}  {hint}", Tone.WARNING)


def _name(call: ToldCall) -> str:
    return f"{call.helper}({call.map}{f'[{call.key}]' if call.helper == TAIL_CALL else ''})"


def _result(call: ToldCall) -> Span:
    if call.hit is None:
        return Span(str(call.result), Tone.STRONG)
    if not call.hit:
        return Span("miss", Tone.BAD)
    return Span(story.HIT if call.value is not None else call.result, Tone.GOOD)


def _event(event: Any) -> str:
    """Write an event of no known type as plain hexadecimal, with ?? for a byte that is not known."""
    if isinstance(event, list) and all(byte is None or isinstance(byte, str) for byte in event):
        return " ".join(byte.removeprefix("0x") if byte else "??" for byte in event)
    return _json(event)


def _json(value: Any) -> str:
    return json.dumps(value)


def _cut(text: str, full: bool) -> str:
    return text if full or len(text) <= _VALUE else f"{text[: _VALUE - 3]}..."
