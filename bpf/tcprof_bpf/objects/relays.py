"""The path finder: it shows which slots packets go through on a running kernel.

A relay (runner/src/relays.c) stands in a slot and logs each pass, but it spends one of the run's 33 calls.
"""

import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tcprof_bpf.objects import obstacles
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import LoadedReply, NoRelayReply, RejectedReply, Reply, TraceReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import Slot
from tcprof_kernels.machine import Machine

#: A first packet may need one set of programs, and later ones that find its state another.
_EXPLORATIONS = 3
_TIMEOUT_S = 600


@dataclass(frozen=True)
class RelayedRun:
    """The outcome of one test run, or of the repeats of one."""

    returned: int
    #: The relayed slots that the packet passed, in order. The list is whole only for a single run.
    slots: tuple[Slot, ...]
    passes: int
    #: Whether the packet came out other than it went in.
    rewritten: bool


#: None stands for a packet that the kernel would not test-run.
Runs = list[RelayedRun | None]


class PathFinder:
    """Runs a workload's traffic through relays. The machine needs `runner.needs([workload])`.

    With `exact`, programs are loaded and run so that every boot does the same, as single-stepping needs.
    """

    def __init__(self, machine: Machine, workload: Workload, *, exact: bool = False) -> None:
        assert workload.traffic
        self.machine = machine
        self.traffic = workload.traffic
        #: The workload, with all that is known of its route so far.
        self.workload = workload
        self._exact = exact
        self._slots = workload.slots

    def explore(self, *, keep: bool) -> tuple[Runs, Runs]:
        """Load each program that a packet gets to, and run every packet without relays and with them.

        In the runs without, a relay still stands in the slot of each program that did not load.
        With `keep`, the programs and their maps stay in the machine for later scripts.
        """
        workload, count = self.workload, len(self.traffic.packets)
        explore = [requests.ExplorePackets(workload.entry, workload.candidates_file)] * _EXPLORATIONS
        script = [*self.load(), *self.relay(), *explore, *self.fill(), self.run(), *self.relay(), self.run()]
        if keep:
            script.append(requests.KeepLoad(workload.shape))
        replies = runner.execute(self.machine, script, timeout=_TIMEOUT_S)
        loaded = tuple(dict.fromkeys(reply.program for reply in of_kind(replies, LoadedReply)))
        self.workload = workload.with_route(
            needed=loaded or workload.route.needed,
            refused=runner.not_loaded(workload, replies),
            # The script ends early if the kernel takes no relay.
            kept=keep and not of_kind(replies, NoRelayReply),
        )
        runs = self.runs_in(replies)
        self._note_long_frames(of_kind(replies, TraceReply)[:count])
        return runs[:count], runs[count:]

    def _note_long_frames(self, traces: Sequence[TraceReply]) -> None:
        if limits := [trace.frame_limit for trace in traces if trace.frame_limit]:
            note = (
                f"Packets left out for being over {limits[0]} bytes, the most that Linux "
                f"{self.machine.facts.release} takes in a test run: "
                f"{len(limits):,} of the {len(traces):,} tried."
            )
            self.workload = replace(self.workload, notes=tuple(dict.fromkeys((*self.workload.notes, note))))

    def expected(self, runs: dict[int, RelayedRun]) -> list[int]:
        """Pick the packets that return what the user expects. Raise BadInput if none does."""
        fitting = [index for index, run in runs.items() if self.traffic.expect in (None, run.returned)]
        if not fitting:
            raise obstacles.unexpected(self.workload, {run.returned for run in runs.values()})
        return fitting

    def load(self) -> list[RunnerRequest]:
        """Make the requests that start every script. They load the programs, and leave each slot empty."""
        script = [*runner.load(self.workload), requests.PrepareRelays(self.workload.shape, len(self._slots))]
        if self.workload.route.fresh:
            script.append(requests.RepeatFresh())
        return [requests.BeExact(), *script] if self._exact else script

    def relay(self, slots: Collection[Slot] | None = None) -> list[RunnerRequest]:
        """Make the requests that put relays in these slots, or in all."""
        return [
            requests.PlaceRelay(number, slot.map, slot.index, slot.program)
            for number, slot in enumerate(self._slots)
            if slots is None or slot in slots
        ]

    def fill(self, slots: Collection[Slot] | None = None) -> list[RunnerRequest]:
        """Make the requests that put the programs themselves in these slots, or in all."""
        return requests.fills(self.workload.shape, self._slots if slots is None else slots)

    def run(self, index: int | None = None, repeats: int = 1, *, entry: str = "") -> RunnerRequest:
        """Make the request that runs the packet with this index in the traffic, or every packet."""
        workload = self.workload
        return requests.TracePackets(entry or workload.entry, workload.candidates_file, repeats, index)

    def execute(self, script: Iterable[RunnerRequest]) -> Runs:
        """Load the programs, carry out the script, and return its runs."""
        return self.runs_in(runner.execute(self.machine, [*self.load(), *script], timeout=_TIMEOUT_S))

    def runs_in(self, replies: Sequence[Reply]) -> Runs:
        """Read the runs out of a script's replies. Raise BadInput if no packet could be run."""
        workload, release = self.workload, self.machine.facts.release
        if rejections := of_kind(replies, RejectedReply):
            raise obstacles.rejection(workload, release, rejections[0])
        if workload.route.refuses(workload.entry):
            raise obstacles.blocked(workload, workload.entry, release)
        traces = of_kind(replies, TraceReply)
        if traces and all(trace.errno for trace in traces):
            if traces[0].frame_limit:
                raise obstacles.too_long(workload, release, traces[0].frame_limit)
            raise obstacles.refusal(workload, traces[0].errno)
        if failures := of_kind(replies, NoRelayReply):
            raise obstacles.untraceable(workload, failures[0].errno)
        return [None if trace.errno else self._parse(trace) for trace in traces]

    def _parse(self, trace: TraceReply) -> RelayedRun:
        slots = tuple(self._slots[number] for (number,) in struct.iter_unpack("<I", trace.relays))
        return RelayedRun(trace.retval, slots, trace.count, bool(trace.rewritten))
