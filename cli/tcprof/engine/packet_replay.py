"""When to replay whole packets, from traces, in place of the JIT's code alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tcprof.engine import resolve, trace
from tcprof_analyze.traces import changes
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.image import traced
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_profile.replay import series

Source = str | Recording | Trace


@dataclass
class Replayable:
    """Traces, or else recordings."""

    traces: list[Trace] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    #: Why there are no traces, although the recordings cannot be replayed.
    untraced: str = ""

    @contextmanager
    def saying_why_untraced(self) -> Iterator[None]:
        try:
            yield
        except (NoPath, Unreplayable) as error:
            error.remedy = f"{error.remedy} {self.untraced}".rstrip()
            raise


def choose(
    sources: Sequence[Source],
    workloads: Sequence[Workload] | None,
    access: resolve.Access,
    record: Callable[[Sequence[str | Recording]], list[Recording]],
    *,
    depths: Sequence[int] | None = None,
) -> Replayable:
    """Traces if a source is one, or if the path of the user's object needs more than the JIT's code."""
    if any(map(_is_trace, sources)):
        if depths is not None:
            raise BadInput("a trace is of one whole path, so --depths does not apply", "Leave --depths out.")
        return Replayable(_beside_traces(sources, workloads, access))
    plain = [each for each in sources if not isinstance(each, Trace)]
    specs = [each for each in plain if isinstance(each, str)]
    if not workloads or workloads[0].shape != OBJECT or len(specs) < len(sources) or depths is not None:
        return Replayable(recordings=record(plain))
    # Each takes a boot, so the one that is more likely to be needed comes first.
    tried = _attempt(specs, workloads, access) if workloads[0].leaves_jit_code else None
    if tried and any(map(_calls_kernel, tried.traces)):
        return tried
    recordings = record(plain)
    if _replay_alone(recordings):
        return Replayable(recordings=recordings)
    tried = tried or _attempt(specs, workloads, access)
    return tried if tried.traces else Replayable(recordings=recordings, untraced=tried.untraced)


def check_shapes(shapes: Sequence[str]) -> None:
    if set(shapes) - {OBJECT}:
        raise BadInput("a trace is of your own programs, so --shape does not apply", "Leave --shape out.")


def _is_trace(source: Source) -> bool:
    return trace.is_trace(source) if isinstance(source, str) else isinstance(source, Trace)


def _beside_traces(
    sources: Sequence[Source], workloads: Sequence[Workload] | None, access: resolve.Access
) -> list[Trace]:
    if recording := next((each for each in sources if isinstance(each, Recording)), None):
        raise BadInput(f"{recording.name} is a recording, and cannot be timed beside a trace", "Trace both.")
    if workloads and all(map(_is_trace, sources)):
        raise BadInput(
            "a trace holds its programs, so --object does not apply", "Leave it and its options out."
        )
    specs = [each for each in sources if isinstance(each, str)]
    made = iter(trace.trace(specs, workloads, access))
    return changes.named_apart([each if isinstance(each, Trace) else next(made) for each in sources], specs)


def _attempt(specs: Sequence[str], workloads: Sequence[Workload], access: resolve.Access) -> Replayable:
    try:
        return Replayable(changes.named_apart(trace.trace(specs, workloads, access), specs))
    except (BadInput, CannotMeasure) as error:
        return Replayable(untraced=f"A trace could be replayed, but {error.message}. {error.remedy}".rstrip())


def _calls_kernel(found: Trace) -> bool:
    return any(not (each.program or traced.is_thunk(each.name)) for each in found.functions)


def _replay_alone(recordings: Sequence[Recording]) -> bool:
    """Any other fault than the need for a kernel is left for the caller to meet."""
    for recording in recordings:
        with suppress(TcprofError):
            try:
                series.prove(recording, OBJECT)
            except (NoPath, Unreplayable):
                return False
    return True
