"""Plan and run `xdp`, from its settings to its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_bpf.rulesets import builds as rulesets
from tcprof_core import progress
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Kernel, Machine
from tcprof_profile.rig import script
from tcprof_profile.rig import xdp as rig
from tcprof_profile.rig.script import TrafficSettings

PROTOCOLS = ("tcp", "udp")


@dataclass(frozen=True, kw_only=True)
class XdpSettings:
    """The options of `tcprof xdp`."""

    rulesets: int = 20
    rules: int = 1
    keys: str = "direct"
    seed: int = 1
    protocol: str = "tcp"
    #: Polls shorter than this many microseconds are averaged apart from the longer ones.
    threshold_us: float = 16
    rounds: int = 24
    duration_s: float = 0.5
    length: int | None = None
    cpu_id: int | None = None


def plan(settings: XdpSettings) -> rig.XdpPlan:
    """Turn the settings into a plan. Raise BadInput if they make no sense."""
    if settings.rulesets < 2:
        raise BadInput(f"a chain of {settings.rulesets} has no tail call", "Give --rulesets 2 or more.")
    if settings.protocol.lower() not in PROTOCOLS:
        raise BadInput(f"cannot send {settings.protocol!r}", f"Give --protocol {' or '.join(PROTOCOLS)}.")
    if not 0.001 <= settings.threshold_us <= 1e6:
        raise BadInput(
            f"cannot part the polls at {settings.threshold_us:g} µs",
            "Give --threshold from 0.001 to 1000000.",
        )
    return rig.XdpPlan(
        rules=rulesets.generate(settings.rulesets, settings.rules, settings.seed),
        keys=settings.keys,
        traffic=TrafficSettings(
            rounds=settings.rounds,
            duration_s=settings.duration_s,
            length=settings.length,
            cpu_id=settings.cpu_id,
        ),
        protocol=settings.protocol.lower(),
        threshold_ns=round(settings.threshold_us * 1000),
    )


def measure(kernels: Sequence[Kernel], settings: XdpSettings, announce: script.Announce) -> XdpResult:
    planned = plan(settings)
    loads = f"XDP programs of {settings.rulesets} x {settings.rules} rules"
    announce(
        script.forecast(kernels, loads, planned.traffic_s())
        + " For part of that time, BPF statistics and kprobes on veth_poll are on for the whole machine."
    )
    with progress.task("compiling the rulesets"):
        needs = planned.needs()
    result = XdpResult(
        rulesets=settings.rulesets,
        rules=settings.rules,
        keys=settings.keys,
        seed=settings.seed,
        protocol=planned.protocol,
        threshold_ns=planned.threshold_ns,
        length=settings.length,
        duration_s=settings.duration_s,
    )

    def job(machine: Machine, label: str) -> None:
        built = rig.start_run(machine, label, planned)
        result.runs.append(built.run)
        rig.measure(built, planned)

    script.fill(result, kernels, needs, job)
    return result
