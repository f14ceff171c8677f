"""The result of `replay` for traces."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from tcprof_analyze.calls.summary import Result, summarize
from tcprof_analyze.present.blocks import Block, Table, Text, Tone
from tcprof_analyze.present.numbers import UNAVAILABLE, percent_range, store_bypass, with_margin
from tcprof_analyze.present.trace import number
from tcprof_analyze.traces import packet_times
from tcprof_analyze.traces.packet_times import PacketTime, TimeChange
from tcprof_core import packet_path
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import Measurement

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLIND_SPOTS = (
    "Replay repeats a packet with warm caches and predictors, on one CPU. It cannot see cache misses, "
    "contention between CPUs, the driver, or what mitigations cost only in kernel mode."
)
_LONGEST_PATH = 8


def is_of_traces(measurement: Measurement) -> bool:
    return bool(measurement.series) and all(each.traced for each in measurement.series)


class PacketTimes:
    """Of a measurement that `is_of_traces`."""

    def __init__(self, measurement: Measurement) -> None:
        series = [each for each in measurement.series if measurement.complete or len(each.rounds) > 1]
        self.results = [summarize(each, series) for each in series]
        self.times = [
            packet_times.packet_time(each, result.counters_per_run.get("cycles"))
            for each, result in zip(series, self.results, strict=True)
        ]
        self.changes = list(packet_times.changes(measurement, series))

    def _pairs(self) -> list[tuple[Result, PacketTime]]:
        return list(zip(self.results, self.times, strict=True))

    def json(self) -> dict[str, object]:
        results = [msgspec.structs.asdict(result) | msgspec.structs.asdict(t) for result, t in self._pairs()]
        return {"results": results, "changes": self.changes}

    def headline(self) -> str:
        """For the top of a report."""
        costs = [f"{with_margin(each.ns_per_run)} ns on {each.kernel}" for each in self.results]
        cpu = cpu_name(self.results[0], short=True)
        change = [_change(each) for each in self.changes[:1] if not self.changes[1:]]
        return " ".join([f"A packet takes {' and '.join(costs)}, replayed on {cpu}.", *change])

    def blocks(self) -> Iterator[Block]:
        yield from map(Text, self._paths())
        numbers = ["instructions", "ns", "cycles", "IPC"]
        yield Table(["kernel"], numbers, [_row(*each) for each in self._pairs()], "Per packet")
        yield from (Text(_change(each), Tone.STRONG) for each in self.changes)
        yield from (_by_path(result, time) for result, time in self._pairs() if time.paths[1:])
        yield from (Text(line) for each in self._pairs() for line in _stand_ins(*each))
        yield from (Text(line, Tone.NOTE) for line in self._provenance())

    def plot(self) -> "Figure":
        from tcprof_analyze.present.plots.packets import packet_bars

        return packet_bars(self.results)

    def _paths(self) -> list[str]:
        said = {
            result.kernel: packet_path.describe(result.path, result.returned, result.program_type)
            for result, time in self._pairs()
            if not time.paths[1:]
        }
        if len(said) == len(self.results) and len(set(said.values())) == 1:
            return list(said.values())[:1]
        return [f"{kernel}: {line}" for kernel, line in said.items()]

    def _provenance(self) -> Iterator[str]:
        first = self.results[0]
        taken_out = [path.preparing_ns.value for time in self.times for path in time.paths]
        low, high = (f"{each:.0f}" for each in (min(taken_out), max(taken_out)))
        yield (
            f"Replayed on {cpu_name(first)}, with {store_bypass(first.ssbd)}. Stepping, before "
            "and after the repeats, showed the guest's path instruction for instruction. Putting memory back "
            f"and starting a run take {low if low == high else f'{low} to {high}'} ns, which are taken out."
        )
        estimated = any(time.cycles and not time.cycles_counted for time in self.times)
        mark = " ~ marks an estimate from the time and the core clock." * estimated
        yield f"± is a 95% interval over {first.rounds} rounds.{mark}"
        yield BLIND_SPOTS


def _row(result: Result, time: PacketTime) -> list[str]:
    about = "" if time.cycles_counted else "~"
    return [
        result.kernel,
        number(time.instructions),
        with_margin(result.ns_per_run),
        about + with_margin(time.cycles) if time.cycles else UNAVAILABLE,
        f"{about}{time.ipc:.2f}" if time.ipc else UNAVAILABLE,
    ]


def _change(change: TimeChange) -> str:
    count = change.instructions
    work = f"{number(abs(count))} {'more' if count > 0 else 'fewer'}" if count else "as many"
    if change.ns.includes_zero:
        return (
            f"{change.b} runs {work} instructions {'than' if count else 'as'} {change.a}, and their times do "
            f"not differ measurably ({with_margin(change.ns, sign=True)} ns)."
        )
    size = with_margin(change.ns.scaled(1 if change.ns.value > 0 else -1))
    share = f", or {percent_range(change.relative)}," if change.relative else ","
    way = "slower" if change.ns.value > 0 else "faster"
    return f"{change.b} is {size} ns {way} than {change.a}{share} with {work} instructions."


def _by_path(result: Result, time: PacketTime) -> Table:
    rows = [
        [
            _route(each.path),
            packet_path.action(each.returned, result.program_type),
            str(each.packet),
            f"{each.share:.0%}",
            number(each.instructions),
            with_margin(each.ns),
        ]
        for each in time.paths
    ]
    numbers = ["packet", "share", "instructions", "ns"]
    return Table(["path", "returned"], numbers, rows, f"{result.kernel}, by path")


def _route(path: Sequence[str]) -> str:
    steps = path if len(path) <= _LONGEST_PATH else [path[0], f"({len(path) - 2} more)", path[-1]]
    return " → ".join(steps)


def _stand_ins(result: Result, time: PacketTime) -> Iterator[str]:
    by_form: dict[str, dict[str, None]] = {}
    for each in (each for path in time.paths for each in path.stand_ins):
        by_form.setdefault(each.runs_as, {})[each.instruction] = None
    if by_form:
        listed = "; ".join(f"for {' and '.join(names)}, {form}" for form, names in by_form.items())
        yield f"Stand-ins in {result.kernel}: {listed}."
