"""Say in words what a profile's weights measure, and how it was taken."""

from collections.abc import Mapping
from dataclasses import dataclass

from tcprof_core import packet_path
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_flame import events, stacks

#: How many programs of a path fit on one line of a graph.
_MOST_PROGRAMS = 6


@dataclass(frozen=True)
class Unit:
    #: "ns", "emulated ns", "samples" or an event's name.
    name: str
    per_run: bool

    def __str__(self) -> str:
        return f"{self.name} per run" if self.per_run else self.name


def unit_of(profile: Profile) -> Unit:
    event = events.base_name(profile.events[0])
    if not has_periods(profile, profile.events[0]):
        name = "samples"
    elif event in events.CLOCKS:
        name = "emulated ns" if profile.emulated else "ns"
    else:
        name = event
    return Unit(name, profile.runs is not None)


def has_periods(profile: Profile, event: str) -> bool:
    """Tell whether weights count the event. Older perf prints no periods, and then they count samples."""
    return bool(event) and stacks.total(profile, event) != stacks.sample_count(profile, event)


def check_emulation(emulated: Mapping[str, bool]) -> None:
    """Refuse to compare an emulated kernel with a real one. `emulated` is by kernel."""
    if len(set(emulated.values())) > 1:
        real, *_, guest = sorted(emulated, key=emulated.__getitem__)
        raise BadInput(
            f"{guest} runs under emulation and {real} does not, so their times cannot be compared",
            "Add --replay to profile the code of both kernels on this CPU.",
        )


def common_unit(a: Profile, b: Profile) -> Unit:
    """Return the unit that two profiles share, or raise if they may not be subtracted."""
    check_emulation({f"{a.kernel} (a)": a.emulated, f"{b.kernel} (b)": b.emulated})
    unit_a, unit_b = unit_of(a), unit_of(b)
    if unit_a != unit_b:
        remedy = "Say how many runs a file covers with --runs."
        raise BadInput(
            f"{a.kernel} is in {unit_a}, and {b.kernel} in {unit_b}",
            remedy if unit_a.name == unit_b.name else "Choose an event that both have with --event.",
        )
    return unit_a


def amount(value: float, *, signed: bool = False) -> str:
    """Format an amount with three significant digits, or with all of a whole number's."""
    size = abs(value)
    decimals = 0 if size >= 100 or value == int(value) else 1 if size >= 10 else 2 if size >= 0.1 else 3
    return f"{value:{'+' if signed else ''}z,.{decimals}f}"


def source(profile: Profile) -> str:
    """Say where the samples were taken."""
    if profile.method == "file":
        return "read from a file"
    if profile.method == "trace":
        return "counted exactly in a trace"
    if profile.method == "replay":
        return f"replayed on {cpu_name(profile.machine, short=True) if profile.machine else 'this CPU'}"
    where = "watched in the kernel" if profile.method == "watch" else "in the kernel"
    if profile.emulated:
        return f"{where}, UNDER EMULATION: not a hardware cost"
    return f"{where} on {cpu_name(profile.machine, short=True)}" if profile.machine else where


def method(*profiles: Profile) -> str:
    """Say in a sentence how the weights were obtained."""
    sources = " and ".join(dict.fromkeys(map(source, profiles)))
    sampled = [profile for profile in profiles if profile.method != "trace"]
    return f"Sampled with {sampled_with(sampled[-1])}, {sources}." if sampled else f"{sources.capitalize()}."


def path(profile: Profile, *, most: int | None = None) -> str:
    """Say where the packet went and what it returned, or nothing unless the user's object was run."""
    return packet_path.describe(profile.path, profile.returned, profile.program_type, most=most)


def paths(*profiles: Profile) -> list[str]:
    """Write the lines under a graph's title: one path, or each kernel's if they differ."""
    lines = [path(profile, most=_MOST_PROGRAMS) for profile in profiles]
    if len(set(map(path, profiles))) == 1:
        return lines[:1] if lines[0] else []
    return [f"{profile.kernel}: {line}" for profile, line in zip(profiles, lines, strict=True) if line]


def sampled_with(profile: Profile) -> str:
    """Say which events were sampled."""
    sampled = profile.events[: -1 if profile.exact_instructions else None]
    if len(sampled) == 1 and events.base_name(sampled[0]) in events.CLOCKS:
        return f"the software clock ({sampled[0]})"
    return " and ".join(filter(None, sampled)) or "an unnamed event"
