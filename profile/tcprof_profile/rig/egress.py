"""Time egress filters. Each round loads the filter afresh, and proves that it blocks the list."""

import gzip
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    GaveUpReply,
    NowReply,
    ProbedReply,
    RejectedReply,
    Reply,
    RoundTripsReply,
    TrafficReply,
    of_kind,
)
from tcprof_core.documents.egress import EgressRound, EgressRun, EgressSeries
from tcprof_core.errors import CannotMeasure, last_lines
from tcprof_kernels.machine import Machine, Needs
from tcprof_profile import rounds
from tcprof_profile.rig import filters, pacing, script
from tcprof_profile.rig.filters import FilterCase
from tcprof_profile.rig.script import Rig, Script, TrafficSettings
from tcprof_profile.rounds import Instrument, Turn
from tcprof_profile.sampling.perf_record import Capture, Sampler

#: Round trips are timed for this share of a window: they are short, and many fit.
_ROUND_TRIP_SHARE = 0.2
#: A profile lasts as long as this many windows.
_SAMPLING_WINDOWS = 4


@dataclass(frozen=True, kw_only=True)
class EgressPlan:
    #: The cases to time, with the smaller lists first.
    cases: Sequence[FilterCase]
    traffic: TrafficSettings
    #: The server's address, which no list covers.
    allowed: str
    #: Bits per second at which CPU use is measured.
    bandwidth: int
    load_limit_s: float

    @property
    def traffic_s(self) -> float:
        """The seconds for which traffic flows on one kernel."""
        window_s = self.traffic.duration_s
        round_s = 3 * (script.WARM_UP_S + window_s) + _ROUND_TRIP_SHARE * window_s
        return round_s * self.traffic.rounds * len(self.cases)

    @property
    def tools(self) -> list[str]:
        return sorted({tool for case in self.cases for tool in filters.TOOLS.get(case.filter, [])})

    @property
    def loads(self) -> str:
        """A phrase that says what will be loaded into the kernel."""
        names = ", ".join(dict.fromkeys(case.filter for case in self.cases if case.filter != "none"))
        return f"up to {len(self.cases[-1].denylist):,} CIDRs at a time ({names})" if names else "no filter"

    def needs(self) -> Needs:
        files = {name: data for case in self.cases for name, data in case.files.items()}
        entries = max(len(case.denylist) + sum(case.map_sizes.values()) for case in self.cases)
        return script.needs(
            files | {filters.NETFILTER_SCRIPT.name: filters.NETFILTER_SCRIPT},
            more_tools=self.tools,
            modules=sorted({name for case in self.cases for name in filters.MODULES.get(case.filter, [])}),
            mib=512 + entries // 2000,
        )


class _ListRefused(Exception):
    """A filter could not take its list, which is a finding and not a failure."""


def start_run(machine: Machine, kernel: str, plan: EgressPlan) -> Rig[EgressRun]:
    """Build the rig. Its run has an empty series for each of the plan's cases."""
    versions = script.versions(machine, plan.tools)
    for case in plan.cases:
        if case.filter in filters.TOOLS:
            argv = [
                "sh",
                filters.NETFILTER_SCRIPT.name,
                "write",
                case.list_file,
                str(len(case.denylist)),
                case.filter,
            ]
            machine.run(argv, timeout=filters.LOAD_TIMEOUT_S).check(
                "Free some space in the temporary folder."
            )
    series = [
        EgressSeries(
            filter=case.filter, cidrs=len(case.denylist), map_size=case.map_size, map_fill=case.map_fill
        )
        for case in plan.cases
    ]
    run = EgressRun(kernel=kernel, machine=machine.facts, tools=versions, series=series)
    denied = dict.fromkeys(address for case in plan.cases for address in case.denylist.probes)
    rig = Rig(machine, run, plan.traffic, plan.allowed, list(denied))
    run.iperf3_spins = pacing.spins(rig)
    return rig


@dataclass
class _TimedFilter(Instrument[EgressRound]):
    rig: Rig[EgressRun]
    plan: EgressPlan
    case: FilterCase
    series: EgressSeries

    @property
    def kept(self) -> list[list[EgressRound]]:
        return [self.series.rounds]

    def wanted(self) -> bool:
        return not self.series.not_loaded

    def take(self, turn: Turn) -> list[EgressRound]:
        try:
            taken = _time_round(self.rig, self.plan, self.case)
        except _ListRefused as reason:
            _give_up(self.rig.run, self.series, str(reason))
            return []
        self.series.blocked = [] if self.case.filter == "none" else self.case.denylist.probes
        return [taken]


def measure(rig: Rig[EgressRun], plan: EgressPlan) -> None:
    run = rig.run
    timed = [_TimedFilter(rig, plan, *pair) for pair in zip(plan.cases, run.series, strict=True)]
    title = f"timing filters on {run.kernel} ({plan.traffic_s:.0f} s of traffic)"
    rounds.take(timed, plan.traffic.rounds, title)


def sample(sampler: Sampler, rig: Rig[EgressRun], plan: EgressPlan, case: FilterCase) -> Capture:
    """Profile the client as it sends UDP through a filter, in a run of its own. Nothing of it is timed."""
    steps = _loading_script(rig, plan, case)
    steps.send("udp", duration_s=_SAMPLING_WINDOWS * plan.traffic.duration_s)
    steps.add(requests.ReadTime())
    try:
        replies = _run_proven(steps, plan, case, sampler.wrap(script.RUNNER))
    except _ListRefused as reason:
        raise CannotMeasure(
            f"{case.filter} did not load under perf: {reason}", "Raise --load-limit, or give fewer --cidrs."
        ) from None
    _, start, end = of_kind(replies, NowReply)
    capture = sampler.collect((start.ns, end.ns))
    packed = of_kind(replies, TrafficReply)[0].client_threads
    threads = {thread for (thread,) in struct.iter_unpack("<i", packed) if thread}
    return Capture(gzip.compress(_client_samples(gzip.decompress(capture.text), threads), 1), capture.events)


# iperf3 4242 812.004417:     250689 cpu-clock:
def _client_samples(text: bytes, threads: set[int]) -> bytes:
    """Keep the client's samples. Go by thread, as the server (or over SSH, their loader) shares its name."""
    headers = list(re.finditer(rb"^[^\t\n].*? (\d+) +(?=\d+\.\d+:)", text, re.MULTILINE))
    ends = [*(header.start() for header in headers[1:]), len(text)]
    return b"".join(
        b"iperf3 " + text[header.start(1) : end]
        for header, end in zip(headers, ends, strict=False)
        if int(header[1]) in threads
    )


def _give_up(run: EgressRun, failed: EgressSeries, reason: str) -> None:
    failed.not_loaded = reason
    for series in run.series:
        is_untried = series.name == failed.name and not series.rounds and not series.not_loaded
        if is_untried and series.cidrs > failed.cidrs:
            series.not_loaded = f"not tried, as {failed.cidrs:,} CIDRs did not load"


def _loading_script(rig: Rig[EgressRun], plan: EgressPlan, case: FilterCase) -> Script:
    """Begin a script for `_run_proven`: probe the addresses, load the filter, and probe them again."""
    probe = requests.ProbeAddresses([*case.denylist.probes, plan.allowed])
    steps = Script(rig)
    limit_s = plan.load_limit_s + filters.LOAD_TIMEOUT_S
    steps.add(
        probe, requests.ReadTime(), *case.load(plan.load_limit_s), requests.ReadTime(), probe, limit_s=limit_s
    )
    return steps


def _run_proven(
    steps: Script, plan: EgressPlan, case: FilterCase, argv: Sequence[str] = script.RUNNER
) -> list[Reply]:
    """Run the script and check its proof. Take the filter out, even if its load was given up halfway."""
    replies = steps.run(argv)
    if case.unload() and not of_kind(replies, RejectedReply):
        undoing = Script(steps.rig)
        undoing.add(*case.unload(), limit_s=filters.LOAD_TIMEOUT_S)
        for reply in of_kind(undoing.run(), GaveUpReply):
            raise CannotMeasure(
                f"cannot take {case.filter} out of the rig again",
                "Leave it out of --filters.",
                detail=last_lines(reply.output),
            )
    _check_proof(replies, plan, case)
    return replies


def _check_proof(replies: Sequence[Reply], plan: EgressPlan, case: FilterCase) -> None:
    """Raise unless all addresses answered before the load, and only the allowed one after it."""
    for refusal in of_kind(replies, RejectedReply):
        raise _ListRefused(f"the kernel refused it: {runner.rejection_reason(refusal)}")
    for reply in of_kind(replies, GaveUpReply):
        if reply.timed_out and case.filter == "iptables":
            raise _ListRefused(f"over the time limit of {plan.load_limit_s:g} s (--load-limit)")
        raise _ListRefused(last_lines(reply.output, 2).replace("\n", " ") or "its loader did not finish")
    before, after = (reply.answered for reply in of_kind(replies, ProbedReply))
    everything = {*case.denylist.probes, plan.allowed}
    expected = everything if case.filter == "none" else {plan.allowed}
    faults = [f"{address} did not answer even without it" for address in sorted(everything - before)]
    faults += [f"it let a packet through to {address}" for address in sorted(after - expected)]
    faults += [f"it blocked {address}" for address in sorted(expected - after)]
    if faults:
        raise CannotMeasure(
            f"the filter {case.filter} with {len(case.denylist):,} CIDRs failed its proof: {faults[0]}",
            "A filter that does not filter looks fast, so it was not timed. Leave it out of --filters.",
        )


def _time_round(rig: Rig[EgressRun], plan: EgressPlan, case: FilterCase) -> EgressRound:
    steps = _loading_script(rig, plan, case)
    steps.add(
        requests.TimeRoundTrips(plan.allowed, round(1000 * _ROUND_TRIP_SHARE * plan.traffic.duration_s))
    )
    steps.send("udp")
    steps.send("tcp")
    steps.send("udp", bandwidth=plan.bandwidth)
    replies = _run_proven(steps, plan, case)
    start, end = of_kind(replies, NowReply)
    (echoes,) = of_kind(replies, RoundTripsReply)
    udp, tcp, paced = steps.flows(replies)
    return EgressRound(
        load_ns=end.ns - start.ns,
        udp=udp,
        tcp=tcp,
        paced=paced,
        round_trip_ns=echoes.ns / echoes.trips,
        round_trips=echoes.trips,
    )
