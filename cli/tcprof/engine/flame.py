"""Profiling a chain with perf: in a kernel, by replay, or while someone else runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcprof import inputs
from tcprof.engine import jit, open, resolve, trace, workloads
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof.engine.sources import sources_of
from tcprof_analyze.calls import attribution, samples
from tcprof_analyze.traces import graph
from tcprof_bpf.flows.supply import Supply
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.flows import Flows
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_flame import units
from tcprof_jit.record import sound
from tcprof_kernels.machine import Kernel, Machine, Needs
from tcprof_profile.in_kernel import flows as fed
from tcprof_profile.sampling import perf_record, sampled
from tcprof_profile.sampling.perf_record import Sampling as Sampling

DEFAULT_SAMPLING = Sampling()


@dataclass(frozen=True, kw_only=True)
class FlameRequest:
    """What to profile on each kernel: a shape, the user's object, or a loaded program."""

    shape: str | None = None
    choice: workloads.ObjectChoice = workloads.NO_OBJECT
    selector: Selector | None = None
    sampling: Sampling = DEFAULT_SAMPLING
    replay: bool = False
    #: Count instructions in a trace, as for a kernel that is a saved trace already.
    exact: bool = False
    #: Feed the object this traffic. Each kernel gets a profile for each number of flows and of CPUs.
    flows: Flows | None = None


def profiles(
    specs: Sequence[str],
    request: FlameRequest,
    access: Access = DEFAULT_ACCESS,
    *,
    beside: Sequence[Profile] = (),
) -> Iterator[Profile]:
    """Yield each kernel's profile as it is taken. All must be comparable, with those `beside` too."""
    if request.flows:
        return _fed(specs, request, request.flows, access, beside)
    if request.exact or any(map(inputs.is_trace, specs)) or workloads.has_trigger(request.choice):
        return _traced(specs, request, access)
    own_object = request.choice != workloads.NO_OBJECT
    if request.selector and (request.shape or own_object or request.replay):
        raise BadInput(
            f"{request.selector} watches a loaded program", "Leave out --shape, --object and --replay."
        )
    needs_kernel = request.selector or own_object
    kernels = [(resolve.runnable if needs_kernel else resolve.kernel_or_none)(spec, access) for spec in specs]
    sources = [
        spec if kernel else resolve.recording(spec) for spec, kernel in zip(specs, kernels, strict=True)
    ]
    emulated = {
        spec: bool(kernel and kernel.emulated and not request.replay)
        for spec, kernel in zip(specs, kernels, strict=True)
    }
    units.check_emulation({other.kernel: other.emulated for other in beside} | emulated)
    workload = (
        workloads.choose([request.shape] if request.shape else None, request.choice)[0]
        if own_object
        else None
    )
    held = next((source.default_shape for source in sources if isinstance(source, Recording)), "direct")
    shape = workload.shape if workload else jit.one_shape(request.shape) or held

    def take(source: str | Recording, kernel: Kernel | None) -> Profile:
        if request.selector and kernel:
            with kernel.start(watch_needs()) as machine:
                return watch(machine, kernel.label, request.selector, request.sampling)
        return profile(
            source, workload, shape=shape, sampling=request.sampling, access=access, replay=request.replay
        )

    return map(take, sources, kernels)


def _fed(
    specs: Sequence[str], request: FlameRequest, flows: Flows, access: Access, beside: Sequence[Profile]
) -> Iterator[Profile]:
    if request.selector or request.replay or request.exact:
        raise BadInput(
            "flows are fed to test runs inside a kernel",
            "Leave out --replay, --exact, --id, --name and --pinned.",
        )
    kernels = {spec: resolve.runnable(spec, access) for spec in specs}
    units.check_emulation(
        {other.kernel: other.emulated for other in beside}
        | {spec: kernel.emulated for spec, kernel in kernels.items()}
    )
    [workload, *_] = workloads.choose([request.shape] if request.shape else None, request.choice)
    return (
        profile(spec, workload, sampling=request.sampling, access=access, flows=one)
        for spec in specs
        for one in flows.one_by_one()
    )


def _traced(specs: Sequence[str], request: FlameRequest, access: Access) -> Iterator[Profile]:
    if request.shape or request.selector:
        raise BadInput("a trace is of an object's programs", "Leave out --shape, --id, --name and --pinned.")
    if request.sampling != DEFAULT_SAMPLING and not request.replay:
        raise BadInput(
            "a trace counts an object's instructions, and takes no samples",
            "Add --replay to sample its time, or leave out --duration, --frequency and --event.",
        )
    traces = trace.from_options(specs, request.choice, access)
    if request.replay:
        return (profile(traced, sampling=request.sampling) for traced in traces)
    return map(graph.profile, traces)


def profile(
    source: str | Recording | Trace,
    workload: Workload | None = None,
    *,
    shape: str = "direct",
    sampling: Sampling = DEFAULT_SAMPLING,
    access: Access = DEFAULT_ACCESS,
    replay: bool = False,
    flows: Flows | None = None,
) -> Profile:
    """Profile a workload, by default a shape of the reference chain, at its full depth.

    A kernel that can run is profiled inside, unless `replay` is set. A recording is replayed on this CPU.
    So is a trace, and with `replay`, an object whose path needs one. `flows` is one number of flows, on
    one number of CPUs, to feed to the user's object inside a kernel.
    """
    shape = workload.shape if workload else shape
    [opened] = sources_of([source], [workload] if workload else None, access)
    if flows and (opened.kernel is None or replay or len(flows.one_by_one()) > 1):
        raise BadInput(
            "a profile is of one number of flows and of CPUs, inside a kernel that runs",
            "Name such a kernel, and take a profile for each.",
        )
    if opened.kernel is None or replay:
        return open.subjects([opened], "time")[0].sample(shape, sampling)
    kernel, workload = opened.kernel, workload or workloads.choose([shape])[0]
    traffic, needs = Supply(workload, flows) if flows else None, runner.needs([workload])
    needs = perf_record.needs(fed.needs(traffic, needs) if traffic else needs)
    with progress.task(f"profiling {kernel.label}"), sound.start(kernel, needs) as (machine, _):
        if traffic:
            return analysed(sampled.with_flows(machine, kernel.label, traffic, sampling))
        taken = sampled.in_kernel(machine, kernel.label, workload, sampling)
    return analysed(taken)


def watch(machine: Machine, label: str, selector: Selector, sampling: Sampling = DEFAULT_SAMPLING) -> Profile:
    """Profile a loaded program and those that it calls, on a machine that has `watch_needs()`."""
    with progress.task(f"watching {selector} on {label}"):
        return analysed(sampled.watched(machine, label, selector, sampling))


def watch_needs() -> Needs:
    return perf_record.needs(Needs(files=runner.files()))


def analysed(taken: sampled.Sampled) -> Profile:
    """Turn what perf took in a kernel into a profile, with each sample placed in the JIT's code if known."""
    code = None
    if taken.recording:
        code = attribution.CodeMap(
            taken.recording, taken.profile.shape, executed=taken.executed, programs=taken.programs
        )
    filled = samples.fill(taken.profile, taken.capture.text, code, taken.path)
    return samples.set_feeder_apart(filled) if taken.fed else filled
