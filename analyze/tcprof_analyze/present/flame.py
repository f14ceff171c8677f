"""A profile's tables, its annotation, and the difference between two."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Heading,
    Preformatted,
    Presentation,
    Span,
    Table,
    Text,
    Tone,
    Words,
)
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.facts import cpu_name, same_cpu
from tcprof_core.documents.profiles import Profile
from tcprof_flame import annotate, costs, graphs, stacks, units
from tcprof_flame.units import amount

_FEWEST_ROWS, _MOST_ROWS = 6, 16
_WORTH_A_ROW = 0.005
#: Kinds of function with less of the samples are not listed, unless there is no other.
_WORTH_LISTING = 0.05
_BAR = 20


def present(
    profiles: Sequence[Profile], paths: Sequence[Path], *, merge_links: bool, annotated: bool, by_ipc: bool
) -> Presentation:
    """Show one profile, or two and their difference. `paths` are the files that were drawn."""
    return Presentation(
        json=lambda: _document(profiles, paths, merge_links=merge_links, annotated=annotated),
        blocks=lambda: blocks(profiles, merge_links=merge_links, annotated=annotated),
        warnings=list(_warnings(profiles, annotated=annotated, by_ipc=by_ipc)),
    )


def blocks(profiles: Sequence[Profile], *, merge_links: bool, annotated: bool) -> Iterator[Block]:
    for profile in profiles:
        yield from _heading(profile)
        if len(profiles) == 1:
            yield from (*_frames(profile, merge_links=merge_links), *_skid(profiles), Gap())
        yield from _call(profile)
        if annotated:
            yield from _annotation(profile)
    if len(profiles) == 2:
        yield from difference(profiles[0], profiles[1], merge_links=merge_links)


def _warnings(profiles: Sequence[Profile], *, annotated: bool, by_ipc: bool) -> Iterator[str]:
    for profile in profiles:
        whose = f"{profile.kernel}: " if len(profiles) > 1 else ""
        yield from (whose + warning for warning in stacks.warnings_of(profile))
        if by_ipc and not costs.counter_events(profile):
            needs = "cycles and instructions, with periods"
            yield f"{profile.kernel} is not coloured by IPC, which takes {needs}"
        if annotated and not annotate.site_listings(profile):
            yield f"{profile.kernel} holds no sampled BPF instructions, so there is nothing to annotate"
    if len(profiles) == 2:
        yield from warnings_of_difference(profiles[0], profiles[1])


def _name(frame: str) -> str:
    return frame.replace(";", " ")


def _cell(value: float | None) -> str:
    return "-" if value is None else amount(value)


def _total(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _summing(*cells: str) -> list[Words]:
    return [Span(cell, Tone.NOTE) for cell in cells]


def _shown(worthwhile: Sequence[bool]) -> int:
    """How many rows to show before the one that sums up the rest, which is never a single one."""
    count = max([_FEWEST_ROWS, *(n for n, is_worth in enumerate(worthwhile[:_MOST_ROWS], 1) if is_worth)])
    return len(worthwhile) if len(worthwhile) <= count + 1 else count


def _heading(profile: Profile) -> Iterator[Block]:
    yield Heading(f"{graphs.title_of(profile)}: {units.source(profile)}")
    if path := units.path(profile):
        yield Text(path)
    yield from map(Text, mitigations.sentences([(profile.kernel, profile.mitigations)]))
    total = stacks.sample_count(profile)
    if total:
        runs = f" over {profile.runs:,} runs" if profile.runs else ""
        calls = f" of {profile.depth} calls" if profile.runs and profile.depth else ""
        yield Text(f"Sampled with {units.sampled_with(profile)}{runs}{calls}.")
        faults = (
            f"{profile.lost:,} lost, {profile.unresolved:,} unresolved, {profile.empty:,} with no call chain"
        )
        yield Text(f"{total:,} samples: {faults}.")


def _frames(profile: Profile, *, merge_links: bool) -> Iterator[Block]:
    rows = costs.frame_table(profile, merge_links=merge_links)
    unit = units.unit_of(profile)
    columns = {
        "emulated ns" if profile.emulated else "ns": [row.ns for row in rows],
        "cycles": [row.cycles for row in rows],
        "instructions": [row.instructions for row in rows],
    }
    if unit.name not in columns:
        columns = {unit.name: [row.weight for row in rows], **columns}
    table: list[list[Words]] = []
    shown = _shown([row.share >= _WORTH_A_ROW or bool(row.instructions) for row in rows])
    for index, row in enumerate(rows[:shown]):
        cells = (_cell(values[index]) for values in columns.values())
        table.append([_name(row.frame), f"{row.share:.1%}", *cells, _cell(row.ipc)])
    for label, start in ((f"{len(rows) - shown:,} other frames", shown), ("all", 0)):
        if rows[start:]:
            cells = (_cell(_total(values[start:])) for values in columns.values())
            table.append(_summing(label, f"{sum(row.share for row in rows[start:]):.1%}", *cells, ""))
    yield Table(["frame, per run" if unit.per_run else "frame"], ["share", *columns, "IPC"], table)
    counted = any(location.executed for location in profile.code) and not costs.counter_events(profile)
    notes = {
        "- is unavailable.": True,
        "Instructions are replay's exact counts, of the chain alone.": counted,
        "Instructions are the trace's exact counts.": profile.exact_instructions,
        "IPC is estimated from time and the core clock.": costs.estimates_ipc(profile),
    }
    yield Text(" ".join(note for note, holds in notes.items() if holds), Tone.NOTE)


def _skid(profiles: Sequence[Profile]) -> Iterator[Block]:
    if note := annotate.attribution_note(*profiles):
        yield Text(note + " --raw shows where they landed." * any(p.raw_stacks for p in profiles), Tone.NOTE)


def _call(profile: Profile) -> Iterator[Block]:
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
        yield Text(f"Per {packet_path.unit(profile.program_type)}: {', '.join(facts)}.")
        yield Text("That is the programs and all that they call, without the loop that runs them.", Tone.NOTE)
    elif facts:
        yield Text(f"Per call: {', '.join(facts)}.")
        yield Text(
            f"That is the whole chain, entry and exit included, divided by {profile.depth}.", Tone.NOTE
        )
    if call.estimated:
        yield Text(f"Cycles and IPC are estimated from time, at {profile.clock_ghz:.2f} GHz.", Tone.NOTE)


def _annotation(profile: Profile) -> Iterator[Block]:
    listings = annotate.site_listings(profile)
    for listing in [listed for listed in listings if listed.share >= _WORTH_LISTING] or listings[:3]:
        more = f" and {len(listing.frames) - 1} more like it" if len(listing.frames) > 1 else ""
        yield Heading(f"{listing.frames[0]}{more}: {listing.share:.1%} of the samples")
        yield _sampled(listing)
    if listings:
        yield from (Gap(), Text(annotate.attribution_note(profile), Tone.NOTE))


def _sampled(listing: annotate.SampledListing) -> Preformatted:
    lines: list[Words] = []
    for line in listing.lines:
        share = f"{line.share:6.1%}" if line.samples else " " * 6
        bar = Span("#" * round(_BAR * line.share / listing.share), Tone.BAD)
        lines.append([f"{share} {line.offset:4x}  {line.part:<9} {line.text:<34} ", bar])
    return Preformatted(lambda width: lines)


def difference(a: Profile, b: Profile, *, merge_links: bool) -> Iterator[Block]:
    rows = costs.difference_table(a, b, merge_links=merge_links)
    table: list[list[Words]] = []
    larger = max(sum(row.a for row in rows), sum(row.b for row in rows))
    shown = _shown([abs(row.change) >= _WORTH_A_ROW * larger for row in rows])
    for row in rows[:shown]:
        verdict = "vanished" if not row.b else "new" if not row.a else ""
        table.append(
            [_name(row.frame), amount(row.a), amount(row.b), amount(row.change, signed=True), verdict]
        )
    for label, some in ((f"{len(rows) - shown:,} other frames", rows[shown:]), ("all", rows)):
        if some:
            x, y = sum(row.a for row in some), sum(row.b for row in some)
            table.append(_summing(label, amount(x), amount(y), amount(y - x, signed=True), ""))
    title = f"From {a.kernel} (a) to {b.kernel} (b)"
    yield Table([f"frame, {units.common_unit(a, b)}"], ["a", "b", "change", ""], table, title)
    if largest := annotate.largest_change(a, b):
        yield Text(largest, Tone.STRONG)
    yield from _skid([a, b])
    if not a.method == b.method == "trace":
        yield Text(
            "Two profiles give no interval. `replay` and `compare` tell if a change is real.", Tone.NOTE
        )


def warnings_of_difference(a: Profile, b: Profile) -> Iterator[str]:
    if not units.common_unit(a, b).per_run:
        yield ("these are totals, which compare only if both did the same work. --runs makes them per run.")
    if a.path and b.path and (a.path, a.returned) != (b.path, b.returned):
        yield ("the packet took different paths in the two, so they did different work.")
    if a.method != b.method:
        yield ("the two were taken in different ways, so only the chain's own frames compare.")
    elif a.machine and b.machine and not same_cpu(a.machine, b.machine):
        yield (f"the two ran on different CPUs: {cpu_name(a.machine)}, and {cpu_name(b.machine)}.")


def _result(profile: Profile, merge_links: bool, annotated: bool) -> dict[str, object]:
    result: dict[str, object] = {
        "kernel": profile.kernel,
        "emulated": profile.emulated,
        "release": profile.release or None,
        "shape": profile.shape or None,
        "method": profile.method,
        "mitigations": profile.mitigations,
        "attribution": profile.attribution,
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
        "warnings": stacks.warnings_of(profile),
    }
    return result | ({"annotation": annotate.site_listings(profile)} if annotated else {})


def _document(
    profiles: Sequence[Profile], paths: Sequence[Path], *, merge_links: bool, annotated: bool
) -> dict[str, object]:
    results = [_result(profile, merge_links, annotated) for profile in profiles]
    body: dict[str, object] = {"results": results, "files": paths}
    if len(profiles) == 2:
        body["difference"] = costs.difference_table(profiles[0], profiles[1], merge_links=merge_links)
        body["instruction_difference"] = annotate.instruction_changes(profiles[0], profiles[1])
    return body
