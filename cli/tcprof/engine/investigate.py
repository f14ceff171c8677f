"""The whole job: record, diff, measure, explain and profile, and then report."""

import datetime
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tcprof import __version__
from tcprof.engine import explain, flame, open, resolve, run, scenarios
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof.engine.sources import sources_of
from tcprof.engine.subjects import ReplaySettings, Subject
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core import files, keeping, saved, tools
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.investigation import Investigation
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError, Unfinished
from tcprof_kernels.machine import Kernel
from tcprof_kernels.parallel import JobOutcome
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.series import Measuring
from tcprof_profile.replay.timers import Timers
from tcprof_profile.sampling import replayed
from tcprof_profile.sampling.replayed import SampledReplay

MANIFEST = "investigation.json"


def fresh_folder(specs: Sequence[str]) -> Path:
    """Choose a name in the current folder that is not yet taken, such as tcprof-v5.9-v5.10."""
    stem = "-".join(["tcprof", *(re.sub(r"[^\w.]+", "_", Path(spec).name)[:24] for spec in specs[:4])])
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def investigate(
    specs: Sequence[str],
    folder: Path,
    workloads: Sequence[Workload] | None = None,
    *,
    shape: str | None = None,
    budget_s: float | None = None,
    access: Access = DEFAULT_ACCESS,
    overwrite: bool = False,
    options: Sequence[str] = (),
    picked: Sequence[str] = (),
) -> Investigation:
    """Save each step's result into `folder` as it is finished, for `report.load`.

    A step that cannot run here is named in `left_out`, and the others still run. `budget_s` is the seconds
    of timing for each step. Ctrl-C raises `Unfinished`, with the manifest. `options` are the words that
    the report's command for repeating it needs beside the kernels. Each scenario has every step to itself,
    and `picked` chooses among those of saved traces.
    """
    specs = resolve.expand(specs)
    if len(specs) < 2:
        raise BadInput(
            "investigate compares kernels, and needs at least two", "Try: tcprof investigate v5.9 v5.10"
        )
    run.check_seconds("--budget", budget_s)
    _check_folder(folder, overwrite)
    parts = scenarios.of(specs, workloads, picked)
    opened = [_open(specs, part, access, shape, labelled=len(parts) > 1) for part in parts]
    with _investigating(folder, specs, opened[0].shape, options) as job:
        for number, (part, kernels) in enumerate(zip(parts, opened, strict=True), 1):
            job.prefix = f"scenario-{number}-" if len(parts) > 1 else ""
            _investigate(job, kernels, part.workloads, budget_s, access)
    return job.manifest


class _OpenedKernels(NamedTuple):
    outcomes: Sequence[JobOutcome[Subject]]
    #: Each subject's kernel, if that can be started.
    kernels: dict[Subject, Kernel | None]
    shape: str


def _open(
    specs: Sequence[str], scenario: scenarios.Scenario, access: Access, shape: str | None, *, labelled: bool
) -> _OpenedKernels:
    sources = sources_of(specs, scenario.workloads, access, scenario.name)
    for source in sources if labelled else ():
        source.label = scenario.name
    outcomes = open.outcomes(sources, "time", shapes=[shape] if shape else [])
    resolve.values([outcome for outcome in outcomes if isinstance(outcome.error, BrokenKernel)])
    kernels = {
        outcome.value: source.kernel
        for source, outcome in zip(sources, outcomes, strict=True)
        if outcome.value
    }
    if len(subjects := list(kernels)) < 2:
        resolve.values(outcomes)
    return _OpenedKernels(outcomes, kernels, subjects[0].common_shape(subjects, shape))


def _investigate(
    job: "_Investigator",
    opened: _OpenedKernels,
    workloads: Sequence[Workload] | None,
    budget_s: float | None,
    access: Access,
) -> None:
    outcomes, kernels, shape = opened
    subjects = list(kernels)
    # The subjects whose kernel can be started, and can load the shape.
    live = {subject: kernel for subject, kernel in kernels.items() if kernel and subject.holds(shape)}
    for outcome in outcomes:
        if outcome.error:
            job.leave_out(f"{outcome.spec} altogether", outcome.error)
    if subjects[0].untraced_note:
        job.manifest.left_out.append(f"the traces. {subjects[0].untraced_note}")
    for number, subject in enumerate(subjects, 1):
        job.save(f"{subject.saved_as}-{number}", subject.document)
    replayable = [subject for subject in subjects if _can_replay(job, subject)]
    workload = (workloads[0] if workloads else chain.workload(shape)) if live else None
    taken = _sample(job, subjects, replayable, budget_s)
    _time(job, subjects, replayable, taken, budget_s)
    for number, subject in enumerate(subjects, 1):
        what = f"the flame graph of {subject.name}"
        if subject in live and subject not in replayable:
            sample_inside = partial(flame.profile, live[subject].label, workload, access=access)
            job.attempt(f"profile-{number}", what, sample_inside)
        elif subject not in replayable:
            job.manifest.left_out.append(f"{what}, which can be neither replayed nor run.")
    labels = dict.fromkeys(kernel.label for kernel in live.values() if not kernel.emulated)
    for number, label in enumerate(labels, 1):
        settings = run.RunSettings(budget_s=budget_s)
        inside = partial(run.run, [label], [workload] if workload else None, settings, access)
        job.attempt(f"run-{number}", f"the time inside {label}", inside)


@contextmanager
def _investigating(
    folder: Path, specs: Sequence[str], shape: str, options: Sequence[str]
) -> Iterator["_Investigator"]:
    _forget_previous(folder)
    date = datetime.date.today().isoformat()
    job = _Investigator(
        folder,
        Investigation(
            kernels=list(specs), shape=shape, options=list(options), date=date, tcprof_version=__version__
        ),
    )
    try:
        yield job
        job.manifest.complete = True
    except KeyboardInterrupt:
        job.manifest.left_out.append("all that came after the interruption.")
        raise Unfinished(job.manifest) from None
    finally:
        job.save_manifest()


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.is_dir() and any(folder.iterdir()) and not overwrite:
        raise BadInput(
            f"{folder} is not empty", "Choose another folder, or add --force to replace its results."
        )
    files.check_writable(folder / MANIFEST, overwrite=overwrite)


def _forget_previous(folder: Path) -> None:
    """Delete an earlier investigation's results, which must not pass for this one's. Other files stay."""
    if (folder / MANIFEST).exists():
        for name in (*saved.load(folder / MANIFEST, Investigation).files, "report.html", "report.md"):
            (folder / Path(name).name).unlink(missing_ok=True)


class _Investigator:
    def __init__(self, folder: Path, manifest: Investigation) -> None:
        self.folder = folder
        self.manifest = manifest
        #: What the names of the current scenario's files start with.
        self.prefix = ""
        self._written: dict[str, bytes] = {}

    def _write(self, name: str, document: saved.Document) -> None:
        self._written[name] = saved.encode(document)
        keeping.keep_together(self.folder, self._written, name)

    def save(self, name: str, document: saved.Document) -> None:
        with keeping.uninterrupted():
            self._write(f"{self.prefix}{name}.json", document)
            self.manifest.files.append(f"{self.prefix}{name}.json")
            self.save_manifest()

    def save_all(self, documents: Mapping[str, saved.Document]) -> None:
        with keeping.uninterrupted():
            for name, document in documents.items():
                self.save(name, document)

    def save_manifest(self) -> None:
        self._write(MANIFEST, self.manifest)

    def leave_out(self, what: str, error: TcprofError) -> None:
        self.manifest.left_out.append(f"{what}: {error.summary}")

    def attempt(self, name: str, what: str, step: Callable[[], saved.Document]) -> None:
        try:
            document = step()
        except Unfinished as interruption:
            self.save(name, interruption.result)
            raise
        except TcprofError as error:
            self.leave_out(what, error)
            return
        self.save(name, document)


def _can_replay(job: _Investigator, subject: Subject) -> bool:
    try:
        subject.replay(job.manifest.shape)
    except TcprofError as error:
        job.leave_out(f"the replay of {subject.name}", error)
        return False
    return True


def _sample(
    job: _Investigator, subjects: Sequence[Subject], replayable: Sequence[Subject], budget_s: float | None
) -> dict[Subject, SampledReplay[Any]]:
    """Save a profile of each replay. Give the samples of all, or of none if perf failed."""
    taken: dict[Subject, SampledReplay[Any]] = {}
    if not replayable:
        return taken
    try:
        if tools.find("perf") is None:
            raise CannotMeasure("perf was not found", tools.install_hint("perf"))
        with replayed.sampler(explain.sampling_for(replayable[0], budget_s)) as sampler:
            taken = {subject: sampler.sample(subject.replay(job.manifest.shape)) for subject in replayable}
    except TcprofError as error:
        job.leave_out("the flame graphs", error)
    for subject, samples in taken.items():
        name = f"profile-{subjects.index(subject) + 1}"
        job.attempt(name, f"the flame graph of {subject.name}", partial(subject.profile, samples))
    return taken


def _time(
    job: _Investigator,
    subjects: Sequence[Subject],
    replayable: Sequence[Subject],
    taken: dict[Subject, SampledReplay[Any]],
    budget_s: float | None,
) -> None:
    """Time the replays and every experiment in one loop, so that each subject has one figure in all files."""
    shape = job.manifest.shape
    try:
        timing = ReplaySettings(conditions=Conditions(choose_cpu(None)), shapes=[shape])
        timers = Timers(timing.conditions)
        measuring = Measuring([subject.replay(shape) for subject in replayable], timers, thorough=True)
        for series in measuring.measurement.series[:1]:
            series.notes += subjects[0].warnings(replayable)
        explained = replayable if subjects[0].explained_alone else subjects
        experiments = dict(_experiments(job, explained, timing, timers, taken))
        if replayable:
            timed = [experiment for experiment in experiments.values() if experiment.trials]
            originals = [kept for by_path in measuring.rounds for kept in by_path]
            budget_s = (budget_s or subjects[0].experiment_budget_s) * max(len(timed), 1)
            with measuring.filling():
                explain.time_until_answered(timers, timed, originals, budget_s)
    except TcprofError as error:
        job.leave_out("the replay and the experiments", error)
    except Unfinished:
        for experiment in timed:
            experiment.complete = False
        job.save_all({**experiments, "replay": measuring.measurement})
        raise
    else:
        job.save_all({**experiments, "replay": measuring.measurement} if replayable else experiments)


def _experiments(
    job: _Investigator,
    subjects: Sequence[Subject],
    timing: ReplaySettings,
    timers: Timers,
    taken: dict[Subject, SampledReplay[Any]],
) -> Iterator[tuple[str, Experiment]]:
    """Prepare an experiment on each subject and the next, or on the only one, with its file's name."""
    for start in range(1 if len(subjects) == 1 else len(subjects) - 1):
        pair = subjects[start : start + 2]
        what = f"the experiments on {' and '.join(subject.name for subject in pair)}"
        if not all(subject.holds(job.manifest.shape) for subject in pair):
            job.manifest.left_out.append(f"{what}, which take a replay of both.")
            continue
        try:
            samples = [taken[subject] for subject in pair if subject in taken]
            yield f"explanation-{start + 1}", pair[0].edit(pair, timing, timers, samples)
        except TcprofError as error:
            job.leave_out(what, error)
