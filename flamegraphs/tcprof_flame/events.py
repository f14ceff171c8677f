"""Interpret perf's event names."""

import re
from collections import Counter
from collections.abc import Sequence

from tcprof_core.errors import BadInput

CLOCKS = ("cpu-clock", "task-clock")
# cpu_atom/cycles/P, cpu_core/cycles:u/, armv8_cortex_a53/cpu_cycles,period=9/
_ON_PMU = re.compile(r"(\w+)/([\w.-]+)(?::(\w+))?(?:,[^/]*)?/:?(\w*)")


def base_name(event: str) -> str:
    """Strip PMU and modifiers: `cycles:ppp`, `cpu-cycles` and `cpu/event=0x3c,name=cycles/` give `cycles`."""
    name, _, inside = event.partition("/")
    terms = inside.partition("/")[0].split(",")
    if terms[0] and "=" not in terms[0]:
        name = terms[0]
    name = next((term.removeprefix("name=") for term in terms if term.startswith("name=")), name)
    head, _, modifiers = name.rpartition(":")
    if head and set(modifiers) <= set("ukhIGHpPSDWeb"):
        name = head
    return "cycles" if name == "cpu-cycles" else name


def modes(event: str) -> set[str]:
    """Return the modes that an event counts in: "u" for user mode, and "k" for the kernel."""
    suffix = re.search(r"[:/]([A-Za-z]*)$", event)
    return (set(suffix[1]) if suffix else set()) & {"u", "k"} or {"u", "k"}


def is_precise(event: str) -> bool:
    """Tell whether an event has no skid, as with `cycles:pp`. A clock takes that modifier but ignores it."""
    suffix = re.search(r"[:/]([A-Za-z]*)$", event)
    return bool(suffix and suffix[1].count("p") >= 2) and base_name(event) not in CLOCKS


def pmu(event: str) -> str:
    """Return the kind of core that an event counts on, such as `cpu_atom`, or "" if it counts on all."""
    match = _ON_PMU.fullmatch(event)
    return match[1] if match and match[1] != "cpu" else ""


def summed_names(events: Sequence[str], wanted: str | None = None) -> dict[str, str]:
    """Map each event to the name that it is summed under, to join a hybrid CPU's events for each core type.

    They stay apart if the user wants one of them.
    """
    whole = {}
    for event in events:
        if pmu(event) and (match := _ON_PMU.fullmatch(event)):
            modifiers = match[3] or match[4]
            whole[event] = f"{match[2]}:{modifiers}" if modifiers else match[2]
    parts = Counter(whole.values())
    apart = wanted in whole
    return {
        event: name if not apart and parts[name := whole.get(event, "")] > 1 and name not in events else event
        for event in events
    }


def find(events: Sequence[str], *bases: str) -> str | None:
    return next((event for event in events if base_name(event) in bases), None)


def choose(events: Sequence[str], wanted: str, name: str) -> str:
    """Choose the event that the user named, perhaps without its modifiers."""
    fits = [wanted] if wanted in events else [event for event in events if base_name(event) == wanted]
    if len(fits) == 1:
        return fits[0]
    if not any(events):
        raise BadInput(f"{name} does not name its events", "Leave out --event.")
    problem = "several events that fit" if fits else "no samples of"
    raise BadInput(f"{name} has {problem} {wanted!r}", f"Choose one of: {', '.join(fits or events)}.")
