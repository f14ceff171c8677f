"""Sampling a chain with perf inside a kernel: in test runs, or while someone else runs it."""

import dataclasses
import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from tcprof_bpf.flows import supply
from tcprof_bpf.flows.supply import Supply
from tcprof_bpf.objects import loaded, path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    FedReply,
    FunctionReply,
    NowReply,
    OnceReply,
    Reply,
    SpunReply,
    WindowReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.flows import Offer
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import LOADED, Recording
from tcprof_core.errors import CannotMeasure, TcprofError
from tcprof_jit.image.listing import Image
from tcprof_jit.record import audit, kernel_text
from tcprof_jit.record import recorder as record
from tcprof_kernels.machine import Machine
from tcprof_profile.in_kernel import feeding, flows, timing
from tcprof_profile.in_kernel.methods import stats_fallback
from tcprof_profile.replay.chain import symbols
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.sampling import perf_record
from tcprof_profile.sampling.perf_record import Capture, Sampler, Sampling

_NOW = requests.ReadTime()
#: How much longer than the CPU time asked for a busy machine may take.
_SLOWDOWN = 10
#: Whether the core's own PMU samples without skid, as Intel's PEBS does. AMD's IBS is another PMU, and
#: would not do: it picks an instruction at dispatch, which is not the one that holds up retirement.
_HAS_PRECISE_EVENTS = "grep -qs '[23]' /sys/bus/event_source/devices/cpu*/caps/max_precise"


@dataclass(frozen=True)
class Sampled:
    #: All but its stacks, which analysis makes of the capture.
    profile: Profile
    capture: Capture
    #: The images of the very load that was sampled. None where the JIT is off, or hides them.
    recording: Recording | None = None
    #: How often a run executes an instruction, by its function's or thunk's name and its offset.
    executed: Mapping[tuple[str, int], int] = field(default_factory=dict)
    #: The recording's programs that belong to the chain, if not all do.
    programs: Collection[str] | None = None
    #: The addresses that one run executes, in order, where they are known.
    path: Sequence[int] = ()
    #: Whether the feeder ran in front of the programs.
    fed: bool = False


def best_sampler(machine: Machine, sampling: Sampling, scope: perf_record.Scope = "kernel") -> Sampler:
    """Make a sampler, with precise events where they can be sampled, unless the user chose the events."""
    if not (sampling.events or machine.facts.emulated) and (
        machine.run(["sh", "-c", _HAS_PRECISE_EVENTS], timeout=60).status == 0
    ):
        precise = [f"{event}:pp" for event in perf_record.COUNTERS]
        with suppress(CannotMeasure):
            return Sampler(machine, dataclasses.replace(sampling, events=precise), scope)
    return Sampler(machine, sampling, scope)


def blank(
    capture: Capture, label: str, facts: KernelFacts, method: Literal["kernel", "replay", "watch"]
) -> Profile:
    events = list(capture.events)
    return Profile(
        kernel=label,
        release=facts.release,
        method=method,
        machine=facts,
        mitigations=Mitigations.of(facts),
        events=events,
        stacks=[],
    )


def in_kernel(machine: Machine, label: str, workload: Workload, sampling: Sampling) -> Sampled:
    """Test-run a workload. The machine needs `perf_record.needs` of `runner.needs([workload])`."""
    workload = path.settle(machine, workload, "run", restores=True)
    if workload.route.fresh:
        machine.put({**supply.feeder_files(), supply.FRAME_FILE: workload.packet})
        offer = Offer(
            flows=1,
            cpu_ids=[timing.choose_cpu(machine, None)[0]],
            expect=workload.retvals.get(workload.depth),
        )
        return _fed(machine, label, workload, offer, sampling)
    sampler = best_sampler(machine, sampling)
    spin = requests.Spin(workload.shape, workload.entry, workload.packet_file, _milliseconds(sampling))
    script = [
        requests.PinToCpu(),
        *record.script([workload]),
        requests.MeasureClock(),
        _NOW,
        spin,
        _NOW,
        requests.MeasureClock(),
    ]
    replies = _execute(sampler, script, sampling)
    recording, notes = _code(machine, label, workload, replies)
    spun, (start, end) = of_kind(replies, SpunReply)[0], of_kind(replies, NowReply)
    expected = workload.retvals.get(workload.depth, of_kind(replies, OnceReply)[-1].retval)
    for retval in (spun.first_retval, spun.last_retval):
        if retval != expected:
            raise CannotMeasure(
                f"on {label}, {workload.entry} returned {retval} when run repeatedly, not {expected}",
                "A broken chain looks fast. Check that it treats a packet the same way each time: "
                "the kernel does not reset the packet between the runs of a batch.",
            )
    capture = sampler.collect((start.ns, end.ns))
    profile = _of_test_runs(blank(capture, label, machine.facts, "kernel"), workload, replies, notes)
    profile.runs, profile.cpu_ns = spun.runs, end.cpu_ns - start.cpu_ns
    # Code that cannot be replayed, as when it calls a helper, has no counts and no known path.
    with suppress(TcprofError):
        if recording:
            proven = ChainReplay(recording, workload.shape).proven
            ran = [] if machine.facts.emulated else symbols.path_in_kernel(proven)
            return Sampled(profile, capture, recording, executed=symbols.executed(proven), path=ran)
    return Sampled(profile, capture, recording)


def with_flows(machine: Machine, label: str, traffic: Supply, sampling: Sampling) -> Sampled:
    """Feed one number of flows on one number of CPUs. The machine also needs `flows.needs`."""
    workload, [offer] = flows.prepare(machine, label, traffic, None)
    taken = _fed(machine, label, workload, offer, sampling)
    taken.profile.kernel = f"{label} with {offer.label}"
    return taken


def _fed(machine: Machine, label: str, workload: Workload, offer: Offer, sampling: Sampling) -> Sampled:
    sampler, count = best_sampler(machine, sampling), flows.counting(workload, offer)
    spin = requests.SpinFed(int(offer.shared), random.getrandbits(63), _milliseconds(sampling))
    script = [
        requests.PinToCpu(offer.cpu_ids[0]),
        *record.script([workload]),
        *flows.setting_up(workload, offer),
        *(count, requests.MeasureClock(), spin, requests.MeasureClock(), count),
    ]
    replies = _execute(sampler, script, sampling)
    recording, notes = _code(machine, label, workload, replies)
    by_cpu = of_kind(replies, FedReply)
    returned = feeding.returned(by_cpu)
    feeding.require_expected(workload, offer, returned)
    if len(returned) > 1 or workload.route.returned not in returned:
        notes.append(f"the packets returned {feeding.named_shares(workload, returned)}.")
    flows.note_maps(offer, replies)
    notes += offer.map_warnings()
    capture = sampler.collect((min(cpu.start_ns for cpu in by_cpu), max(cpu.end_ns for cpu in by_cpu)))
    profile = _of_test_runs(blank(capture, label, machine.facts, "kernel"), workload, replies, notes)
    profile.runs, profile.cpu_ns = sum(cpu.packets for cpu in by_cpu), sum(cpu.cpu_ns for cpu in by_cpu)
    return Sampled(profile, capture, recording, fed=True)


def _code(
    machine: Machine, label: str, workload: Workload, replies: Sequence[Reply]
) -> tuple[Recording | None, list[str]]:
    """Read the images of the load that was sampled, if the kernel shows them, and the notes on that load."""
    notes = [*workload.notes, *flows.not_loaded_notes(workload, replies)]
    try:
        bodies = kernel_text.with_bodies(machine, replies)
        return record.from_replies(bodies, label, machine.facts, [workload]), notes
    except CannotMeasure as error:
        if of_kind(replies, FunctionReply) or not any(
            isinstance(reply, SpunReply | FedReply) for reply in replies
        ):
            raise
        return None, [*notes, f"programs are not split into parts, because {error.message}."]


def _of_test_runs(
    profile: Profile, workload: Workload, replies: Sequence[Reply], notes: list[str]
) -> Profile:
    return replace(
        profile,
        shape=workload.shape,
        depth=workload.depth or None,
        clock_ghz=None if profile.emulated else timing.clock_ghz(replies),
        warnings=notes,
        path=list(workload.path),
        returned=workload.returned,
        program_type=workload.program_type,
    )


def watched(machine: Machine, label: str, chosen: loaded.Selector, sampling: Sampling) -> Sampled:
    """Sample every CPU while a loaded program does its work. Needs what `in_kernel` does."""
    recording = record.record_loaded(machine, label, chosen)
    program_id = recording.shape(LOADED).filled[0].id or 0
    sampler = best_sampler(machine, sampling, "system")
    runs, notes = None, []
    try:
        image = Image(recording, LOADED, lenient=True)
        audited = audit.audit(label, image, audit.loaded_sources(machine, image), has_direct_calls=True)
        programs = set(audited.reachable)
    except CannotMeasure as error:
        programs = None
        notes.append(f"every program in the chain's prog arrays is counted, because {error.message}.")
    if _has_statistics(machine, program_id):
        watch = requests.WatchProgram(program_id, _milliseconds(sampling), 1, stats_fallback(machine))
        replies = _execute(sampler, [_NOW, watch, _NOW], sampling)
        start, end = of_kind(replies, NowReply)
        runs = of_kind(replies, WindowReply)[0].run_cnt or None
        capture = sampler.collect((start.ns, end.ns))
    else:
        machine.run(sampler.wrap(["sleep", str(sampling.duration)]), timeout=deadline(sampling)).check()
        capture = sampler.collect()
    if runs is None:
        notes.append(
            "the kernel counted no runs, so costs are totals. It counts them from Linux 5.8, "
            "and only for the first program of a chain."
        )
    after = record.record_loaded(machine, label, loaded.Selector("id", str(program_id)))
    if after.shapes != recording.shapes:
        notes.append("the chain changed while it was watched: programs that joined it are left out.")
    profile = replace(blank(capture, label, machine.facts, "watch"), shape=LOADED, runs=runs, warnings=notes)
    return Sampled(profile, capture, recording, programs=programs)


def _milliseconds(sampling: Sampling) -> int:
    return max(1, round(1000 * sampling.duration))


def deadline(sampling: Sampling) -> float:
    return perf_record.OVERHEAD_S + _SLOWDOWN * sampling.duration


def _execute(sampler: Sampler, script: Sequence[RunnerRequest], sampling: Sampling) -> list[Reply]:
    argv = sampler.wrap([f"./{runner.NAME}"])
    return runner.decode(sampler.machine.run(argv, stdin=requests.encode(script), timeout=deadline(sampling)))


def _has_statistics(machine: Machine, program_id: int) -> bool:
    try:
        runner.execute(
            machine, [requests.WatchProgram(program_id, 0, 0, stats_fallback(machine))], timeout=60
        )
    except CannotMeasure:
        return False
    return True
