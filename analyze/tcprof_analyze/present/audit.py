"""Present the graph, the sites and the time split of `audit`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from tcprof_analyze.present.blocks import Block, Gap, Heading, Presentation, Span, Table, Text, Tone
from tcprof_analyze.present.call_graph import open_maps, slot_name
from tcprof_analyze.present.numbers import UNAVAILABLE, with_margin
from tcprof_jit.diff import calls
from tcprof_jit.record.audit import Audit, AuditedSite, Target

#: The tone of a site, by whether it is direct.
_TONES = {True: Tone.GOOD, False: Tone.DOUBT}
_INDENT = "    "


def present(audit: Audit, *, on_screen: bool = True) -> Presentation:
    """Present an audit. If stdout holds JSON or the graph, what did not load becomes a warning."""
    warnings = list(audit.warnings)
    if audit.not_loaded and not on_screen:
        warnings.append(f"{calls.not_loaded_summary(audit.not_loaded)}.")
    return Presentation(lambda: audit, lambda: _blocks(audit) if on_screen else (), warnings)


def _blocks(audit: Audit) -> Iterator[Block]:
    yield Text(f"{audit.subject} on {audit.kernel} ({audit.machine.release})", Tone.STRONG)
    yield Text(count(audit), Tone.STRONG)
    yield from _sites("Indirect sites", sorted(audit.indirect, key=lambda site: site.allowed))
    if audit.not_loaded:
        yield Heading("Not loaded")
        yield from (Text(line, Tone.DOUBT) for line in calls.not_loaded_reasons(audit.not_loaded))
    yield from _remedies([site for site in audit.indirect if not site.allowed])
    if audit.time:
        yield from _time(audit)
    if audit.sites:
        yield Heading("Calls")
        yield from _graph(audit)
    yield from _sites("Direct sites", [site for site in audit.sites if site.direct])
    if any(site.empty_chain_ns for site in audit.sites):
        yield Gap()
        yield Text(
            "Each cost is that of one call in an empty chain of the same shape, as this kernel compiles it, "
            f"replayed on {audit.replay_cpu_name or 'this CPU'}. It is not a measurement of your programs.",
            Tone.NOTE,
        )


def count(audit: Audit) -> str:
    sites, programs, indirect = len(audit.sites), len(audit.programs), len(audit.indirect)
    if not programs:
        return "No tail calls in the bytecode. None of its programs loaded."
    among = f"in {calls.counted(programs, 'program')}"
    allowed = sum(site.allowed for site in audit.sites)
    kinds = f"{sites - indirect} direct, {indirect} indirect" + (f" ({allowed} allowed)" if allowed else "")
    seen = f"{calls.counted(sites, 'site')} {among}: {kinds}." if sites else f"No tail calls {among}."
    if not audit.not_loaded:
        return seen
    return f"{seen} Another {calls.not_loaded_summary(audit.not_loaded)}."


def _graph(audit: Audit) -> Iterator[Block]:
    """Draw each program with the slots that it calls, and each array that is called by an unknown key."""
    branches: dict[str, list[list[str | Span]]] = defaultdict(list)
    edges: Counter[tuple[str, bool, str]] = Counter()
    missing = {failed.program for failed in audit.not_loaded}
    for site in audit.sites:
        for target in site.targets:
            edge = _edge(site, target) + (" (did not load)" if target.program in missing else "")
            edges[site.program, site.direct, edge] += 1
    for (program, direct, edge), times in edges.items():
        how = Span(f"{'direct' if direct else 'indirect':9}", _TONES[direct])
        branches[program].append([how, edge, f", from {times} sites" if times > 1 else ""])
    maps = set(open_maps(audit))
    for slot in audit.slots:
        if slot.map in maps:
            branches[f"{slot.map}[?]"].append([f"{slot.place} → {slot.program}"])
    for name, below in branches.items():
        yield Text(name, Tone.STRONG)
        for number, branch in enumerate(below, 1):
            yield Text(branch, label="└─ " if number == len(below) else "├─ ")


def _edge(site: AuditedSite, target: Target) -> str:
    if target.index is None and not site.direct:
        return f"{slot_name(target)} → any slot"
    return f"{slot_name(target)} → {target.program or '(empty)'}"


def _sites(title: str, sites: Sequence[AuditedSite]) -> Iterator[Block]:
    if sites:
        yield Heading(title)
    for site in sites:
        yield from _site(site)


def _site(site: AuditedSite) -> Iterator[Block]:
    where = f"instruction {site.instruction}"
    if site.merged and not (site.source and site.source.exact):
        where = " and ".join(line.place for line in site.merged)
    elif site.source:
        where = site.source.place if site.source.exact else f"after {site.source.place}"
    function = f"{site.function}, called by {site.program}" if site.in_subprogram else site.program
    cost = f"; empty chain {with_margin(site.empty_chain_ns)} ns" if site.empty_chain_ns else ""
    how = site.kind if site.direct else f"indirect ({site.kind}){', allowed' if site.allowed else ''}"
    if site.direct and len(site.targets) == 1:
        how += f" to {site.targets[0].program or slot_name(site.targets[0])}"
    yield Text([Span(f"{where} in {function}", Tone.STRONG), ": ", Span(how, _TONES[site.direct]), cost])
    if site.source and site.source.exact and site.source.text:
        yield Text(site.source.text, Tone.NOTE, _INDENT)
    for line in site.merged:
        yield Text(f"stands for {line.place}: {line.text}", Tone.NOTE, _INDENT)
    if not site.direct:
        if len(site.frames) > 1:
            steps = [
                f"{frame.function} ({PurePosixPath(frame.file).name}:{frame.line})" for frame in site.frames
            ]
            yield Text(f"inlined: {' ← '.join(steps)}", Tone.NOTE, _INDENT)
        yield Text(
            f"through: {', '.join(map(slot_name, site.targets)) or 'an unknown prog array'}", label=_INDENT
        )
    for reason in site.reasons:
        yield Text(f"likely: {reason.explanation} [{reason.cause}]", label=_INDENT)


def _remedies(sites: Sequence[AuditedSite]) -> Iterator[Block]:
    causes: dict[str, dict[str, None]] = defaultdict(dict)
    for reason in (reason for site in sites for reason in site.reasons):
        causes[reason.remedy][reason.cause] = None
    if causes:
        yield Heading("Remedies")
    for remedy, names in causes.items():
        yield Text(f"[{', '.join(names)}] {remedy}")


def _time(audit: Audit) -> Iterator[Block]:
    unit = "emulated ns per run" if audit.machine.emulated else "ns per run"
    rows = []
    for spent in audit.time:
        ns = UNAVAILABLE if spent.ns_per_run is None else f"{spent.ns_per_run:,.1f}"
        rows.append([spent.program, f"{spent.samples:,}", f"{spent.share:.1%}", ns])
    yield Table(["program"], ["samples", "share", unit], rows, "The chain's time, sampled by perf")
    yield Text("Samples skid, so a call's cost tends to fall on the program that it reaches.", Tone.NOTE)
