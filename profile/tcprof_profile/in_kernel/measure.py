"""Measure what a call costs inside running kernels. A run can be saved as it goes, and resumed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tcprof_bpf import chain
from tcprof_bpf.flows.supply import Supply
from tcprof_bpf.objects import path
from tcprof_bpf.objects.debug_data import origins
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core.documents.flows import Flows
from tcprof_core.documents.measurement import (
    FailedHost,
    Measurement,
    Series,
    parse_depths,
    store_bypass_disabled,
)
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.record import sound
from tcprof_jit.verify import verdict
from tcprof_kernels import parallel
from tcprof_kernels.machine import Kernel, Machine, Needs
from tcprof_profile import rounds, timed_code
from tcprof_profile.in_kernel import counters, flows, methods
from tcprof_profile.in_kernel.flows import FlowBench
from tcprof_profile.in_kernel.test_runs import Bench

#: Seconds of timing for each kernel and shape.
DEFAULT_BUDGET_S = 10.0

_CHECKPOINT_S = 2

#: Records workloads on a machine under a name, with the checks of its kernel.
Record = Callable[[Machine, str, Sequence[Workload]], Recording]


@dataclass(frozen=True)
class RunSettings:
    #: The depths to time, as `--depths` takes them. None means all.
    depths: str | None = None
    #: "auto" is "perf" where there are counters, and else "time".
    method: methods.MethodName = methods.AUTO
    #: Seconds of timing in all. Booting and compiling come on top.
    budget_s: float | None = None
    cpu_id: int | None = None
    #: Rounds to take however small the budget.
    least_rounds: int = 5
    events: counters.Events = "hardware"
    #: Feed the user's programs many flows, in place of one packet at each depth.
    flows: Flows | None = None


def supply_of(workloads: Sequence[Workload], settings: RunSettings) -> Supply | None:
    """Find the traffic that the settings ask for, if any. Raise BadInput if they contradict it."""
    if settings.flows is None:
        return None
    if settings.depths is not None:
        raise BadInput("flows take their whole path, so --depths does not apply", "Leave it out.")
    if not methods.named(settings.method).feeds:
        raise BadInput(
            f"--method {settings.method} would count the feeder of the flows, and not your programs",
            "Use --method time or perf.",
        )
    return Supply(workloads[0], settings.flows)


def default_budget_s(series: Sequence[Series]) -> float:
    return sum(flows.DEFAULT_BUDGET_S if timed.offer else DEFAULT_BUDGET_S for timed in series)


def measure(
    kernels: Sequence[Kernel],
    measurement: Measurement,
    workloads: Sequence[Workload],
    settings: RunSettings,
    checkpoint: Callable[[Measurement], None] | None,
) -> None:
    """Add the rounds that `measurement` lacks, on the kernels of its request.

    A fleet's hosts that fail are listed in it. Their errors are raised only if nothing was measured.
    """
    job = _Job(measurement, workloads, settings, checkpoint)
    filling = rounds.Filling(measurement, lambda: (series.rounds for series in measurement.series))
    try:
        with filling:
            outcomes = parallel.on_each(kernels, job.measure, timing=True)
            measurement.failures = [
                FailedHost(kernel.label, kernel.member.name, str(outcome.error))
                for kernel, outcome in zip(kernels, outcomes, strict=True)
                if kernel.member and outcome.error
            ]
            if not filling.usable and len(measurement.failures) > 1:
                reasons = "\n".join(failure.reason for failure in measurement.failures)
                raise CannotMeasure("no host could be measured", detail=reasons)
            tolerated = {failure.kernel for failure in measurement.failures if filling.usable}
            parallel.values([outcome for outcome in outcomes if outcome.spec not in tolerated])
        measurement.complete = not measurement.failures
    except BaseException:
        job.save(now=True)
        raise


class _Job:
    def __init__(
        self,
        measurement: Measurement,
        workloads: Sequence[Workload],
        settings: RunSettings,
        checkpoint: Callable[[Measurement], None] | None,
    ) -> None:
        self.measurement = measurement
        self.workloads = workloads
        self.settings = settings
        self.checkpoint = checkpoint
        self.kernels: list[str] = measurement.request["kernels"]
        self.save_at = time.monotonic() + _CHECKPOINT_S
        methods.named(settings.method)  # Raises before any kernel starts.
        self.supply = supply_of(workloads, settings)

    def save(self, *, now: bool = False) -> None:
        with rounds.LOCK:
            start = time.monotonic()
            due = now or start > self.save_at
            if self.checkpoint and due and any(series.rounds for series in self.measurement.series):
                self.checkpoint(self.measurement)
                # A long run's file is large, and saving it must stay a small part of the time.
                self.save_at = start + max(_CHECKPOINT_S, 20 * (time.monotonic() - start))

    def measure(self, kernel: Kernel) -> None:
        series = [saved for saved in self.measurement.series if saved.kernel == kernel.label]
        if series and not _rounds_left(series[0]):
            return
        with sound.start(kernel, needs(self.workloads, self.settings, self.supply)) as (machine, checks):
            if series:
                bench = self._resume(machine, series)
            else:
                bench, series = self._begin(
                    machine, partial(sound.record_checked, kernel, verification=checks), kernel
                )
            rounds.take([bench], _rounds_left(series[0]), f"timing {kernel.label}", self.save)

    def _resume(self, machine: Machine, series: Sequence[Series]) -> Bench | FlowBench:
        settings = self.settings
        _check_same_machine(series[0], machine)
        if self.supply:
            workload, _ = flows.prepare(machine, series[0].kernel, self.supply, settings.cpu_id)
            offers = [saved.offer for saved in series if saved.offer]
            fed = FlowBench(machine, workload, offers, settings.method, settings.events)
            fed.rounds = [saved.rounds for saved in series]
            return fed
        taken = {saved.shape: saved.rounds for saved in series}
        settled = _settled(machine, self.workloads, settings)
        bench = _bench(machine, [workload for workload in settled if workload.shape in taken], settings)
        bench.rounds = taken
        return bench

    def _begin(
        self, machine: Machine, record: Record, kernel: Kernel
    ) -> tuple[Bench | FlowBench, list[Series]]:
        """Read the kernel's code, and decide on the number of rounds."""
        bench, series, recording = prepare(
            record, machine, kernel.label, self.workloads, self.settings, self.supply
        )
        total, least = self.settings.budget_s, self.settings.least_rounds
        budget_s = total / len(self.kernels) if total else default_budget_s(series)
        planned = rounds.plan(
            [bench], budget_s, f"timing {kernel.label}", least=least, most=rounds.MOST_ROUNDS
        )
        for shape_series in series:
            shape_series.planned_rounds = planned
            shape_series.host = kernel.member.name if kernel.member else ""
        with rounds.LOCK:
            self.measurement.series += series
            self.measurement.series.sort(key=lambda saved: self.kernels.index(saved.kernel))
            if recording:
                timed_code.keep_recording(self.measurement, recording)
        return bench, series


def _retpoline_probe(workloads: Sequence[Workload]) -> list[Workload]:
    """Return the indirect shape if a chain lacks it, since its code tells whether retpolines are in use."""
    shapes = {workload.shape for workload in workloads}
    return [] if shapes & {OBJECT, "indirect"} else [chain.workload("indirect")]


def needs(workloads: Sequence[Workload], settings: RunSettings, supply: Supply | None) -> Needs:
    plain = runner.needs([*workloads, *_retpoline_probe(workloads)], methods.named(settings.method).tools)
    return flows.needs(supply, plain) if supply else plain


def _settled(machine: Machine, workloads: Sequence[Workload], settings: RunSettings) -> list[Workload]:
    origins.read_ahead(workloads)
    restores = methods.named(settings.method).feeds
    return [path.settle(machine, workload, "path", restores=restores) for workload in workloads]


def _bench(machine: Machine, workloads: Sequence[Workload], settings: RunSettings) -> Bench:
    depths = {workload.shape: parse_depths(settings.depths, workload.depth) for workload in workloads}
    return Bench(machine, workloads, depths, settings.method, settings.cpu_id, settings.events)


def prepare(
    record: Record,
    machine: Machine,
    label: str,
    asked: Sequence[Workload],
    settings: RunSettings,
    supply: Supply | None,
) -> tuple[Bench | FlowBench, list[Series], Recording | None]:
    """Record the kernel's code, and make a bench and its empty series. The machine must meet `needs`."""
    if supply:
        return _prepare_flows(record, machine, label, supply, settings)
    workloads = _settled(machine, asked, settings)
    recording, notes = _try_recording(
        record, machine, label, [*map(_with_all_programs, workloads, asked), *_retpoline_probe(asked)]
    )
    rejected = recording.rejected if recording else {}
    # If the kernel takes none of them, the first round says why.
    workloads = [workload for workload in workloads if workload.shape not in rejected] or workloads
    notes += [f"{label} rejected the {shape} shape: {reason}" for shape, reason in rejected.items()]
    bench = _bench(machine, workloads, settings)
    return bench, _series_of(bench, label, workloads, recording, notes), recording


def _prepare_flows(
    record: Record, machine: Machine, label: str, supply: Supply, settings: RunSettings
) -> tuple[FlowBench, list[Series], Recording | None]:
    workload, offers = flows.prepare(machine, label, supply, settings.cpu_id)
    bench = FlowBench(machine, workload, offers, settings.method, settings.events)
    recording, notes = _try_recording(record, machine, label, [supply.workload])
    series = _series_of(bench, label, [workload] * len(offers), recording, [*notes, *bench.notes])
    for offer_series, offer in zip(series, offers, strict=True):
        offer_series.offer = offer
    return bench, series, recording


def _series_of(
    bench: Bench | FlowBench,
    label: str,
    workloads: Sequence[Workload],
    recording: Recording | None,
    notes: Sequence[str],
) -> list[Series]:
    """Make a series for each list of rounds that the bench keeps. `workloads` has the workload of each."""
    build = kernel_build(bench.machine)
    series = [new_series(bench.machine, label, workload.shape, bench.method.name) for workload in workloads]
    for shape_series, workload, kept in zip(series, workloads, bench.kept, strict=True):
        shape_series.rounds, shape_series.kernel_build = kept, build
        shape_series.bytecode_sha256, shape_series.cpu_id = workload.bytecode_sha256, bench.cpu_id
        shape_series.notes = [*notes, *workload.notes, *_unread_event_notes(workload), *bench.method.notes]
        shape_series.path, shape_series.returned = list(workload.route.programs), workload.route.returned
        shape_series.program_type = workload.program_type
        if recording:
            timed_code.describe_code(shape_series, recording)
    return series


def _unread_event_notes(workload: Workload) -> list[str]:
    maps = {name: shape.type for bpf_object in workload.objects for name, shape in bpf_object.maps.items()}
    uses = [
        bpf_object.uses.get(program, ())
        for bpf_object in workload.objects
        for program in workload.route.programs or workload.route.needed or ()
    ]
    used = set[str]().union(*uses)
    names = ", ".join(sorted(name for name in used if maps.get(name) in ("ringbuf", "perf_event_array")))
    note = (
        f"nothing reads {names} here, so an event that the packet sends there is dropped, which takes less "
        "time than sending it. `tcprof replay` times it with a reader."
    )
    return [note] if names else []


def kernel_build(machine: Machine) -> str:
    return machine.run(["uname", "-v"], timeout=60).check().text.strip()


def _rounds_left(series: Series) -> int:
    return max((series.planned_rounds or 0) - len(series.rounds), 0)


def new_series(machine: Machine, label: str, shape: str, method: str) -> Series:
    facts = machine.facts
    ssbd = store_bypass_disabled(facts)
    return Series(
        kernel=label, release=facts.release, shape=shape, method=method, machine=facts, rounds=[], ssbd=ssbd
    )


def _with_all_programs(settled: Workload, requested: Workload) -> Workload:
    """Widen a workload to all its programs, for a later `check`, unless an emulator must verify them."""
    if settled.route.kept or not settled.objects:
        return settled
    slots = tuple(dict.fromkeys((*settled.slots, *requested.slots)))
    # Short of its full depth, a packet may fall back on one of the other slots.
    retvals = {settled.depth: settled.retvals[settled.depth]}
    return replace(settled, slots=slots, retvals=retvals).with_route(needed=None)


def _try_recording(
    record: Record, machine: Machine, label: str, workloads: Sequence[Workload]
) -> tuple[Recording | None, list[str]]:
    """Record the kernel's code, or return a note on why it cannot be read. Raise if its JIT is broken."""
    try:
        recording = record(machine, label, workloads)
    except CannotMeasure as error:
        interpreted = machine.facts.sysctls.get("net.core.bpf_jit_enable") == "0"
        return None, [] if interpreted else [f"no instructions were traced, as {error.summary}"]
    verdict.require_sound([recording])
    return recording, verdict.out_of_date([recording])


def changed_fact(series: Series, machine: Machine, also: Sequence[str] = ()) -> str | None:
    """Name the first fact that affects timings and has changed since `series` was timed."""
    facts = ("release", "cpu", "cpu_identity", "accelerator", "vulnerabilities", "sysctls", "governor", *also)
    return next(
        (f for f in facts if getattr(series.machine, f) not in (None, getattr(machine.facts, f))), None
    )


def _check_same_machine(series: Series, machine: Machine) -> None:
    if fact := changed_fact(series, machine):
        raise BadInput(
            f"cannot resume: the {fact} of {series.kernel} changed since the run was interrupted",
            "Start again with --force, or with another -o.",
            detail=f"then: {getattr(series.machine, fact)}\nnow:  {getattr(machine.facts, fact)}",
        )
