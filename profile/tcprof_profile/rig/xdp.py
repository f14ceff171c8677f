"""Time the rulesets on the receiving veth, by every method that the kernel allows."""

import errno
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tcprof_bpf.rulesets import builds as rulesets
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CountersReply, Refusal, RunTimeReply, UnavailableReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Batch
from tcprof_core.documents.traffic import Flow
from tcprof_core.documents.xdp import LAYOUTS, Polls, XdpRound, XdpRun, XdpSeries, XdpTrial
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine, Needs
from tcprof_profile import rounds
from tcprof_profile.in_kernel import timing
from tcprof_profile.rig import script
from tcprof_profile.rig.script import Rig, Script, TrafficSettings
from tcprof_profile.rounds import Instrument, Turn

#: The methods that need traffic.
_METHODS = ("throughput", "timestamps", "stats", "kprobes")
_PROOF_S = 0.01
_TEST_RUN_BATCHES = 9
_UNAVAILABLE_REASONS = {
    "stats": "this kernel refuses BPF_ENABLE_STATS ({}), which came in Linux 5.8",
    "kprobes": "this kernel refuses a kprobe on it ({}); a guest such as debian:bookworm takes one",
}


class _Counters(NamedTuple):
    """struct counters of xdp_hooks.h."""

    entered: int
    passed: int
    dropped: int
    rulesets: int
    timed_ns: int
    timed_packets: int
    short_polls: int
    short_ns: int
    histogram: list[int]


@dataclass(frozen=True, kw_only=True)
class XdpPlan:
    rules: rulesets.Rules
    keys: str
    traffic: TrafficSettings
    protocol: str
    threshold_ns: int

    @cached_property
    def builds(self) -> dict[tuple[str, str], Workload]:
        """The programs to load, by method and layout. The proof counts as a method here."""
        flags = {
            "throughput": [],
            "stats": [],
            "timestamps": ["-DTIMESTAMPS"],
            "kprobes": [f"-DKPROBES={self.threshold_ns}"],
            "proof": ["-DPROOF"],
        }
        return {
            (method, layout): rulesets.workload(
                rulesets.generate(1, 0) if layout == "empty" else self.rules,
                "chained" if layout == "chained" else "merged",
                self.keys,
                flags=['-DHOOKS="xdp_hooks.h"', *flags[method]],
                name=f"{layout}-{method}",
            )
            for method in flags
            for layout in LAYOUTS
        }

    def traffic_s(self, methods: int = len(_METHODS)) -> float:
        """Return the seconds for which traffic flows on one kernel."""
        trials = self.traffic.rounds * methods * len(LAYOUTS)
        return trials * (script.WARM_UP_S + self.traffic.duration_s) + len(LAYOUTS) * (
            script.WARM_UP_S + _PROOF_S
        )

    def needs(self) -> Needs:
        return script.needs(runner.files(self.builds.values()), mib=512)


def start_run(machine: Machine, kernel: str, plan: XdpPlan) -> Rig[XdpRun]:
    """Build the rig, find the methods that the machine allows, and prove that packets visit each ruleset."""
    run = XdpRun(kernel=kernel, machine=machine.facts, tools=script.versions(machine))
    rig = Rig(machine, run, plan.traffic)
    for layout, (_, counters, _) in zip(LAYOUTS, _send(rig, plan, "proof", LAYOUTS), strict=True):
        expected = counters.entered * (1 if layout == "empty" else len(plan.rules))
        if counters.rulesets != expected:
            raise _unproven(layout, f"its packets visited {counters.rulesets:,} rulesets, not {expected:,}")
        run.series.append(
            XdpSeries(layout=layout, proof_packets=counters.entered, proof_rulesets=counters.rulesets)
        )
    probes = plan.builds["kprobes", "empty"]
    trial = [requests.StartStats(), *runner.load_filled(probes), _kprobes(probes)]
    for reply in runner.execute(machine, trial, timeout=120):
        assert isinstance(reply, UnavailableReply | Refusal)
        method = reply.method if isinstance(reply, UnavailableReply) else "kprobes"
        run.unavailable[method] = _UNAVAILABLE_REASONS[method].format(
            errno.errorcode.get(reply.errno, "no reason")
        )
    return rig


@dataclass
class _Layouts(Instrument[XdpRound]):
    """Times each layout by each method that the machine allows."""

    rig: Rig[XdpRun]
    plan: XdpPlan
    methods: Sequence[str]

    @property
    def kept(self) -> list[list[XdpRound]]:
        return [series.rounds for series in self.rig.run.series]

    def take(self, turn: Turn) -> list[XdpRound]:
        # Reverse the order in every other round, so that a steady drift favours no layout and no method.
        step = -1 if turn.number % 2 else 1
        trials: dict[str, dict[str, XdpTrial]] = {layout: {} for layout in LAYOUTS}
        for method in self.methods[::step]:
            sent = _send(self.rig, self.plan, method, LAYOUTS[::step])
            for layout, readings in zip(LAYOUTS[::step], sent, strict=True):
                trials[layout][method] = _trial(method, *readings)
        batches, taken = _test_runs(self.rig.machine, self.plan, self.methods), []
        for layout in LAYOUTS:
            own = {
                method: timed for (method, timed_layout), timed in batches.items() if timed_layout == layout
            }
            taken.append(XdpRound(test_run=own.pop("throughput"), instrumented=own, trials=trials[layout]))
        return taken


def measure(rig: Rig[XdpRun], plan: XdpPlan) -> None:
    run = rig.run
    methods = [method for method in _METHODS if method not in run.unavailable]
    title = f"timing XDP on {run.kernel} ({plan.traffic_s(len(methods)):.0f} s of traffic)"
    rounds.take([_Layouts(rig, plan, methods)], plan.traffic.rounds, title)


def _kprobes(build: Workload) -> RunnerRequest:
    return requests.AttachKprobes(build.shape, "veth_poll", "poll_entry", "poll_return")


def _send(
    rig: Rig[XdpRun], plan: XdpPlan, method: str, layouts: Sequence[str]
) -> list[tuple[Flow, _Counters, RunTimeReply]]:
    """Send traffic through each layout in turn. Returns what veth, programs and kernel counted."""
    steps = Script(rig)
    if method == "stats":
        steps.add(requests.StartStats())
    for layout in layouts:
        build = plan.builds[method, layout]
        steps.add(*runner.load_filled(build), requests.AttachXdp(build.shape, build.entry))
        if method == "kprobes":
            steps.add(_kprobes(build))
        steps.send(plan.protocol, duration_s=_PROOF_S if method == "proof" else None)
        steps.add(
            requests.DetachXdp(),
            requests.ReadCounters(build.shape, "counters"),
            requests.ReadRunTime(build.shape, build.entry),
        )
    replies = steps.run()
    timing.timings(replies)  # Raises for an object that the kernel rejected.
    flows, counted = steps.flows(replies), [_counters(reply) for reply in of_kind(replies, CountersReply)]
    for layout, flow, counters in zip(layouts, flows, counted, strict=True):
        if counters.dropped:
            raise _unproven(layout, f"its rules dropped {counters.dropped:,} packets")
        if counters.passed != counters.entered:
            raise _unproven(layout, f"of {counters.entered:,} packets, {counters.passed:,} reached its end")
        if counters.entered < flow.packets:
            raise _unproven(layout, f"it saw only {counters.entered:,} of {flow.packets:,} packets")
    return list(zip(flows, counted, of_kind(replies, RunTimeReply), strict=True))


def _counters(reply: CountersReply) -> _Counters:
    values = [value for (value,) in struct.iter_unpack("<Q", reply.values)]
    return _Counters._make([*values[:8], values[10:]])


def _unproven(layout: str, fault: str) -> CannotMeasure:
    return CannotMeasure(
        f"the {layout} program failed its proof: {fault}",
        "A broken chain looks fast, so its timings were dropped. Check the kernel with `tcprof rulesets`.",
    )


def _trial(method: str, flow: Flow, counters: _Counters, stats: RunTimeReply) -> XdpTrial:
    timed_ns, timed_packets = {
        "throughput": (flow.ns, flow.packets),
        "stats": (stats.run_time_ns, stats.run_cnt),
    }.get(method, (counters.timed_ns, counters.timed_packets))
    polls = Polls(histogram=counters.histogram, short=counters.short_polls, short_ns=counters.short_ns)
    return XdpTrial(
        flow=flow,
        entered=counters.entered,
        passed=counters.passed,
        dropped=counters.dropped,
        timed_ns=timed_ns,
        timed_packets=timed_packets,
        polls=polls if method == "kprobes" else None,
    )


def _test_runs(machine: Machine, plan: XdpPlan, methods: Sequence[str]) -> dict[tuple[str, str], list[Batch]]:
    """Time test runs of the throughput programs, and of the empty program under each instrument."""
    # Statistics come last, because they stay on.
    keys = [("throughput", layout) for layout in LAYOUTS]
    keys += [(method, "empty") for method in ("timestamps", "stats") if method in methods]
    commands: list[RunnerRequest] = [requests.PinToCpu(plan.traffic.cpu_id)]
    for method, layout in keys:
        build = plan.builds[method, layout]
        time = timing.time_command(build.shape, build.entry, build.packet_file, batches=_TEST_RUN_BATCHES)
        commands += [
            *([requests.StartStats()] if method == "stats" else []),
            *runner.load_filled(build),
            time,
        ]
    timings = timing.timings(runner.execute(machine, commands, timeout=300))
    return {
        key: timed.batches(plan.builds[key].depth, expect=rulesets.XDP_PASS, what=f"the {key[1]} program")
        for key, timed in zip(keys, timings, strict=True)
    }
