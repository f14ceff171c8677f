"""Ask the runner to give each run a fresh packet, and read what its CPUs reply."""

import random
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_bpf.flows import supply
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import FedReply
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import packet_path
from tcprof_core.documents.flows import FedRound, Offer
from tcprof_core.documents.measurement import Batch
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine

#: With `--expect`, this share of the packets may return something else. Some sources may be blocked ones.
MOST_UNEXPECTED = 0.01


def feeder(workload: Workload, cpu_ids: Iterable[int]) -> RunnerRequest:
    """Put the feeder before the entry. It spends a tail call, so a chain that needs them all goes without."""
    file = supply.FEEDER_FILE if workload.depth < MAX_DEPTH else None
    return requests.PrepareFeeder(workload.shape, workload.entry, ",".join(map(str, cpu_ids)), file)


def feed(machine: Machine, milliseconds: int, *, shared: bool = False) -> RunnerRequest:
    return requests.Feed(int(shared), random.getrandbits(63), milliseconds, int(machine.facts.emulated))


def pooled(replies: Sequence[FedReply], depth: int) -> tuple[Batch, FedRound]:
    """Join the replies of one `feed`. Each CPU counts for its part of the traffic."""
    weights = [reply.weight for reply in replies]

    def mean(values: Iterable[float]) -> float:
        return round(statistics.fmean(values, weights), 4)

    counted = [name for name in replies[0].counters if all(name in reply.counters for reply in replies)]
    counters = {name: mean(reply.counters[name] for reply in replies) for name in counted}
    packets = sum(reply.packets for reply in replies)
    return Batch(depth, packets, mean(reply.ns for reply in replies), counters), FedRound(
        feeder_ns=mean(reply.feeder_ns for reply in replies),
        empty_ns=mean(reply.control_ns for reply in replies),
        returned=list(returned(replies).items()),
        untold=sum(reply.untold for reply in replies),
        batches=replies[0].batches,
        cold_batches=replies[0].cold_batches,
        singly=any(reply.singly for reply in replies),
    )


def returned(replies: Sequence[FedReply]) -> dict[int, int]:
    """Count the packets by what they returned. The CPUs took equal times, so their counts are scaled."""
    totals = [sum(reply.returned.values()) + reply.untold for reply in replies]
    unit = sum(totals) / sum(reply.weight for reply in replies)
    counts: Counter[int] = Counter()
    for reply, total in zip(replies, totals, strict=True):
        for value, count in reply.returned.items():
            counts[value] += max(1, round(count * unit * reply.weight / total))
    return dict(counts.most_common())


def require_expected(workload: Workload, offer: Offer, counts: Mapping[int, int]) -> None:
    """Refuse a time of packets that went another way than the user meant."""
    total = sum(counts.values())
    if offer.expect is None or counts.get(offer.expect, 0) >= (1 - MOST_UNEXPECTED) * total:
        return
    raise BadInput(
        f"with {offer.label}, {workload.entry} returned {named_shares(workload, counts)}, and not only "
        f"{packet_path.action(offer.expect, workload.program_type)}",
        "Check the state and the maps' sizes, keep the flows to a network with --sources, or leave out "
        "--expect to time this mix.",
    )


def named_shares(workload: Workload, counts: Mapping[int, int]) -> str:
    total, kind = sum(counts.values()), workload.program_type
    return packet_path.mix(
        {packet_path.action(value, kind): count / total for value, count in counts.items()}
    )
