"""Sampling a replay with perf, which takes no privilege."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic

import msgspec

from tcprof_core import progress
from tcprof_core.documents.profiles import Profile
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.replay import standalone
from tcprof_profile.replay.interface import M, Replay
from tcprof_profile.replay.packet.layout import TraceMemory
from tcprof_profile.sampling import perf_record, sampled
from tcprof_profile.sampling.perf_record import Sampler, Sampling

#: A path gets its share of the duration, but no less than this part of it.
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class SampledPath(Generic[M]):
    #: What `perf script` printed, gzipped, and the runs that it covers.
    text: bytes
    runs: int
    #: The addresses of one run in order, from the harness's call to the instruction after it.
    addresses: Sequence[int]
    #: It is closed, but still tells where each instruction was.
    memory: M

    @property
    def steps(self: "SampledPath[TraceMemory]") -> list[int | None]:
        """For a packet, the guest's step at each of the addresses."""
        return self.memory.guest_steps(self.addresses)


@dataclass(frozen=True)
class SampledReplay(Generic[M]):
    #: All but its stacks, which analysis makes of the paths' samples.
    profile: Profile
    paths: Sequence[SampledPath[M]]


@dataclass(frozen=True)
class ReplaySampler:
    sampler: Sampler
    sampling: Sampling

    def sample(self, replay: Replay[M]) -> SampledReplay[M]:
        machine, paths = self.sampler.machine, []
        with progress.task(f"profiling the replay of {replay.name}"):
            for run, share in zip(replay.runs, replay.shares, strict=True):
                seconds = self.sampling.duration * max(share, _LEAST_SHARE)
                with standalone.command(run, seconds, as_recorded=replay.has_recorded_placement) as command:
                    done = machine.run(
                        self.sampler.wrap(command.argv), timeout=sampled.deadline(self.sampling)
                    )
                    finished = command.check(done.stdout)
                capture = self.sampler.collect((finished.start_ns, finished.end_ns))
                paths.append(SampledPath(capture.text, command.runs, command.path, command.memory))
        code, only_path = replay.series(machine.facts), len(paths) == 1
        profile = msgspec.structs.replace(
            sampled.blank(capture, replay.name, machine.facts, "replay"),
            release=code.release,
            shape=code.shape,
            mitigations=code.mitigations,
            runs=sum(path.runs for path in paths),
            clock_ghz=command.clock_ghz,
            path=code.path if only_path else [],
            returned=code.returned if only_path else None,
            program_type=code.program_type,
        )
        return SampledReplay(profile, paths)


@contextmanager
def sampler(sampling: Sampling) -> Iterator[ReplaySampler]:
    """Find out what perf can sample on this host. That takes a few runs of it, so one job asks once."""
    with Host().start(perf_record.needs(Needs())) as machine:
        yield ReplaySampler(sampled.best_sampler(machine, sampling, "user"), sampling)
