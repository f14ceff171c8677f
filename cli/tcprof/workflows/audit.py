"""`audit`: the tail calls of an object or a loaded program, as one kernel compiled them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof.workflows import resolve, workloads
from tcprof_bpf import chain
from tcprof_bpf.objects import names, origins, path, sources
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.profiles import BPF_PREFIX, Profile
from tcprof_core.documents.recording import LOADED, OBJECT, Recording
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.image.listing import Image
from tcprof_jit.record import audit as auditing
from tcprof_jit.record import calls
from tcprof_jit.record import recorder as record
from tcprof_jit.record.audit import Audit, TimeShare
from tcprof_kernels.machine import Machine

#: Seconds of replay for each shape.
_COST_BUDGET_S = 1.0
_SHAPES = ("direct", "indirect", "subprog")
_TIMEOUT_S = 600


@dataclass(frozen=True)
class _Read:
    image: Image
    sources: dict[str, sources.Source]


def audit(
    subject: workloads.ObjectChoice | Selector,
    spec: str = "host",
    *,
    cost: bool = True,
    duration: float | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    allow_indirect: Sequence[str] = (),
) -> Audit:
    """Audit an object, which is loaded but not run, or a program that is loaded already.

    `cost` replays the reference chain on this CPU. `duration` samples the chain with perf for that many
    seconds: a loaded one at its own work, and an object in test runs. `allow_indirect` marks known sites.
    """
    from tcprof.workflows.run import check_seconds

    check_seconds("--duration", duration)
    kernel = resolve.runnable(spec, access)
    target = subject if isinstance(subject, Selector) else _workload(subject, runs=duration is not None)
    references = {shape: chain.workload(shape) for shape in (_SHAPES if cost else _SHAPES[:1])}
    shipped = [*references.values(), *([] if isinstance(target, Selector) else [target])]
    name = str(target if isinstance(target, Selector) else target.object)
    with kernel.start(runner.needs(shipped)) as machine, progress.task(f"auditing {name}"):
        read = (
            _read_loaded(machine, spec, target)
            if isinstance(target, Selector)
            else _load(machine, spec, target)
        )
        # Without costs, the reference chain only shows whether this kernel has direct calls at all.
        proven = not cost and any(site.kind.direct for _, site in read.image.sites())
        reference = None if proven else record.record(machine, spec, list(references.values()))
    result = auditing.audit(
        name,
        read.image,
        read.sources,
        has_direct_calls=reference is None or _is_direct(reference, "direct"),
        wanted=() if isinstance(target, Selector) else target.slots,
    )
    result.warnings += read.image.shape.notes
    if isinstance(target, Workload):
        result.warnings += _dead_calls(target, result)
    result.allow(allow_indirect)
    if missing := sum(not (site.source or site.merged) for site in result.sites):
        result.warnings.append(
            f"{missing} of the sites have no source line. Lines need an object compiled with -g. Those "
            "of a loaded program need Linux 5.0 or later, and, if it has subprograms, no JIT hardening."
        )
    if cost and reference:
        _add_costs(result, reference)
    if duration is not None:
        profile = _sample(target, spec, duration, access)
        sampled = result.reachable if isinstance(target, Selector) else result.programs
        result.time = _time_by_program(profile, sampled)
        result.warnings += profile.warnings
    return result


def _dead_calls(workload: Workload, result: Audit) -> list[str]:
    """With other values in its globals, the object may have sites that this audit does not show."""
    seen = Counter(site.program for site in result.sites)
    dead = Counter({name: workload.sites.get(name, 0) for name in result.programs}) - seen
    if not dead:
        return []
    return [
        f"the verifier removed {calls.counted(dead.total(), 'tail call')} as dead code, in "
        f"{names.listed(list(dead))}. If a global switches that code off, set it with --global."
    ]


def _workload(choice: workloads.ObjectChoice, *, runs: bool) -> Workload:
    if not (choice.objects or choice.setup):
        raise BadInput("there is nothing to audit", "Name a BPF object, or a loaded program with --id.")
    if not runs and (choice.packet or choice.pcap):
        raise BadInput(
            "a packet is for sampling the chain, and no --duration asks for that", "Add --duration 2."
        )
    return workloads.from_object(choice, any_entry=not runs)


def _load(machine: Machine, spec: str, workload: Workload) -> _Read:
    origins.read_ahead([workload])
    # An audit has no reason to run the programs.
    script = [command for command in record.script([workload]) if command[0] != "once"]
    replies = runner.execute(machine, [*script, ("sources", workload.shape)], timeout=_TIMEOUT_S)
    for reply in replies:
        if reply["reply"] == "rejected":
            raise path.rejection(workload, machine, reply)
    recording = record.from_replies(replies, spec, machine.facts, [workload])
    return _Read(Image(recording, OBJECT), sources.parse(replies))


def _read_loaded(machine: Machine, spec: str, selector: Selector) -> _Read:
    image = Image(record.record_loaded(machine, spec, selector), LOADED)
    return _Read(image, auditing.loaded_sources(machine, image))


def _is_direct(reference: Recording, shape: str) -> bool:
    return next(Image(reference, shape).sites())[1].kind.direct


def _add_costs(result: Audit, reference: Recording) -> None:
    """A site gets a cost only from a shape that this kernel makes as direct or indirect as the site."""
    from tcprof.workflows.replay import replay
    from tcprof_core.estimates import drifting_mean

    direct = {shape: _is_direct(reference, shape) for shape in reference.shapes}
    sites = [site for site in result.sites if direct.get(site.shape) == site.direct]
    shapes = list(dict.fromkeys(site.shape for site in sites))
    if not shapes:
        return
    try:
        measurement = replay([reference], shapes=shapes, budget_s=_COST_BUDGET_S * len(shapes))
    except TcprofError as error:
        result.warnings.append(f"the empty chain's cost is unavailable: {error.message}")
        return
    if not measurement.complete:
        raise KeyboardInterrupt
    costs = {series.shape: drifting_mean(series.slopes()) for series in measurement.series}
    result.replay_cpu = measurement.series[0].machine.cpu
    for site in sites:
        site.empty_chain_ns = costs[site.shape]


def _sample(target: Workload | Selector, spec: str, duration: float, access: resolve.Access) -> Profile:
    from tcprof.workflows import flame

    sampling = flame.Sampling(duration)
    if isinstance(target, Workload):
        return flame.profile(spec, target, sampling=sampling, access=access)
    with resolve.runnable(spec, access).start(flame.watch_needs()) as machine:
        return flame.watch(machine, spec, target, sampling)


def _time_by_program(profile: Profile, programs: Sequence[str]) -> list[TimeShare]:
    """Shares of the chain's own time. A thunk belongs to no program, and gets a row of its own."""
    from tcprof_flame import costs

    rows: dict[str, list[costs.FrameCost]] = defaultdict(list, {name: [] for name in programs})
    for row in costs.program_table(profile):
        rows[re.sub(r"\.sub\d+$", "", row.frame.removeprefix(BPF_PREFIX))].append(row)
    total = sum(row.weight for parts in rows.values() for row in parts)
    if not total:
        raise CannotMeasure("no sample hit the chain's programs", "Sample for a longer --duration.")
    timed = bool(profile.runs) and all(row.ns is not None for parts in rows.values() for row in parts)
    shares = [
        TimeShare(
            name,
            samples=sum(row.samples for row in parts),
            share=sum(row.weight for row in parts) / total,
            ns_per_run=sum(row.ns or 0 for row in parts) if timed else None,
        )
        for name, parts in rows.items()
    ]
    return sorted(shares, key=lambda each: -each.share)
