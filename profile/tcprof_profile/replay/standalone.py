"""A replay as a plain command line, for running under a profiler."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple

from tcprof_core.errors import CannotMeasure
from tcprof_profile.replay import host, timers
from tcprof_profile.replay.interface import M, Run
from tcprof_profile.replay.sandbox import confinement, harness, placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import SetupCall

_SLOWEST_PROFILER = 10


class Finished(NamedTuple):
    runs: int
    #: On CLOCK_MONOTONIC.
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class ReplayCommand(Generic[M]):
    """`argv` needs no input. It works on this machine, for this user, while its block is open."""

    argv: Sequence[str]
    runs: int
    #: The addresses that one run executes, from the harness's call to the instruction after it.
    path: Sequence[int]
    #: It tells where each instruction is, even after the block has closed it.
    memory: M
    clock_ghz: float
    _run: Run[M]
    _calls: Sequence[SetupCall]

    def check(self, stdout: bytes) -> Finished:
        """Raise unless the command made all of its runs, and the last returned the right value."""
        if len(stdout) != harness.REPORT_SIZE:
            raise CannotMeasure(f"the replay of {self.memory.title} ended without an answer", "Try again.")
        report = harness.parse_report(stdout, batches=1)
        if failed := harness.failed_call(report, self._calls):
            raise process.SetupFailed(*failed)
        self._run.check_report(self._run.whole, report)
        return Finished(self.runs, report.snapshots[0].ns, report.snapshots[1].ns)


def _path(descriptor: int) -> str:
    return f"{Path('/proc/self').resolve()}/fd/{descriptor}"


@contextmanager
def command(run: Run[M], seconds: float, *, as_recorded: bool) -> Iterator[ReplayCommand[M]]:
    """Make a command that repeats a whole run for about so long, if asked where its kernel had the code."""
    rng, conditions = random.Random(), Conditions(host.choose_cpu(None))
    where = (as_recorded and placement.recorded(run.chain, rng)) or placement.shuffled(run.chain, rng)
    labels = harness.program()[1]
    with run.start(conditions, where) as box:
        path = [labels["calling"], *run.addresses(box), labels["called"]]
        runs = max(1, round(seconds * 1e9 / timers.rough_ns(run, box, run.whole, repeats=1000)))
        clock_ghz = timers.clock_ghz(box, timers.batch_overhead(box))
    with ExitStack() as stack:
        memory = stack.enter_context(closing(run.memory(where)))
        memory.select(run.whole)
        request = stack.enter_context(process.memory_file("tcprof-request", memory.request(1, runs).pack()))
        cpu_seconds = process.CPU_SECONDS + round(_SLOWEST_PROFILER * seconds)
        calls = [
            *confinement.reopening(0, _path(request)),
            *confinement.reopening(harness.MEMORY_FD, _path(memory.descriptor)),
            *confinement.calls(memory.regions, run.under(conditions), cpu_seconds),
        ]
        program = stack.enter_context(process.memory_file("tcprof-harness", harness.executable(calls)))
        yield ReplayCommand([_path(program)], runs, path, memory, clock_ghz, run, calls)
