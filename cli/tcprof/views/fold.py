"""Folded stacks on stdout, and what was left out of them on stderr."""

import sys

from tcprof import terminal
from tcprof_core.documents.profiles import Profile
from tcprof_flame import folded, stacks


def show_doubts(profile: Profile, prefix: str = "") -> None:
    for doubt in stacks.doubts(profile):
        terminal.warn(prefix + doubt)


def show_other_events(profile: Profile) -> None:
    first, *others = (
        f"{event} ({stacks.sample_count(profile, event):,} samples)" for event in profile.events
    )
    if others:
        terminal.note(
            f"{profile.kernel}: showing {first}. Choose with --event: it also has {', '.join(others)}."
        )


def show(profile: Profile) -> None:
    lines = folded.lines(stacks.weights(profile))
    if sys.stdout.isatty():
        lines = (terminal.printable(line.decode(errors="replace")).encode() for line in lines)
    sys.stdout.buffer.writelines(lines)


def document(profile: Profile) -> dict[str, object]:
    event = profile.events[0]
    weights = stacks.weights(stacks.as_text(profile))
    return {
        "event": event or None,
        "other_events": profile.events[1:],
        "samples": stacks.sample_count(profile, event) or None,
        "lost": profile.lost,
        "unresolved": profile.unresolved,
        "empty": profile.empty,
        "stacks": dict(sorted(weights.items())),
    }
