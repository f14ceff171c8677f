"""Passes of the traffic through a guest whose clock counts instructions. See runner/src/counting.c."""

import struct
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.relays import PathFinder
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CountedReply, LoadedReply, RelayedReply, Reply, of_kind
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.recording import Program
from tcprof_jit.record import recorder
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import announced, coverage, playback
from tcprof_profile.trace.coverage import CodeOffset
from tcprof_profile.trace.stepping import Stepped, Stepper

PACKETS_FILE, _RECORDS_FILE = "counted.packets", "counted.records"
#: The runs after which a first load is taken to have all the programs that it needs.
FIRST_EXPLORATION = 16
_LOADS = 4
_TIMEOUT_S = 24 * 3600

Column = NDArray[np.int64]


@dataclass(frozen=True)
class Plan:
    """Runs that go round the packets: first those that warm up, and then those that count."""

    warm_up: int
    runs: int
    #: Whether to end early if the first runs are all too long to step.
    may_give_up: bool = False


@dataclass
class Pass:
    """What the runs of a plan showed. The columns have a cell for each run that the kernel did not refuse."""

    plan: Plan
    #: The run's index among those that count.
    indexes: Column
    #: The clock's ticks within the programs: one for each instruction, and more for the rounds of a `rep`.
    ticks: Column
    returned: Column
    digests: Column
    summary: CountedReply
    stepped: list[Stepped]
    #: Empty if any run was stepped.
    covered: set[CodeOffset]
    replies: list[Reply]

    @property
    def is_timed(self) -> bool:
        """Whether the kernel times test runs of this type. If not, the ticks are all 0."""
        return bool(self.summary.idle_ticks)

    @property
    def is_uniform(self) -> bool:
        return not (np.ptp(self.ticks) or np.ptp(self.returned))

    def ticks_of(self, run: Stepped) -> int:
        """Work out what the clock shows for a stepped run."""
        return run.instructions + run.rep_rounds - run.reps * (1 - self.summary.ticks_after_rep)


class Passes:
    """Loads a workload, and runs `PACKETS_FILE` through it. A program is loaded once a packet gets to it."""

    def __init__(
        self, machine: GuestMachine, workload: Workload, limit: int, reseed: Callable[[], object]
    ) -> None:
        """`reseed` is called before each pass, so that they all draw the same random numbers."""
        self._machine, self._limit, self._reseed = machine, limit, reseed
        self._finder = PathFinder(
            machine, workload.reachable().with_route(needed=(workload.entry,)), exact=True
        )
        self._programs: list[Program] = []
        self._copied = playback.room_for(machine.memory_file)

    @property
    def workload(self) -> Workload:
        return self._finder.workload

    def load(self, exploring_runs: int = 0) -> None:
        """Load afresh, with the maps as the user gave them, unless runs then look for further programs."""
        finder, workload = self._finder, self.workload.with_route(kept=False)
        finder.workload = workload
        script = [*finder.load(), *finder.relay()]
        script += [requests.ExplorePackets(workload.entry, PACKETS_FILE, exploring_runs), *finder.fill()]
        script += [requests.DumpPrograms(workload.shape), requests.KeepLoad(workload.shape)]
        with progress.task(f"loading {workload.entry} on {self._machine.label}"):
            replies = runner.execute(self._machine, script, timeout=_TIMEOUT_S)
        finder.workload = workload.with_route(
            needed=tuple(reply.program for reply in of_kind(replies, LoadedReply)),
            refused=runner.not_loaded(workload, replies),
            kept=True,
        )
        # This raises if anything that every packet needs did not load.
        finder.runs_in(replies)
        self._programs = recorder.programs_in(replies, self._machine.label, self._machine.facts)

    def count(self, plan: Plan, *, fresh: bool) -> Pass:
        """Make a pass, on a fresh load or on the last. Start over if a packet needs a further program."""
        for _ in range(_LOADS):
            if fresh:
                self.load()
            made = self.run(plan, requests.DigestMaps(self.workload.shape))
            if not self._missed_program(made):
                return made
            self.load(exploring_runs=plan.warm_up + plan.runs)
        raise obstacles.unsteady(f"the packet's path from {self.workload.entry}", rewritten=False)

    def _missed_program(self, made: Pass) -> bool:
        """Tell whether a run ended in a relay. Raise BadInput if the kernel refuses that slot's program."""
        [relayed] = of_kind(made.replies, RelayedReply)
        for (number,) in struct.iter_unpack("<I", relayed.relays):
            if self.workload.route.refuses(program := self.workload.slots[number].program):
                raise obstacles.blocked(self.workload, program, self._machine.facts.release)
        return bool(relayed.relays)

    def run(
        self,
        plan: Plan,
        *afterwards: requests.RunnerRequest,
        chosen: Mapping[int, int] = MappingProxyType({}),
    ) -> Pass:
        """Make a pass on the last load, and step the runs that `chosen` gives the ticks of, by index."""
        finder, machine, workload = self._finder, self._machine, self.workload
        files_used, limit = (PACKETS_FILE, _RECORDS_FILE), self._limit if plan.may_give_up else 0
        count = requests.CountPackets(
            workload.shape, workload.entry, *files_used, plan.warm_up, plan.runs, limit, sorted(chosen)
        )
        # A relay stays in the slot of each program that is not loaded.
        script = [*finder.load(), *finder.relay(), *finder.fill(), count, requests.ReadRelays(), *afterwards]
        self._reseed()
        task = progress.task(f"{'stepping' if chosen else 'counting'} packets on {machine.label}")
        with task as advance, tempfile.NamedTemporaryFile(prefix="tcprof-") as file:
            log = Path(file.name)
            # The empty program comes first, unless no run is timed. Then all the ticks are 0.
            lengths = iter([0, *(chosen[index] for index in sorted(chosen))])

            def visit(stub: GdbStub) -> Stepped:
                is_long = playback.pays_off(machine.memory_file, next(lengths))
                played = playback.of_run(stub, machine.memory_file, self._copied)
                with played if is_long else nullcontext(stub) as run:
                    stepped = Stepper(run, self._limit).run(advance)
                if not chosen:
                    coverage.start(stub, self._programs, log)
                return stepped

            stepped, replies = announced.follow(machine, script, visit)
            assert machine.stub
            with announced.stopped(machine.stub):
                covered = coverage.stop(machine.stub, self._programs, log)
        [summary] = of_kind(replies, CountedReply)
        # The clock is read a constant number of instructions before and after the programs.
        constant = summary.idle_ticks and summary.idle_ticks - stepped.pop(0).instructions
        records = np.frombuffer(machine.get(_RECORDS_FILE), "<u4").reshape(-1, 4).astype(np.int64)
        indexes = np.flatnonzero(records[:, 0] == 0)
        if not len(indexes) and summary.frame_limit:
            raise obstacles.too_long(workload, machine.facts.release, summary.frame_limit)
        if not len(indexes):
            raise obstacles.refusal(workload, int(records[0, 0]))
        _, ticks, returned, digests = records[indexes].T
        return Pass(plan, indexes, ticks - constant, returned, digests, summary, stepped, covered, replies)
