"""Where the instructions of a trace go. Every figure is per packet: the mean of all that were counted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial

import msgspec
import numpy as np

from tcprof_analyze.traces import helper_calls, remedies, stacks
from tcprof_analyze.traces.stacks import StepContext
from tcprof_core import packet_path
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.packet_counts import CountSpread
from tcprof_core.documents.trace import NOT_STEPPED, CodePlace, Trace, TracedRun
from tcprof_jit.image import traced

_SENDS_EVENT = re.compile(r"bpf_ringbuf_reserve\w*|bpf_\w+_output")
_LRU_REFILLS = {"__bpf_lru_node_move_to_free", "bpf_lru_list_pop_free_to_local"}
_LISTED = 5


class Counted(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A function, program, helper, map or source line, with its instructions."""

    name: str
    instructions: float
    #: Of a helper or a map.
    calls: float | None = None
    #: Of a program: the part of `instructions` that is the kernel's code.
    in_kernel: float | None = None
    #: Of a source line, whose name is FILE:LINE.
    function: str = ""
    text: str = ""


class TailCalls(msgspec.Struct, frozen=True, kw_only=True):
    taken: float
    #: None where the JIT emits sites that tcprof does not recognise.
    fell_through: float | None
    #: In the sites, the thunks that they jump through, and the prologues from where the calls land.
    instructions: float | None


class PathCount(msgspec.Struct, frozen=True, kw_only=True):
    path: list[str]
    returned: int
    returned_name: str | None
    instructions: int
    #: The packet that was stepped, by its number, and how many it stands for.
    packet: int
    packets: int
    share: float


class ExpensivePacket(msgspec.Struct, frozen=True, kw_only=True):
    #: Its number in the capture, or among the repeats of one packet.
    packet: int
    instructions: int
    returned: int
    returned_name: str | None


class TraceCounts(msgspec.Struct, frozen=True, kw_only=True):
    kernel: str
    #: Always true, and harmless to the counts: an emulated kernel runs the same instructions.
    emulated: bool
    release: str
    guest_cpu: str
    mitigations: Mitigations | None
    #: The release of the QEMU that it was traced on. Empty for older traces.
    qemu: str
    objects: list[str]
    program_type: str
    first_packet: bool
    #: Of the most common path.
    path: list[str]
    returned: int
    returned_name: str | None
    #: The mean of all packets, and the part of it that no stepped packet accounts for.
    instructions: float
    not_stepped: float = 0
    #: How many were counted: those of a capture, or the repeats of a packet unless they are all alike.
    packets: int = 1
    is_capture: bool = False
    warm_up_runs: int = 0
    #: The command of --trigger. What is said of packets is then of its events.
    trigger: str = ""
    spread: CountSpread | None = None
    #: The most expensive packets. Of those with one count, only the first is listed.
    most_expensive: list[ExpensivePacket] = []
    tail_calls: TailCalls
    paths: list[PathCount]
    #: Each function's own instructions, so they add up to `instructions`.
    functions: list[Counted]
    #: Each with all that it calls, so they add up too. Lines are missing without BTF.
    programs: list[Counted]
    lines: list[Counted]
    helpers: list[Counted]
    maps: list[Counted]
    notes: list[str]


def failures(trace: Trace) -> list[str]:
    """Give a warning for each helper that failed, and so did less work than its user may think."""
    calls = (helper_calls.of_steps(trace, run, list(stacks.contexts(trace, run))) for run in trace.runs)
    failed = (call for of_run in calls for call in dict.fromkeys(of_run) if call and call.failure)
    return list(dict.fromkeys(map(_failure, failed)))


def _failure(call: helper_calls.HelperCall) -> str:
    on = f" on {call.map}" if call.map else ""
    failed = f"{call.helper}(){on} returned {call.failure}, so the figures are of a call that fails."
    return f"{failed} {remedies.remedy(call)}".rstrip()


def count(trace: Trace) -> TraceCounts:
    tally = _Tally(trace)
    paths = [
        PathCount(
            path=run.path,
            returned=run.returned,
            returned_name=packet_path.action_name(run.returned, trace.program_type),
            instructions=run.instructions,
            packet=run.number,
            packets=run.weight,
            share=run.weight / trace.packet_count,
        )
        for run in trace.runs
    ]
    return TraceCounts(
        kernel=trace.name,
        emulated=trace.kernel.emulated,
        release=trace.kernel.release,
        guest_cpu=trace.kernel.guest_cpu,
        mitigations=Mitigations.of(trace.kernel),
        qemu=trace.kernel.qemu,
        objects=trace.objects,
        program_type=trace.program_type,
        first_packet=trace.first_packet,
        path=paths[0].path,
        returned=paths[0].returned,
        returned_name=paths[0].returned_name,
        instructions=trace.instructions,
        not_stepped=trace.per_packet(trace.unstepped_total),
        packets=trace.packet_count,
        is_capture=trace.packets.is_capture if trace.packets else trace.packet_count > 1,
        warm_up_runs=trace.packets.warm_up_runs if trace.packets else 0,
        trigger=trace.trigger,
        spread=trace.spread,
        most_expensive=list(_most_expensive(trace)),
        tail_calls=tally.tail_calls(),
        paths=paths,
        functions=_largest_first(tally.named("functions")),
        programs=list(tally.named("programs", in_kernel="in kernel")),
        lines=_largest_first(tally.lines()),
        helpers=_largest_first(tally.named("helpers", calls="helper calls")),
        maps=_largest_first(tally.named("maps", calls="map calls")),
        notes=[*trace.notes, *tally.notes()],
    )


def _most_expensive(trace: Trace) -> Iterator[ExpensivePacket]:
    if not (packets := trace.packets) or packets.count == 1:
        return
    numbers, (_, firsts) = packets.numbers, np.unique(packets.instructions, return_index=True)
    for at in firsts[::-1][:_LISTED]:
        returned = int(packets.returned[at])
        yield ExpensivePacket(
            packet=int(numbers[at]),
            instructions=int(packets.instructions[at]),
            returned=returned,
            returned_name=packet_path.action_name(returned, trace.program_type),
        )


def unexpected(trace: Trace) -> list[str]:
    """A warning if some packets return another value than the user expects."""
    if not trace.packets or trace.expected is None:
        return []
    others = Counter(trace.packets.returned[trace.packets.returned != trace.expected].tolist())
    name = partial(packet_path.action, program_type=trace.program_type)
    listed = ", ".join(f"{name(value)} for {count:,}" for value, count in others.most_common(_LISTED))
    warning = (
        f"in {trace.name}, {others.total():,} of {trace.packet_count:,} packets do not return "
        f"{name(trace.expected)}, as --expect asks, but {listed}. They are in every figure."
    )
    return [warning] if others else []


def _largest_first(rows: Iterator[Counted]) -> list[Counted]:
    return sorted(rows, key=lambda row: (-row.instructions, row.name))


class _Tally:
    """Sums in which each run counts as often as its weight says."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._sums: dict[str, Counter[str]] = defaultdict(Counter)
        self._lines: Counter[tuple[str, str, str]] = Counter()
        self._line_finder = stacks.LineFinder(trace)
        self._sites = traced.site_starts(trace)
        self.failures: dict[str, None] = {}
        for run in trace.runs:
            self._add(run)
        if rest := trace.unstepped_total:
            self._sums["functions"][NOT_STEPPED] = self._sums["programs"][NOT_STEPPED] = rest
            if trace.places:
                self._lines[NOT_STEPPED, "", ""] = rest

    def _add(self, run: TracedRun) -> None:
        contexts, sums, line_of = list(stacks.contexts(self._trace, run)), self._sums, cache(self._line)
        for context, steps in Counter(contexts).items():
            sums["functions"][context.function] += steps * run.weight
            sums["programs"][context.program] += steps * run.weight
            sums["in kernel"][context.program] += steps * run.weight * context.in_kernel
            if self._trace.places:
                self._lines[line_of(context.bpf_address, context.place)] += steps * run.weight
        for call, steps in Counter(helper_calls.of_steps(self._trace, run, contexts)).items():
            for kind, name in (("helper", call.helper), ("map", call.map)) if call else ():
                if name:
                    sums[f"{kind}s"][name] += steps * run.weight
                    sums[f"{kind} calls"][name] += run.weight
            if call and call.failure:
                self.failures[_failure(call)] = None
        self._add_tail_calls(run, contexts)

    def _add_tail_calls(self, run: TracedRun, contexts: Sequence[StepContext]) -> None:
        sums, sites, prologues = self._sums["tail calls"], self._sites or {}, traced.prologues(self._trace)
        sums["taken"] += (len(run.path) - 1) * run.weight
        sums["tried"] += sum(sites.get(address) == address for address in run.addresses) * run.weight
        sums["instructions"] += sum(context.bpf_address in sites for context in contexts) * run.weight
        for step, program in traced.landings(self._trace, run):
            while step < run.instructions and run.addresses[step] in prologues[program.address]:
                sums["instructions"] += run.weight
                step += 1

    def _line(self, address: int, place: CodePlace | None) -> tuple[str, str, str]:
        """The name, function and text of the innermost line that is the user's."""
        if own := self._line_finder.of(place):
            return own[0].place, own[1], own[0].text
        if place and place.frames:
            return "[no line]", place.frames[-1].function, ""
        return "[prologue]", stacks.function_name(self._trace, address), ""

    def notes(self) -> Iterator[str]:
        """Say how the traced run is unlike one in production."""
        yield from self.failures
        if self._trace.trigger:
            yield packet_path.HOOK_LEFT_OUT
        functions = self._sums["functions"]
        if any(map(_SENDS_EVENT.fullmatch, self._sums["helpers"])) and "irq_work_queue" not in functions:
            yield "No reader of events had to be woken, which costs more."
        if not _LRU_REFILLS.isdisjoint(functions):
            yield "An LRU map refilled this CPU's free list, as it does for 1 in up to 128 new entries."

    def named(self, kind: str, *, calls: str = "", in_kernel: str = "") -> Iterator[Counted]:
        per_packet = self._trace.per_packet
        for name, total in self._sums[kind].items():
            yield Counted(
                name=name,
                instructions=per_packet(total),
                calls=self._per_stepped(self._sums[calls][name]) if calls else None,
                in_kernel=per_packet(self._sums[in_kernel][name]) if in_kernel else None,
            )

    def _per_stepped(self, calls: int) -> float:
        """Average over the packets that the runs stand for, since the others' calls are not known."""
        return self._trace.per_packet(calls, self._trace.stepped_packets)

    def lines(self) -> Iterator[Counted]:
        for (name, function, text), total in self._lines.items():
            yield Counted(name=name, instructions=self._trace.per_packet(total), function=function, text=text)

    def tail_calls(self) -> TailCalls:
        sums, per_packet, known = self._sums["tail calls"], self._trace.per_packet, self._sites is not None
        return TailCalls(
            taken=self._per_stepped(sums["taken"]),
            fell_through=self._per_stepped(sums["tried"] - sums["taken"]) if known else None,
            instructions=per_packet(sums["instructions"]) if known else None,
        )
