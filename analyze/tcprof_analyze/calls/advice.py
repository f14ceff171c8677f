"""What is wrong with the conditions of a measurement, with the numbers and a remedy."""

import statistics
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls import figures
from tcprof_core import estimates
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Series

#: From these on there is a warning: an interval's relative half-width, the share of batches that
#: were interrupted, and the relative range of the core clock.
WIDE, INTERRUPTED, UNSTEADY = 0.05, 0.10, 0.10
#: By how much the times of two traces of one kernel and one packet can differ.
_DATA_PLACEMENT = 0.05


def warnings(series: Series, beside: Sequence[Series] = ()) -> list[str]:
    # A replay runs bytes that were compiled elsewhere, and no BPF program of this kernel.
    settings = [] if series.method == REPLAY else kernel_warnings(series.machine)
    if series.emulated:
        return [*series.notes, *settings]
    return [
        *series.notes,
        *settings,
        *_unavailable_counters(series),
        *_noise(series, beside),
        *_interruptions(series, beside),
        *_clock(series, beside),
        *governor_warnings(series.machine),
    ]


def gap_warnings(relative: estimates.Estimate | None) -> list[str]:
    """Warn of a gap between the times of two traces that two of the same kernel might show too."""
    if relative is None or relative.includes_zero or abs(relative.value) >= _DATA_PLACEMENT:
        return []
    return [
        f"a gap of under {_DATA_PLACEMENT:.0%} between two traces can come from where each guest put its "
        "data, which the interval does not cover. Trace both again to see whether it holds."
    ]


def kernel_warnings(facts: KernelFacts) -> list[str]:
    """Warn of the settings that change what a BPF program costs."""
    warnings = []
    if facts.sysctls.get("net.core.bpf_jit_enable") == "0":
        warnings.append(
            "the JIT is off (net.core.bpf_jit_enable is 0), so this is the interpreter's cost. "
            "Set it to 1 to time compiled code."
        )
    if (harden := facts.sysctls.get("net.core.bpf_jit_harden")) == "2":
        warnings.append(
            f"hardening is on (net.core.bpf_jit_harden is {harden}): constants are blinded, and every call "
            "is indirect. Set it to 0, unless production runs this way."
        )
    if facts.sysctls.get("kernel.bpf_stats_enabled") == "1":
        warnings.append(
            "BPF statistics were left on (kernel.bpf_stats_enabled is 1). They read the clock twice in each "
            "run, for 20 ns or more, which the slope leaves out but each depth's time includes. "
            "Set it to 0."
        )
    return warnings


def governor_warnings(facts: KernelFacts) -> list[str]:
    if facts.governor in ("", "performance"):
        return []
    return [
        f"the frequency governor is {facts.governor}, so the clock may change during a run. "
        "Fix it with `cpupower frequency-set -g performance`."
    ]


def _unavailable_counters(series: Series) -> Iterator[str]:
    batches = [batch for sample in series.rounds for batch in (*sample.batches, *sample.instrumented)]
    opened = dict.fromkeys(name for batch in batches for name in batch.counters)
    if dead := [name for name in opened if not any(name in batch.counts() for batch in batches)]:
        yield (
            f"these counters are unavailable: {', '.join(dead)}. They could be opened, but never counted, "
            "as happens under some hypervisors."
        )
    elif series.method == "perf" and batches and not opened:
        yield (
            "the counters are unavailable: they never ran for a whole batch, because they were throttled or "
            "shared. Stop other users of the PMU, such as perf or the NMI watchdog."
        )


def _together(series: Series, beside: Sequence[Series]) -> Sequence[Series]:
    """The series that were timed on the same machine as this one. They share one warning."""
    return [other for other in beside if _timed_on(other) == _timed_on(series)] or [series]


def _is_noisy(series: Series) -> bool:
    """Whether more rounds would help. They cannot narrow what the SMT sibling adds to an interval."""
    samples = figures.timings(series).values
    return len(samples) > 1 and estimates.margin_of_mean(samples) > WIDE * abs(statistics.fmean(samples))


def _name(series: Series) -> str:
    if series.offer:
        return f"{series.kernel} with {series.offer.label}"
    return series.kernel if figures.per(series) == "packet" else f"{series.kernel} ({series.shape})"


def _noise(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    if not _is_noisy(series):
        return
    first, *others = filter(_is_noisy, _together(series, beside))
    samples = figures.timings(first).values
    low, high = (f"{float(f'{value:.3g}'):z,g}" for value in (min(samples), max(samples)))
    also = f" So is that of {' and of '.join(map(_name, others))}." if others else ""
    yield (
        f"The timing of {_name(first)} is noisy: its {len(samples)} rounds range from {low} to {high} ns "
        f"a {figures.per(first)}.{also} Raise --budget, or choose an idle CPU with --cpu-id."
    )


def _interruptions(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    rounds = [sample for other in _together(series, beside) for sample in other.rounds]
    discarded = sum(sample.discarded for sample in rounds)
    tried = discarded + sum(sample.batch_count + len(sample.instrumented) for sample in rounds)
    if discarded > INTERRUPTED * tried:
        yield (
            f"{_timed_on(series)}: {discarded} of {tried} batches were interrupted and redone, so other work "
            "shares the CPU. Stop it, or choose an idle CPU with --cpu-id."
        )


def _timed_on(series: Series) -> str:
    return "host" if series.method == REPLAY else series.kernel


def _clock(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    together = _together(series, beside)
    clocks = sorted(sample.clock_ghz for other in together for sample in other.rounds if sample.clock_ghz)
    # Among hundreds of readings, a few are always disturbed.
    stray = len(clocks) // 20
    clocks = clocks[stray : len(clocks) - stray]
    if clocks and clocks[-1] - clocks[0] > UNSTEADY * clocks[-1]:
        yield (
            f"{_timed_on(series)}: the core clock moved between {clocks[0]:.2f} and {clocks[-1]:.2f} GHz. "
            "Compare cycles rather than time, or switch frequency boost off."
        )
