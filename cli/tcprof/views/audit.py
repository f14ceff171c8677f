"""The graph, the sites and the time split of `audit`."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rich.text import Text

from tcprof import terminal
from tcprof.terminal import printable
from tcprof.views.tables import new_table
from tcprof_analyze.present.call_graph import open_maps, slot_name
from tcprof_analyze.present.numbers import UNAVAILABLE, with_margin
from tcprof_jit.record import calls
from tcprof_jit.record.audit import Audit, AuditedSite, Target

_STYLES = {True: "green", False: "yellow"}


def show(audit: Audit) -> None:
    _say(f"{audit.subject} on {audit.kernel} ({audit.machine.release})", "bold")
    _say(count(audit), "bold")
    _show_sites("Indirect sites", sorted(audit.indirect, key=lambda site: site.allowed))
    if audit.not_loaded:
        _heading("Not loaded")
        for line in calls.not_loaded_reasons(audit.not_loaded):
            _say(line, "yellow")
    _show_remedies([site for site in audit.indirect if not site.allowed])
    if audit.time:
        _show_time(audit)
    if audit.sites:
        _heading("Calls")
        terminal.out.print(Text("\n").join(_graph(audit)))
    _show_sites("Direct sites", [site for site in audit.sites if site.direct])
    if any(site.empty_chain_ns for site in audit.sites):
        terminal.out.print()
        _say(
            "Each cost is that of one call in an empty chain of the same shape, as this kernel compiles it, "
            f"replayed on {audit.replay_cpu or 'this CPU'}. It is not a measurement of your programs.",
            "dim",
        )


def count(audit: Audit) -> str:
    sites, programs, indirect = len(audit.sites), len(audit.programs), len(audit.indirect)
    among = f"in {calls.counted(programs, 'program')}"
    allowed = sum(site.allowed for site in audit.sites)
    kinds = f"{sites - indirect} direct, {indirect} indirect" + f" ({allowed} allowed)" * bool(allowed)
    seen = f"{calls.counted(sites, 'site')} {among}: {kinds}." if sites else f"No tail calls {among}."
    if not audit.not_loaded:
        return seen
    return f"{seen} Another {calls.not_loaded_summary(audit.not_loaded)}."


def _heading(text: str) -> None:
    terminal.out.print()
    _say(text, "bold underline")


def _say(text: str, style: str = "", indent: int = 0) -> None:
    margin = " " * indent
    lines = textwrap.fill(
        printable(text),
        terminal.out.width,
        initial_indent=margin,
        subsequent_indent=margin,
        break_on_hyphens=False,
    )
    terminal.out.print(Text(lines, style))


def _graph(audit: Audit) -> Iterator[Text]:
    """Each program with the slots that it calls, and each array that is called by an unknown key."""
    branches: dict[str, list[Text]] = defaultdict(list)
    edges: Counter[tuple[str, bool, str]] = Counter()
    missing = {each.program for each in audit.not_loaded}
    for site in audit.sites:
        for target in site.targets:
            edge = _edge(site, target) + " (did not load)" * (target.program in missing)
            edges[site.program, site.direct, edge] += 1
    for (program, direct, edge), times in edges.items():
        how = (f"{'direct' if direct else 'indirect':9}", _STYLES[direct])
        branches[program].append(Text.assemble(how, printable(edge), f", from {times} sites" * (times > 1)))
    maps = set(open_maps(audit))
    for slot in audit.slots:
        if slot.map in maps:
            branches[f"{slot.map}[?]"].append(Text(printable(f"{slot.place} → {slot.program}")))
    for name, below in branches.items():
        yield Text(printable(name), "bold")
        for number, branch in enumerate(below, 1):
            yield Text.assemble("└─ " if number == len(below) else "├─ ", branch)


def _edge(site: AuditedSite, target: Target) -> str:
    if target.index is None and not site.direct:
        return f"{slot_name(target)} → any slot"
    return f"{slot_name(target)} → {target.program or '(empty)'}"


def _show_sites(title: str, sites: Sequence[AuditedSite]) -> None:
    if sites:
        _heading(title)
    for site in sites:
        _show_site(site)


def _show_site(site: AuditedSite) -> None:
    where = f"instruction {site.instruction}"
    if site.merged and not (site.source and site.source.exact):
        where = " and ".join(line.place for line in site.merged)
    elif site.source:
        where = site.source.place if site.source.exact else f"after {site.source.place}"
    function = f"{site.function}, called by {site.program}" if site.in_subprogram else site.program
    cost = f"; empty chain {with_margin(site.empty_chain_ns)} ns" if site.empty_chain_ns else ""
    how = site.kind if site.direct else f"indirect ({site.kind})" + ", allowed" * site.allowed
    if site.direct and len(site.targets) == 1:
        how += printable(f" to {site.targets[0].program or slot_name(site.targets[0])}")
    terminal.out.print(
        Text.assemble((printable(f"{where} in {function}"), "bold"), ": ", (how, _STYLES[site.direct]), cost)
    )
    if site.source and site.source.exact and site.source.text:
        _say(site.source.text, "dim", 4)
    for line in site.merged:
        _say(f"stands for {line.place}: {line.text}", "dim", 4)
    if not site.direct:
        if len(site.frames) > 1:
            steps = [f"{each.function} ({PurePosixPath(each.file).name}:{each.line})" for each in site.frames]
            _say(f"inlined: {' ← '.join(steps)}", "dim", 4)
        _say(f"through: {', '.join(map(slot_name, site.targets)) or 'an unknown prog array'}", indent=4)
    for reason in site.reasons:
        _say(f"likely: {reason.explanation} [{reason.cause}]", indent=4)


def _show_remedies(sites: Sequence[AuditedSite]) -> None:
    causes: dict[str, dict[str, None]] = defaultdict(dict)
    for reason in (reason for site in sites for reason in site.reasons):
        causes[reason.remedy][reason.cause] = None
    if causes:
        _heading("Remedies")
    for remedy, names in causes.items():
        _say(f"[{', '.join(names)}] {remedy}")


def _show_time(audit: Audit) -> None:
    unit = "emulated ns per run" if audit.machine.emulated else "ns per run"
    table = new_table("The chain's time, sampled by perf", ["program"], ["samples", "share", unit])
    for each in audit.time:
        ns = UNAVAILABLE if each.ns_per_run is None else f"{each.ns_per_run:,.1f}"
        table.add_row(printable(each.program), f"{each.samples:,}", f"{each.share:.1%}", ns)
    terminal.out.print()
    terminal.out.print(table)
    _say("Samples skid, so a call's cost tends to fall on the program that it reaches.", "dim")
