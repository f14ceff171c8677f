"""What perf's event names mean."""

import re
from collections import Counter
from collections.abc import Sequence

from tcprof_core.errors import BadInput

CLOCKS = ("cpu-clock", "task-clock")
# cpu_atom/cycles/P, cpu_core/cycles:u/, armv8_cortex_a53/cpu_cycles,period=9/
_ON_PMU = re.compile(r"(\w+)/([\w.-]+)(?::(\w+))?(?:,[^/]*)?/:?(\w*)")


def base_name(event: str) -> str:
    """`cycles:ppp`, `cpu_core/cycles/`, `cpu-cycles` and `cpu/event=0x3c,name=cycles/` are all `cycles`."""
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
    """Whether it counts in user mode ("u") and in the kernel ("k")."""
    suffix = re.search(r"[:/]([A-Za-z]*)$", event)
    return (set(suffix[1]) if suffix else set()) & {"u", "k"} or {"u", "k"}


def is_precise(event: str) -> bool:
    """Whether its samples have no skid, as with `cycles:pp`. A clock takes that modifier and ignores it."""
    suffix = re.search(r"[:/]([A-Za-z]*)$", event)
    return bool(suffix and suffix[1].count("p") >= 2) and base_name(event) not in CLOCKS


def pmu(event: str) -> str:
    """The kind of core that it counts on, such as `cpu_atom`. Nothing if it counts on all."""
    found = _ON_PMU.fullmatch(event)
    return found[1] if found and found[1] != "cpu" else ""


def summed_names(events: Sequence[str], wanted: str | None = None) -> dict[str, str]:
    """What each event counts towards. A hybrid CPU has an event for each kind of core, and they are one.

    They stay apart if the user wants one of them.
    """
    whole = {}
    for event in events:
        if pmu(event) and (found := _ON_PMU.fullmatch(event)):
            modifiers = found[3] or found[4]
            whole[event] = f"{found[2]}:{modifiers}" if modifiers else found[2]
    parts = Counter(whole.values())
    apart = wanted in whole
    return {
        event: name if not apart and parts[name := whole.get(event, "")] > 1 and name not in events else event
        for event in events
    }


def find(events: Sequence[str], *bases: str) -> str | None:
    return next((event for event in events if base_name(event) in bases), None)


def choose(events: Sequence[str], wanted: str, name: str) -> str:
    """The event that the user means, who may leave out its modifiers."""
    fits = [wanted] if wanted in events else [each for each in events if base_name(each) == wanted]
    if len(fits) == 1:
        return fits[0]
    if not any(events):
        raise BadInput(f"{name} does not name its events", "Leave out --event.")
    problem = "several events that fit" if fits else "no samples of"
    raise BadInput(f"{name} has {problem} {wanted!r}", f"Choose one of: {', '.join(fits or events)}.")
