"""A replay as a plain command line, for running under a profiler."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tcprof_core.documents.recording import Recording
from tcprof_core.errors import CannotMeasure
from tcprof_jit.relink import portable
from tcprof_jit.relink.portable import Chain
from tcprof_profile.replay import confinement, harness, placement, proof, sandbox, subjects, tracing
from tcprof_profile.replay.confinement import Conditions
from tcprof_profile.replay.harness import HarnessStatus, SetupCall
from tcprof_profile.replay.memory import Memory

_SLOWEST_PROFILER = 10


class Placed(NamedTuple):
    """A function, a thunk or the harness, at its address in the replay process."""

    name: str
    #: None for a thunk, and for the harness.
    program: str | None
    function: int
    address: int
    size: int


class Finished(NamedTuple):
    runs: int
    #: On CLOCK_MONOTONIC.
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class StandaloneReplay:
    """`argv` needs no input. It works on this machine, for this user, while its block is open."""

    argv: Sequence[str]
    runs: int
    symbols: Sequence[Placed]
    #: How often one run executes the instruction at each address.
    counts: Mapping[int, int]
    #: The addresses that one run executes, from the harness's call to the instruction after it.
    path: Sequence[int]
    _chain: Chain
    _depth: int
    _calls: Sequence[SetupCall]

    def check(self, stdout: bytes) -> Finished:
        """Raises unless the command made all of its runs, and the last returned the right value."""
        if len(stdout) != harness.REPORT_SIZE:
            raise CannotMeasure(f"the replay of {self._chain.title} ended without an answer", "Try again.")
        report = harness.parse_report(stdout, batches=1)
        if report.status == HarnessStatus.SETUP_FAILED:
            raise sandbox.SetupFailed(*harness.failed_call(report, self._calls))
        proof.check_report(self._chain, self._depth, report)
        return Finished(self.runs, report.snapshots[0].ns, report.snapshots[1].ns)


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
    proven = proof.prove(portable.from_recording(recording, shape))
    chain, rng = proven.chain, random.Random()
    depth = chain.depth if depth is None else depth
    where = placement.recorded(chain, rng) or placement.shuffled([chain], rng)
    conditions = Conditions(subjects.choose_cpu(None))
    with sandbox.start(chain, proven.surroundings, where, conditions) as box:
        steps = tracing.trace(box, depth).checked()
        addresses = {place: address for address, (place, _) in box.memory.ops().items()}
        each_ns = subjects.run_ns(box, depth, repeats=1000)
    runs = runs or max(1, round(seconds * 1e9 / each_ns))
    symbols = [
        Placed(routine.name, routine.program, routine.function, address, routine.size)
        for routine, address in zip(chain.routines, where.addresses, strict=True)
    ]
    symbols.append(Placed("replay_harness", None, 0, harness.TEXT, len(harness.program()[0])))
    with ExitStack() as stack:
        memory = stack.enter_context(closing(Memory(chain, proven.surroundings, where)))
        memory.set_depth(depth)
        request = stack.enter_context(sandbox.memory_file("tcprof-request", memory.request(1, runs).pack()))
        cpu_seconds = sandbox.CPU_SECONDS + round(_SLOWEST_PROFILER * runs * each_ns / 1e9)
        calls = [
            *confinement.reopening(0, _path(request)),
            *confinement.reopening(harness.MEMORY_FD, _path(memory.descriptor)),
            *confinement.calls(memory.regions, conditions, cpu_seconds),
        ]
        program = stack.enter_context(sandbox.memory_file("tcprof-harness", harness.executable(calls)))
        ran, labels = [addresses[step.place] for step in steps], harness.program()[1]
        path = [labels["calling"], *ran, labels["called"]]
        yield StandaloneReplay([_path(program)], runs, symbols, Counter(ran), path, chain, depth, calls)
