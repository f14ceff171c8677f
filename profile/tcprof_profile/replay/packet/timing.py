"""From traces to series of replayed rounds."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tcprof_core import progress
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import (
    REPLAY,
    Batch,
    Measurement,
    Round,
    Series,
    medians,
    store_bypass_disabled,
)
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.trace_timing import TimedPath, TraceTiming
from tcprof_jit.relink.portable import CALL_LIMIT
from tcprof_profile import rounds
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.packet import stepping
from tcprof_profile.replay.packet.layout import IDLE, PACKET
from tcprof_profile.replay.packet.pointers import WORD
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.sandbox import placement
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.rounds import Instrument, Turn
from tcprof_profile.trace import guests

_VISITS = (IDLE, PACKET, PACKET, PACKET)
#: The rounds that end by stepping through a run, which in a VM takes as long as many rounds.
_STEPPED = (4, 32, 256)


class PacketSubject(Instrument[Round]):
    """A run with a fresh process and placement for each round. A round's slope is the packet's time."""

    def __init__(self, native: NativeRun, conditions: Conditions) -> None:
        self.native, self.conditions = native, conditions
        self.awake_cpu = conditions.cpu_id
        self.rounds: list[Round] = []
        self._stopwatch = subjects.Stopwatch(conditions, native.check_report)

    @property
    def kept(self) -> list[list[Round]]:
        return [self.rounds]

    def headline(self, taken: Round) -> float | None:
        return taken.slope()

    def take(self, turn: Turn) -> list[Round]:
        where = placement.shuffled(self.native.chain, random.Random(turn.seed))
        with self.native.start(self.conditions, where) as box:
            taken = self._stopwatch.round(box, _VISITS, where.kind)
            if turn.number in _STEPPED:
                self.native.step_through(box)
        return [taken]


class _Mix(Instrument[Any]):
    """All paths of one trace."""

    def __init__(self, trace: Trace, natives: Sequence[NativeRun], conditions: Conditions) -> None:
        self.trace, self.awake_cpu = trace, conditions.cpu_id
        self.subjects = [PacketSubject(each, conditions) for each in natives]
        self.rounds: list[Round] = []
        self.paths = [_path(native, share) for native, share in zip(natives, trace.shares, strict=True)]

    @property
    def kept(self) -> list[list[Any]]:
        return [self.rounds, *(times for each in self.paths for times in (each.ns, each.preparing_ns))]

    def headline(self, taken: Any) -> float | None:
        return statistics.fmean(taken.times().values()) if isinstance(taken, Round) else float(taken)

    def take(self, turn: Turn) -> list[Any]:
        taken = [each.take(turn)[0] for each in self.subjects]
        times = [(round(each[PACKET] - each[IDLE], 3), each[IDLE]) for each in map(Round.times, taken)]
        return [self._weighted(taken), *(ns for pair in times for ns in pair)]

    def _weighted(self, taken: Sequence[Round]) -> Round:
        calls, shares = min(len(self.trace.runs[0].path) - 1, CALL_LIMIT), self.trace.shares
        batches = []
        for same in zip(*map(_net, taken), strict=True):
            counters: dict[str, float] = defaultdict(float)
            for share, batch in zip(shares, same, strict=True):
                for name in set.intersection(*(set(each.counters) for each in same)):
                    counters[name] += share * batch.counters[name]
            ns = statistics.fmean([batch.ns for batch in same], shares)
            batches.append(Batch(calls, same[0].repeats, round(ns, 3), dict(counters)))
        return msgspec.structs.replace(taken[0], batches=batches, discarded=sum(r.discarded for r in taken))


def _net(taken: Round) -> Iterator[Batch]:
    """Its batches of whole runs, less what preparing a run takes."""
    idle_ns = taken.times()[IDLE]
    for batch in (batch for batch in taken.batches if batch.depth == PACKET):
        idle = {name: medians(taken.batches, name).get(IDLE) for name in batch.counters}
        counters = {name: batch.counters[name] - count for name, count in idle.items() if count is not None}
        yield Batch(batch.depth, batch.repeats, batch.ns - idle_ns, counters)


def _path(native: NativeRun, share: float) -> TimedPath:
    run = native.guest.run
    return TimedPath(
        number=run.number,
        share=share,
        path=run.path,
        returned=run.returned,
        instructions=run.instructions,
        stand_ins=native.relocated.replaced.listed,
        restored_bytes=WORD * len(native.relocated.restored),
    )


def prepare(trace: Trace) -> list[NativeRun]:
    with progress.task(f"proving the replay of {trace.name}"):
        return [stepping.prepare(trace, run) for run in trace.runs]


def doubts(trace: Trace, natives: Sequence[NativeRun]) -> Iterator[str]:
    """Where a replay of the trace is further than it need be from what this machine would run."""
    if trace.kernel.guest_cpu != (like := guests.model_like()):
        yield (
            f"{trace.name} was traced on the CPU model {trace.kernel.guest_cpu or 'of an unknown name'}, and "
            f"this CPU is more like {like}. A kernel chooses its mitigations by the model, which can move "
            f"the time by a fifth. For this CPU's, trace it here, or with --cpu {like}."
        )
    if not all(each.relocated.programs.places for each in natives):
        yield (
            f"the programs of {trace.name} could not be moved, so its interval does not cover other "
            "placements of their code."
        )


def host_for(native: NativeRun, conditions: Conditions) -> tuple[KernelFacts, Conditions]:
    """This machine as a replay finds it, and the conditions that it can give."""
    facts = series.host_facts()
    # A host that disables store bypass for all processes refuses to be asked.
    conditions = replace(conditions, ssbd=conditions.ssbd and not store_bypass_disabled(facts))
    conditions = subjects.with_counters(native, conditions)
    return msgspec.structs.replace(facts, store_bypass=subjects.store_bypass(native, conditions)), conditions


def measure(
    traces: Sequence[Trace],
    conditions: Conditions,
    budget_s: float | None,
    answered: Callable[[list[Series]], bool] | None = None,
) -> Measurement:
    """A series for each trace, all interleaved. With a question to be `answered`, they end when it is."""
    natives = list(map(prepare, traces))
    machine, conditions = host_for(natives[0][0], conditions)
    mixes = [_Mix(trace, each, conditions) for trace, each in zip(traces, natives, strict=True)]
    measurement = Measurement(series=[_series(each, machine) for each in mixes])
    with rounds.Filling(measurement, lambda: (each.rounds for each in mixes)):
        rounds.measure(
            mixes,
            budget_s or series.DEFAULT_BUDGET_S,
            "replaying",
            least=subjects.LEAST_ROUNDS,
            answered=partial(answered, measurement.series) if answered else None,
        )
    return measurement


def _series(mix: _Mix, machine: KernelFacts) -> Series:
    trace = mix.trace
    return Series(
        kernel=trace.name,
        release=trace.kernel.release,
        shape=OBJECT,
        method=REPLAY,
        machine=machine,
        rounds=mix.rounds,
        ssbd=store_bypass_disabled(machine),
        bytecode_sha256=trace.bytecode_sha256,
        path=trace.runs[0].path,
        returned=trace.runs[0].returned,
        program_type=trace.program_type,
        cpu_id=mix.awake_cpu,
        notes=list(doubts(trace, [each.native for each in mix.subjects])),
        traced=TraceTiming(
            guest_cpu=trace.kernel.guest_cpu, instructions=trace.instructions, paths=mix.paths
        ),
    )
