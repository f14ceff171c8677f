"""Which packets to trace: one for each path, found with the relays of runner/src/relays.c."""

import dataclasses
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_bpf.objects import obstacles, path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import LoadedReply, NoRelayReply, RejectedReply, Reply, TraceReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import packet_path
from tcprof_core.documents.recording import Slot
from tcprof_core.documents.trace import RUN_LIMIT
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine

#: A first packet may load one set of programs, and those that find its state another.
_EXPLORATIONS = 3
_TIMEOUT_S = 600


@dataclass(frozen=True)
class PacketGroup:
    #: Of its first packet: its place in the candidates' file, and its number in the capture.
    index: int
    number: int
    packet: bytes
    weight: int


class Surveyor:
    """Loads the programs that the packets get to, and leaves them loaded in the guest."""

    def __init__(self, machine: Machine, workload: Workload) -> None:
        assert workload.unsettled
        self.machine = machine
        self.asked = workload.unsettled
        self.workload = dataclasses.replace(workload, only=(workload.entry,))
        self.notes: list[str] = []

    def groups(self) -> list[PacketGroup]:
        """In the order of the capture."""
        count = len(self.asked.packets)
        runs = self._explore()
        plain, relayed = runs[-2 * count : -count], runs[-count:]
        # A relay spends a call, so a long path is told by the slots that it passes, one at a time.
        long = count > 1 and any(2 * run.count >= MAX_DEPTH - 1 for run in relayed)
        singly = self._one_relay_at_a_time() if long else []
        members: dict[object, list[int]] = {}
        for index, run in enumerate(plain):
            if not run.errno:
                self.check_loaded(run)
                passes = tuple(each.count for each in singly[index::count])
                members.setdefault((run.retval, relayed[index].relays, passes), []).append(index)
        taken = self._expected(list(members.values()), plain)
        kept = sorted(sorted(taken, key=len, reverse=True)[:RUN_LIMIT])
        self._note(sum(bool(run.errno) for run in plain), "the kernel would not test-run them")
        self._note(sum(map(len, taken)) - sum(map(len, kept)), f"a trace holds at most {RUN_LIMIT} paths")
        packets = list(self.asked.packets.items())
        return [PacketGroup(group[0], *packets[group[0]], len(group)) for group in kept]

    def start(self) -> list[RunnerRequest]:
        """Requests that load the programs and fill the slots. Where a program is missing, a relay stays."""
        workload = self.workload
        prepare = requests.PrepareRelays(workload.shape, len(workload.slots))
        return [requests.BeExact(), *runner.load(workload), prepare, *self._relays(), *self._fills()]

    def run(self, index: int | None = None) -> RunnerRequest:
        """Of one packet, or of each."""
        return requests.TracePackets(self.workload.entry, self.workload.candidates_file, 1, index)

    def check(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            if isinstance(reply, RejectedReply):
                raise path.rejection(self.workload, self.machine, reply)
        runs = of_kind(replies, TraceReply)
        if runs and all(run.errno for run in runs):
            raise obstacles.refusal(self.workload, runs[0].errno)
        for failure in of_kind(replies, NoRelayReply):
            raise obstacles.untraceable(self.workload, failure.errno)

    def check_loaded(self, run: TraceReply) -> None:
        """Raises if the run ended at the slot of a program that is not loaded."""
        if not run.count:
            return
        program = self.workload.slots[struct.unpack_from("<I", run.relays)[0]].program
        if any(each.program == program for each in self.workload.not_loaded):
            raise obstacles.blocked(self.workload, program, self.machine.facts.release)
        raise obstacles.unsteady(f"the packet's path from {self.workload.entry}", rewritten=False)

    def _explore(self) -> list[TraceReply]:
        """Ends with a run of each packet without relays, and one with them."""
        workload = self.workload
        explore = [requests.ExplorePackets(workload.entry, workload.candidates_file)] * _EXPLORATIONS
        script = [*self.start(), *self._relays(), *explore, *self._fills(), self.run()]
        replies = self._execute([*script, *self._relays(), self.run(), requests.KeepLoad(workload.shape)])
        self.workload = dataclasses.replace(
            workload,
            only=tuple(dict.fromkeys(reply.program for reply in of_kind(replies, LoadedReply))),
            not_loaded=runner.not_loaded(workload, replies),
            kept=True,
        )
        return of_kind(replies, TraceReply)

    def _one_relay_at_a_time(self) -> list[TraceReply]:
        script = self.start()
        for slot in self.workload.slots:
            if slot.program in (self.workload.only or ()):
                script += [*self._relays(slot), self.run(), *requests.fills(self.workload.shape, [slot])]
        return of_kind(self._execute(script), TraceReply)

    def _expected(self, groups: list[list[int]], runs: Sequence[TraceReply]) -> list[list[int]]:
        expect, kind = self.asked.expect, self.workload.program_type
        if expect is None:
            return groups
        fit = [group for group in groups if runs[group[0]].retval == expect]
        wanted = packet_path.action(expect, kind)
        if not fit:
            values = sorted({runs[group[0]].retval for group in groups})[:8]
            packets = f"{len(runs)} packets of {self.asked.capture}" if self.asked.capture else "this packet"
            raise BadInput(
                f"{self.workload.entry} returned {', '.join(packet_path.action(v, kind) for v in values)} "
                f"for {packets}, not {wanted}",
                "Check the slots, the packet, the state and the value of --expect.",
            )
        self._note(sum(map(len, groups)) - sum(map(len, fit)), f"they do not return {wanted} (see --expect)")
        return fit

    def _note(self, count: int, reason: str) -> None:
        if count:
            self.notes.append(f"{count} of {len(self.asked.packets)} packets are left out: {reason}.")

    def _relays(self, only: Slot | None = None) -> list[RunnerRequest]:
        slots = enumerate(self.workload.slots)
        return [requests.PlaceRelay(n, s.map, s.index, s.program) for n, s in slots if only in (None, s)]

    def _fills(self) -> list[RunnerRequest]:
        return requests.fills(self.workload.shape, self.workload.slots)

    def _execute(self, script: Sequence[RunnerRequest]) -> list[Reply]:
        replies = runner.execute(self.machine, script, timeout=_TIMEOUT_S)
        self.check(replies)
        return replies
