"""A replay as a plain command line, for running under a profiler."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tcprof_core.documents.recording import Recording
from tcprof_core.errors import CannotMeasure
from tcprof_jit.relink import building
from tcprof_profile.replay import subjects
from tcprof_profile.replay.chain import proof, tracing
from tcprof_profile.replay.sandbox import confinement, harness, placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply, SetupCall
from tcprof_profile.replay.sandbox.memory import Memory, SharedMemory

_SLOWEST_PROFILER = 10


class Placed(NamedTuple):
    """A function, a thunk or the harness, at its address in the replay process."""

    name: str
    #: None for a thunk, and for the harness.
    program: str | None
    function: int
    address: int
    size: int
    #: Its address in the kernel, if that is known.
    recorded: int | None = None


class Finished(NamedTuple):
    runs: int
    #: On CLOCK_MONOTONIC.
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class ReplayCommand:
    """`argv` needs no input. It works on this machine, for this user, while its block is open."""

    argv: Sequence[str]
    runs: int
    #: The addresses that one run executes, from the harness's call to the instruction after it.
    path: Sequence[int]
    _title: str
    _check_report: Callable[[HarnessReply], None]
    _calls: Sequence[SetupCall]

    def check(self, stdout: bytes) -> Finished:
        """Raises unless the command made all of its runs, and the last returned the right value."""
        if len(stdout) != harness.REPORT_SIZE:
            raise CannotMeasure(f"the replay of {self._title} ended without an answer", "Try again.")
        report = harness.parse_report(stdout, batches=1)
        if failed := harness.failed_call(report, self._calls):
            raise process.SetupFailed(*failed)
        self._check_report(report)
        return Finished(self.runs, report.snapshots[0].ns, report.snapshots[1].ns)


@dataclass(frozen=True)
class StandaloneReplay(ReplayCommand):
    symbols: Sequence[Placed]
    #: How often one run executes the instruction at each address.
    counts: Mapping[int, int]


def _path(descriptor: int) -> str:
    return f"{Path('/proc/self').resolve()}/fd/{descriptor}"


@contextmanager
def standalone(
    recording: Recording,
    shape: str,
    *,
    depth: int | None = None,
    seconds: float = 2.0,
    runs: int | None = None,
) -> Iterator[StandaloneReplay]:
    """A command that runs the chain `runs` times, or else about as often as fits in `seconds`."""
    proven = proof.prove(building.from_recording(recording, shape))
    chain, rng = proven.chain, random.Random()
    depth = chain.depth if depth is None else depth
    where = placement.recorded(chain, rng) or placement.shuffled(chain, rng)
    conditions = Conditions(subjects.choose_cpu(None))
    with process.start(chain, proven.surroundings, where, conditions) as box:
        steps = tracing.trace(box, depth).checked()
        addresses = {place: address for address, (place, _) in box.memory.ops().items()}
        each_ns = subjects.run_ns(box, depth, repeats=1000)
    runs = runs or max(1, round(seconds * 1e9 / each_ns))
    symbols = [
        Placed(routine.name, routine.program, routine.function, address, routine.size, routine.address)
        for routine, address in zip(chain.routines, where.addresses, strict=True)
    ]
    symbols.append(Placed("replay_harness", None, 0, harness.TEXT, len(harness.program()[0])))
    memory = Memory(chain, proven.surroundings, where)
    memory.set_depth(depth)
    ran, check = [addresses[step.place] for step in steps], partial(proof.check_report, chain, depth)
    with command(memory, conditions, ran, check, runs=runs, each_ns=each_ns) as made:
        yield StandaloneReplay(**vars(made), symbols=symbols, counts=Counter(ran))


@contextmanager
def command(
    memory: SharedMemory,
    conditions: Conditions,
    ran: Sequence[int],
    check: Callable[[HarnessReply], None],
    *,
    runs: int,
    each_ns: float,
) -> Iterator[ReplayCommand]:
    """`ran` is the addresses of one run. The memory is closed with the block."""
    with ExitStack() as stack:
        stack.enter_context(closing(memory))
        request = stack.enter_context(process.memory_file("tcprof-request", memory.request(1, runs).pack()))
        cpu_seconds = process.CPU_SECONDS + round(_SLOWEST_PROFILER * runs * each_ns / 1e9)
        calls = [
            *confinement.reopening(0, _path(request)),
            *confinement.reopening(harness.MEMORY_FD, _path(memory.descriptor)),
            *confinement.calls(memory.regions, conditions, cpu_seconds),
        ]
        program = stack.enter_context(process.memory_file("tcprof-harness", harness.executable(calls)))
        labels = harness.program()[1]
        path = [labels["calling"], *ran, labels["called"]]
        yield ReplayCommand([_path(program)], runs, path, memory.title, check, calls)
