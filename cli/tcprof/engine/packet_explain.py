"""Where the time of traced packets goes: by function, and into their tail calls."""

from collections.abc import Sequence

from tcprof_analyze.traces import changes, counts, sampled_time
from tcprof_core import progress
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import CannotMeasure
from tcprof_profile.experiment import trace_trials
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.sampling import sampled_trace
from tcprof_profile.sampling.perf_record import Sampling
from tcprof_profile.sampling.sampled_trace import SampledPath

Samples = tuple[Profile, Sequence[SampledPath]]

#: Of the budget, for each trace.
_SAMPLED_SHARE = 1 / 6


def sample(trace: Trace, sampling: Sampling) -> Samples:
    with progress.task(f"profiling the replay of {trace.name}"):
        return sampled_trace.replayed(trace, sampling)


def profile(trace: Trace, samples: Samples) -> Profile:
    """Time or cycles, on the frames of the trace's graph of instructions."""
    return sampled_time.fill(samples[0], trace, samples[1])


def sampling_for(budget_s: float | None) -> Sampling:
    return Sampling(min(budget_s * _SAMPLED_SHARE, 60)) if budget_s else Sampling()


def explain(
    traces: Sequence[Trace],
    conditions: Conditions,
    budget_s: float | None,
    samples: Sequence[Samples] | None = None,
) -> Experiment:
    """Of one trace or two. Each is sampled, unless `samples` are given. With none, functions have no time."""
    notes = list(changes.doubts(traces[0], traces[1])) if traces[1:] else []
    trial = trace_trials.prepare(traces, conditions)
    notes += [note for each in traces for note in counts.failures(each)]
    if samples is None:
        try:
            samples = [sample(each, sampling_for(budget_s)) for each in traces]
        except CannotMeasure as error:
            notes.append(f"functions have no times, as {error.message}. {error.remedy}".rstrip())
    trial.experiment.notes += notes
    for number, (trace, packet) in enumerate(zip(traces, trial.experiment.packets, strict=True)):
        sampled_time.divide(packet, trace, samples[number][1][0] if samples else None)
    return trial.timed(budget_s)
