"""Draw the flame graph of one profile, or of the difference between two."""

from typing import Literal

from tcprof_core.documents.profiles import BPF_PREFIX, PARTS, Profile
from tcprof_core.errors import BadInput
from tcprof_flame import annotate, colors, costs, events, stacks, svg, tree, units
from tcprof_flame.folded import INNER_SEMICOLON
from tcprof_flame.svg import Box, Key
from tcprof_flame.units import amount

Color = Literal["kind", "ipc"]
#: With an event's name after it, this names the column that counts that event's samples.
_SAMPLES = "samples of "


def title_of(profile: Profile, *, with_shape: bool = True) -> str:
    release = f" ({profile.release})" if profile.release not in ("", profile.kernel) else ""
    return f"{profile.kernel}{release}{', ' + profile.shape if profile.shape and with_shape else ''}"


def _order(*profiles: Profile) -> list[str]:
    """Order parts as a call runs them, and programs as they were loaded: link2 before link10."""
    loaded = (location.frame for profile in profiles for location in profile.code)
    return list(
        dict.fromkeys(
            [*PARTS, *loaded, *(BPF_PREFIX + name for profile in profiles for name in profile.path)]
        )
    )


def flame_graph(
    profile: Profile, *, merge_links: bool = False, color: Color = "kind", title: str | None = None
) -> str:
    """Draw an SVG whose widths are the first event. Colouring by IPC needs cycles and instructions."""
    pair = costs.counter_events(profile)
    if color == "ipc" and pair is None:
        raise BadInput(
            f"{profile.kernel} has no samples of both cycles and instructions, so its frames have no IPC",
            "Leave out --color ipc, or profile on a machine with hardware counters.",
        )
    shown = stacks.with_links_merged(profile) if merge_links else profile
    first, runs, unit = profile.events[0], profile.runs or 1, units.unit_of(profile)
    others = [event for event in profile.events[1:] if units.has_periods(profile, event)]
    columns = {
        event: stacks.sorted_weights(shown, event, inner=INNER_SEMICOLON) for event in (first, *others)
    }
    for event in {first, *(pair or ())}:
        if stacks.sample_count(shown, event):
            columns[_SAMPLES + event] = stacks.sorted_weights(
                shown, event, in_samples=True, inner=INNER_SEMICOLON
            )
    about = "~" if costs.estimates_ipc(profile) else ""
    with_parts = {location.frame for location in shown.code}

    def box(place: tree.NodePosition) -> Box:
        sums = place.amounts
        weight = amount(sums[first] / runs)
        facts = [f"{weight} {unit}", f"{place.width:.2%}"]
        if (samples := sums.get(_SAMPLES + first)) and unit.name != "samples":
            facts.append(f"{samples:,} samples")
        facts += [f"{amount(sums[event] / runs)} {events.base_name(event)}" for event in others]
        ipc = None
        if pair:
            taken = [int(sums.get(_SAMPLES + event, 0)) for event in pair]
            ipc = costs.ipc(profile, pair, [sums[event] for event in pair], taken)
            facts.append("too few samples for IPC" if ipc is None else f"IPC {about}{ipc:.2f}")
        if color == "ipc":
            return Box(
                place, colors.by_ipc(ipc), ", ".join(facts), "" if ipc is None else f"IPC {about}{ipc:.2f}"
            )
        if place.parent is None:
            fill = colors.NEUTRAL
        elif place.name in PARTS and place.parent in with_parts:
            fill = colors.PARTS[place.name]
        else:
            fill = colors.by_name(place.name)
        return Box(place, fill, ", ".join(facts), f"{weight} {unit.name}" if unit.per_run else "")

    places = list(tree.lay_out(columns, _order(shown)))
    has_bpf = any(place.name.startswith(BPF_PREFIX) for place in places)
    return svg.render(
        list(map(box, places)),
        title=title or title_of(profile),
        subtitles=[f"Width is {unit}. {units.method(profile)}", *units.paths(profile)],
        note=annotate.attribution_note(profile),
        keys=_ipc_keys() if color == "ipc" else _kind_keys(shown) if has_bpf else [],
    )


def _ipc_keys() -> list[Key]:
    low, middle, high = colors.IPC_RANGE
    meanings = {
        low: f"IPC {low:g}",
        middle: f"{middle:g}",
        high: f"{high:g} or more",
        None: "too few samples",
    }
    return [Key(colors.by_ipc(ipc), meaning) for ipc, meaning in meanings.items()]


def _kind_keys(profile: Profile) -> list[Key]:
    parts = {location.part for location in profile.code}
    keys = [Key(colors.PARTS[part], part) for part in PARTS if part in parts]
    return [Key(colors.OTHER, "other code"), Key(colors.BPF, "BPF"), *keys]


def comparable(a: Profile, b: Profile, *, merge_links: bool = False) -> tuple[Profile, Profile]:
    """Check that two profiles can be subtracted, and reshape them as their difference is drawn."""
    units.common_unit(a, b)
    if merge_links:
        a, b = stacks.with_links_merged(a), stacks.with_links_merged(b)
    if a.code and b.code:
        a, b = stacks.from_first_program(a), stacks.from_first_program(b)
    return a, b


def difference_graph(a: Profile, b: Profile, *, merge_links: bool = False, title: str | None = None) -> str:
    """Draw b's cost less a's. Each stack is as wide as its larger cost, so that none can vanish unseen."""
    unit = units.common_unit(a, b)
    a, b = comparable(a, b, merge_links=merge_links)
    before, after = (stacks.weights_per_run(side, INNER_SEMICOLON) for side in (a, b))
    widths = {stack: max(before.get(stack, 0), after.get(stack, 0)) for stack in before | after}

    def box(place: tree.NodePosition) -> Box:
        x, y = place.amounts["a"], place.amounts["b"]
        change = amount(y - x, signed=True)
        verdict = "vanished" if not y else "new" if not x else f"{(y - x) / x:+z.1%}"
        detail = f"{change} {unit} ({verdict}): {amount(x)} in {a.kernel}, {amount(y)} in {b.kernel}"
        # The fill's strength times the frame's width is the change, so colour adds up as cost does.
        fill = colors.by_change((y - x) / (place.amounts["width"] or 1))
        return Box(place, fill, detail, f"{change} {unit.name}", vanished=not y)

    return svg.render(
        [box(place) for place in tree.lay_out({"width": widths, "a": before, "b": after}, _order(a, b))],
        title=title or f"From {title_of(a, with_shape=a.shape != b.shape)} to {title_of(b)}",
        subtitles=[
            f"Change in {unit}; width is the larger cost. {units.method(a, b)}",
            *units.paths(a, b),
            *filter(None, [annotate.largest_change(a, b)]),
        ],
        note=annotate.attribution_note(a, b),
        keys=[
            Key(colors.by_change(1), f"costs more in {b.kernel}"),
            Key(colors.by_change(0), "the same"),
            Key(colors.by_change(-0.6), "costs less"),
            Key(colors.by_change(-1), "vanished", vanished=True),
        ],
    )
