"""From the raw batches of a series to its estimates: an entry of `results[]`."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import msgspec

from tcprof_analyze.calls import advice, figures, flows
from tcprof_analyze.calls.flows import Feeding
from tcprof_analyze.stats import modes, regimes
from tcprof_analyze.stats.modes import Mode
from tcprof_analyze.stats.timings import Timings, change
from tcprof_core import estimates, packet_path
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.documents.measurement import MERGED, Measurement, Round, Series, medians
from tcprof_core.documents.mitigations import RETRACE, Mitigations
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace_timing import MapLines, StandIn, TimedPath, TraceTiming
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate


class Depth(msgspec.Struct, frozen=True):
    depth: int
    #: The time of one whole run, the timing loop's own cost included.
    ns: Estimate


class SharedCore(msgspec.Struct, frozen=True):
    """The figure with the SMT sibling idle, and with it busy. Rounds of neither kind are left out."""

    alone_ns: Estimate
    shared_ns: Estimate
    alone_rounds: int
    shared_rounds: int


class PathTime(msgspec.Struct, kw_only=True):
    """The time of one path through a trace."""

    #: The number of its packet in the capture, and its part of the packets.
    packet: int
    share: float
    path: list[str]
    returned: int
    instructions: int
    ns: Estimate
    #: What putting memory back and starting a run took. It is not in `ns`.
    preparing_ns: Estimate
    restored_bytes: int
    stand_ins: list[StandIn]


class TimeChange(msgspec.Struct, kw_only=True):
    """B minus a, for two traces that were timed in the same rounds."""

    a: str
    b: str
    ns: Estimate
    relative: Estimate | None
    instructions: int | float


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
    #: What the main figure is the time of.
    per: figures.Per = "call"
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
    shared_core: SharedCore | None
    rounds: int
    batches: int
    discarded: int
    warnings: list[str]
    mitigations: Mitigations | None = None
    #: The rest is of a trace, per packet, and so is its `ipc`.
    guest_cpu: str = ""
    instructions: int | float | None = None
    cycles: Estimate | None = None
    #: Whether those cycles were counted, and not estimated from the time and the core clock.
    cycles_counted: bool = False
    paths: list[PathTime] = []
    #: The time with the cold lines evicted, which is the warm one if there are none.
    ns_cold: Estimate | None = None
    cache_lines: list[MapLines] = []
    #: The bytes that the lookups of all flows range over, this CPU's caches, and so the end that applies.
    varying_bytes: int | None = None
    caches: list[int] = []
    cache_state: Literal["warm", "between", "cold"] | None = None
    #: The time with this machine's thunks, where the trace has others.
    ns_own_mitigations: Estimate | None = None
    #: From the trace before it.
    change: TimeChange | None = None
    #: These are of `run --flows`. For a stream, `flows` counts those of the capture.
    flows: int | None = None
    cpus: int | None = None
    feeding: Feeding | None = None

    @property
    def unit(self) -> str:
        """What the main figure is of, in a sentence. A trace may be of events."""
        return packet_path.unit(self.program_type) if self.paths else self.per

    @property
    def ns(self) -> Estimate:
        """The main figure."""
        return self.ns_per_call if self.per == "call" and self.ns_per_call else self.ns_per_run


def summarize_all(measurement: Measurement) -> list[Result]:
    """Summarize each series that has a figure."""
    finished = figures.finished(measurement)
    results = [summarize(series, finished) for series in finished]
    # The rounds of merged results were not taken together.
    pairs = itertools.pairwise(() if MERGED in measurement.request else finished)
    for (a, b), result in zip(pairs, results[1:], strict=False):
        if (
            a.traced
            and b.traced
            and a.traced.scenario == b.traced.scenario
            and len(a.rounds) == len(b.rounds)
            and a.traced.covers_like(b.traced)
        ):
            timed = change(figures.timings(a), figures.timings(b), paired=True)
            grown = b.traced.instructions - a.traced.instructions
            result.change = TimeChange(
                a=a.kernel, b=b.kernel, ns=timed.absolute, relative=timed.relative, instructions=grown
            )
            result.warnings += advice.gap_warnings(timed.relative)
    return results


def summarize(series: Series, beside: Sequence[Series] = ()) -> Result:
    """Estimate the figures of a series. It shares warnings of the machine with those `beside` it."""
    curves = series.curves()
    depths = list(curves[0])
    slopes, loop = series.slopes(), [sample.control_ns for sample in series.rounds]
    by_depth = [
        Depth(depth, Timings([times[depth] for times in curves], [loop]).estimate()) for depth in depths
    ]
    curve = regimes.fit(curves, loop)
    per_call, per_run = _counters(series.rounds)
    cycles, cycles_source = _cycles(series, per_call)
    instructions, instructions_source = _instructions(series, per_call)
    executed = per_call["instructions"].value if "instructions" in per_call else instructions
    if series.shape == OBJECT and (executed or 0) < 0:
        # Falling through an empty slot can take more instructions than the call and the next program.
        instructions = executed = instructions_source = None
    clocks = [sample.clock_ghz for sample in series.rounds if sample.clock_ghz and not series.emulated]
    whole_path = bool(series.offer) or depths[-1] == len(series.path) - 1
    timings = figures.timings(series)
    result = Result(
        kernel=series.kernel,
        release=series.release,
        host=series.host,
        shape=series.shape,
        method=series.method,
        emulated=series.emulated,
        cpu=series.machine.cpu,
        cpu_identity=series.machine.cpu_identity,
        ssbd=series.ssbd,
        mitigations=series.mitigations,
        retpoline=series.retpoline,
        kind=series.kind,
        per=figures.per(series),
        path=series.path,
        returned=series.returned,
        returned_name=packet_path.action_name(series.returned, series.program_type),
        program_type=series.program_type,
        ns_per_packet=by_depth[-1].ns if whole_path else None,
        ns_per_call=_mean(series.rounds, Round.slope),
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
        overhead_ns=_mean(series.rounds, _overhead),
        depths=by_depth,
        linear=curve.linear,
        knees=curve.knees,
        regimes=curve.regimes,
        placements=_placements([*series.rounds, *series.recorded_rounds]),
        modes=modes.find(timings.values),
        round_range=(min(slopes), max(slopes)) if slopes else None,
        shared_core=_shared_core(series),
        rounds=len(series.rounds),
        batches=sum(sample.batch_count for sample in series.rounds),
        discarded=sum(sample.discarded for sample in series.rounds),
        warnings=[*advice.warnings(series, beside), *flows.warnings(series)],
    )
    if offer := series.offer:
        result.flows, result.cpus = offer.flows, offer.cpus
        result.feeding = flows.summarize(series, offer, beside)
    if series.traced:
        _add_trace(result, series.traced, timings, clocks)
    return result


def _add_trace(result: Result, traced: TraceTiming, whole: Timings, ghz: list[float]) -> None:
    def path_time(timed: TimedPath) -> PathTime:
        if min(len(timed.ns), len(timed.preparing_ns)) < 2:
            raise BadInput(f"a path of {result.kernel} does not hold two rounds", "Measure it again.")
        return PathTime(
            packet=timed.number,
            share=timed.share,
            path=timed.path,
            returned=timed.returned,
            instructions=timed.instructions,
            ns=whole.beside(timed.ns).estimate(),
            preparing_ns=whole.beside(timed.preparing_ns).estimate(),
            restored_bytes=timed.restored_bytes,
            stand_ins=timed.stand_ins,
        )

    counted = result.counters_per_run.get("cycles")
    cycles = counted or (result.ns_per_run.scaled(statistics.median(ghz)) if ghz else None)
    result.guest_cpu, result.instructions = traced.guest_cpu, traced.instructions
    result.cycles, result.cycles_counted = cycles, counted is not None
    result.ipc = traced.timed_instructions / cycles.value if cycles and cycles.low > 0 else None
    result.paths = list(map(path_time, traced.paths))
    _add_caches(result, traced, whole)
    if (count := len(traced.own_mitigations_ns)) > 1:
        edited = whole.beside(traced.own_mitigations_ns)
        result.ns_own_mitigations = own = edited.scaled(whole.drift_since(count)).estimate()
        result.warnings.append(
            f"{result.kernel} was traced with {traced.other_mitigations}, which this machine runs. With this "
            f"machine's thunks, {packet_path.a_run(result.unit)} takes about {own.value:.0f} ± "
            f"{math.ceil(own.margin)} ns, and not {result.ns.value:.0f}. {RETRACE}"
        )


def _add_caches(result: Result, traced: TraceTiming, whole: Timings) -> None:
    rows = result.cache_lines = traced.cache_lines
    if len(traced.cold_ns) > 1:
        result.ns_cold = whole.beside(traced.cold_ns).estimate()
    elif rows and not any(row.cold for row in rows):
        result.ns_cold = result.ns
    result.caches = traced.caches
    if rows and all(row.bytes is not None for row in rows):
        result.varying_bytes = spread = sum(row.bytes or 0 for row in rows)
        if len(traced.caches) > 1:
            fits_own, fits_shared = spread <= traced.caches[1], spread <= traced.caches[-1]
            result.cache_state = "warm" if fits_own else "between" if fits_shared else "cold"


def _mean(rounds: Sequence[Round], figure: Callable[[Round], float | None]) -> Estimate | None:
    """Estimate a figure from the rounds that have it. None if fewer than two do."""
    timings = Timings.of(rounds, figure)
    return timings.estimate() if len(timings) > 1 else None


def _shared_core(series: Series) -> SharedCore | None:
    """None unless there were rounds of both kinds, and they differ. The reference loop alone sorts them."""
    cycles = [(sample.control_ns or 0) * (sample.clock_ghz or 0) for sample in series.rounds]
    kinds = None if series.emulated else Timings(series.slopes(), [cycles]).by_sibling()
    if not kinds:
        return None
    alone, shared = (Timings(values, []).estimate() for values in kinds)
    return SharedCore(alone, shared, *map(len, kinds)) if shared.low > alone.high else None


def _counters(rounds: Sequence[Round]) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Estimate each counted event per call, and per run at the greatest depth."""

    def counts(sample: Round, name: str) -> dict[int, float]:
        return medians([*sample.batches, *sample.instrumented], name)

    def slope(name: str, sample: Round) -> float | None:
        return estimates.slope(counts(sample, name))

    def at_depth(name: str, depth: int, sample: Round) -> float | None:
        return counts(sample, name).get(depth)

    batches = [batch for sample in rounds for batch in (*sample.batches, *sample.instrumented)]
    per_call, per_run = {}, {}
    for name in dict.fromkeys(name for batch in batches for name in batch.counts()):
        if count := _mean(rounds, partial(slope, name)):
            per_call[name] = count
        if count := _mean(rounds, partial(at_depth, name, max(medians(batches, name)))):
            per_run[name] = count
    return per_call, per_run


def _cycles(
    series: Series, per_call: dict[str, Estimate]
) -> tuple[Estimate | None, Literal["counted", "estimated"] | None]:
    if series.emulated:
        return None, None
    if "cycles" in per_call:
        return per_call["cycles"], "counted"
    estimate = _mean(series.rounds, _estimated_cycles)
    return estimate, "estimated" if estimate else None


def _estimated_cycles(sample: Round) -> float | None:
    ns = sample.slope()
    return ns * sample.clock_ghz if ns is not None and sample.clock_ghz else None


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
    names = dict.fromkeys(sample.placement for sample in rounds if sample.placement)
    means = {
        name: _mean([sample for sample in rounds if sample.placement == name], Round.slope) for name in names
    }
    return {name: mean for name, mean in means.items() if mean}
