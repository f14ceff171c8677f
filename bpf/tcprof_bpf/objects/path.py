"""Which slots a packet goes through, found by tracing it on a running kernel (runner/src/relays.c).

A relay in a slot logs each pass, but spends one of the run's 33 calls. So a long path is found a
stretch at a time, and checked a few slots at a time.
"""

import dataclasses
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.obstacles import NoDepths, Unrunnable, Unsteady
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    LoadedReply,
    NoRelayReply,
    Refusal,
    RejectedReply,
    Reply,
    TraceReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Unsettled, Workload
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine

#: What a command does with a workload: only load it, run it, or time it at each depth.
Need = Literal["load", "run", "path"]

#: Enough for an 8-bit field that each run changes, such as a TTL, to go all the way round.
_REPEATS = 300
_TIMEOUT_S = 600
_REWRITTEN = (
    "the programs rewrite the packet, and the kernel does not restore it between repeats. The repeats make "
    "the same calls and return the same value, but on the rewritten packet, so their other work may differ."
)
_NOT_SAMPLED = "The path shown is that of a single run, and is not what the samples are of."


@dataclass(frozen=True)
class _Trace:
    retval: int
    #: The relayed slots that were passed, in order. Whole only for a single run.
    slots: tuple[Slot, ...]
    count: int
    #: Whether the packet came out other than it went in.
    rewritten: bool


def settle(machine: Machine, workload: Workload, need: Need) -> Workload:
    """The workload with its true depth, order of slots, return values and packet on this kernel.

    Raises BadInput if it cannot serve `need`. Where a lesser need allows a workload that has no
    sound path, its depth is 0 and a note says why. The machine needs `runner.needs([workload])`.
    """
    asked = workload.unsettled
    if asked is None:
        return workload
    tracer = _Tracer(machine, workload if need == "load" else workload.reachable(), need)
    try:
        tracer.choose_packet(asked)
        return tracer.with_path(asked.expect)
    except (Unrunnable, NoDepths) as error:
        if need == "path" or (isinstance(error, Unrunnable) and (need == "run" or asked.expect is not None)):
            raise
        found = tracer.workload
        if need == "run" and not tracer.steady:
            # Later runs may go where the first did not.
            found = dataclasses.replace(found, only=workload.reachable().only)
        misleads = need == "run" and isinstance(error, Unsteady)
        note = f"{error.message}. {_NOT_SAMPLED}" if misleads else error.message
        return dataclasses.replace(found, unsettled=None, notes=(*found.notes, note))


class _Tracer:
    def __init__(self, machine: Machine, workload: Workload, need: Need) -> None:
        self.machine = machine
        #: With all that has been found out so far.
        self.workload = workload
        self.need = need
        self.numbers = {slot: number for number, slot in enumerate(workload.slots)}
        # What `choose_packet` finds: the packet's place among the candidates, and its path.
        self.packet = 0
        self.path: list[Slot] = []
        self.rewritten = False
        #: Whether a packet that makes no call was seen to do the same when it is repeated.
        self.steady = False

    def choose_packet(self, asked: Unsettled) -> None:
        """Of the packets that return what is expected, the first of those that go deepest."""
        plain, relayed = self._explore(len(asked.packets))
        # In a plain trace, only the slots of programs that did not load still hold relays.
        retvals = {n: trace.retval for n, trace in enumerate(plain) if trace and not trace.count}
        if not retvals:
            program = next(trace.slots[0].program for trace in plain if trace)
            raise obstacles.blocked(self.workload, program, self.machine.facts.release)
        fit = [n for n, retval in retvals.items() if asked.expect in (None, retval)]
        if not fit:
            returned = ", ".join(map(str, sorted(set(retvals.values()))[:8]))
            packets = f"{len(plain)} packets of {asked.capture}" if asked.capture else "this packet"
            raise BadInput(
                f"{self.workload.entry} returned {returned} for {packets}, not {asked.expect}",
                "Check the slots, the packet, the state and the value of --expect.",
            )
        self.packet, self.path = self._deepest(fit, relayed)
        self.rewritten = any(trace.rewritten for trace in plain[self.packet : self.packet + 1] if trace)
        number, packet = list(asked.packets.items())[self.packet]
        if packet != self.workload.packet:
            self.machine.put({self.workload.packet_file: packet})
        note = f"using packet {number} of {asked.capture}: of the {len(fit)} that fit, none goes deeper"
        self._learn(
            packet=packet,
            retvals={} if asked.expect is None else {0: asked.expect},
            notes=(*self.workload.notes, *([note] if asked.capture else [])),
            path=(self.workload.entry, *(slot.program for slot in self.path)),
            returned=retvals[self.packet],
        )

    def _learn(self, **facts: Any) -> None:
        self.workload = dataclasses.replace(self.workload, **facts)

    def _explore(self, count: int) -> tuple[list[_Trace | None], list[_Trace | None]]:
        """Load the programs, and trace each packet without relays and with them.

        Unless the whole object is needed, a program is loaded only when a packet gets to its slot.
        """
        whole = self.workload
        if self.need != "load" and whole.objects:
            self._learn(only=(whole.entry,))
        traces = self._load_and_trace()
        known = {*(self.workload.only or ()), *(each.program for each in self.workload.not_loaded)}
        if whole.objects and any(s.program not in known for each in traces if each for s in each.slots):
            self.workload = whole
            traces = self._load_and_trace()
        return traces[count : 2 * count], traces[2 * count :]

    def _load_and_trace(self) -> list[_Trace | None]:
        workload = self.workload
        # A sampler must see its programs being loaded. Only under emulation is a load slow enough to
        # be worth keeping, and there it costs no accuracy that rounds share one.
        keep = bool(workload.objects) and self.need != "run" and self.machine.facts.emulated
        explore = requests.ExplorePackets(workload.entry, workload.candidates_file)
        script = [self._trace(), *self._relay(), explore, *self._fill(workload.slots), self._trace()]
        script += [*self._relay(), self._trace()]
        replies = self._run([*script, requests.KeepLoad(workload.shape)] if keep else script)
        self._learn(not_loaded=runner.not_loaded(workload, replies))
        if workload.objects:
            loaded = tuple(reply.program for reply in of_kind(replies, LoadedReply))
            # The script ends early where there can be no relay.
            self._learn(only=loaded or workload.only, kept=keep and not of_kind(replies, NoRelayReply))
        if any(each.program == workload.entry for each in self.workload.not_loaded):
            raise obstacles.blocked(self.workload, workload.entry, self.machine.facts.release)
        return self._traces(replies)

    def _deepest(self, fit: Sequence[int], traces: Sequence[_Trace | None]) -> tuple[int, list[Slot]]:
        path: list[Slot] = []
        while True:
            seen = {n: trace.slots for n in fit if (trace := traces[n])}
            stretch = max(seen.values(), key=len, default=())
            fit = [n for n in seen if seen[n] == stretch] or fit
            calls_left = MAX_DEPTH - len(path) - 2 * len(stretch)
            path += stretch
            if calls_left > 0 or not stretch or len(path) >= MAX_DEPTH or len(set(path)) < len(path):
                return fit[0], path
            traces = self._execute([*self._relay(), *self._fill(path), self._trace()])

    def with_path(self, expect: int | None) -> Workload:
        workload, path = self.workload, self.path
        others = [slot for slot in workload.slots if slot not in path]
        if len(path) >= MAX_DEPTH - 1:
            self._check_limit(path)
        if len(set(path)) < len(path):
            raise obstacles.loop(workload, next(slot for slot in path if path.count(slot) > 1))
        if not path and not (self.need == "path" and workload.sites.get(workload.entry) == 0):
            if self.need == "run":
                self._check_repeats(path, others)
                self.steady = True
            raise NoDepths(
                f"with this packet, {workload.entry} makes no tail call, and returns {workload.returned}",
                "Fill its slots with --slot MAP:INDEX=PROGRAM, choose a packet with --packet or --pcap, "
                "or give it state with --global, --map or --context.",
            )
        retvals = self._check_repeats(path, others)
        if self.need == "load":
            retvals = {} if expect is None else {len(path): expect}
            self._learn(slots=(*path, *others))
        else:
            # The other slots stay empty, as a program may fall back on one when its first choice is.
            self._learn(slots=tuple(path), only=workload.only and tuple(dict.fromkeys(workload.path)))
        return dataclasses.replace(self.workload, unsettled=None, depth=len(path), retvals=retvals)

    def _check_repeats(self, path: Sequence[Slot], others: Sequence[Slot]) -> dict[int, int]:
        """The return value at each depth, once repeated runs are known to do what a single one does."""
        retvals = self._check_depths(path, others)
        if retvals[len(path)] != self.workload.returned:
            raise obstacles.unsteady(
                f"the value that {self.workload.entry} returns", rewritten=self.rewritten
            )
        if self.rewritten and self.need != "load":
            self._learn(notes=(*self.workload.notes, _REWRITTEN))
        return retvals

    def _check_limit(self, path: Sequence[Slot]) -> None:
        """Start one program further on, which leaves a call to spare, and see whether it gets used."""
        script = [*self._relay(), *self._fill(path)]
        script.append(self._trace(self.packet, entry=path[0].program))
        if len(path) < MAX_DEPTH:
            for slot in path:
                script += [
                    *self._relay([slot]),
                    self._trace(self.packet, entry=path[0].program),
                    *self._fill([slot]),
                ]
        beyond, *each = self._execute(script)
        if len(path) == MAX_DEPTH and beyond and beyond.count:
            raise Unrunnable(
                f"the packet makes more than {MAX_DEPTH} calls, the kernel's limit: "
                f"the call from {path[-1].program} to {beyond.slots[0].program} falls through",
                "Merge some programs, or leave out the last slots.",
            )
        for slot, trace in zip(path, each, strict=False):
            if trace and trace.count > (slot != path[0]):
                raise obstacles.loop(self.workload, slot)

    def _check_depths(self, path: Sequence[Slot], others: Sequence[Slot]) -> dict[int, int]:
        """Prove that at each depth a run passes the filled slots of the path once, and no other."""
        script: list[RunnerRequest] = []
        expected: list[tuple[int, int, Sequence[Slot]]] = []
        for depth in range(len(path) + 1):
            # The kernel does not reset the packet between repeats, so each depth that is timed is repeated.
            repeats = _REPEATS if depth == len(path) or self.need == "path" else 1
            if depth == (0 if self.need == "load" else len(path)):
                script += self._relay(others)
            script += self._fill(path[max(depth - 1, 0) : depth])
            # One call stays spare, so that a pass too many would show.
            size = max(1, MAX_DEPTH - 1 - depth)
            for group in [path[n : min(n + size, depth)] for n in range(0, depth, size)] + [[]]:
                script += [*self._relay(group), self._trace(self.packet, repeats), *self._fill(group)]
                expected.append((depth, repeats, group))
        retvals = {}
        for (depth, repeats, group), trace in zip(expected, self._execute(script), strict=True):
            if trace is None or trace.count != repeats * len(group) or set(trace.slots) != set(group):
                raise self._strays(path, depth, group, trace)
            # The last trace of each depth has no relay on its path.
            retvals[depth] = trace.retval
        return retvals

    def _strays(
        self, path: Sequence[Slot], depth: int, group: Sequence[Slot], trace: _Trace | None
    ) -> NoDepths:
        passed = trace.slots if trace else ()
        extra = [slot for slot in passed if slot not in group or passed.count(slot) > 1]
        if depth < len(path) and extra and self.need != "path":
            return obstacles.fallback(path[depth], extra[-1])
        if trace and group and trace.count % _REPEATS == 0 and trace.count > _REPEATS * len(group):
            return obstacles.loop(self.workload, extra[0])
        emptied = f", with {path[depth].place} empty," if depth < len(path) else ""
        return obstacles.unsteady(
            f"the packet's path from {self.workload.entry}{emptied}", rewritten=self.rewritten
        )

    def _fill(self, slots: Collection[Slot]) -> list[RunnerRequest]:
        return requests.fills(self.workload.shape, slots)

    def _relay(self, slots: Collection[Slot] | None = None) -> Iterator[RunnerRequest]:
        for slot in self.workload.slots if slots is None else slots:
            yield requests.PlaceRelay(self.numbers[slot], slot.map, slot.index, slot.program)

    def _trace(self, packet: int | None = None, repeats: int = 1, *, entry: str = "") -> RunnerRequest:
        return requests.TracePackets(
            entry or self.workload.entry, self.workload.candidates_file, repeats, packet
        )

    def _execute(self, script: Sequence[RunnerRequest]) -> list[_Trace | None]:
        return self._traces(self._run(script))

    def _run(self, script: Sequence[RunnerRequest]) -> list[Reply]:
        """The replies to a script that starts with every slot empty."""
        workload = self.workload
        start = [*runner.load(workload), requests.PrepareRelays(workload.shape, len(self.numbers))]
        replies = runner.execute(self.machine, [*start, *script], timeout=_TIMEOUT_S)
        for reply in replies:
            if isinstance(reply, RejectedReply):
                raise rejection(workload, self.machine, reply)
        return replies

    def _traces(self, replies: Sequence[Reply]) -> list[_Trace | None]:
        """None stands for a packet that the kernel would not take."""
        workload = self.workload
        traces = of_kind(replies, TraceReply)
        if traces and all(reply.errno for reply in traces):
            raise obstacles.refusal(workload, traces[0].errno)
        for failure in of_kind(replies, NoRelayReply):
            raise obstacles.untraceable(workload, failure.errno)
        return [None if reply.errno else self._parse(reply) for reply in traces]

    def _parse(self, reply: TraceReply) -> _Trace:
        numbers = struct.iter_unpack("<I", reply.relays)
        slots = tuple(self.workload.slots[n] for (n,) in numbers)
        return _Trace(reply.retval, slots, reply.count, bool(reply.rewritten))


def rejection(workload: Workload, machine: Machine, reply: Refusal) -> BadInput:
    """The error for an object that did not load, with the end of the verifier's log."""
    owners = [each.path for each in workload.objects if reply.program in each.sites]
    what = f"{reply.program} of {owners[0]}" if owners else workload.object
    return BadInput(
        f"Linux {machine.facts.release} rejected {what}: {runner.rejection_reason(reply)}",
        runner.rejection_remedy(reply),
        detail=runner.rejection_log(reply),
    )
