"""The story of a packet: each call with its key, value and result by name, and what became of the packet."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tcprof_analyze.traces import calls, decoding, stacks
from tcprof_analyze.traces.calls import MadeCall
from tcprof_analyze.traces.helper_calls import TAIL_CALL
from tcprof_analyze.traces.memory import Known, whole
from tcprof_core import packet_path
from tcprof_core.documents.object_facts import Layout, ObjectFacts
from tcprof_core.documents.trace import Trace, TracedRun
from tcprof_core.saved import Hex

HIT, FELL_THROUGH, DONE = "hit", "fell through", "done"

#: The bytes of a value whose members are spelled out in an entry to add.
_LONGEST_TEMPLATE = 64
_RETURNS_NOTHING = re.compile(r"bpf_(ringbuf_(submit|discard)(_dynptr)?|spin_(un)?lock|set_hash_invalid)")
_RETURNS_POINTER = re.compile(
    r"bpf_(ringbuf_reserve|skc?_lookup_\w+|skc_to_\w+|sk_fullsock|tcp_sock|\w+_storage_get|get_local_storage"
    r"|get_current_task\w*|(per|this)_cpu_ptr|dynptr_data|kptr_xchg|get_listener_sock)"
)


class ToldCall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call. Keys, values and events have the form of a map file, less the members that are not known."""

    helper: str
    program: str
    #: FILE:LINE, or None without BTF.
    line: str | None
    text: str = ""
    instructions: int
    #: For a lookup: None if it missed, or else the value, the name of an inner map, or just "hit".
    #: For a tail call: the program, or "fell through". Otherwise the result's name, or else its number.
    result: Any
    map: str = ""
    key: Any = None
    #: Of a lookup.
    hit: bool | None = None
    #: The value that was found or stored.
    value: Any = None
    event: Any = None
    event_size: int | None = None
    #: Of a miss: an entry for a map file that makes it a hit, with a value of zeros.
    entry: dict[str, Any] | None = None
    #: Of a miss: the key that would have hit, and the members that it has in the other byte order.
    swapped_key: Any = None
    swapped: tuple[str, ...] = ()

    @property
    def outcome(self) -> tuple[object, ...]:
        """What two runs that go the same way share, beside the key. Counters and times may differ."""
        named = self.hit is None and isinstance(self.result, str)
        return self.helper, self.map.partition("[")[0], self.hit, self.result if named else None


class PacketChange(msgspec.Struct, frozen=True):
    """Bytes that differ. `before` is empty for bytes that were added, and `after` for those that were cut."""

    #: In the packet as it left.
    offset: int
    before: Hex
    after: Hex


class Story(msgspec.Struct, frozen=True, kw_only=True):
    #: The packet's number in the capture.
    packet: int
    calls: list[ToldCall]
    returned: str
    #: None if the trace does not hold it.
    packet_out: Hex | None
    packet_changes: list[PacketChange]


class Parting(msgspec.Struct, frozen=True, kw_only=True):
    """The first call at which two sides' stories of one packet differ. A side that has ended has None."""

    a_kernel: str
    b_kernel: str
    packet: int
    #: How many calls were alike before it.
    after_calls: int
    a: ToldCall | None
    b: ToldCall | None


def stories(trace: Trace) -> list[Story]:
    """Tell the story of each packet that a trace stepped, the one that stands for most packets first."""
    return [tell(trace, run) for run in trace.runs]


def tell(trace: Trace, run: TracedRun) -> Story:
    teller = _Teller(trace)
    packet_out = run.packet_out
    return Story(
        packet=run.number,
        calls=[teller.call(made) for made in calls.made_in(trace, run)],
        returned=packet_path.action(run.returned, trace.program_type),
        packet_out=packet_out,
        packet_changes=[] if packet_out is None else packet_changes(run.packet, packet_out),
    )


def limits(trace: Trace) -> Iterator[str]:
    """Say what a trace is too poor to tell."""
    if trace.declared is None:
        yield (
            "This trace is of an older tcprof, and holds no types. A key is the bytes that its call read, "
            "and values and the packet as it left are missing. Trace it again for those."
        )
    if not trace.places:
        yield "Without BTF, calls that the kernel inlined, such as lookups in arrays, are missing."


def parting(a: Trace, b: Trace, of_a: Sequence[Story], of_b: Sequence[Story]) -> Parting | None:
    """Find where two sides part, in the first packet that both have stepped and treat differently."""
    # A trace without types spells its keys in another way.
    keyed = bool(a.declared) == bool(b.declared)
    for one, other in itertools.product(of_a, of_b):
        pairs = itertools.zip_longest(one.calls, other.calls) if one.packet == other.packet else ()
        for index, (x, y) in enumerate(pairs):
            if not (x and y and x.outcome == y.outcome and (x.key == y.key or not keyed)):
                return Parting(
                    a_kernel=a.name, b_kernel=b.name, packet=one.packet, after_calls=index, a=x, b=y
                )
    return None


def packet_changes(before: bytes, after: bytes) -> list[PacketChange]:
    """List the bytes that changed. A new length is put down to the head or the tail, as fits best."""
    common = min(len(before), len(after))
    old, new = len(before) - common, len(after) - common
    at_tail = [*_differing(before, after, 0), PacketChange(common, Hex(before[common:]), Hex(after[common:]))]
    at_head = [
        PacketChange(0, Hex(before[:old]), Hex(after[:new])),
        *_differing(before[old:], after[new:], new),
    ]
    fewest = min(at_tail, at_head, key=lambda changes: sum(len(change.after) for change in changes))
    return [change for change in fewest if change.before or change.after]


def _differing(before: bytes, after: bytes, offset: int) -> Iterator[PacketChange]:
    for span in re.finditer(b"\1+", bytes(x != y for x, y in zip(before, after, strict=False))):
        start, end = span.span()
        yield PacketChange(offset + start, Hex(before[start:end]), Hex(after[start:end]))


class _Teller:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._facts = trace, trace.declared or ObjectFacts()
        self._events = dict(self._facts.events)
        self._near = {(miss.map, bytes(miss.key)): miss for miss in self._facts.near_misses}
        self._lines = stacks.LineFinder(trace)

    def call(self, made: MadeCall) -> ToldCall:
        call, layout, place = made.call, made.layout, made.context.place
        key_layout = layout.key if layout else None
        if call.helper == TAIL_CALL or call.helper.endswith("redirect_map"):
            key_layout = Layout("number", 4)
        value = _decoded(layout.value if layout else None, made.value)
        near = self._near.get((made.map, whole(made.key or ()) or b"")) if call.missed else None
        line, _ = self._lines.of(place) or (None, "")
        return ToldCall(
            helper=call.helper,
            program=made.context.program,
            line=line.place if line else None,
            text=line.text if line else "",
            instructions=made.instructions,
            result=self._result(made, value),
            map=made.map,
            key=_decoded(key_layout, made.key),
            hit=not call.missed if call.is_lookup else None,
            value=value,
            event=_decoded(self._event_layout(made), made.event),
            event_size=None if made.event is None else len(made.event),
            entry=_entry(made),
            swapped_key=_decoded(key_layout, near.swapped) if near else None,
            swapped=near.members if near else (),
        )

    def _event_layout(self, made: MadeCall) -> Layout | None:
        """Take the type of the variable that was written, or else the one that the map declares."""
        declared = made.layout.value if made.layout and made.layout.value.kind == "struct" else None
        return self._events.get(made.context.place.address, declared) if made.context.place else declared

    def _result(self, made: MadeCall, value: Any) -> Any:
        call, helper = made.call, made.call.helper
        if helper == TAIL_CALL:
            return made.found or FELL_THROUGH
        if call.is_lookup:
            return None if call.missed else made.found or (HIT if value is None else value)
        if call.returned is None or _RETURNS_NOTHING.fullmatch(helper) or helper in self._facts.void_kfuncs:
            return DONE
        if call.failure:
            return call.failure
        if _RETURNS_POINTER.fullmatch(helper) or helper in self._facts.pointer_kfuncs:
            return "a pointer" if call.returned else "NULL"
        if helper.endswith("fib_lookup") and not call.returned & 0xFFFFFFFF:
            return "BPF_FIB_LKUP_RET_SUCCESS"
        if re.fullmatch(r"bpf_(xdp_)?redirect\w*", helper):
            return packet_path.action(call.returned & 0xFFFFFFFF, self._trace.program_type)
        return call.number


def _entry(made: MadeCall) -> dict[str, Any] | None:
    layout, key = made.layout, whole(made.key or ())
    if not (made.call.missed and layout and key) or layout.inner:
        return None
    # A map file takes any member or element that is left out for zero.
    empty: Any = [] if layout.value.kind == "array" else {}
    is_long = layout.value.parts and layout.value.size > _LONGEST_TEMPLATE
    value = empty if is_long else decoding.decode(layout.value, bytes(layout.value.size))
    return {"key": decoding.decode(layout.key, key), "value": value}


def _decoded(layout: Layout | None, data: Known | None) -> Any:
    if not data:
        return None
    return decoding.decode(layout, data) if layout else decoding.as_bytes(data)
