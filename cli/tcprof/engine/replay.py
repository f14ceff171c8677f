"""What a kernel's JIT code costs on this CPU."""

from collections.abc import Callable, Sequence
from functools import partial

from tcprof.engine import jit, packet_replay, resolve, run
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_jit.verify import verdict
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.proof import Counts
from tcprof_profile.replay.sandbox import process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.series import prove as prove


def recordings_of(
    sources: Sequence[str | Recording],
    workloads: Sequence[Workload] | None,
    access: resolve.Access,
    *,
    verify: bool = True,
) -> list[Recording]:
    """Reads or records each KERNEL argument among the sources. Raises BrokenKernel."""
    process.check_platform()
    sources = [
        one for each in sources for one in (resolve.expand([each]) if isinstance(each, str) else [each])
    ]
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
    verdict.require_sound(found if verify else ())
    return found


def replayable(
    sources: Sequence[str | Recording | Trace],
    workloads: Sequence[Workload] | None,
    access: resolve.Access,
    depths: Sequence[int] | None = None,
    *,
    verify: bool = True,
) -> packet_replay.Replayable:
    """Traces where they are given or needed, and else recordings."""
    process.check_platform()
    record = partial(recordings_of, workloads=workloads, access=access, verify=verify)
    return packet_replay.choose(sources, workloads, access, record, depths=depths)


def counts(recording: Recording, shape: str) -> Counts:
    """The instructions and taken branches that one more call adds, by tracing. Nothing is timed."""
    return proof.count(prove(recording, shape))


def instructions_per_run(recording: Recording, shape: str) -> int:
    """The instructions of one whole run at full depth, by tracing."""
    return len(prove(recording, shape).trace)


def replay(
    sources: Sequence[str | Recording | Trace],
    workloads: Sequence[Workload] | None = None,
    *,
    shapes: Sequence[str] = (),
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    ssbd: bool = False,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    answered: Callable[[list[Series]], bool] | None = None,
    verify: bool = True,
) -> Measurement:
    """Time each shape of each kernel natively, all interleaved. `budget_s` is seconds of timing in all.

    `workloads`, if given, take the place of `shapes`. With neither, it is each recording's default shape.
    Series come kernel by kernel, and round N of each was taken in the same sweep. Ctrl-C raises `Unfinished`.
    The rounds end before the budget once `answered` says so of them, or by default once they are precise.

    A trace gives the time of a whole packet. An object is traced if its path needs helpers or maps.
    A kernel that fails a check raises `BrokenKernel`, unless the caller turns `verify` off.
    """
    run.check_seconds("--budget", budget_s)
    conditions = Conditions(subjects.choose_cpu(cpu_id), ssbd)
    shapes = [workload.shape for workload in workloads] if workloads else shapes
    code = replayable(sources, workloads, access, depths, verify=verify)
    if code.traces:
        from tcprof_analyze.traces import counts
        from tcprof_profile.replay.packet import timing

        packet_replay.check_shapes(shapes)
        measurement = timing.measure(code.traces, conditions, budget_s, answered)
        for timed, trace in zip(measurement.series, code.traces, strict=True):
            timed.notes += counts.failures(trace)
        return measurement
    with code.saying_why_untraced():
        measurement = series.measure(code.recordings, shapes, depths, conditions, budget_s, answered)
    measurement.series[0].notes += verdict.out_of_date(code.recordings)
    return measurement
