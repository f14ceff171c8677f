"""From what perf printed to a profile, with a warning of what makes it unsound."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from tcprof_analyze.calls import attribution
from tcprof_core.documents.profiles import BPF_PREFIX, Profile, Stack
from tcprof_core.errors import CannotMeasure
from tcprof_flame import events, stacks

#: With fewer, a frame with a tenth of the cost is wrong by a quarter or more.
_FEW_SAMPLES = 600
#: How far the software clock's samples may be from the CPU time that they stand for.
_COVERAGE = 0.9, 1.1
#: How the names of the feeder's programs begin.
_FEEDER = f"{BPF_PREFIX}tcprof_"


def fill(
    result: Profile, text: bytes, code: attribution.CodeMap | None = None, path: Sequence[int] = ()
) -> Profile:
    """Give a blank profile its stacks. One with nothing to draw is refused."""
    result.events = list(dict.fromkeys(map(events.base_name, result.events)))
    attribution.add_samples(result, text, code, path)
    return checked(result)


def set_feeder_apart(profile: Profile) -> Profile:
    """Keep the cost of feeding packets from counting as that of the programs.

    The feeder's own samples, and those in user mode, where the packets are made, become one frame.
    """
    own = {location.frame for location in profile.code}
    merged: dict[tuple[str, ...], Stack] = {}
    for stack in profile.stacks:
        frames = list(_without_feeder(stack.frames, own))
        in_programs = any(frame.startswith(BPF_PREFIX) for frame in frames)
        if not in_programs and (len(frames) < len(stack.frames) or len(frames) == 1):
            frames = [frames[0], "feeder"]
        total = merged.setdefault((stack.event, *frames), replace(stack, frames=frames, samples=0, weight=0))
        total.samples += stack.samples
        total.weight += stack.weight
    unresolved = sum(stack.samples for stack in merged.values() if stack.frames[-1].startswith("["))
    return replace(profile, stacks=[merged[key] for key in sorted(merged)], empty=0, unresolved=unresolved)


def _without_feeder(frames: Sequence[str], own: Collection[str]) -> Iterator[str]:
    """Leave out the feeder's frames. `own` are those of the user's programs, which are known by address.

    perf may give the feeder no name, or that of a program that was unloaded from the same address.
    """
    caller = ""
    for frame in frames:
        is_misnamed = (
            own and frame not in own and caller == "bpf_test_run" and frame.startswith((BPF_PREFIX, "["))
        )
        if not (frame.startswith(_FEEDER) or is_misnamed):
            yield (caller := frame)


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
