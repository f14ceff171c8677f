"""From what perf printed to a profile, with a warning of what makes it unsound."""

from collections.abc import Sequence

from tcprof_analyze.calls import attribution
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import CannotMeasure
from tcprof_flame import events, stacks

#: With fewer, a frame with a tenth of the cost is wrong by a quarter or more.
_FEW_SAMPLES = 600
#: How far the software clock's samples may be from the CPU time that they stand for.
_COVERAGE = 0.9, 1.1


def fill(
    result: Profile, text: bytes, code: attribution.CodeMap | None = None, path: Sequence[int] = ()
) -> Profile:
    """Give a blank profile its stacks. One with nothing to draw is refused."""
    result.events = list(dict.fromkeys(map(events.base_name, result.events)))
    attribution.add_samples(result, text, code, path)
    return checked(result)


def checked(result: Profile) -> Profile:
    first = result.events[0]
    count = stacks.sample_count(result, first)
    if not count and result.method == "watch":
        raise CannotMeasure(
            f"no sample hit the program on {result.kernel}, which ran {result.runs or 0:,} times meanwhile",
            "Watch it while it has work, for a longer --duration or at a higher --frequency.",
        )
    if not count:
        raise CannotMeasure(
            f"perf took no samples of {first} on {result.kernel}",
            "Sample for a longer --duration, or choose an event that occurs.",
        )
    if count < _FEW_SAMPLES:
        result.warnings.append(f"{count} samples are too few for narrow frames. Use a longer --duration.")
    if result.cpu_ns and first in events.CLOCKS and count >= _FEW_SAMPLES:
        covered = sum(stacks.weights(result).values()) / result.cpu_ns
        if not _COVERAGE[0] < covered < _COVERAGE[1]:
            result.warnings.append(
                f"the samples add up to {covered:.0%} of the CPU time that the runs took, so times are off "
                "by that much. Use a lower --frequency, or a quieter machine."
            )
    return result
