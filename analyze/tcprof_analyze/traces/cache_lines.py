"""The cache lines that a packet touches, by map, and which of them other packets would not have touched.

A line varies if its address was worked out from the key of a map call, and that key is not a constant. It
is cold if so many lines could stand in its place that no first-level cache holds them all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iced_x86 import Register

from tcprof_analyze.traces import helper_calls, stacks
from tcprof_analyze.traces.helper_calls import HelperCall
from tcprof_core.documents.packet_counts import MapDigest
from tcprof_core.documents.trace import PAGE_SIZE, REGISTERS, RSP, Trace, TracedRun
from tcprof_core.documents.trace_timing import MapLines
from tcprof_jit.image import traced
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.operands import DIRECTION, MemoryOperand, memory_operands, repeats
from tcprof_jit.x86.trace import use

LINE_SIZE = 64
#: The row of the stack, the packet, the context, and whatever several maps' calls share.
NO_MAP = "[no map]"
#: So many lines fill 32 KiB, the smallest first-level data cache in use.
_STAYS_CACHED = 512
_FLAGS = -1
_NUMBERS = [_FLAGS if name == "rflags" else getattr(Register, name.upper()) for name in REGISTERS]
#: For a trace that does not hold its maps' shapes. A call reads no more of a key than there is.
_UNKNOWN_SHAPE = MapDigest(key_size=64, value_size=LINE_SIZE)

# What a value was made from. From `_KeyTracker.of_key` up, it is the key, and each pointer followed adds one.
_CONSTANT, _DATA = 0, 1


@dataclass
class CacheLine:
    address: int
    map: str
    #: If it varies, how many pointers lie between the key and it.
    hops: int | None = None
    written: bool = False
    #: How many lines could stand in its place. None if it varies, and its map's size is not known.
    choices: int | None = 1

    @property
    def is_cold(self) -> bool:
        return self.choices is None or self.choices > _STAYS_CACHED


class _KeyTracker:
    """Follows what each value was made from, and notes each line when it is touched."""

    def __init__(self, trace: Trace, run: TracedRun) -> None:
        self.trace, self.run = trace, run
        self.lines: dict[int, CacheLine] = {}
        self.of_key = _DATA + 1
        self._registers: dict[int, int] = {}
        self._memory: dict[int, int] = {}
        self._stack = range(int(run.registers[:, RSP].min()) - 8, int(run.registers[0, RSP]) + 8)
        #: The values that lookups gave, each with its map and its hops.
        self._values: list[tuple[range, str, int | None]] = []

    def begin(self, call: HelperCall, key: int) -> None:
        """Mark the call's key, under a new `of_key` that is above every origin so far."""
        self.of_key += self.run.instructions
        size = shape_of(self.trace, call.map).key_size if call.helper.endswith("_elem") else 0
        for address in range(key, key + size):
            if self._memory.get(address, _DATA) != _CONSTANT:
                self._memory[address] = self.of_key

    def end(self, call: HelperCall) -> None:
        if call.helper.endswith("lookup_elem") and call.returned:
            value = range(call.returned, call.returned + shape_of(self.trace, call.map).value_size)
            self._values.append((value, call.map, self._hops(self._registers.get(Register.RAX, _DATA))))
        self.of_key += self.run.instructions

    def _hops(self, origin: int) -> int | None:
        return origin - self.of_key if origin >= self.of_key else None

    def step(self, line: Line, before: dict[int, int], after: dict[int, int], map_name: str) -> None:
        instruction, operands, used = line.instruction, memory_operands(line), use(line)
        pointers = {register for operand in operands for register in (operand.base, operand.scaled)}
        inputs = [*(used.reads - pointers), *([_FLAGS] if instruction.rflags_read else [])]
        origin = max((self._registers.get(register, _DATA) for register in inputs), default=_CONSTANT)
        spans = [(operand, self._span(line, operand, before, after)) for operand in operands]
        for operand, span in spans:
            pointer = max(self._registers.get(register, _DATA) for register in (operand.base, operand.scaled))
            # A part of the key may be chosen by another part, but it lies on the stack all the same.
            hops = None if span.start in self._stack else self._hops(pointer)
            self._touch(span, map_name, hops, written=operand.writes)
            if operand.reads:
                loaded = max((self._memory.get(address, _DATA) for address in span), default=_DATA)
                origin = max(origin, loaded)
            if operand.reads and hops is not None and span:
                # Choosing among a node's fields by another of them is no further hop.
                first_reached = self.lines[span.start - span.start % LINE_SIZE].hops
                origin = max(origin, self.of_key + (first_reached or 0) + 1)
        for operand, span in spans:
            if operand.writes:
                self._memory.update(dict.fromkeys(span, origin))
        outputs = used.writes - {Register.RSP} - (pointers if instruction.is_string_instruction else set())
        self._registers.update(dict.fromkeys(outputs, origin))
        if instruction.rflags_modified:
            self._registers[_FLAGS] = origin

    def _span(
        self, line: Line, operand: MemoryOperand, before: dict[int, int], after: dict[int, int]
    ) -> range:
        start, times = operand.address(before, self.run.gs_base), 1
        if repeats(line):
            # No instruction can have touched more than the trace holds.
            held = len(self.run.page_addresses) * PAGE_SIZE
            times = min(max(before[Register.RCX] - after[Register.RCX], 0), held)
            start -= (times - 1) * operand.size if before[_FLAGS] & DIRECTION else 0
        return range(start, start + times * operand.size)

    def _touch(self, span: range, map_name: str, hops: int | None, *, written: bool) -> None:
        if span.start in self._stack:
            map_name = ""
        elif value := next((value for value in self._values if span.start in value[0]), None):
            _, map_name, hops = value
        for address in range(span.start - span.start % LINE_SIZE, span.stop, LINE_SIZE):
            line = self.lines.setdefault(address, CacheLine(address, map_name or NO_MAP, hops))
            line.written |= written
            if line.hops is None and line.map != map_name:
                line.map = NO_MAP


def shape_of(trace: Trace, name: str) -> MapDigest:
    """Give a map's shape. For an inner map, named `outer[]`, it is that of the largest that was filled."""
    prefix = name.removesuffix("]")
    shapes = [
        shape
        for known, shape in trace.map_digests.items()
        if known == name or (name.endswith("[]") and known.startswith(prefix))
    ]
    return max(shapes, key=lambda shape: shape.max_entries, default=_UNKNOWN_SHAPE)


def of_run(trace: Trace, run: TracedRun) -> list[CacheLine]:
    """List the lines of data that a run read or wrote, in the order in which it first touched them."""
    finder, contexts = _KeyTracker(trace, run), list(stacks.contexts(trace, run))
    decoded = traced.lines(run)
    rows = (dict(zip(_NUMBERS, row, strict=True)) for row in run.registers.tolist())
    before, current = next(rows), None
    calls = list(helper_calls.of_steps(trace, run, contexts))
    for address, after, call in zip(run.addresses, rows, calls, strict=True):
        if call is not current:
            if current and current.map:
                finder.end(current)
            if call and call.map:
                finder.begin(call, before[Register.RSI])
            current = call
        finder.step(decoded[address], before, after, call.map if call else "")
        before = after
    lines = list(finder.lines.values())
    changed = {line.map for line in lines if line.written and line.hops is not None}
    for line in lines:
        if line.hops is not None:
            line.choices = _choices(shape_of(trace, line.map), line.hops, changed=line.map in changed)
    return lines


def _choices(shape: MapDigest, hops: int, *, changed: bool) -> int | None:
    """Count the lines that could stand in the place of one that varies."""
    if not shape.max_entries:
        return None
    if shape.type == "lpm_trie":
        # Each node has two children, and there are fewer inner nodes than prefixes.
        return min(1 << min(hops, 64), 2 * (shape.entries or shape.max_entries))
    if "array" in shape.type:
        return max(1, shape.max_entries * min(shape.value_size, LINE_SIZE) // LINE_SIZE)
    # Traffic fills a table of flows. Any other holds what its user put there.
    fills = changed or shape.type.startswith("lru") or shape.entries is None
    return shape.max_entries if fills else max(shape.entries or 0, 1)


def cold_lines(
    trace: Trace, runs: Sequence[TracedRun], shares: Sequence[float]
) -> tuple[list[list[int]], list[MapLines]]:
    """Give the addresses of each run's cold lines, and the lines of a mean packet by map."""
    by_run = [of_run(trace, run) for run in runs]
    return [[line.address for line in lines if line.is_cold] for lines in by_run], by_map(by_run, shares)


def by_map(runs: Sequence[Sequence[CacheLine]], shares: Sequence[float]) -> list[MapLines]:
    """Give each map's lines per packet, over runs with these shares. The largest map comes first."""
    grouped: dict[str, list[list[CacheLine]]] = defaultdict(lambda: [[] for _ in runs])
    for index, lines in enumerate(runs):
        for line in lines:
            grouped[line.map][index].append(line)

    def mean(counts: Iterator[int]) -> float:
        return round(sum(count * share for count, share in zip(counts, shares, strict=True)), 2)

    rows = []
    for name, by_run in grouped.items():
        varying = [[line for line in lines if line.hops is not None] for lines in by_run]
        known = all(line.choices for lines in varying for line in lines)
        spread = max(sum(line.choices or 0 for line in lines) for lines in varying)
        rows.append(
            MapLines(
                map=name,
                lines=mean(len(lines) for lines in by_run),
                varying=mean(len(lines) for lines in varying),
                cold=mean(sum(line.is_cold for line in lines) for lines in varying),
                bytes=LINE_SIZE * spread if known else None,
            )
        )
    return sorted(rows, key=lambda row: (row.map == NO_MAP, -(row.bytes or 0), row.map))
