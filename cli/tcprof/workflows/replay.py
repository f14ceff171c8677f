"""What a kernel's JIT code costs on this CPU."""

from collections.abc import Sequence

from tcprof.workflows import jit, resolve, results, run
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.measurement import Measurement, store_bypass_disabled
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_profile.replay import proof, rounds, sandbox
from tcprof_profile.replay.confinement import Conditions
from tcprof_profile.replay.proof import Counts
from tcprof_profile.replay.rounds import Subject
from tcprof_profile.replay.series import depths_of as depths_of
from tcprof_profile.replay.series import host_facts as host_facts
from tcprof_profile.replay.series import prove as prove
from tcprof_profile.replay.series import series_of as series_of

#: Seconds of timing in all, however many kernels there are.
DEFAULT_BUDGET_S = 6.0


def recordings_of(
    sources: Sequence[str | Recording], workloads: Sequence[Workload] | None, access: resolve.Access
) -> list[Recording]:
    """Reads or records each KERNEL argument among the sources."""
    sandbox.check_platform()
    made = iter(resolve.recordings([each for each in sources if isinstance(each, str)], workloads, access))
    found = [next(made) if isinstance(each, str) else each for each in sources]
    jit.check_loaded_object(found, workloads)
    for recording in found:
        for workload in workloads or ():
            shape = recording.shapes.get(workload.shape)
            if shape and shape.bytecode_sha256 not in ("", workload.bytecode_sha256):
                raise BadInput(
                    f"{recording.name} is a recording of other code than {workload.object}",
                    "Record that object, or leave --object out.",
                )
    return found


def counts(recording: Recording, shape: str) -> Counts:
    """The instructions and taken branches that one more call adds, by tracing. Nothing is timed."""
    return proof.count(prove(recording, shape))


def instructions_per_run(recording: Recording, shape: str) -> int:
    """The instructions of one whole run at full depth, by tracing."""
    return len(prove(recording, shape).trace)


def replay(
    sources: Sequence[str | Recording],
    workloads: Sequence[Workload] | None = None,
    *,
    shapes: Sequence[str] = (),
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    ssbd: bool = False,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Measurement:
    """Time each shape of each kernel natively, all interleaved. `budget_s` is seconds of timing in all.

    `workloads`, if given, take the place of `shapes`. With neither, it is each recording's default shape.
    Series come kernel by kernel, and round N of each was taken in the same sweep. After Ctrl-C the result
    holds the finished rounds, and is not `complete`.
    """
    run.check_seconds("--budget", budget_s)
    cpu_id = rounds.choose_cpu(cpu_id)
    found = recordings_of(sources, workloads, access)
    facts = host_facts()
    # A host that disables store bypass for all processes refuses to be asked.
    conditions = Conditions(cpu_id, ssbd and not store_bypass_disabled(facts))
    shapes = [workload.shape for workload in workloads] if workloads else shapes
    wanted = [(recording, shape) for recording in found for shape in shapes or [recording.default_shape]]
    # Among several, a shape that a kernel cannot load is left out. By itself, it is an error.
    left_out = [(r, shape) for r, shape in wanted if shape in r.rejected and set(shapes) - set(r.rejected)]
    wanted = [each for each in wanted if each not in left_out]
    with progress.task("checking the code"):
        proven = [prove(recording, shape) for recording, shape in wanted]
        per_call = [proof.count(each) for each in proven]
    conditions = rounds.with_counters(proven[0], conditions)
    subjects = [Subject(each, depths_of(each, depths), conditions) for each in proven]
    complete = rounds.measure(subjects, budget_s or DEFAULT_BUDGET_S, "replaying")

    series = [
        series_of(recording, subject, counted, facts)
        for (recording, _), subject, counted in zip(wanted, subjects, per_call, strict=True)
    ]
    series[0].notes += [f"{r.name} has no {shape} shape: {r.rejected[shape]}" for r, shape in left_out]
    measurement = Measurement(series=series, complete=complete)
    for recording in found:
        results.keep_recording(measurement, recording)
    return measurement
