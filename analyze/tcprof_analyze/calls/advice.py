"""What is wrong with the conditions of a measurement, with the numbers and a remedy."""

from collections.abc import Iterator, Sequence

from tcprof_core import estimates
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Series
from tcprof_core.documents.recording import OBJECT

#: From these on there is a warning: an interval's relative half-width, the share of batches that
#: were interrupted, and the relative range of the core clock.
WIDE, INTERRUPTED, UNSTEADY = 0.05, 0.10, 0.10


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


def kernel_warnings(facts: KernelFacts) -> list[str]:
    """The settings that change what a BPF program costs."""
    found = []
    if facts.sysctls.get("net.core.bpf_jit_enable") == "0":
        found.append(
            "the JIT is off (net.core.bpf_jit_enable is 0), so this is the interpreter's cost. "
            "Set it to 1 to time compiled code."
        )
    if (harden := facts.sysctls.get("net.core.bpf_jit_harden")) == "2":
        found.append(
            f"hardening is on (net.core.bpf_jit_harden is {harden}): constants are blinded, and every call "
            "is indirect. Set it to 0, unless production runs this way."
        )
    if facts.sysctls.get("kernel.bpf_stats_enabled") == "1":
        found.append(
            "BPF statistics were left on (kernel.bpf_stats_enabled is 1). They read the clock twice in each "
            "run, for 20 ns or more, which the slope leaves out but each depth's time includes. "
            "Set it to 0."
        )
    return found


def governor_warnings(facts: KernelFacts) -> list[str]:
    if facts.governor in ("", "performance"):
        return []
    return [
        f"the frequency governor is {facts.governor}, so the clock may change during a run. "
        "Fix it with `cpupower frequency-set -g performance`."
    ]


def _unavailable_counters(series: Series) -> Iterator[str]:
    batches = [batch for each in series.rounds for batch in (*each.batches, *each.instrumented)]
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
    """Those that were timed on its machine. They get one warning, which is the same text for each."""
    return [each for each in beside if _timed_on(each) == _timed_on(series)] or [series]


def _spread(series: Series) -> str:
    """Empty unless it is noisy."""
    samples, unit = series.slopes(), "call"
    if series.shape == OBJECT:
        samples, unit = [times[max(times)] for each in series.rounds if (times := each.times())], "packet"
    if len(samples) < 2 or (mean := estimates.drifting_mean(samples)).margin <= WIDE * abs(mean.value):
        return ""
    low, high, margin = (
        f"{float(f'{value:.{digits}g}'):z,g}"
        for value, digits in ((min(samples), 3), (max(samples), 3), (mean.margin, 2))
    )
    return (
        f"{series.kernel}, {series.shape} is noisy: its {len(samples)} rounds range from {low} "
        f"to {high} ns a {unit}, and the mean is known to ±{margin} ns."
    )


def _noise(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    if _spread(series):
        (_, first), *others = [(each, said) for each in _together(series, beside) if (said := _spread(each))]
        names = "; ".join(f"{each.kernel}, {each.shape}" for each, _ in others)
        also = f" So {'are' if others[1:] else 'is'} {names}." if others else ""
        yield f"{first}{also} Raise --budget, or choose an idle CPU with --cpu-id."


def _interruptions(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    rounds = [each for other in _together(series, beside) for each in other.rounds]
    discarded = sum(each.discarded for each in rounds)
    tried = discarded + sum(len(each.batches) + len(each.instrumented) for each in rounds)
    if discarded > INTERRUPTED * tried:
        yield (
            f"{_timed_on(series)}: {discarded} of {tried} batches were interrupted and redone, so other work "
            "shares the CPU. Stop it, or choose an idle CPU with --cpu-id."
        )


def _timed_on(series: Series) -> str:
    return "host" if series.method == REPLAY else series.kernel


def _clock(series: Series, beside: Sequence[Series]) -> Iterator[str]:
    together = _together(series, beside)
    clocks = sorted(each.clock_ghz for other in together for each in other.rounds if each.clock_ghz)
    # Among hundreds of readings, a few are always disturbed.
    stray = len(clocks) // 20
    clocks = clocks[stray : len(clocks) - stray]
    if clocks and clocks[-1] - clocks[0] > UNSTEADY * clocks[-1]:
        yield (
            f"{_timed_on(series)}: the core clock moved between {clocks[0]:.2f} and {clocks[-1]:.2f} GHz. "
            "Compare cycles rather than time, or switch frequency boost off."
        )
