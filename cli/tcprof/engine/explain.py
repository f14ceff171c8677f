"""Why one kernel's code is slower than another's."""

from collections.abc import Sequence

from tcprof.engine import open, resolve, run
from tcprof.engine.sources import sources_of
from tcprof.engine.subjects import ReplaySettings, Subject
from tcprof_analyze.explanation import findings
from tcprof_analyze.stats.timings import Timings
from tcprof_bpf.workload import Workload
from tcprof_core import estimates
from tcprof_core.documents.experiment import SIDES, Experiment
from tcprof_core.documents.measurement import Round
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_profile import rounds
from tcprof_profile.experiment import trials
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timers
from tcprof_profile.sampling import replayed
from tcprof_profile.sampling.perf_record import Sampling

#: The part of a budget for which each subject is sampled.
_SAMPLED_SHARE = 1 / 6
#: Twice the rate of `flame`, for as many samples in half the time. A prime keeps out of step with the tick.
_SAMPLED_HZ = 7993


def explain(
    a: str | Recording | Trace,
    b: str | Recording | Trace | None,
    workloads: Sequence[Workload] | None = None,
    *,
    shape: str | None = None,
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Experiment:
    """Replay both kernels' code, and an edit and a control for each suspect, all interleaved.

    `tcprof_analyze.explanation.findings.explain` turns the result into findings. An object that can be
    neither replayed nor traced gives its suspects and no timings. Ctrl-C raises `Unfinished`.

    Traces give an experiment with `packets`, whose times are per packet. One trace needs no `b`.
    """
    run.check_seconds("--budget", budget_s)
    if depths is not None and len(depths) < 2:
        raise BadInput("a time per call takes two or more depths", "Give more --depths.")
    conditions = Conditions(choose_cpu(cpu_id))
    shapes = [workloads[0].shape] if workloads else [shape] if shape else []
    sources = sources_of([a] if b is None else [a, b], workloads, access)
    subjects = open.subjects(sources, "time", shapes=shapes, depths=depths)
    first, timers = subjects[0], Timers(conditions)
    if len(subjects) < 2 and not first.explained_alone:
        raise BadInput(
            f"only a trace is explained alone. {first.untraced_note}".rstrip(), "Name a second kernel."
        )
    taken, notes = [], []
    if first.explained_alone:
        replays = [subject.replay(subject.default_shape) for subject in subjects]
        try:
            with replayed.sampler(sampling_for(first, budget_s)) as sampler:
                taken = [sampler.sample(replay) for replay in replays]
        except CannotMeasure as error:
            notes.append(f"functions have no times, as {error.summary}")
    experiment = first.edit(
        subjects, ReplaySettings(conditions=conditions, shapes=shapes, depths=depths), timers, taken
    )
    experiment.notes += notes
    if experiment.trials:
        originals = [experiment.trials[side].rounds for side in SIDES]
        with rounds.Filling(experiment, lambda: originals):
            time_until_answered(timers, [experiment], originals, budget_s or first.experiment_budget_s)
    return experiment


def sampling_for(subject: Subject, budget_s: float | None) -> Sampling:
    return Sampling(min(budget_s * _SAMPLED_SHARE, 60) if budget_s else subject.sampled_s, _SAMPLED_HZ)


def time_until_answered(
    timers: Timers, experiments: Sequence[Experiment], originals: Sequence[list[Round]], budget_s: float
) -> None:
    """Take rounds until more could change no verdict, and narrow no interval of the originals' times."""
    trials.conduct(
        timers, experiments, originals, budget_s, in_doubt=findings.in_doubt, is_settled=is_settled
    )


def is_settled(taken: Sequence[Round]) -> bool:
    """Tell whether a time is precise, or has an interval that the SMT sibling sets and not the rounds."""
    timings = Timings.of(taken, Round.slope)
    of_rounds = estimates.CERTAINTY * estimates.margin_of_mean(timings.values)
    return estimates.is_precise(timings.values) or timings.estimate().margin > of_rounds
