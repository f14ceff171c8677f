"""What `fold` says of a profile, beside its stacks."""

from tcprof_core.documents.profiles import Profile
from tcprof_flame import stacks


def other_events(profile: Profile) -> str:
    """Empty, unless a file holds more than the event that is shown."""
    first, *others = (
        f"{event} ({stacks.sample_count(profile, event):,} samples)" for event in profile.events
    )
    if not others:
        return ""
    return f"{profile.kernel}: showing {first}. Choose with --event: it also has {', '.join(others)}."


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
