"""Sampling the replay of a trace with perf."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.replay import standalone, subjects
from tcprof_profile.replay.packet import timing
from tcprof_profile.replay.packet.layout import PACKET, TraceMemory
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.sandbox import placement
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.rounds import Turn
from tcprof_profile.sampling import perf_record, sampled
from tcprof_profile.sampling.perf_record import Sampler, Sampling

#: A path gets its share of the duration, but no less than this part of it.
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class SampledPath:
    #: What `perf script` printed, gzipped, and the runs that it covers.
    text: bytes
    runs: int
    #: The native addresses of one run in order, from the harness's call to the instruction after it.
    addresses: Sequence[int]
    #: For each of those, the number of the guest's step that it is or stands in for. None in the harness.
    steps: Sequence[int | None]


def replayed(trace: Trace, sampling: Sampling) -> tuple[Profile, list[SampledPath]]:
    """A profile without its stacks, and the samples of each of the trace's runs. It takes no privilege."""
    with Host().start(perf_record.needs(Needs())) as machine:
        sampler = sampled.best_sampler(machine, sampling, "user")
        natives = timing.prepare(trace)
        paths = [
            _sample(
                native,
                sampler,
                dataclasses.replace(sampling, duration=sampling.duration * max(share, _LEAST_SHARE)),
            )
            for native, share in zip(natives, trace.shares, strict=True)
        ]
        only = None if trace.runs[1:] else trace.runs[0]
        profile = replace(
            sampled.blank(perf_record.Capture(b"", sampler.events), trace.name, machine.facts, "replay"),
            release=trace.kernel.release,
            shape=OBJECT,
            clock_ghz=_clock_ghz(natives[0]),
            path=only.path if only else [],
            returned=only.returned if only else None,
            program_type=trace.program_type,
            warnings=list(timing.doubts(trace, natives)),
        )
    return profile, paths


def _clock_ghz(native: NativeRun) -> float | None:
    subject = timing.PacketSubject(native, Conditions(subjects.choose_cpu(None)))
    return subject.take(Turn(0, 0))[0].clock_ghz


def _sample(native: NativeRun, sampler: Sampler, sampling: Sampling) -> SampledPath:
    where = placement.shuffled(native.chain, random.Random())
    conditions, check = Conditions(subjects.choose_cpu(None)), partial(native.check_report, PACKET)
    with native.start(conditions, where) as box:
        ran = [row[-1] for row in native.step_through(box)]
        each_ns = subjects.rough_ns(box, check, repeats=1000)
    memory, runs = (
        TraceMemory(native.relocated, native.chain, where),
        max(1, round(sampling.duration * 1e9 / each_ns)),
    )
    with standalone.command(memory, native.under(conditions), ran, check, runs=runs, each_ns=each_ns) as job:
        done = sampler.machine.run(sampler.wrap(job.argv), timeout=sampled.deadline(sampling))
        finished = job.check(done.stdout)
        capture = sampler.collect((finished.start_ns, finished.end_ns))
    return SampledPath(capture.text, runs, job.path, _steps(job.path, memory.origins, len(memory.prelude)))


def _steps(path: Sequence[int], origins: Mapping[int, int | None], prelude: int) -> list[int | None]:
    steps: list[int | None] = [None] * (1 + prelude)
    step = -1
    for address in path[len(steps) : -1]:
        step += origins[address] is not None
        steps.append(max(step, 0))
    return [*steps, None]
