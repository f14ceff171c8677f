"""Choosing the packet that goes deepest, and proving that K filled slots of its path make K calls.

A relay spends one of the run's 33 calls. So a long path is found a stretch at a time, and checked a
few slots at a time.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.obstacles import NoDepths, Unrunnable, Unsteady
from tcprof_bpf.objects.relays import PathFinder, RelayedRun, Runs
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import Slot
from tcprof_kernels.machine import Machine

#: What a command does with a workload: only load it, run it, or time it at each depth.
Need = Literal["load", "run", "path"]

#: Enough for an 8-bit field that each run changes, such as a TTL, to go all the way round.
_REPEATS = 300
_REWRITTEN = (
    "the programs rewrite the packet, and the kernel does not restore it between repeats. The repeats make "
    "the same calls and return the same value, but on the rewritten packet, so their other work may differ."
)
_NOT_SAMPLED = "The path shown is that of a single run, and is not what the samples are of."


def settle(machine: Machine, workload: Workload, need: Need, *, restores: bool = False) -> Workload:
    """Run the workload's traffic, and return the workload for one packet, with its depth and its route.

    Raise BadInput if the workload cannot serve `need`. If a lesser need allows a workload that has no
    sound path, its depth is 0 and a note says why. The machine needs `runner.needs([workload])`.
    A caller that `restores` can give each run a fresh packet, and must if the route says `fresh`.
    """
    if workload.traffic is None:
        return workload
    if workload.trigger:
        if need != "load":
            raise Unrunnable(
                f"{workload.entry} runs by --trigger, and events cannot be timed inside a kernel",
                "`tcprof trace` counts them, and `tcprof replay` times them.",
            )
        return replace(workload, traffic=None)
    search = _DepthSearch(
        machine, workload if need == "load" else workload.reachable(), need, restores=restores
    )
    try:
        search.choose_packet()
        search.prove_depths()
    except (Unrunnable, NoDepths) as error:
        must_run = need == "run" or workload.traffic.expect is not None
        if need == "path" or (must_run and isinstance(error, Unrunnable)):
            raise
        if need == "run" and not search.steady:
            # Later runs may go where the first did not.
            search.workload = search.workload.with_route(needed=workload.reachable().route.needed)
        misleads = need == "run" and isinstance(error, Unsteady)
        search.note(f"{error.message}. {_NOT_SAMPLED}" if misleads else error.message)
    return replace(search.workload, traffic=None)


def first_run(machine: Machine, workload: Workload) -> Workload:
    """Choose the packet as `settle` does, but keep every program and slot that other packets may need."""
    reachable = workload.reachable()
    search = _DepthSearch(machine, reachable, "run", restores=True)
    search.choose_packet()
    chosen = replace(search.workload, traffic=None, depth=len(search.path), retvals={})
    return chosen.with_route(needed=reachable.route.needed)


class _DepthSearch(PathFinder):
    """A path finder that narrows its workload down to one packet and the slots that it passes."""

    def __init__(self, machine: Machine, workload: Workload, need: Need, *, restores: bool) -> None:
        super().__init__(machine, workload)
        self.need = need
        self.restores = restores
        # `choose_packet` sets these: the packet's index in the traffic, and the slots that it passes.
        self.index = 0
        self.path: list[Slot] = []
        self.rewritten = False
        #: Whether a packet that makes no call was seen to do the same when it is repeated.
        self.steady = False

    def note(self, text: str) -> None:
        self.workload = replace(self.workload, notes=(*self.workload.notes, text))

    def choose_packet(self) -> None:
        """Among the packets that return what is expected, choose the first of those that go deepest."""
        plain, relayed = self._explore_lazily()
        finished = {index: run for index, run in enumerate(plain) if run and not run.passes}
        if not finished:
            program = next(run.slots[0].program for run in plain if run)
            raise obstacles.blocked(self.workload, program, self.machine.facts.release)
        fitting = self.expected(finished)
        self.index, self.path = self._deepest(fitting, relayed)
        self.rewritten = finished[self.index].rewritten
        number, packet = list(self.traffic.packets.items())[self.index]
        if packet != self.workload.packet:
            self.machine.put({self.workload.packet_file: packet})
        if capture := self.traffic.capture:
            self.note(f"using packet {number} of {capture}: of the {len(fitting)} that fit, none goes deeper")
        retvals = {} if self.traffic.expect is None else {0: self.traffic.expect}
        self.workload = replace(self.workload, packet=packet, retvals=retvals).with_route(
            programs=(self.workload.entry, *(slot.program for slot in self.path)),
            returned=finished[self.index].returned,
        )

    def _explore_lazily(self) -> tuple[Runs, Runs]:
        """Load a program only when a packet gets to its slot, unless the whole object is needed."""
        whole = self.workload
        # A sampler must see its programs being loaded. Only under emulation is a load slow enough to
        # be worth keeping, and there it costs no accuracy that rounds share one.
        keep = self.need != "run" and self.machine.facts.emulated
        if self.need != "load":
            self.workload = whole.with_route(needed=(whole.entry,))
        plain, relayed = self.explore(keep=keep)
        reached = {slot.program for run in plain + relayed if run for slot in run.slots}
        if reached.isdisjoint(skipped.program for skipped in self.workload.left_out()):
            return plain, relayed
        self.workload = whole
        return self.explore(keep=keep)

    def _deepest(self, fitting: Sequence[int], runs: Runs) -> tuple[int, list[Slot]]:
        """Follow the longest stretch of relays, fill its slots, and go on from there until the path ends."""
        path: list[Slot] = []
        while True:
            stretches = {index: run.slots for index in fitting if (run := runs[index])}
            longest = max(stretches.values(), key=len, default=())
            fitting = [index for index, stretch in stretches.items() if stretch == longest] or fitting
            calls_left = MAX_DEPTH - len(path) - 2 * len(longest)
            path += longest
            if calls_left > 0 or not longest or len(path) >= MAX_DEPTH or len(set(path)) < len(path):
                return fitting[0], path
            runs = self.execute([*self.relay(), *self.fill(path), self.run()])

    def prove_depths(self) -> None:
        """Put the path's slots first and set the depth. Raise NoDepths if slots cannot set the depth."""
        workload, path = self.workload, self.path
        others = [slot for slot in workload.slots if slot not in path]
        if len(path) >= MAX_DEPTH - 1:
            self._check_call_limit()
        if len(set(path)) < len(path):
            raise obstacles.loop(workload, next(slot for slot in path if path.count(slot) > 1))
        if not path and not (self.need == "path" and workload.sites.get(workload.entry) == 0):
            if self.need == "run":
                self._check_repeats(others)
                self.steady = True
            raise obstacles.no_call(workload)
        retvals, slots = self._check_repeats(others), tuple(path)
        if self.need == "load":
            retvals = {} if self.traffic.expect is None else {len(path): self.traffic.expect}
            slots += tuple(others)
        else:
            # The other slots stay empty, as a program may fall back on one when its first choice is.
            self.workload = self.workload.with_route(needed=tuple(dict.fromkeys(workload.route.programs)))
        self.workload = replace(self.workload, slots=slots, depth=len(path), retvals=retvals)

    def _check_repeats(self, others: Sequence[Slot]) -> dict[int, int]:
        """Check that repeated runs do what a single one does, and return the value at each depth."""
        if self.restores:
            # A program may also change only its context, or only at some depths.
            with suppress(Unsteady):
                if not self.rewritten:
                    return self._check_steady(others)
            self.workload, self.rewritten = self.workload.with_route(fresh=True), False
        return self._check_steady(others)

    def _check_steady(self, others: Sequence[Slot]) -> dict[int, int]:
        retvals = self._check_depths(others)
        if retvals[len(self.path)] != self.workload.route.returned:
            what = f"the value that {self.workload.entry} returns"
            raise obstacles.unsteady(what, rewritten=self.rewritten)
        if self.rewritten and self.need != "load":
            self.note(_REWRITTEN)
        return retvals

    def _check_call_limit(self) -> None:
        """Start one program further on, which leaves a call to spare, and see whether it gets used."""
        path = self.path
        from_second = self.run(self.index, entry=path[0].program)
        script = [*self.relay(), *self.fill(path), from_second]
        if len(path) < MAX_DEPTH:
            for slot in path:
                script += [*self.relay([slot]), from_second, *self.fill([slot])]
        beyond, *by_slot = self.execute(script)
        if len(path) == MAX_DEPTH and beyond and beyond.passes:
            raise Unrunnable(
                f"the packet makes more than {MAX_DEPTH} calls, the kernel's limit: "
                f"the call from {path[-1].program} to {beyond.slots[0].program} falls through",
                "Merge some programs, or leave out the last slots.",
            )
        for slot, run in zip(path, by_slot, strict=False):
            if run and run.passes > (0 if slot == path[0] else 1):
                raise obstacles.loop(self.workload, slot)

    def _check_depths(self, others: Sequence[Slot]) -> dict[int, int]:
        """Prove that at each depth a run passes the filled slots of the path once, and no other."""
        path = self.path
        script: list[RunnerRequest] = []
        expected: list[tuple[int, int, Sequence[Slot]]] = []
        for depth in range(len(path) + 1):
            # The kernel does not reset the packet between repeats, so each depth that is timed is repeated.
            repeats = _REPEATS if depth == len(path) or self.need == "path" else 1
            if depth == (0 if self.need == "load" else len(path)):
                script += self.relay(others)
            script += self.fill(path[max(depth - 1, 0) : depth])
            # One call stays spare, so that a pass too many would show.
            size = max(1, MAX_DEPTH - 1 - depth)
            for group in [path[n : min(n + size, depth)] for n in range(0, depth, size)] + [[]]:
                script += [*self.relay(group), self.run(self.index, repeats), *self.fill(group)]
                expected.append((depth, repeats, group))
        retvals = {}
        for (depth, repeats, relayed), run in zip(expected, self.execute(script), strict=True):
            if run is None or run.passes != repeats * len(relayed) or set(run.slots) != set(relayed):
                raise self._explain_stray_run(depth, relayed, run)
            # The last run of each depth has no relay on its path.
            retvals[depth] = run.returned
        return retvals

    def _explain_stray_run(self, depth: int, group: Sequence[Slot], run: RelayedRun | None) -> NoDepths:
        path, passed = self.path, run.slots if run else ()
        extra = [slot for slot in passed if slot not in group or passed.count(slot) > 1]
        if depth < len(path) and extra and self.need != "path":
            return obstacles.fallback(path[depth], extra[-1])
        if run and group and run.passes % _REPEATS == 0 and run.passes > _REPEATS * len(group):
            return obstacles.loop(self.workload, extra[0])
        emptied = f", with {path[depth].place} empty," if depth < len(path) else ""
        what = f"the packet's path from {self.workload.entry}{emptied}"
        return obstacles.unsteady(what, rewritten=self.rewritten)
