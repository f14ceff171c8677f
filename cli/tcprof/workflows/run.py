"""What a call costs inside a running kernel."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

from tcprof.workflows import resolve, results
from tcprof_bpf import chain
from tcprof_bpf.objects import loaded, path
from tcprof_bpf.objects.debug_data import origins
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import State, Workload
from tcprof_core import estimates, progress
from tcprof_core.documents.measurement import Measurement, Round, Series, parse_depths, store_bypass_disabled
from tcprof_core.documents.recording import LOADED, OBJECT, Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.record.recorder import record
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Kernel, Machine, Needs
from tcprof_profile.awake import keep_awake
from tcprof_profile.in_kernel import bpftool, counters
from tcprof_profile.in_kernel import test_runs as in_kernel
from tcprof_profile.in_kernel import watch as watching

#: Seconds of timing for each kernel and shape.
DEFAULT_BUDGET_S = 10.0
DEFAULT_DURATION_S = 5.0
LONGEST_S = 86400

_PILOT_ROUNDS = 3
_MOST_ROUNDS = 1000
_CHECKPOINT_S = 2


@dataclass(frozen=True)
class RunSettings:
    #: As `--depths` takes them. None is all.
    depths: str | None = None
    #: "auto" is "perf" where there are counters, and else "time".
    method: in_kernel.Method | Literal["auto"] = "auto"
    #: Seconds of timing in all. Booting and compiling come on top.
    budget_s: float | None = None
    cpu_id: int | None = None
    #: Rounds to take however small the budget.
    least_rounds: int = 5
    events: counters.Events = "hardware"


DEFAULT_SETTINGS = RunSettings()


def check_seconds(option: str, seconds: float | None) -> None:
    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= LONGEST_S):
        raise BadInput(
            f"{option} cannot be {seconds:g} seconds", f"Give more than 0, and at most {LONGEST_S}."
        )


def without_jit(spec: str, access: resolve.Access = resolve.DEFAULT_ACCESS) -> str:
    """The KERNEL argument for the same guest with its JIT off."""
    from tcprof_kernels.guest.boot import Guest

    if not isinstance(resolve.runnable(spec, access), Guest):
        raise BadInput(
            f"--jit off would change a setting of {spec} that all its programs share",
            "Use it with a guest, such as debian:bookworm.",
        )
    return f"{spec}@bpf_jit_enable=0"


def request(
    specs: Sequence[str], workloads: Sequence[Workload], settings: RunSettings, access: resolve.Access
) -> dict[str, Any]:
    """All that must be the same for one run to carry on from another."""
    inputs: list[object] = [
        (
            w.objects[0].original if w.objects else w.object.read_bytes(),
            w.entry,
            w.slots,
            w.packet,
            w.unsettled,
        )
        for w in workloads
    ]
    # Released versions left these out, and their interrupted runs must still resume.
    inputs += [w.digest() for w in workloads if len(w.objects) > 1 or w.state != State()]
    return {
        "kernels": list(dict.fromkeys(specs)),
        "shapes": [workload.shape for workload in workloads],
        "workloads_sha256": hashlib.sha256(repr(inputs).encode()).hexdigest(),
        "depths": parse_depths(settings.depths, chain.MAX_DEPTH),
        "method": settings.method,
        "cpu_id": settings.cpu_id,
        "guest_cpu": access.cpu,
    }


def run(
    specs: Sequence[str],
    workloads: Sequence[Workload] | None = None,
    settings: RunSettings = DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    resume: Measurement | None = None,
    checkpoint: Callable[[Measurement], None] | None = None,
) -> Measurement:
    """Time the workloads, by default the direct shape, at each depth on each kernel.

    `checkpoint` is given the unfinished measurement from time to time, and before any error or
    interruption is raised. Pass the last one as `resume` to carry on.
    """
    check_seconds("--budget", settings.budget_s)
    workloads = workloads or [chain.workload("direct")]
    asked = request(specs, workloads, settings, access)
    if resume and resume.request != asked:
        raise BadInput("the interrupted run was of something else", "Repeat its command to resume it.")
    if settings.method == "bpftool":
        bpftool.require()
    job = _Job(
        resume or Measurement(series=[], complete=False, request=asked), workloads, settings, checkpoint
    )
    try:
        resolve.values(resolve.on_each(asked["kernels"], job.measure, access, timing=True))
    except BaseException:
        job.save(now=True)
        raise
    job.measurement.complete = True
    return job.measurement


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
        # SSH hosts are timed side by side.
        self.lock = threading.Lock()

    def save(self, *, now: bool = False) -> None:
        with self.lock:
            start = time.monotonic()
            due = now or start > self.save_at
            if self.checkpoint and due and any(series.rounds for series in self.measurement.series):
                self.checkpoint(self.measurement)
                # A long run's file is large, and saving it must stay a small part of the time.
                self.save_at = start + max(_CHECKPOINT_S, 20 * (time.monotonic() - start))

    def measure(self, kernel: Kernel) -> None:
        series = [each for each in self.measurement.series if each.kernel == kernel.label]
        if series and not _rounds_left(series[0]):
            return
        # The indirect shape tells whether the kernel uses retpolines, whichever shape is timed.
        shapes = {workload.shape for workload in self.workloads}
        extra = [] if shapes & {OBJECT, "indirect"} else [chain.workload("indirect")]
        needs = runner.needs([*self.workloads, *extra], _tools(self.settings.method))
        with kernel.start(needs) as machine:
            origins.read_ahead(self.workloads)
            workloads = [path.settle(machine, workload, "path") for workload in self.workloads]
            if series:
                _check_same_machine(series[0], machine)
                timed = {each.shape for each in series}
                bench = self._bench(machine, [each for each in workloads if each.shape in timed])
            else:
                bench, series = self._begin(machine, kernel.label, workloads, extra)
            with (
                keep_awake(bench.cpu_id) if isinstance(kernel, Host) else nullcontext(),
                progress.task(f"timing {kernel.label}", _rounds_left(series[0])) as advance,
            ):
                while _rounds_left(series[0]):
                    rounds = bench.round()
                    with self.lock:
                        for each in series:
                            each.rounds.append(rounds[each.shape])
                    self.save()
                    advance(1)

    def _bench(self, machine: Machine, workloads: Sequence[Workload]) -> in_kernel.Bench:
        method = self.settings.method
        if method == "auto":
            method = "perf" if counters.available(machine) else "time"
        depths = {each.shape: parse_depths(self.settings.depths, each.depth) for each in workloads}
        return in_kernel.Bench(machine, workloads, depths, method, self.settings.cpu_id, self.settings.events)

    def _begin(
        self, machine: Machine, label: str, workloads: Sequence[Workload], extra: Sequence[Workload]
    ) -> tuple[in_kernel.Bench, list[Series]]:
        """Read the kernel's code, and decide on the number of rounds."""
        recorded = [*map(_whole, workloads, self.workloads), *extra]
        recording, notes = _try_recording(machine, label, recorded)
        rejected = recording.rejected if recording else {}
        # If the kernel takes none of them, the first round says why.
        workloads = [each for each in workloads if each.shape not in rejected] or workloads
        notes += [f"{label} rejected the {shape} shape: {reason}" for shape, reason in rejected.items()]
        bench = self._bench(machine, workloads)
        planned = self._pilot(bench, label)
        series = [_new_series(machine, label, each.shape, bench.method) for each in workloads]
        for each, workload in zip(series, workloads, strict=True):
            each.bytecode_sha256, each.cpu_id = workload.bytecode_sha256, bench.cpu_id
            each.planned_rounds, each.notes = planned, [*notes, *workload.notes, *_uncounted(bench)]
            each.path, each.returned = list(workload.path), workload.returned
            each.program_type = workload.program_type
            if recording:
                results.describe_code(each, recording)
        with self.lock:
            self.measurement.series += series
            self.measurement.series.sort(key=lambda each: self.kernels.index(each.kernel))
            if recording:
                results.keep_recording(self.measurement, recording)
        return bench, series

    def _pilot(self, bench: in_kernel.Bench, label: str) -> int:
        """The number of rounds. The pilot's own are thrown away, since they decided it."""
        total = self.settings.budget_s
        budget = total / len(self.kernels) if total else DEFAULT_BUDGET_S * len(bench.workloads)
        pilot: list[dict[str, Round]] = []
        start, spent = time.monotonic(), 0.0
        with progress.task(f"warming {label} up"):
            while len(pilot) < _PILOT_ROUNDS and spent < budget / 8:
                pilot.append(bench.round())
                spent = time.monotonic() - start
        return max(
            estimates.plan_rounds(
                [_headline(each[shape]) for each in pilot],
                spent / len(pilot),
                budget - spent,
                least=self.settings.least_rounds,
                most=_MOST_ROUNDS,
            )
            for shape in pilot[0]
        )


def _headline(sample: Round) -> float:
    slope = sample.slope()
    return max(sample.times().values()) if slope is None else slope


def _rounds_left(series: Series) -> int:
    return max((series.planned_rounds or 0) - len(series.rounds), 0)


def _tools(method: str) -> list[str]:
    return ["bpftool"] if method == "bpftool" else []


def _uncounted(bench: in_kernel.Bench) -> list[str]:
    counted = {metric for group in bench.passes for metric in group}
    missing = [metric for metric in bpftool.METRICS if counted and metric not in counted]
    return [f"{', '.join(missing)}: unavailable, as this CPU has no such counter."] if missing else []


def _new_series(machine: Machine, label: str, shape: str, method: str) -> Series:
    facts = machine.facts
    ssbd = store_bypass_disabled(facts)
    return Series(
        kernel=label, release=facts.release, shape=shape, method=method, machine=facts, rounds=[], ssbd=ssbd
    )


def _whole(settled: Workload, asked: Workload) -> Workload:
    """With every program, for a later `check`, unless an emulator would have to verify them."""
    if settled.kept or not settled.objects:
        return settled
    slots = tuple(dict.fromkeys((*settled.slots, *asked.slots)))
    # Short of its full depth, a packet may fall back on one of the other slots.
    return replace(settled, slots=slots, only=None, retvals={settled.depth: settled.retvals[settled.depth]})


def _try_recording(
    machine: Machine, label: str, workloads: Sequence[Workload]
) -> tuple[Recording | None, list[str]]:
    """A kernel can be timed even if it has no image to show, or hides it."""
    try:
        return record(machine, label, workloads), []
    except CannotMeasure as error:
        interpreted = machine.facts.sysctls.get("net.core.bpf_jit_enable") == "0"
        return None, [] if interpreted else [
            f"no instructions were traced, as {error.message}. {error.remedy}"
        ]


def _check_same_machine(series: Series, machine: Machine) -> None:
    for fact in ("release", "cpu", "accelerator", "vulnerabilities", "sysctls", "governor"):
        before, now = getattr(series.machine, fact), getattr(machine.facts, fact)
        if before != now:
            raise BadInput(
                f"cannot resume: the {fact} of {series.kernel} changed since the run was interrupted",
                "Start again with --force, or with another -o.",
                detail=f"then: {before}\nnow:  {now}",
            )


def watch(
    spec: str,
    chosen: loaded.Selector,
    seconds: float = DEFAULT_DURATION_S,
    method: str = "auto",
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Measurement:
    """Time a loaded program for `seconds` under its own traffic, without running or changing it."""
    check_seconds("--duration", seconds)
    if method not in ("auto", "stats", "bpftool"):
        raise BadInput(
            f"--method {method} times test runs, and tcprof does not run a program that it only watches",
            "Use --method stats or --method bpftool.",
        )
    if method == "bpftool":
        bpftool.require()
    with resolve.runnable(spec, access).start(Needs(files=runner.files(), tools=_tools(method))) as machine:
        program_id = loaded.find_id(machine, chosen)
        series = _new_series(machine, spec, LOADED, "bpftool" if method == "bpftool" else "stats")
        # The program runs in other tasks and in interrupts, each of which has its own setting.
        series.ssbd = None
        with progress.task(f"watching program {program_id} for {seconds:g} s"):
            series.rounds = watching.watch(machine, program_id, seconds)
            if method == "bpftool":
                watching.add_profiles(machine, program_id, series.rounds)
    return Measurement(series=[series], request={"program_id": program_id, "seconds": seconds})
