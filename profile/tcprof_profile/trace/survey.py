"""Counting every packet of a workload's traffic, and stepping those that explain most of the count."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import MapDigestReply, Reply, SteppedReply, of_kind
from tcprof_bpf.spool import BYTE_LIMIT, PacketSpool
from tcprof_bpf.workload import Workload
from tcprof_core.documents.packet_counts import PACKET_LIMIT, CountedPackets, MapDigest, pack_columns
from tcprof_core.documents.trace import INSTRUCTION_LIMIT, TracedRun
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_profile.trace import choosing
from tcprof_profile.trace.counting import FIRST_EXPLORATION, PACKETS_FILE, Column, Pass, Passes, Plan
from tcprof_profile.trace.coverage import CodeOffset

#: The steady state of one packet: enough runs to put its flow in the maps, and then to show periodic work.
_STEADY = Plan(warm_up=8, runs=4096, may_give_up=True)
#: A packet that does not always do the same may be filling an LRU map, which evicts only once it is full.
_MOST_FILLING_RUNS = 1 << 17


@dataclass(frozen=True)
class Survey:
    """What is known of the runs of a workload, however they were caused."""

    workload: Workload
    #: The stepped runs. `tracer.assemble` fills in their paths.
    runs: list[TracedRun]
    #: The answers to `describing`, from the load that the runs were made on.
    replies: list[Reply]
    packets: CountedPackets | None = None
    map_digests: dict[str, MapDigest] = dataclasses.field(default_factory=dict)
    #: The programs' instructions that ran, apart from those in `runs`.
    covered: set[CodeOffset] = dataclasses.field(default_factory=set)
    notes: Sequence[str] = ()
    first_packet: bool = False


def describing(workload: Workload) -> list[requests.RunnerRequest]:
    """Make the requests that say where the programs, their lines and the maps are."""
    return [requests.DumpPrograms(workload.shape), requests.DumpPlaces(workload.shape)]


def of_traffic(
    machine: GuestMachine, workload: Workload, *, first_packet: bool, limit: int, reseed: Callable[[], object]
) -> Survey:
    """Run a capture once, or else one packet many times. Step no run of more than `limit` instructions."""
    assert workload.traffic
    spool = workload.traffic.spool
    if spool is None:
        spool = PacketSpool()
        for number, frame in workload.traffic.packets.items():
            spool.add(number, frame)
    machine.put({PACKETS_FILE: spool.path})
    passes, size = Passes(machine, workload, limit, reseed), len(spool.numbers)
    if size == 1 or passes.workload.slots:
        passes.load(FIRST_EXPLORATION)
    plan = Plan(size * workload.traffic.warm_up, size) if size > 1 else _STEADY
    counted = first = passes.count(plan, fresh=size > 1)
    # `--expect` is of the steady state. If that fails, it is the one to show.
    first_packet = first_packet and workload.traffic.expect in (None, *np.unique(counted.returned).tolist())
    notes: list[str] = []
    if size == 1 and first_packet:
        counted = first = passes.count(Plan(0, 1), fresh=True)
    elif size == 1 and not counted.is_uniform and counted.ticks.min() <= limit:
        filling_runs, notes = _filling(counted)
        counted = passes.count(Plan(_STEADY.warm_up + filling_runs, _STEADY.runs), fresh=True)
    is_constant = size == 1 and not first_packet and first.is_uniform
    if is_constant:
        counted = _only_first_run(counted)
    chosen = choosing.choose(counted.ticks, counted.returned, limit)
    if not chosen:
        raise BadInput(
            f"{'every' if size > 1 else 'the'} run takes more than {limit:,} instructions, which is beyond "
            f"what can be {'traced' if limit >= INSTRUCTION_LIMIT else 'replayed'}: the clock counts "
            f"{counted.ticks.min():,}",
            "Shorten its loops with --global or --map, or choose another packet.",
        )
    counted, stepped, is_alike = _step(passes, counted, chosen, fresh=not is_constant)
    numbers = np.asarray(spool.numbers)[counted.indexes] if size > 1 else counted.indexes + 1
    runs, columns = _weigh(workload.entry, counted, stepped, chosen, numbers)
    packets = CountedPackets(
        count=len(numbers),
        is_capture=size > 1,
        warm_up_runs=counted.plan.warm_up,
        traffic_sha256=spool.sha256,
        packed=pack_columns(columns),
    )
    notes += _left_out(spool, counted, machine.facts.release)
    notes += _warnings(counted, stepped, chosen, is_alike)
    digests = map_digests(first.replies)
    return Survey(
        passes.workload, runs, stepped.replies, packets, digests, counted.covered, notes, first_packet
    )


def _filling(counted: Pass) -> tuple[int, list[str]]:
    """Give the runs that would fill the LRU maps, and a note on each map that is too large for that."""
    maps = map_digests(counted.replies)
    sizes = {name: held.max_entries for name, held in maps.items() if held.type.startswith("lru")}
    return max((size for size in sizes.values() if size <= _MOST_FILLING_RUNS), default=0), [
        f"The repeats did not fill the LRU map {name}, which takes over {_MOST_FILLING_RUNS:,} entries. "
        f"To count its evictions, shrink it with --max-entries {name}={_MOST_FILLING_RUNS}."
        for name, size in sizes.items()
        if size > _MOST_FILLING_RUNS
    ]


def _only_first_run(counted: Pass) -> Pass:
    columns = {name: getattr(counted, name)[:1] for name in ("indexes", "ticks", "returned", "digests")}
    return dataclasses.replace(counted, plan=Plan(counted.plan.warm_up, 1), **columns)


def _step(passes: Passes, counted: Pass, chosen: Sequence[int], *, fresh: bool) -> tuple[Pass, Pass, bool]:
    """Make the same runs again, and step the chosen ones. Return the pass that counts and the stepped one.

    Each stepped run must agree with its count. If one does not, the programs depend on more than their
    packets and maps. Then all is counted and stepped in one pass, and the last value is False.
    """
    indexes, plan = counted.indexes[list(chosen)].tolist(), counted.plan
    lengths = dict(zip(indexes, counted.ticks[chosen].tolist(), strict=True))
    for runs in dict.fromkeys([indexes[-1] + 1, plan.runs]):
        if fresh:
            passes.load()
        stepped = passes.run(Plan(plan.warm_up, runs), *describing(passes.workload), chosen=lengths)
        if len(stepped.stepped) != len(chosen):
            raise CannotMeasure(
                f"a test run does not run {passes.workload.entry}",
                "Of tracing programs, it runs only those that attach to bpf_fentry_test1 and the like.",
            )
        # The clock goes on while a run is stepped.
        stepped.ticks[chosen] = list(map(stepped.ticks_of, stepped.stepped))
        if _outcomes(stepped, chosen) == _outcomes(counted, chosen):
            return counted, stepped, True
    return dataclasses.replace(stepped, covered=counted.covered), stepped, not counted.is_timed


def _outcomes(made: Pass, chosen: Sequence[int]) -> list[tuple[int, int]]:
    return [(made.ticks[at], made.returned[at]) for at in chosen]


def _weigh(
    entry: str, counted: Pass, stepped: Pass, chosen: Sequence[int], numbers: Column
) -> tuple[list[TracedRun], dict[str, Column]]:
    """Give each stepped run its weight, and each packet its instructions."""
    standing = choosing.stand_ins(counted.ticks, counted.returned, chosen)
    weights = np.bincount(standing[standing >= 0])
    runs = []
    for at, weight, steps, frames in zip(
        chosen, weights.tolist(), stepped.stepped, of_kind(stepped.replies, SteppedReply), strict=True
    ):
        run = steps.saved(entry, int(counted.returned[at]), frames.packet, frames.packet_out)
        runs.append(msgspec.structs.replace(run, number=int(numbers[at]), weight=weight))

    def of_every_packet(values: Sequence[int]) -> Column:
        """Take a stepped run's value for its kind. For other packets, go by the runs on either side."""
        order = np.argsort(counted.ticks[chosen])
        between = np.interp(counted.ticks, counted.ticks[chosen][order], np.asarray(values)[order])
        is_same_kind = (standing >= 0) & (counted.ticks == counted.ticks[chosen][standing])
        return np.where(is_same_kind, np.asarray(values)[standing], between.round().astype(np.int64))

    own = np.array([run.instructions for run in runs])
    instructions = counted.ticks - of_every_packet((counted.ticks[chosen] - own).tolist())
    return runs, {
        "numbers": numbers,
        "instructions": np.maximum(instructions, np.where(standing >= 0, own[standing], 1)),
        "rep_rounds": of_every_packet([steps.rep_rounds for steps in stepped.stepped]),
        "returned": counted.returned,
        "digests": counted.digests,
    }


def map_digests(replies: Sequence[Reply]) -> dict[str, MapDigest]:
    return {
        reply.map: msgspec.convert(reply, MapDigest, from_attributes=True)
        for reply in of_kind(replies, MapDigestReply)
    }


def _left_out(spool: PacketSpool, counted: Pass, release: str) -> Iterator[str]:
    if spool.left_out:
        yield (
            f"Only the first {len(spool.numbers):,} packets were run, and not the other {spool.left_out:,}: "
            f"a trace takes {PACKET_LIMIT:,} packets, or {BYTE_LIMIT >> 20:,} MiB of them."
        )
    if refused := counted.plan.runs - len(counted.indexes):
        longest = counted.summary.frame_limit
        why = f", as it takes none of over {longest} bytes" if longest else ""
        yield f"Packets left out because Linux {release} would not test-run them{why}: {refused:,}."


def _warnings(counted: Pass, stepped: Pass, chosen: Sequence[int], is_alike: bool) -> Iterator[str]:
    if not is_alike:
        yield (
            "The same packets took other counts when they were run again, so the programs depend on the "
            "time, on addresses or on the kernel's allocator. The figures are all of the last pass."
        )
    unlike = int(np.isin(counted.ticks, counted.ticks[chosen], invert=True).sum())
    if unlike and len({steps.rep_rounds for steps in stepped.stepped}) > 1:
        yield (
            f"The counts of {unlike:,} packets are estimates. The clock also counts each round of a `rep` "
            "instruction, and for those packets the rounds were inferred from the stepped ones."
        )
