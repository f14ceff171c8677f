"""The result of `verify`, and what other commands say of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Preformatted,
    Presentation,
    Span,
    Table,
    Text,
    Tone,
    Words,
)
from tcprof_core.documents.verification import BY_REPLAY, IN_KERNEL, Behaviour, Observation, Verification

_MEANINGS = {str(behaviour): behaviour.meaning for behaviour in Behaviour}


def present(result: Verification) -> Presentation:
    return Presentation(lambda: result, lambda: _blocks(result), result.warnings)


def faults(results: Iterable[Verification]) -> Iterator[Block]:
    """List the faults of each broken kernel. Every command's output starts with these."""
    for result in results:
        if result.broken:
            yield Text([Span("BROKEN", Tone.BAD), f": {result.kernel} gets tail calls wrong."], Tone.STRONG)
            yield from (
                Text(f"{fault.name}: {fault.found} ({fault.how})", label="  ") for fault in result.faults
            )
            yield Gap()


def led_by_faults(shown: Presentation, results: Sequence[Verification]) -> Presentation:
    """Put any faults before a command's output, since code is worth showing even if it is broken."""

    def json() -> object:
        document, broken = shown.json(), [result for result in results if result.broken]
        return {**document, "broken": broken} if broken and isinstance(document, dict) else document

    warnings = [*(warning for result in results for warning in result.warnings), *shown.warnings]
    return replace(shown, json=json, blocks=lambda: chain(faults(results), shown.blocks()), warnings=warnings)


def in_brief(result: Verification) -> str:
    """Sum up the checks, as in "passes 9 of 11 checks by replay; not tried: shared-count, no-crash"."""
    if result.broken:
        seed = f", with seed {result.search.seed}" if result.search else ""
        return f"BROKEN, fails {', '.join(check.name for check in result.faults)}{seed}"
    if not result.tried:
        return f"not verified: {result.checks[0].found}"
    passed = [check for check in result.checks if check.ok and not check.known]
    # The chain's recorded return values are the kernel's own, but are not what is meant by checks in it.
    others = [
        check for check in passed if check.name not in (Behaviour.CHAIN, Behaviour.MITIGATIONS)
    ] or passed
    shared = [way for way in (IN_KERNEL, BY_REPLAY) if all(way in check.how for check in others)]
    ways = " and ".join(shared) or f"{IN_KERNEL} or {BY_REPLAY}"
    count = "all" if len(passed) == len(result.checks) else f"{len(passed)} of"
    parts = [f"passes {count} {len(result.checks)} checks {ways}"]
    for title, names in (
        ("differs as its release does", [check.name for check in result.checks if check.known]),
        ("not tried", [check.name for check in result.checks if check.ok is None]),
    ):
        parts += [f"{title}: {', '.join(names)}"] if names else []
    if search := result.search:
        parts.insert(1, f"{search.cases} generated cases, seed {search.seed}")
        parts.append(f"left out: {', '.join(search.left_out) or 'nothing'}")
    return "; ".join(parts)


def _word(check: Observation) -> Span:
    if check.known:
        return Span("known fault", Tone.DOUBT)
    return {True: Span("ok", Tone.GOOD), False: Span("FAILS", Tone.BAD), None: Span("not tried")}[check.ok]


def _blocks(result: Verification) -> Iterator[Block]:
    yield from faults([result])
    for check in result.checks:
        if check.case:
            yield from _case(check.case)
    rows: list[list[Words]] = [
        [check.name, _MEANINGS.get(check.name, ""), _word(check), _short(check.how)]
        for check in result.checks
    ]
    release = f" ({result.release})" if result.release not in ("", "unknown") else ""
    yield Table(["check", "what must hold", "result", "by"], [], rows, f"{result.kernel}{release}")
    untried: dict[str, list[str]] = defaultdict(list)
    for check in result.checks:
        if check.known:
            yield Text(f"Known fault, which fails no gate: {check.name}: {check.found}.")
        elif check.ok is None:
            untried[check.found].append(check.name)
    for reason, names in untried.items():
        which = ", ".join(names) if len(names) < len(result.checks) else "any check"
        yield Text(f"Could not try {which}: {reason}.")
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, reason in result.search.left_out.items() if result.search else ():
        left_out[reason].append(name)
    yield from (Text(f"Left out {', '.join(names)}: {reason}.") for reason, names in left_out.items())
    yield Text(f"{result.kernel}: {in_brief(result)}.", Tone.STRONG)


def _case(case: str) -> Iterator[Block]:
    yield Text("The smallest case that was found, which --selftest FILE writes as a C program:")
    yield Preformatted(lambda width: [f"  {line}" for line in case.splitlines()])
    yield Gap()


def _short(how: str) -> str:
    return ", ".join(way.split()[-1] for way in how.split(" and ") if way)
