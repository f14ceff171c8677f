"""Each tail call and helper call of a run, in order, with the bytes that it was given and that it found."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcprof_analyze.traces import helper_calls, stacks
from tcprof_analyze.traces.helper_calls import ENDS_RECORD, TAIL_CALL, UNKNOWN_MAP, HelperCall
from tcprof_analyze.traces.memory import Known, RunMemory
from tcprof_analyze.traces.stacks import StepContext
from tcprof_core.documents.object_facts import MapLayout
from tcprof_core.documents.trace import REGISTERS, Trace, TracedRun
from tcprof_jit.image import traced

#: The helpers whose second argument points to a key, or to a value.
_TAKES_KEY = re.compile(r".*_(lookup|lookup_percpu|update|delete)_elem")
_TAKES_VALUE = re.compile(r".*_(push|pop|peek)_elem")
#: The helpers that write an event, by the registers that hold its address and its size.
_EVENT_IN = {
    ("rsi", "rdx"): re.compile(r"bpf_ringbuf_output"),
    ("rcx", "r8"): re.compile(r"bpf_(perf_event|skb|xdp|skb_event|xdp_event)_output(_\w+)?"),
}
#: The most bytes of a key, a value or an event that are read.
_MOST_BYTES = 1 << 16


@dataclass
class MadeCall:
    """A call, with its arguments as bytes. Those that it does not have, or that are not known, are None."""

    call: HelperCall
    context: StepContext
    instructions: int
    #: The name of its map. One that was found in the map `outer` is "outer[KEY]" if that key is a number.
    map: str = ""
    layout: MapLayout | None = None
    key: Known | None = None
    value: Known | None = None
    event: Known | None = None
    #: The program that a tail call led to, or the inner map that a lookup found.
    found: str = ""


def made_in(trace: Trace, run: TracedRun) -> list[MadeCall]:
    """List the calls of a run in the order in which they began."""
    contexts = list(stacks.contexts(trace, run))
    steps = Counter(helper_calls.of_steps(trace, run, contexts))
    made = [MadeCall(call, contexts[call.start], count, call.map) for call, count in steps.items() if call]
    # A callback makes its calls while another is under way, and memory can only be followed forwards.
    reader = _Arguments(trace, run)
    moments = [(one.call.start, reader.before, one) for one in made]
    moments += [(one.call.end, reader.after, one) for one in made if one.call.end is not None]
    for step, read, one in sorted(moments, key=lambda moment: (moment[0], moment[1] == reader.before)):
        read(step, one)
    return sorted([*made, *_tail_calls(trace, run, contexts)], key=lambda one: one.call.start)


class _Arguments:
    """Reads what each call's arguments and result point to."""

    def __init__(self, trace: Trace, run: TracedRun) -> None:
        self._run, self._memory = run, RunMemory(run)
        self._layouts = trace.declared.maps if trace.declared else {}
        #: By address, the name of each inner map that was found, and the size of each reserved record.
        self._inner: dict[int, str] = {}
        self._records: dict[int, int] = {}

    def _register(self, step: int, name: str) -> int:
        return int(self._run.registers[step, REGISTERS.index(name)])

    def _read(self, step: int, address: int, size: int) -> Known:
        return self._memory.read(step, address, min(size, _MOST_BYTES))

    def before(self, step: int, made: MadeCall) -> None:
        helper, first, second = made.call.helper, self._register(step, "rdi"), self._register(step, "rsi")
        made.map = self._inner.get(first, made.map) if made.map else ""
        outer, bracket, _ = made.map.partition("[")
        layout = self._layouts.get(outer)
        made.layout = layout = layout.inner if layout and bracket else layout
        if _TAKES_KEY.fullmatch(helper):
            own_steps = range(step, made.call.end or step)
            size = layout.key.size if layout else self._memory.extent_read(own_steps, second)
            made.key = self._read(step, second, size)
        elif helper.endswith("redirect_map"):
            made.key = _index(second)
        if layout and helper.endswith("update_elem"):
            made.value = self._read(step, self._register(step, "rdx"), layout.value.size)
        for (address, size_in), helpers in _EVENT_IN.items():
            if helpers.fullmatch(helper):
                made.event = self._read(step, self._register(step, address), self._register(step, size_in))
        if ENDS_RECORD.fullmatch(helper) and "submit" in helper and first in self._records:
            made.event = self._read(step, first, self._records[first])

    def after(self, step: int, made: MadeCall) -> None:
        call, layout, second = made.call, made.layout, self._register(made.call.start, "rsi")
        if call.helper == "bpf_ringbuf_reserve" and call.returned:
            self._records[call.returned] = second
        elif layout and _TAKES_VALUE.fullmatch(call.helper) and not call.failure:
            made.value = self._read(step, second, layout.value.size)
        elif layout and call.is_lookup and call.returned and layout.inner:
            key = made.key or ()
            is_number = not layout.key.parts and None not in key
            index = int.from_bytes(bytes(byte or 0 for byte in key), "little") if is_number else ""
            made.found = self._inner[call.returned] = f"{made.map}[{index}]"
        # Without BTF a call ends where the kernel's function does, which may not yet have found the value.
        elif layout and call.is_lookup and call.returned and made.context.place:
            made.value = self._read(step, call.returned, layout.value.size)


def _index(register: int) -> bytes:
    return (register & 0xFFFFFFFF).to_bytes(4, "little")


def _tail_calls(trace: Trace, run: TracedRun, contexts: Sequence[StepContext]) -> Iterator[MadeCall]:
    """Yield each tail call. Its instructions are its site's, its thunk's, and the prologue's that it runs."""
    landings, prologues = dict(traced.landings(trace, run)), traced.prologues(trace)
    recognised = {} if trace.places else traced.site_starts(trace) or {}

    def site(step: int) -> int | None:
        context = contexts[step]
        if context.place:
            return context.place.address if context.place.helper == TAIL_CALL else None
        return recognised.get(context.bpf_address)

    for start, address in enumerate(run.addresses):
        if site(start) != address:
            continue
        end = next(
            (n for n in range(start + 1, run.instructions) if n in landings or site(n) != address), start
        )
        program = landings.get(end)
        while program and end < run.instructions and run.addresses[end] in prologues[program.address]:
            end += 1
        index, found = int(run.registers[start, REGISTERS.index("rdx")]), program.name if program else ""
        call = HelperCall(TAIL_CALL, _prog_array(trace, contexts[start], index & 0xFFFFFFFF, found), start)
        yield MadeCall(call, contexts[start], end - start, call.map, key=_index(index), found=found)


def _prog_array(trace: Trace, site: StepContext, index: int, found: str) -> str:
    """Name a tail call's map by the slot that holds the program that it found, or by the site's origin."""
    origins = [
        origin for program in trace.programs if program.name == site.program for origin in program.origins
    ]
    choices = (
        {slot.map for slot in trace.slots if (slot.index, slot.program) == (index, found)},
        {origin.map for origin in origins if site.place and origin.frames == site.place.frames},
        {origin.map for origin in origins},
    )
    return next((names.pop() for names in choices if len(names) == 1 and all(names)), UNKNOWN_MAP)
