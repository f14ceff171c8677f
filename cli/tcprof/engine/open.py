"""From sources to subjects.

This is the one place that chooses whether a kernel is recorded or traced, refuses one whose tail calls are
broken, and names an option that does not apply.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

from tcprof.engine import jit, new_traces
from tcprof.engine.sources import Source
from tcprof.engine.subjects import ChainSubject, PacketSubject, Subject
from tcprof_analyze.traces import changes, scenarios
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.documents.trace import INSTRUCTION_LIMIT, Trace
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.image import traced
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_jit.verify import verdict
from tcprof_kernels import parallel
from tcprof_kernels.guest import qemu
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.machine import Kernel
from tcprof_kernels.parallel import JobOutcome
from tcprof_profile.replay.sandbox.memory import MOST_STEPS
from tcprof_profile.trace import tracer

K = TypeVar("K", bound=Kernel)

#: What the subjects are wanted for, which decides what they are:
#: - "code" always gives recordings, and "trace" always gives traces.
#: - "count" gives traces if the programs call the kernel, whose instructions no recording has. It also gives
#:   traces if every kernel is a guest: that costs no further boot, and shows what each packet left with.
#: - "time" gives traces only if the packet's own path calls the kernel. A recording can be timed per call.
#: - For a capture of several packets, "count" and "time" give traces wherever a guest can be booted.
Purpose = Literal["code", "trace", "count", "time"]


def subjects(
    sources: Sequence[Source],
    purpose: Purpose,
    *,
    shapes: Sequence[str] = (),
    depths: Sequence[int] | None = None,
    first_packet: bool = False,
) -> list[Subject]:
    """Open every source as the same kind of subject. Raise the first failure, such as BrokenKernel."""
    return parallel.values(
        outcomes(sources, purpose, shapes=shapes, depths=depths, first_packet=first_packet)
    )


def outcomes(
    sources: Sequence[Source],
    purpose: Purpose,
    *,
    shapes: Sequence[str] = (),
    depths: Sequence[int] | None = None,
    first_packet: bool = False,
) -> list[JobOutcome[Subject]]:
    """Open the sources as `subjects` does, for a caller that can go on without a kernel that fails.

    `shapes` and `depths` are those that the user asked for. A source that is broken gets no subject, and
    its `verification` says why.
    """
    has_trace = any(source.is_saved_trace for source in sources)
    has_events = any(source.kernel and source.own_object and source.own_object.trigger for source in sources)
    if purpose == "trace" or ((has_trace or has_events) and purpose != "code"):
        _refuse_for_traces(sources, purpose, shapes, depths)
        return _packets(sources, purpose, first_packet=first_packet)
    objects = [source.own_object for source in sources if source.kernel and source.own_object]
    if purpose == "code" or len(objects) < len(sources) or depths is not None:
        return _chains(sources)
    if any(map(_is_capture, objects)):
        untraced = _why_no_guests(sources)
        return _chains(sources, untraced) if untraced else _packets(sources, purpose)
    # A trace and a recording each take a boot, so the one that is more likely to be needed comes first.
    calls_kernel = any(workload.leaves_jit_code for workload in objects)
    in_guests = purpose == "count" and all(isinstance(source.kernel, Guest) for source in sources)
    packets, untraced = _attempt_packets(sources, purpose) if calls_kernel or in_guests else ([], "")
    if packets and (purpose == "count" or any(map(_needs_kernel, packets))):
        return packets
    chains = _chains(sources, untraced)
    if purpose == "count" or all(map(_replays_alone, chains)) or untraced:
        return chains
    if not packets:
        packets, untraced = _attempt_packets(sources, purpose)
    return packets or _chains(sources, untraced)


def begins_with_trace(sources: Sequence[Source], purpose: Purpose) -> bool:
    """Tell whether the first guest that `outcomes` boots for these sources is that of a trace."""
    objects = [source.own_object for source in sources if source.own_object]
    return purpose == "trace" or (
        purpose != "code"
        and (
            any(source.is_saved_trace for source in sources)
            or any(
                purpose == "count" or own.trigger or own.leaves_jit_code or _is_capture(own)
                for own in objects
            )
        )
    )


def _is_capture(workload: Workload) -> bool:
    return bool(workload.traffic and len(workload.traffic.packets) > 1)


def verified(source: Source, evidence: Callable[[], Recording | Trace]) -> Verification:
    """Make every check of a source that its evidence allows. Getting the evidence may crash its kernel."""
    try:
        document = evidence()
        # A bisection opens its first side at every step.
        if source.verification is None or document is not source.checked:
            source.checked, source.verification = document, verdict.verify(document)
    except BrokenKernel as broken:
        source.verification = broken.verification
    return source.verification


def require_sound(measurement: Measurement, spec: str) -> None:
    """Raise BrokenKernel if saved times are of code that fails a check, as an older tcprof may have saved."""
    verdict.require_sound(measurement.recording(spec, kernel) for kernel in measurement.recordings)


def idle_options(reason: str, options: Mapping[str, object]) -> Iterator[str]:
    """Warn of each of these options that was given, where it has no effect but has always been accepted."""
    for option, value in options.items():
        if value is not None and value != []:
            yield f"{option} is ignored, as {reason}."


def _refuse_for_traces(
    sources: Sequence[Source], purpose: Purpose, shapes: Sequence[str], depths: Sequence[int] | None
) -> None:
    recording = next((source for source in sources if source.is_recording), None)
    if recording and any(source.is_saved_trace for source in sources):
        raise BadInput(f"{recording.spec} is a recording, and cannot stand beside a trace", "Trace both.")
    if depths is not None:
        raise BadInput("a trace is of one whole path, so --depths does not apply", "Leave --depths out.")
    if set(shapes) - {OBJECT}:
        raise BadInput("a trace is of your own programs, so --shape does not apply", "Leave --shape out.")
    if purpose == "time" and all(source.is_saved_trace and source.own_object for source in sources):
        raise BadInput(
            "a trace holds its programs, so --object does not apply", "Leave it and its options out."
        )


def _chains(sources: Sequence[Source], untraced: str = "") -> list[JobOutcome[Subject]]:
    for source in sources:
        if source.kernel is None:
            _check_holds_workloads(source)
    live = {source.kernel: source for source in sources if source.kernel}
    failures = _side_by_side(live, lambda kernel, source: source.recording)

    def subject(source: Source) -> Subject:
        return ChainSubject(source.recording, verified(source, lambda: source.recording), untraced)

    return [_outcome(source, failures, subject) for source in sources]


def _check_holds_workloads(source: Source) -> None:
    """Refuse a saved recording of other code than the user named, which it could not load."""
    recording = source.recording
    jit.check_loaded_object([recording], source.workloads)
    for workload in source.workloads:
        shape = recording.shapes.get(workload.shape)
        if shape and shape.bytecode_sha256 not in ("", workload.bytecode_sha256):
            raise BadInput(
                f"{recording.name} is a recording of other code than {workload.object}",
                "Record that object, or leave --object out.",
            )


def _packets(
    sources: Sequence[Source], purpose: Purpose, *, first_packet: bool = False
) -> list[JobOutcome[Subject]]:
    """Trace the sources that have no trace yet, in the way that the first existing trace was made."""
    like = next((source.trace for source in sources if source.trace), None)
    pending = [source for source in dict.fromkeys(sources) if source.trace is None]
    workloads = {source: source.traced_object() for source in pending}
    first_packet = first_packet or bool(like and like.first_packet)
    limit = MOST_STEPS if purpose == "time" else INSTRUCTION_LIMIT

    def trace(guest: Guest, source: Source) -> None:
        made = tracer.trace(guest, workloads[source], first_packet=first_packet, limit=limit)
        made.notes += source.likeness(like).shortfalls(made.kernel)
        new_traces.describe(made, workloads[source])
        new_traces.require_expected(made, workloads[source])
        source.trace = made

    failures = _side_by_side({source.guest(like): source for source in pending}, trace)
    traced_sources = [source for source in sources if source.trace]
    named = changes.named_apart(
        [source.named(source.trace) for source in sources if source.trace],
        [scenarios.labelled(source.name, source.label) for source in traced_sources],
    )
    traces, opened = iter(named), list[PacketSubject]()

    def subject(source: Source) -> Subject:
        trace = next(traces)
        opened.append(PacketSubject(trace, verified(source, lambda: trace), opened[0] if opened else None))
        return opened[-1]

    return [_outcome(source, failures, subject) for source in sources]


def _why_no_guests(sources: Sequence[Source]) -> str:
    """Give a sentence on why a source has no guest to be traced in, or nothing if they all have one."""
    try:
        qemu.program()
        for source in sources:
            source.guest()
    except (BadInput, CannotMeasure) as error:
        return error.summary
    return ""


def _attempt_packets(sources: Sequence[Source], purpose: Purpose) -> tuple[list[JobOutcome[Subject]], str]:
    """Trace every source. If one cannot be traced, give no subjects, and a sentence on why."""
    try:
        packets = _packets(sources, purpose)
        with suppress(BrokenKernel):
            parallel.values(packets)
    except new_traces.Unexpected:
        raise
    except (BadInput, CannotMeasure) as error:
        return [], error.summary
    return packets, ""


def _side_by_side(
    sources: Mapping[K, Source], step: Callable[[K, Source], object]
) -> dict[Source, TcprofError]:
    """Run a step on each kernel, and give the errors of those where it failed."""
    done = parallel.on_each(list(sources), lambda kernel: step(kernel, sources[kernel]), timing=False)
    return {
        source: outcome.error for source, outcome in zip(sources.values(), done, strict=True) if outcome.error
    }


def _outcome(
    source: Source, failures: Mapping[Source, TcprofError], make: Callable[[Source], Subject]
) -> JobOutcome[Subject]:
    if error := failures.get(source):
        if isinstance(error, BrokenKernel):
            source.verification = error.verification
        return JobOutcome(source.spec, error=error)
    subject = make(source)
    if subject.verification.broken and not source.may_be_broken:
        return JobOutcome(source.spec, error=BrokenKernel(subject.verification))
    return JobOutcome(source.spec, subject)


def _needs_kernel(outcome: JobOutcome[Subject]) -> bool:
    """Tell whether a packet ran the kernel's own code. A broken kernel settles the matter too."""
    if not isinstance(outcome.value, PacketSubject):
        return True
    functions = outcome.value.trace.functions
    return any(not (function.program or traced.is_thunk(function.name)) for function in functions)


def _replays_alone(outcome: JobOutcome[Subject]) -> bool:
    """Tell whether a chain runs without its kernel. Any other fault is left for the caller to meet."""
    with suppress(TcprofError):
        try:
            if isinstance(outcome.value, ChainSubject):
                outcome.value.replay(OBJECT)
        except (NoPath, Unreplayable):
            return False
    return True
