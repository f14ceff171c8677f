"""Plan what `rulesets` times: both builds of each set of rules, and the packets."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tcprof_bpf import capture
from tcprof_bpf.capture import Sample
from tcprof_bpf.rulesets import builds, frames
from tcprof_bpf.rulesets.rules import Rules
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload, pack_packets
from tcprof_core import progress
from tcprof_kernels.machine import Needs

GENERATED_PACKETS = 1000
CAPTURED_PACKETS = 10_000
TRAFFIC_FILE = "traffic.packets"


@dataclass(frozen=True)
class Builds:
    """Both builds of the same rules."""

    rules: Rules
    chained: Workload
    merged: Workload

    @property
    def builds(self) -> tuple[Workload, Workload]:
        return self.chained, self.merged

    @property
    def probes_file(self) -> str:
        return f"{self.chained.shape}.probes"


@dataclass(frozen=True)
class RulesetsPlan:
    pairs: Sequence[Builds]
    #: A program with no rules, which shows what a test run costs by itself.
    empty: Workload
    traffic: Sample
    #: The capture's name, or "generated".
    source: str
    keys: str
    seed: int
    budget_s: float
    cpu_id: int | None

    @property
    def builds(self) -> list[Workload]:
        return [build for pair in self.pairs for build in pair.builds]

    def needs(self) -> Needs:
        packets = pack_packets(self.traffic.packets.values())
        probes = {pair.probes_file: pack_packets(frames.probes(pair.rules)) for pair in self.pairs}
        files = runner.files([self.empty, *self.builds]) | probes | {TRAFFIC_FILE: packets}
        return Needs(files=files, memory_mib=512 + 4 * (len(packets) >> 20))


def traffic(pcap: Path | None, packets: int | None, seed: int) -> capture.Sample:
    if pcap:
        with progress.task(f"reading {pcap}"):
            return _without_tags(capture.sample(pcap, packets or CAPTURED_PACKETS, seed))
    generated = frames.traffic(packets or GENERATED_PACKETS, seed)
    return capture.Sample(dict(enumerate(generated, 1)), len(generated))


def _without_tags(sample: Sample) -> Sample:
    """Remove VLAN tags, so that the rules see the IPv4 inside and do the same work on every packet."""
    packets = {number: frames.untagged(frame) for number, frame in sample.packets.items()}
    tagged = sum(packets[number] != frame for number, frame in sample.packets.items())
    notes = [f"Packets whose VLAN tags were removed, as a card does: {tagged:,}."] if tagged else []
    return replace(sample, packets=packets, notes=(*sample.notes, *notes))


def compile_both(rules: Rules, keys: str) -> Builds:
    size = f"{len(rules)}x{len(rules[0])}"
    with ThreadPoolExecutor() as pool:
        both = pool.map(
            lambda layout: builds.workload(rules, layout, keys, name=f"{layout}-{size}"), builds.LAYOUTS
        )
        return Builds(rules, *both)
