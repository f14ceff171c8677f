"""Time the user's programs over many flows and several CPUs, with a new load for each in every round."""

import dataclasses
import os
import random
from collections.abc import Sequence

from tcprof_bpf.flows import supply
from tcprof_bpf.flows.supply import Supply
from tcprof_bpf.objects import path
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import memory, requests
from tcprof_bpf.runner.replies import CapacityReply, FedReply, OccupancyReply, Reply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.flows import FullMap, Offer
from tcprof_core.documents.measurement import Round
from tcprof_core.errors import CannotMeasure
from tcprof_core.files import MIB
from tcprof_kernels.host import HostMachine
from tcprof_kernels.machine import Machine, Needs
from tcprof_profile.in_kernel import counters, feeding, methods, timing
from tcprof_profile.rounds import Instrument, Turn

#: Seconds of timing for each number of flows and of CPUs.
DEFAULT_BUDGET_S = 4.0

#: The undisturbed time that each CPU must get in a round.
_ROUND_MS = 30
_TIMEOUT_S = 1800
#: An LRU map keeps some of its room on each CPU's list, so it evicts before it is quite full.
_FULL, _NEARLY_FULL = 0.97, 0.75
#: A map may hold several entries for a flow, such as one for each direction.
_MOST_PER_FLOW = 4
#: A map that gains fewer entries holds something other than flows, such as protocols.
_LEAST_GROWTH = 8


def memory_bytes(traffic: Supply, possible_cpus: int) -> int:
    """Estimate the most memory that a round takes: the maps, the stream and the rings."""
    most_flows = max(traffic.counts) + (supply.MOST_NEW_FLOWS if traffic.flows.new_share else 0)
    maps = memory.at_peak(traffic.workload, cpus=possible_cpus, added=2 * most_flows)
    # The stream is in the work folder, which may be in memory, and in the runner.
    return (
        maps + 2 * len(traffic.stream.packed if traffic.stream else b"") + possible_cpus * supply.RING_BYTES
    )


def needs(traffic: Supply, base: Needs) -> Needs:
    """Add to `base` the feeder, the stream, and a guest's CPUs and memory."""
    cpus = max(traffic.flows.cpus)
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    wanted = Needs.memory_mib + min(memory_bytes(traffic, cpus), host * 3 // 4) // MIB
    memory_mib = base.memory_mib if traffic.workload.memory else max(base.memory_mib, wanted)
    return dataclasses.replace(base, files={**base.files, **traffic.files}, cpus=cpus, memory_mib=memory_mib)


def prepare(
    machine: Machine, label: str, traffic: Supply, cpu_id: int | None
) -> tuple[Workload, list[Offer]]:
    """Check that the traffic fits on a machine that has `needs`, and choose its packet and its CPUs."""
    timing.choose_cpu(machine, cpu_id)  # Raises for a CPU that is not allowed.
    [room] = of_kind(runner.execute(machine, [requests.AskCapacity(cpu_id)], timeout=120), CapacityReply)
    # A guest's CPUs would take turns on fewer real ones.
    cpus = min(len(room.cpus), len(os.sched_getaffinity(0))) if machine.facts.accelerator else len(room.cpus)
    if (asked := max(traffic.flows.cpus)) > cpus:
        raise CannotMeasure(f"{label} cannot run on {asked} CPUs, as it may use {cpus}", "Lower --cpus.")
    wanted = memory_bytes(traffic, room.possible_cpus)
    sizes = f"this run takes up to {-(-wanted // MIB):,} MiB, and {label} has {room.memory // MIB:,} MiB free"
    if wanted > room.memory:
        raise CannotMeasure(
            sizes, "Make the maps smaller with --max-entries, or give a guest more with --memory."
        )
    progress.tell(sizes)
    workload = path.first_run(machine, traffic.workload)
    if traffic.stream:
        # No one packet stands for a stream, so what was noted about the chosen one does not hold.
        notes = tuple(dict.fromkeys((*traffic.workload.notes, *traffic.stream.notes)))
        workload = dataclasses.replace(workload, notes=notes).with_route(programs=(), returned=None)
    machine.put({supply.FRAME_FILE: supply.frame_for(workload.packet)})
    return workload, traffic.offers(room.cpus)


def setting_up(workload: Workload, offer: Offer) -> list[RunnerRequest]:
    """Make the requests that come between a filled load and its feeding."""
    return [feeding.feeder(workload, offer.cpu_ids), *supply.offering(offer, workload.packet)]


def counting(workload: Workload, offer: Offer) -> RunnerRequest:
    """Make the request that `note_maps` needs before the feeding, and again after it."""
    return requests.CountEntries(workload.shape, 1 << 32 if offer.new_share else _MOST_PER_FLOW * offer.flows)


def not_loaded_notes(workload: Workload, replies: Sequence[Reply]) -> list[str]:
    return [
        f"{refused.program} did not load, so its slots are empty: {refused.reason}"
        for refused in runner.not_loaded(workload, replies)
    ]


class FlowBench(Instrument[Round]):
    """Times what `prepare` returned. The first round also finds the maps that each offer fills."""

    def __init__(
        self,
        machine: Machine,
        workload: Workload,
        offers: Sequence[Offer],
        method: str,
        events: counters.Events = "hardware",
    ) -> None:
        self.machine = machine
        self.workload = workload
        self.offers = offers
        self.rounds: list[list[Round]] = [[] for _ in offers]
        self.cpu_id = offers[0].cpu_ids[0]
        self.awake_cpu = self.cpu_id if isinstance(machine, HostMachine) else None
        self.method = methods.on(machine, method, events)
        self.method.prepare(lambda _: [])
        self._scripts = [setting_up(workload, offer) for offer in offers]
        self._has_counted = False
        loading = runner.execute(machine, runner.load(workload), timeout=_TIMEOUT_S)
        self.notes = not_loaded_notes(workload, loading)

    @property
    def kept(self) -> list[list[Round]]:
        return self.rounds

    def headline(self, taken: Round) -> float:
        return taken.batches[0].ns

    def take(self, turn: Turn) -> list[Round]:
        order = random.sample(range(len(self.offers)), len(self.offers))
        taken = {index: self._round(self.offers[index], self._scripts[index]) for index in order}
        self._has_counted = True
        return [taken[index] for index in sorted(taken)]

    def _round(self, offer: Offer, setup: Sequence[RunnerRequest]) -> Round:
        workload = self.workload
        count = [] if self._has_counted else [counting(workload, offer)]
        script = [
            requests.PinToCpu(self.cpu_id),
            *self.method.opening(),
            *runner.load_filled(workload),
            *setup,
            *count,
            requests.MeasureClock(),
            feeding.feed(self.machine, _ROUND_MS, shared=offer.shared),
            requests.MeasureClock(),
            *count,
        ]
        replies = runner.execute(self.machine, script, timeout=_TIMEOUT_S)
        timing.timings(replies)  # Raises if the kernel rejected the load.
        by_cpu = of_kind(replies, FedReply)
        batch, fed = feeding.pooled(by_cpu, workload.depth)
        feeding.require_expected(workload, offer, dict(fed.returned))
        if count:
            note_maps(offer, replies)
        return Round(
            batches=[batch],
            clock_ghz=timing.clock_ghz(replies),
            control_ns=timing.control_ns(replies),
            discarded=by_cpu[0].discarded,
            fed=fed,
        )


def note_maps(offer: Offer, replies: Sequence[Reply]) -> None:
    """Note in the offer how full its flows left the maps, given their entries before and after."""
    counts = of_kind(replies, OccupancyReply)
    before = {count.id: count.entries for count in reversed(counts)}
    full, roomy = {}, {}
    for count in {count.id: count for count in counts}.values():
        was_full = count.evicts and before[count.id] >= _NEARLY_FULL * count.max_entries
        takes_flows = was_full or count.entries - before[count.id] >= _LEAST_GROWTH
        has_all = count.entries % offer.flows == 0 and not offer.new_share
        least = _NEARLY_FULL if offer.new_share or offer.flows > count.max_entries else _FULL
        if takes_flows and not has_all and count.entries >= least * count.max_entries:
            full[count.map] = FullMap(count.map, count.entries, count.max_entries)
        elif takes_flows and offer.new_share and count.evicts:
            roomy[count.map] = FullMap(count.map, count.entries, count.max_entries)
    offer.full_maps, offer.roomy_maps = list(full.values()), list(roomy.values())
