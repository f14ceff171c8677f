"""The replay of a trace: its stepped packets, weighted into the time of a packet."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import msgspec

from tcprof_core import packet_path, progress, topology
from tcprof_core.documents import mitigations
from tcprof_core.documents.experiment import Extent
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Batch, Round, Series, medians, store_bypass_disabled
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace, TracedRun
from tcprof_core.documents.trace_timing import MapLines, TimedPath, TraceTiming
from tcprof_core.errors import TcprofError
from tcprof_jit.hazards.editing import NoEdit
from tcprof_jit.relink.portable import CALL_LIMIT
from tcprof_profile.replay import host
from tcprof_profile.replay.interface import Replay, Variant
from tcprof_profile.replay.packet import remitigating, stepping
from tcprof_profile.replay.packet.layout import TraceMemory
from tcprof_profile.replay.packet.pointers import WORD
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.packet.steps import NeedsKernel

#: Given runs and their shares, this gives the addresses of each run's cold lines, and all lines by map.
ColdLines = Callable[[Sequence[TracedRun], Sequence[float]], tuple[Sequence[Sequence[int]], list[MapLines]]]


class PacketReplay(Replay[TraceMemory]):
    """A trace whose runs were stepped through natively. Those that do not do as in the guest are left out."""

    # Versions of a packet can differ by a hundredth of its time.
    side_by_side = True
    has_recorded_placement = False
    runs: Sequence[NativeRun]

    def __init__(
        self, trace: Trace, cold_lines: ColdLines | None = None, leading: Sequence[TracedRun] = ()
    ) -> None:
        """The first of `leading` that can be replayed comes first, and else the most common run that can."""
        self.name, self._cold_lines = trace.name, cold_lines
        proven: list[NativeRun] = []
        self._refusals: list[NeedsKernel] = []
        with progress.task(f"proving the replay of {trace.name}"):
            for run in trace.runs:
                try:
                    proven.append(stepping.prepare(trace, run))
                except NeedsKernel as refusal:
                    self._refusals.append(refusal)
        if not proven:
            raise self._refusals[0]
        firsts = [native for run in leading for native in proven if native.guest.run is run]
        proven.sort(key=lambda native: native not in firsts[:1])
        #: The trace with all its runs.
        self.whole = trace
        #: The trace, with only the runs that are replayed.
        self.trace = msgspec.structs.replace(trace, runs=[native.guest.run for native in proven])
        self.runs, self.shares, self.settings = proven, self.trace.shares, list(Extent)

    def _left_out(self) -> Iterator[str]:
        yield from (f"{refusal.message}. It is left out." for refusal in self._refusals)
        replayed, packets = self.trace.stepped_packets, self.whole.packet_count
        if replayed < packets:
            mean = statistics.fmean([run.instructions for run in self.trace.runs], self.shares)
            units = f"{packet_path.unit(self.trace.program_type)}s"
            yield (
                f"the time of {self.name} is that of {replayed:,} of its {packets:,} {units}. They take "
                f"{mean:,.1f} instructions on average, and all of them {self.whole.instructions:,.1f}."
            )

    @cached_property
    def _mitigations(self) -> tuple[Mitigations | None, Mitigations | None]:
        """The trace's, and this machine's."""
        return Mitigations.of(self.trace.kernel), Mitigations.of(host.facts())

    @property
    def _other_mitigations(self) -> str:
        return mitigations.difference(*self._mitigations)

    def warnings(self) -> Iterator[str]:
        """Say where the replay is further than it need be from what this machine would run."""
        yield from self._left_out()
        if differs := self._other_mitigations:
            yield f"{self.name} was traced with {differs}, which this machine runs. {mitigations.RETRACE}"
        if not all(run.relocated.programs.places for run in self.runs):
            yield (
                f"the programs of {self.name} could not be moved, so its interval does not cover other "
                "placements of their code."
            )

    def series(self, machine: KernelFacts) -> Series:
        trace, paths = self.trace, list(map(_timed_path, self.runs, self.shares))
        return Series(
            kernel=self.name,
            release=trace.kernel.release,
            shape=OBJECT,
            method=REPLAY,
            replayed_mitigations=Mitigations.of(trace.kernel),
            machine=machine,
            rounds=[],
            ssbd=store_bypass_disabled(machine),
            bytecode_sha256=trace.bytecode_sha256,
            path=trace.runs[0].path,
            returned=trace.runs[0].returned,
            program_type=trace.program_type,
            notes=list(self.warnings()),
            traced=TraceTiming(
                guest_cpu=trace.kernel.guest_cpu,
                instructions=self.whole.instructions,
                paths=paths,
                scenario=trace.scenario,
            ),
        )

    def variants(self, series: Series) -> Iterator[Variant]:
        """Give the packets with their cold lines evicted, and with this machine's thunks if those differ."""
        assert series.traced
        if self._cold_lines:
            cold, series.traced.cache_lines = self._cold_lines(
                [run.guest.run for run in self.runs], self.shares
            )
            series.traced.caches = topology.data_caches(series.cpu_id or 0)
            if any(cold):
                evicting = [replace(run, evicted=lines) for run, lines in zip(self.runs, cold, strict=True)]
                yield Variant(evicting, series.traced.cold_ns, evicts=True)
        traced, own = self._mitigations
        if traced and own and self._other_mitigations:
            # The warning then stands without a size.
            with suppress(NoEdit, TcprofError):
                edited = [remitigating.with_mitigations(run, traced, own) for run in self.runs]
                for run in edited:
                    run.prove(twice=False)
                series.traced.other_mitigations = self._other_mitigations
                series.notes = [note for note in series.notes if not note.endswith(mitigations.RETRACE)]
                yield Variant(edited, series.traced.own_mitigations_ns)

    def extend(self, series: Series, taken: Sequence[Round]) -> None:
        """Add each path's time, and a round that is the mean of the paths by their shares."""
        assert series.traced
        for path, times in zip(series.traced.paths, map(Round.times, taken), strict=True):
            path.ns.append(round(times[Extent.PACKET] - times[Extent.PRELUDE], 3))
            path.preparing_ns.append(times[Extent.PRELUDE])
        batches = list(map(self._weighted, zip(*map(_without_prelude, taken), strict=True)))
        discarded = sum(one.discarded for one in taken) // len(taken)
        series.rounds.append(msgspec.structs.replace(taken[0], batches=batches, discarded=discarded))

    def _weighted(self, by_path: Sequence[Batch]) -> Batch:
        """Merge a batch of each path. A series saves the commonest path's calls as the batch's depth."""
        calls = min(len(self.trace.runs[0].path) - 1, CALL_LIMIT)
        counters = {
            name: statistics.fmean([batch.counters[name] for batch in by_path], self.shares)
            for name in by_path[0].counters
            if all(name in batch.counters for batch in by_path)
        }
        ns = statistics.fmean([batch.ns for batch in by_path], self.shares)
        return Batch(calls, by_path[0].repeats, round(ns, 3), counters)


def _without_prelude(taken: Round) -> Iterator[Batch]:
    """Give a round's batches of whole runs, less what preparing a run takes."""
    prelude_ns = taken.times()[Extent.PRELUDE]
    events = {name for batch in taken.batches for name in batch.counters}
    prelude = {name: medians(taken.batches, name).get(Extent.PRELUDE) for name in events}
    for batch in taken.batches:
        if batch.depth == Extent.PACKET:
            counters = {
                name: count - less
                for name, count in batch.counters.items()
                if (less := prelude[name]) is not None
            }
            yield Batch(batch.depth, batch.repeats, batch.ns - prelude_ns, counters)


def _timed_path(native: NativeRun, share: float) -> TimedPath:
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
