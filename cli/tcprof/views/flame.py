"""A profile's tables, its annotation, and the difference between two."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table
from rich.text import Text

from tcprof import terminal
from tcprof_core import packet_path
from tcprof_core.documents.profiles import Profile
from tcprof_flame import annotate, costs, graphs, stacks, units
from tcprof_flame.units import amount

_FEWEST_ROWS, _MOST_ROWS = 6, 16
_WORTH_A_ROW = 0.005
#: Kinds of function with less of the samples are not listed, unless there is no other.
_WORTH_LISTING = 0.05
_BAR = 20


def _say(text: str, style: str = "") -> None:
    terminal.out.print(terminal.printable(text), style=style)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _name(frame: str) -> str:
    return terminal.printable(frame.replace(";", " "))


def _cell(value: float | None) -> str:
    return "-" if value is None else amount(value)


def _total(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _shown(worthwhile: Sequence[bool]) -> int:
    """How many rows to show before the one that sums up the rest, which is never a single one."""
    count = max([_FEWEST_ROWS, *(n for n, is_worth in enumerate(worthwhile[:_MOST_ROWS], 1) if is_worth)])
    return len(worthwhile) if len(worthwhile) <= count + 1 else count


def _show_heading(profile: Profile) -> None:
    _say(f"{graphs.title_of(profile)}: {units.source(profile)}", "bold")
    if path := units.path(profile):
        _say(path)
    total = stacks.sample_count(profile)
    if total:
        runs = f" over {profile.runs:,} runs" if profile.runs else ""
        calls = f" of {profile.depth} calls" if profile.runs and profile.depth else ""
        _say(f"Sampled with {units.sampled_with(profile)}{runs}{calls}.")
        faults = (
            f"{profile.lost:,} lost, {profile.unresolved:,} unresolved, {profile.empty:,} with no call chain"
        )
        _say(f"{total:,} samples: {faults}.")


def _show_frames(profile: Profile, *, merge_links: bool) -> None:
    rows = costs.frame_table(profile, merge_links=merge_links)
    unit = units.unit_of(profile)
    columns = {
        "emulated ns" if profile.emulated else "ns": [row.ns for row in rows],
        "cycles": [row.cycles for row in rows],
        "instructions": [row.instructions for row in rows],
    }
    if unit.name not in columns:
        columns = {unit.name: [row.weight for row in rows], **columns}
    table = _table("frame, per run" if unit.per_run else "frame", "share", *columns, "IPC")
    shown = _shown([row.share >= _WORTH_A_ROW or bool(row.instructions) for row in rows])
    for index, row in enumerate(rows[:shown]):
        cells = (_cell(values[index]) for values in columns.values())
        table.add_row(_name(row.frame), f"{row.share:.1%}", *cells, _cell(row.ipc))
    for label, start in ((f"{len(rows) - shown:,} other frames", shown), ("all", 0)):
        if rows[start:]:
            cells = (_cell(_total(values[start:])) for values in columns.values())
            table.add_row(label, f"{sum(row.share for row in rows[start:]):.1%}", *cells, "", style="dim")
    terminal.out.print()
    terminal.out.print(table)
    counted = any(location.executed for location in profile.code) and not costs.counter_events(profile)
    _say(
        "- is unavailable." + " Instructions are replay's exact counts, of the chain alone." * counted, "dim"
    )


def _show_skid(profiles: Sequence[Profile]) -> None:
    if any(profile.code for profile in profiles):
        _say(annotate.SHORT_SKID_NOTE, "dim")


def _show_call(profile: Profile) -> None:
    packet = costs.per_packet(profile)
    call = packet or costs.per_call(profile)
    if call is None:
        return
    facts = [f"{amount(call.ns)} {'emulated ns' if profile.emulated else 'ns'}"] if call.ns else []
    if call.instructions:
        facts.append(f"{amount(call.instructions)} instructions")
    if call.cycles:
        facts.append(f"{amount(call.cycles)} cycles")
    if call.ipc:
        facts.append(f"IPC {call.ipc:.2f}")
    if facts and packet:
        _say(f"Per packet: {', '.join(facts)}.")
        _say("That is the programs and all that they call, without the loop that runs them.", "dim")
    elif facts:
        _say(f"Per call: {', '.join(facts)}.")
        _say(f"That is the whole chain, entry and exit included, divided by {profile.depth}.", "dim")
    if call.estimated:
        _say(f"Cycles and IPC are estimated from time, at {profile.clock_ghz:.2f} GHz.", "dim")


def _show_annotation(profile: Profile) -> None:
    listings = annotate.site_listings(profile)
    if not listings:
        terminal.warn(f"{profile.kernel} holds no sampled BPF instructions, so there is nothing to annotate")
        return
    for listing in [each for each in listings if each.share >= _WORTH_LISTING] or listings[:3]:
        more = f" and {len(listing.frames) - 1} more like it" if listing.frames[1:] else ""
        _say(f"\n{listing.frames[0]}{more}: {listing.share:.1%} of the samples", "bold")
        for line in listing.lines:
            share = f"{line.share:6.1%}" if line.samples else " " * 6
            bar = "#" * round(_BAR * line.share / listing.share)
            text = f"{share} {line.offset:4x}  {line.part:<9} {terminal.printable(line.text):<34} "
            terminal.out.print(Text.assemble(text, (bar, "red")) if bar else text.rstrip())
    _say(f"\n{annotate.SKID_NOTE}", "dim")


def _show_difference(a: Profile, b: Profile, *, merge_links: bool) -> None:
    rows = costs.difference_table(a, b, merge_links=merge_links)
    unit = units.common_unit(a, b)
    table = _table(f"frame, {unit}", "a", "b", "change", "")
    larger = max(sum(row.a for row in rows), sum(row.b for row in rows))
    shown = _shown([abs(row.change) >= _WORTH_A_ROW * larger for row in rows])
    for row in rows[:shown]:
        verdict = "vanished" if not row.b else "new" if not row.a else ""
        table.add_row(
            _name(row.frame), amount(row.a), amount(row.b), amount(row.change, signed=True), verdict
        )
    for label, some in ((f"{len(rows) - shown:,} other frames", rows[shown:]), ("all", rows)):
        if some:
            x, y = sum(row.a for row in some), sum(row.b for row in some)
            table.add_row(label, amount(x), amount(y), amount(y - x, signed=True), "", style="dim")
    _say(f"From {a.kernel} (a) to {b.kernel} (b)", "bold")
    terminal.out.print(table)
    _show_skid([a, b])
    _say("Two profiles give no interval. `replay` and `compare` tell if a change is real.", "dim")


def warn_of_difference(a: Profile, b: Profile) -> None:
    if not units.common_unit(a, b).per_run:
        terminal.warn(
            "these are totals, which compare only if both did the same work. --runs makes them per run."
        )
    if a.path and b.path and (a.path, a.returned) != (b.path, b.returned):
        terminal.warn("the packet took different paths in the two, so they did different work.")
    if a.method != b.method:
        terminal.warn("the two were taken in different ways, so only the chain's own frames compare.")
    elif a.machine and b.machine and a.machine.cpu != b.machine.cpu:
        terminal.warn(f"the two ran on different CPUs: {a.machine.cpu}, and {b.machine.cpu}.")


def show(profiles: Sequence[Profile], *, merge_links: bool, annotated: bool) -> None:
    for profile in profiles:
        _show_heading(profile)
        if len(profiles) == 1:
            _show_frames(profile, merge_links=merge_links)
            _show_skid(profiles)
            terminal.out.print()
        _show_call(profile)
        if annotated:
            _show_annotation(profile)
        if len(profiles) == 2:
            terminal.out.print()
    if len(profiles) == 2:
        _show_difference(profiles[0], profiles[1], merge_links=merge_links)


def show_files(paths: Sequence[Path]) -> None:
    terminal.note(f"wrote {', '.join(map(str, paths))}")


def _result(profile: Profile, merge_links: bool, annotated: bool) -> dict[str, object]:
    result: dict[str, object] = {
        "kernel": profile.kernel,
        "emulated": profile.emulated,
        "release": profile.release or None,
        "shape": profile.shape or None,
        "method": profile.method,
        "events": [event for event in profile.events if event],
        "unit": str(units.unit_of(profile)),
        "runs": profile.runs,
        "depth": profile.depth,
        "path": profile.path,
        "returned": profile.returned,
        "returned_name": packet_path.action_name(profile.returned, profile.program_type),
        "samples": stacks.sample_count(profile) or None,
        "lost": profile.lost,
        "unresolved": profile.unresolved,
        "empty": profile.empty,
        "per_packet": costs.per_packet(profile),
        "per_call": costs.per_call(profile),
        "frames": costs.frame_table(profile, merge_links=merge_links),
        "warnings": stacks.doubts(profile),
    }
    return result | ({"annotation": annotate.site_listings(profile)} if annotated else {})


def document(
    profiles: Sequence[Profile], paths: Sequence[Path], *, merge_links: bool, annotated: bool
) -> dict[str, object]:
    results = [_result(profile, merge_links, annotated) for profile in profiles]
    body: dict[str, object] = {"results": results, "files": paths}
    if len(profiles) == 2:
        body["difference"] = costs.difference_table(profiles[0], profiles[1], merge_links=merge_links)
    return body
