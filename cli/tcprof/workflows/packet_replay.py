"""When to replay whole packets, from traces, in place of the JIT's code alone."""

from collections.abc import Sequence

import msgspec

from tcprof.workflows import resolve, trace
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_profile.replay import series


def named(
    sources: Sequence[str | Recording | Trace], workloads: Sequence[Workload] | None, access: resolve.Access
) -> list[Trace] | None:
    """None unless a source is a trace. The other sources must then be kernels, and are traced."""
    given = [each for each in sources if isinstance(each, Trace) or _names_trace(each)]
    if not given:
        return None
    if recording := next((each for each in sources if isinstance(each, Recording)), None):
        raise BadInput(f"{recording.name} is a recording, and cannot be timed beside a trace", "Trace both.")
    if workloads and len(given) == len(sources):
        raise BadInput(
            "a trace holds its programs, so --object does not apply", "Leave it and its options out."
        )
    specs = [each for each in sources if isinstance(each, str)]
    made = iter(trace.trace(specs, workloads, access))
    return told_apart([each if isinstance(each, Trace) else next(made) for each in sources], sources)


def _names_trace(source: str | Recording | Trace) -> bool:
    return isinstance(source, str) and trace.is_trace(source)


def told_apart(traces: Sequence[Trace], sources: Sequence[object]) -> list[Trace]:
    """Two traces of one kernel go by the names of their files."""

    names = [each.name for each in traces]
    return [
        msgspec.structs.replace(each, name=source if isinstance(source, str) else f"{each.name} ({number})")
        if names.count(each.name) > 1
        else each
        for number, (each, source) in enumerate(zip(traces, sources, strict=True), 1)
    ]


def obstacle(recordings: Sequence[Recording], workloads: Sequence[Workload] | None) -> TcprofError | None:
    """Why the path of the user's object needs more than the JIT's code, if it does."""
    if [each.shape for each in workloads or ()] != [OBJECT]:
        return None
    try:
        for recording in recordings:
            series.prove(recording, OBJECT)
    except (NoPath, Unreplayable) as error:
        return error
    return None


def in_place_of(
    kernels: Sequence[str], workloads: Sequence[Workload] | None, access: resolve.Access, why: TcprofError
) -> list[Trace]:
    """Traces, because of that obstacle. If there can be none, it is raised with the reason for that."""
    try:
        return trace.trace(kernels, workloads, access)
    except (BadInput, CannotMeasure) as error:
        why.remedy = f"{why.remedy} A trace could be replayed, but {error.message}. {error.remedy}"
        raise why from error


def check_whole_path(shapes: Sequence[str], depths: Sequence[int] | None) -> None:
    if depths is not None or set(shapes) - {OBJECT}:
        option = "--shape" if depths is None else "--depths"
        raise BadInput(f"a trace is of one whole path, so {option} does not apply", f"Leave {option} out.")
