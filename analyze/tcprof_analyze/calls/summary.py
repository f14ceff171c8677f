"""From the raw batches of a series to its estimates: an entry of `results[]`."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from tcprof_analyze.calls import advice, sharing
from tcprof_analyze.stats import modes, regimes, siblings
from tcprof_analyze.stats.modes import Mode
from tcprof_core import estimates, packet_path
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.measurement import Measurement, Round, Series, medians
from tcprof_core.documents.recording import OBJECT
from tcprof_core.estimates import Estimate


class Depth(msgspec.Struct, frozen=True):
    depth: int
    #: The time of one whole run, the timing loop's own cost included.
    ns: Estimate


class Result(msgspec.Struct, kw_only=True):
    """One shape on one kernel. None stands for "unavailable"."""

    kernel: str
    release: str
    #: Its name in an Ansible inventory, if it has one.
    host: str = ""
    shape: str
    method: str
    emulated: bool
    #: The CPU that did the timing.
    cpu: str
    cpu_identity: CpuIdentity | None = None
    ssbd: bool | None
    retpoline: bool | None
    kind: str | None
    #: For the user's object: the programs that the packet went through, and what it returned.
    path: list[str] = []
    returned: int | None = None
    returned_name: str | None = None
    program_type: str = ""
    #: For the user's object, the time of a run along its whole path.
    ns_per_packet: Estimate | None = None
    #: The slope over depth. For the user's object it includes the programs' work, and is no call's cost.
    ns_per_call: Estimate | None
    #: At the greatest depth.
    ns_per_run: Estimate
    cycles_per_call: Estimate | None
    cycles_source: Literal["counted", "estimated"] | None
    #: From the JIT image, and so exact, or failing that from a counter.
    instructions_per_call: float | None
    instructions_source: Literal["traced", "counted"] | None
    taken_branches_per_call: int | None
    ipc: float | None
    clock_ghz: float | None
    #: Each counted event: its slope over depth, and its count for one run at the greatest depth.
    counters_per_call: dict[str, Estimate]
    counters_per_run: dict[str, Estimate]
    #: What bpftool or the kernel's statistics added to each run. No time above includes it.
    overhead_ns: Estimate | None
    depths: list[Depth]
    linear: bool | None
    knees: list[int]
    regimes: list[regimes.Regime]
    #: For a replay, the time per call by kind of placement.
    placements: dict[str, Estimate]
    #: Where the rounds fall into groups: of the time per call, or for an object or one depth, per run.
    modes: list[Mode] = []
    #: The time per call in the fastest round and in the slowest.
    round_range: tuple[float, float] | None
    #: Where some rounds had the core to themselves and others did not.
    shared_core: sharing.SharedCore | None
    rounds: int
    batches: int
    discarded: int
    warnings: list[str]


def summarize_all(measurement: Measurement) -> list[Result]:
    """A result for each series. Of an interrupted run, for each that got far enough."""
    finished = [each for each in measurement.series if measurement.complete or len(each.rounds) > 1]
    return [summarize(each, finished) for each in finished]


def summarize(series: Series, beside: Sequence[Series] = ()) -> Result:
    """`beside` are the other series of its run, with which it shares what is said of the machine."""
    curves = series.curves()
    depths = list(curves[0])
    slopes = series.slopes()
    call, loop = _mean(slopes), [each.control_ns for each in series.rounds]
    by_depth = [Depth(depth, estimates.drifting_mean([each[depth] for each in curves])) for depth in depths]
    curve = regimes.fit(curves)
    per_call, per_run = _counters(series.rounds)
    cycles, cycles_source = _cycles(series, per_call)
    instructions, instructions_source = _instructions(series, per_call)
    executed = per_call["instructions"].value if "instructions" in per_call else instructions
    if series.shape == OBJECT and (executed or 0) < 0:
        # Falling through an empty slot can take more instructions than the call and the next program.
        instructions = executed = instructions_source = None
    clocks = [each.clock_ghz for each in series.rounds if each.clock_ghz and not series.emulated]
    whole_path = depths[-1] == len(series.path) - 1
    return Result(
        kernel=series.kernel,
        release=series.release,
        host=series.host,
        shape=series.shape,
        method=series.method,
        emulated=series.emulated,
        cpu=series.machine.cpu,
        cpu_identity=series.machine.cpu_identity,
        ssbd=series.ssbd,
        retpoline=series.retpoline,
        kind=series.kind,
        path=series.path,
        returned=series.returned,
        returned_name=packet_path.action_name(series.returned, series.program_type),
        program_type=series.program_type,
        ns_per_packet=by_depth[-1].ns if whole_path else None,
        ns_per_call=call and siblings.for_any_mix(call, slopes, loop),
        ns_per_run=by_depth[-1].ns,
        cycles_per_call=cycles,
        cycles_source=cycles_source,
        instructions_per_call=instructions,
        instructions_source=instructions_source,
        taken_branches_per_call=series.taken_branches_per_call,
        ipc=executed / cycles.value if executed and cycles and cycles.low > 0 else None,
        clock_ghz=statistics.fmean(clocks) if clocks else None,
        counters_per_call=per_call,
        counters_per_run=per_run,
        overhead_ns=_mean(map(_overhead, series.rounds)),
        depths=by_depth,
        linear=curve.linear,
        knees=curve.knees,
        regimes=curve.regimes,
        placements=_placements([*series.rounds, *series.recorded_rounds]),
        modes=modes.find(
            slopes if series.shape != OBJECT and slopes else [each[depths[-1]] for each in curves]
        ),
        round_range=(min(slopes), max(slopes)) if slopes else None,
        shared_core=sharing.split(series),
        rounds=len(series.rounds),
        batches=sum(len(each.batches) for each in series.rounds),
        discarded=sum(each.discarded for each in series.rounds),
        warnings=advice.warnings(series, beside),
    )


def _mean(values: Iterable[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return estimates.drifting_mean(known) if len(known) > 1 else None


def _counters(rounds: Sequence[Round]) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    batches = [[*each.batches, *each.instrumented] for each in rounds]
    per_call, per_run = {}, {}
    for name in dict.fromkeys(name for each in batches for batch in each for name in batch.counts()):
        curves = [medians(each, name) for each in batches]
        deepest = max(depth for curve in curves for depth in curve)
        if slope := _mean(map(estimates.slope, curves)):
            per_call[name] = slope
        if count := _mean(curve.get(deepest) for curve in curves):
            per_run[name] = count
    return per_call, per_run


def _cycles(
    series: Series, per_call: dict[str, Estimate]
) -> tuple[Estimate | None, Literal["counted", "estimated"] | None]:
    if series.emulated:
        return None, None
    if "cycles" in per_call:
        return per_call["cycles"], "counted"
    slopes = [(each.slope(), each.clock_ghz) for each in series.rounds]
    estimate = _mean(slope * clock for slope, clock in slopes if slope is not None and clock)
    return estimate, "estimated" if estimate else None


def _instructions(
    series: Series, per_call: dict[str, Estimate]
) -> tuple[float | None, Literal["traced", "counted"] | None]:
    if series.instructions_per_call is not None:
        return series.instructions_per_call, "traced"
    if "instructions" in per_call and not series.emulated:
        return per_call["instructions"].value, "counted"
    return None, None


def _overhead(sample: Round) -> float | None:
    plain = sample.times()
    added = [ns - plain[depth] for depth, ns in medians(sample.instrumented).items() if depth in plain]
    return statistics.median(added) if added else None


def _placements(rounds: Sequence[Round]) -> dict[str, Estimate]:
    names = dict.fromkeys(each.placement for each in rounds if each.placement)
    means = {name: _mean(each.slope() for each in rounds if each.placement == name) for name in names}
    return {name: mean for name, mean in means.items() if mean}
