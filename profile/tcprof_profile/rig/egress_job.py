"""Plan and run `egress`, from its settings to its result."""

import difflib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcprof_core import progress
from tcprof_core.documents.egress import FILTERS, HASH_FILTERS, EgressResult, EgressRun
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Kernel, Machine
from tcprof_profile.rig import cidr_file, denylist, script
from tcprof_profile.rig import egress as rig
from tcprof_profile.rig.denylist import Denylist
from tcprof_profile.rig.filters import FilterCase
from tcprof_profile.rig.script import TrafficSettings
from tcprof_profile.sampling import perf_record
from tcprof_profile.sampling.sampled import Sampled, blank

DEFAULT_SIZES = (10, 100, 1000, 10_000, 100_000, 1_000_000)
_HEAVY_CIDRS = 100_000
_HEAVY_WARNING = (
    " Lists so large can stall a kernel for seconds: on a machine in use, give --cidrs 10k or name a guest."
)
#: Turns what perf captured into a profile. The caller supplies it, because that is analysis.
ToProfile = Callable[[Sampled], Profile]


@dataclass(frozen=True, kw_only=True)
class EgressSettings:
    """The options of `tcprof egress`."""

    filters: Sequence[str] = FILTERS
    #: The sizes of list to time. The default is `DEFAULT_SIZES`, or the whole of `cidr_file`.
    cidrs: Sequence[int] = ()
    cidr_file: Path | None = None
    seed: int = 1
    #: The capacities of hash map to time. The default is twice the entries that the map holds.
    map_sizes: Sequence[int] = ()
    #: Bits per second at which CPU use is measured.
    bandwidth: int = 500_000_000
    #: Seconds that iptables may take to load a list.
    load_limit_s: float = 10
    flame: bool = False
    rounds: int = 5
    duration_s: float = 0.25
    length: int | None = None
    cpu_id: int | None = None


def _check(settings: EgressSettings) -> None:
    for name in settings.filters or [""]:
        if name not in FILTERS:
            hint = "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(name, FILTERS, n=1))
            raise BadInput(f"there is no filter {name!r}", f"{hint}The filters are {', '.join(FILTERS)}.")
    if settings.map_sizes and not set(settings.filters) & set(HASH_FILTERS):
        raise BadInput("none of these filters has hash maps", "Add tc-hash to --filters, or drop --map-size.")
    if not 1e6 <= settings.bandwidth <= 1e12:
        raise BadInput(
            f"cannot pace traffic at {settings.bandwidth:,} bit/s", "Give --bandwidth from 1M to 1000G."
        )
    if not 0.001 <= settings.load_limit_s <= 3600:
        raise BadInput(
            f"cannot wait {settings.load_limit_s:g} s for a load", "Give --load-limit from 0.001 to 3600."
        )


def _lists(settings: EgressSettings) -> tuple[list[Denylist], list[str]]:
    """Generate or read the lists, smallest first, and return them with notes for the user."""
    if settings.cidr_file is None:
        return denylist.generate(settings.cidrs or DEFAULT_SIZES, settings.seed), []
    whole, notes = cidr_file.read(settings.cidr_file)
    sizes = sorted(set(settings.cidrs or [len(whole)]))
    for size in sizes:
        if not 1 <= size <= len(whole):
            raise BadInput(
                f"cannot take {size:,} CIDRs from the {len(whole):,} of {settings.cidr_file}",
                f"Give --cidrs from 1 to {len(whole)}, or leave it out.",
            )
    return [Denylist(whole.cidrs[:size]) for size in sizes], notes


def plan(settings: EgressSettings) -> tuple[rig.EgressPlan, list[str]]:
    """Return the plan, and notes on the list. Raise BadInput if the settings make no sense."""
    _check(settings)
    sending = TrafficSettings(
        rounds=settings.rounds, duration_s=settings.duration_s, length=settings.length, cpu_id=settings.cpu_id
    )
    lists, notes = _lists(settings)
    map_sizes: Sequence[int | None] = sorted(set(settings.map_sizes), reverse=True)
    cases = [
        FilterCase(name, cidr_list, map_size)
        for cidr_list in lists
        for name in dict.fromkeys(settings.filters)
        for map_size in (map_sizes if map_sizes and name in HASH_FILTERS else [None])
    ]
    planned = rig.EgressPlan(
        cases=cases,
        traffic=sending,
        allowed=lists[-1].allowed(),
        bandwidth=settings.bandwidth,
        load_limit_s=settings.load_limit_s,
    )
    return planned, notes


def measure(
    kernels: Sequence[Kernel], settings: EgressSettings, to_profile: ToProfile, announce: script.Announce
) -> EgressResult:
    with progress.task("preparing the lists"):
        planned, notes = plan(settings)
        needs = perf_record.needs(planned.needs()) if settings.flame else planned.needs()
    heavy = len(planned.cases[-1].denylist) >= _HEAVY_CIDRS
    announce(script.forecast(kernels, planned.loads, planned.traffic_s) + (_HEAVY_WARNING if heavy else ""))
    result = EgressResult(
        denylist=settings.cidr_file.name if settings.cidr_file else f"seed {settings.seed}",
        denylist_sha256=hashlib.sha256(planned.cases[-1].denylist.text).hexdigest(),
        allowed=planned.allowed,
        bandwidth=settings.bandwidth,
        length=settings.length,
        duration_s=settings.duration_s,
        notes=notes,
    )

    def job(machine: Machine, label: str) -> None:
        # Make the sampler first, so that a perf that cannot sample says so before the long part.
        sampler = perf_record.Sampler(machine, perf_record.Sampling()) if settings.flame else None
        built = rig.start_run(machine, label, planned)
        result.runs.append(built.run)
        rig.measure(built, planned)
        if sampler:
            _profile(sampler, built, planned, to_profile)

    script.fill(result, kernels, needs, job)
    return result


def _profile(
    sampler: perf_record.Sampler, built: script.Rig[EgressRun], planned: rig.EgressPlan, to_profile: ToProfile
) -> None:
    """Profile the client under each filter, with the largest list that the filter loaded."""
    run = built.run
    pairs = zip(planned.cases, run.series, strict=True)
    largest = {series.filter: (case, series) for case, series in pairs if not series.not_loaded}
    with progress.task(f"profiling filters on {run.kernel}", len(largest)) as advance:
        for case, series in largest.values():
            capture = rig.sample(sampler, built, planned, case)
            series.profile = to_profile(Sampled(blank(capture, run.kernel, run.machine, "kernel"), capture))
            # A sample in user mode has no kernel stack, which is no fault: it is iperf3's own time.
            series.profile.empty = 0
            advance(1)
