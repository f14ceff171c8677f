"""The whole job: record, diff, measure, explain and profile, and then report."""

import datetime
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tcprof import __version__
from tcprof.engine import explain, flame, open, packet_explain, replay, resolve, run
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof.engine.sources import sources_of
from tcprof.engine.subjects import ChainSubject, PacketSubject
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core import files, keeping, saved, tools
from tcprof_core.documents.investigation import Investigation
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError, Unfinished
from tcprof_jit.diff.changes import diff
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.packet import timing
from tcprof_profile.replay.sandbox.confinement import Conditions

MANIFEST = "investigation.json"


def fresh_folder(specs: Sequence[str]) -> Path:
    """A name in the current folder that is not yet taken, such as tcprof-v5.9-v5.10."""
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
) -> Investigation:
    """Save each step's result into `folder` as it is finished, for `report.load`.

    A step that cannot run here is named in `left_out`, and the others still run. `budget_s` is the seconds
    of timing for each step. Ctrl-C raises `Unfinished`, with the manifest. `options` are the words that
    the report's command for repeating it needs beside the kernels.
    """
    specs = resolve.expand(specs)
    if len(specs) < 2:
        raise BadInput(
            "investigate compares kernels, and needs at least two", "Try: tcprof investigate v5.9 v5.10"
        )
    run.check_seconds("--budget", budget_s)
    _check_folder(folder, overwrite)
    outcomes = open.outcomes(sources_of(specs, workloads, access), "time", shapes=[shape] if shape else [])
    resolve.values([outcome for outcome in outcomes if isinstance(outcome.error, BrokenKernel)])
    opened = [outcome.value for outcome in outcomes if outcome.value]
    if len(opened) < 2:
        resolve.values(outcomes)
    if traces := [subject.trace for subject in opened if isinstance(subject, PacketSubject)]:
        resolve.values(outcomes)
        with _investigating(folder, specs, OBJECT, options) as job:
            _measure_packets(job, traces, workloads, budget_s, access)
        return job.manifest
    chains = [subject for subject in opened if isinstance(subject, ChainSubject)]
    recordings = [subject.recording for subject in chains]
    shape = shape or next(iter(diff(*recordings[:2]).shapes))
    for a, b in itertools.pairwise(recordings):
        diff(a, b, shape=shape)

    with _investigating(folder, specs, shape, options) as job:
        for outcome in outcomes:
            if outcome.error:
                job.leave_out(f"{outcome.spec} altogether", outcome.error)
        if chains[0].untraced:
            job.manifest.left_out.append(f"the traces. A trace could be replayed, but {chains[0].untraced}")
        for number, recording in enumerate(recordings, 1):
            job.save(f"recording-{number}", recording)
        _measure(job, recordings, workloads, budget_s, access)
    return job.manifest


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
    """Results of an earlier investigation must not pass for this one's. Other files stay."""
    if (folder / MANIFEST).exists():
        for name in (*saved.load(folder / MANIFEST, Investigation).files, "report.html", "report.md"):
            (folder / Path(name).name).unlink(missing_ok=True)


class _Investigator:
    def __init__(self, folder: Path, manifest: Investigation) -> None:
        self.folder = folder
        self.manifest = manifest
        self._written: dict[str, bytes] = {}

    def _write(self, name: str, document: saved.Document) -> None:
        self._written[name] = saved.encode(document)
        keeping.keep_together(self.folder, self._written, name)

    def save(self, name: str, document: saved.Document) -> None:
        with keeping.uninterrupted():
            self._write(f"{name}.json", document)
            self.manifest.files.append(f"{name}.json")
            self.save_manifest()

    def save_manifest(self) -> None:
        self._write(MANIFEST, self.manifest)

    def leave_out(self, what: str, error: TcprofError) -> None:
        self.manifest.left_out.append(f"{what}: {error.message.rstrip('.')}. {error.remedy}".rstrip())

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


def _measure(
    job: _Investigator,
    recordings: Sequence[Recording],
    workloads: Sequence[Workload] | None,
    budget_s: float | None,
    access: Access,
) -> None:
    shape = job.manifest.shape
    replayable = [each for each in recordings if _can_replay(job, each, shape)]
    if replayable:
        job.attempt(
            "replay", "the replay", partial(replay.replay, replayable, shapes=[shape], budget_s=budget_s)
        )

    kernels = [resolve.kernel_or_none(each.name, access) for each in recordings if shape in each.shapes]
    running = {kernel.label: kernel for kernel in kernels if kernel}
    workload = (workloads[0] if workloads else chain.workload(shape)) if running else None
    for number, spec in enumerate((spec for spec, kernel in running.items() if not kernel.emulated), 1):
        _time_inside(job, number, spec, [workload] if workload else None, budget_s, access)

    for number, (a, b) in enumerate(itertools.pairwise(recordings), 1):
        what = f"the experiments on {a.name} and {b.name}"
        if shape in a.shapes and shape in b.shapes:
            testing = partial(explain.explain, a, b, shape=shape, budget_s=budget_s)
            job.attempt(f"explanation-{number}", what, testing)
        else:
            job.manifest.left_out.append(f"{what}, which take a replay of both.")

    # A replay where there can be one, so that all are profiled on this CPU in the same way.
    sources: list[Recording | str] = [
        each if each in replayable else each.name
        for each in recordings
        if each in replayable or each.name in running
    ]
    job.manifest.left_out += [
        f"the flame graph of {each.name}, which can be neither replayed nor run."
        for each in recordings
        if each not in replayable and each.name not in running
    ]
    if sources and tools.find("perf") is None:
        job.leave_out("the flame graphs", CannotMeasure("perf was not found", tools.install_hint("perf")))
        return
    for number, source in enumerate(sources, 1):
        name, own = (source, workload) if isinstance(source, str) else (source.name, None)
        sampling = partial(flame.profile, source, own, shape=shape, access=access)
        job.attempt(f"profile-{number}", f"the flame graph of {name}", sampling)


def _can_replay(job: _Investigator, recording: Recording, shape: str) -> bool:
    try:
        series.prove(recording, shape)
    except TcprofError as error:
        job.leave_out(f"the replay of {recording.name}", error)
        return False
    return True


def _time_inside(
    job: _Investigator,
    number: int,
    spec: str,
    workloads: Sequence[Workload] | None,
    budget_s: float | None,
    access: Access,
) -> None:
    inside = partial(run.run, [spec], workloads, run.RunSettings(budget_s=budget_s), access)
    job.attempt(f"run-{number}", f"the time inside {spec}", inside)


def _measure_packets(
    job: _Investigator,
    traces: Sequence[Trace],
    workloads: Sequence[Workload] | None,
    budget_s: float | None,
    access: Access,
) -> None:
    for number, each in enumerate(traces, 1):
        job.save(f"trace-{number}", each)
    sound = []
    for each in traces:
        try:
            timing.prepare(each)
            sound.append(each)
        except TcprofError as error:
            job.leave_out(f"the replay of {each.name}", error)
    if sound:
        job.attempt("replay", "the replay", partial(replay.replay, sound, budget_s=budget_s))
    if workloads and "host" in job.manifest.kernels:
        _time_inside(job, 1, "host", workloads, budget_s, access)

    try:
        samples = [packet_explain.sample(each, packet_explain.sampling_for(budget_s)) for each in sound]
    except TcprofError as error:
        samples = []
        job.leave_out("the time of each function, and its flame graphs", error)
    for number, (each, taken) in enumerate(zip(sound, samples, strict=False), 1):
        drawn = partial(packet_explain.profile, each, taken)
        job.attempt(f"profile-{number}", f"the flame graph of {each.name}'s time", drawn)
    conditions = Conditions(subjects.choose_cpu(None))
    for start in range(max(len(sound) - 1, bool(sound))):
        pair = sound[start : start + 2]
        testing = partial(packet_explain.explain, pair, conditions, budget_s, samples[start : start + 2])
        job.attempt(
            f"explanation-{start + 1}", f"the experiments on {' and '.join(e.name for e in pair)}", testing
        )
