"""Present what `fold` says of a profile beside its stacks."""

from tcprof_core.documents.profiles import Profile
from tcprof_flame import folded, names, stacks


def other_events(profile: Profile) -> str:
    """Name the events that a file holds besides the one that is shown, if it holds any."""
    if len(profile.events) < 2:
        return ""
    first, *others = (
        f"{event} ({count:,} samples)" if (count := stacks.sample_count(profile, event)) else event
        for event in profile.events
    )
    return f"{profile.kernel}: showing {first}. Choose with --event: it also has {', '.join(others)}."


def document(profile: Profile) -> dict[str, object]:
    event = profile.events[0]
    raw = stacks.sorted_weights(profile)
    [shown] = folded.added_up(list(map(names.as_text, raw)), raw.weights)
    return {
        "event": event or None,
        "other_events": profile.events[1:],
        "samples": stacks.sample_count(profile, event) or None,
        "lost": profile.lost,
        "unresolved": profile.unresolved,
        "empty": profile.empty,
        "stacks": dict(zip(shown.stacks, shown.weights, strict=True)),
    }
