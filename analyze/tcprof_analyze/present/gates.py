"""The results of `check` and `bisect`."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tcprof_analyze.present import trace, verification
from tcprof_analyze.present.blocks import Block, Code, Gap, Span, Table, Text, Tone, Words
from tcprof_analyze.present.numbers import percent_range, with_margin
from tcprof_analyze.regressions.bisection import Bisection
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_analyze.traces import scenarios
from tcprof_core.documents import mitigations
from tcprof_core.documents.recording import OBJECT
from tcprof_core.estimates import Estimate
from tcprof_jit.diff.calls import counted

_TONES = {
    Verdict.REGRESSION: Tone.BAD,
    Verdict.IMPROVEMENT: Tone.GOOD,
    Verdict.INCONCLUSIVE: Tone.DOUBT,
    Verdict.UNSEEN: Tone.DOUBT,
}
#: The most uncovered lines that are listed.
_UNCOVERED = 40
_UNITS = {"time": "ns", "instructions": "instructions", "kind": "site kind"}


def _verdict(verdict: Verdict) -> Span:
    return Span(verdict, _TONES.get(verdict, Tone.PLAIN))


def _figure(value: Estimate | float | str) -> str:
    if isinstance(value, Estimate):
        return with_margin(value)
    return trace.number(value) if isinstance(value, float) else str(value)


def _figures(judgement: Judgement, measure: str) -> list[str]:
    """Format both sides' values and, unless they are kinds of site, the change."""
    values = [_figure(value) for value in (judgement.baseline, judgement.candidate)]
    if measure == "kind":
        return values
    ends = dict.fromkeys((judgement.change.low, judgement.change.high) if judgement.change else ())
    return [*values, " to ".join(f"{end:+z.1%}" for end in ends)]


def _tables(
    measure: str,
    names: Sequence[str],
    sides: Sequence[str],
    last: str,
    rows: Iterable[tuple[How, Sequence[Words]]],
) -> Iterator[Table]:
    """Make a table for each way in which figures were obtained."""
    grouped: dict[How, list[Sequence[Words]]] = defaultdict(list)
    for how, row in rows:
        grouped[how].append(row)
    numbers = [*sides, *([] if measure == "kind" else ["change"]), last]
    return (Table(names, numbers, own, f"{_UNITS[measure]}, {how}") for how, own in grouped.items())


def _sites(judgements: Sequence[Judgement]) -> Iterator[Block]:
    """List each site that did not simply pass, under a heading for those that changed alike."""
    groups: dict[tuple[Verdict, str], list[str]] = defaultdict(list)
    for judgement in sorted(judgements, key=lambda judgement: judgement.verdict is not Verdict.REGRESSION):
        if judgement.site and judgement.verdict is not Verdict.PASS:
            groups[judgement.verdict, f"{judgement.baseline} -> {judgement.candidate}"].append(judgement.site)
    for (verdict, change), sites in groups.items():
        yield Text([_verdict(verdict), f": {change}"])
        yield from (Text(site, label="  ") for site in sites)
    if passed := sum(bool(judgement.site) and judgement.verdict is Verdict.PASS for judgement in judgements):
        yield Text(f"pass: {counted(passed, 'site')}")
    yield Gap()


def check_blocks(check: Check) -> Iterator[Block]:
    if check.broken and check.verification:
        yield from verification.faults([check.verification])
    else:
        yield from itertools.chain(figures(check), growth(check), unmeasured(check), remarks(check))
    yield Text(conclusion(check), Tone.STRONG)


def figures(check: Check) -> Iterator[Block]:
    """Tabulate the judgements, and say where each added barrier is."""
    by_scenario = any(judgement.scenario for judgement in check.checks)
    rows: list[tuple[How, Sequence[Words]]] = [
        (
            judgement.how,
            [
                *([judgement.scenario or ""] if by_scenario else []),
                judgement.label,
                *_figures(judgement, check.measure),
                _verdict(judgement.verdict),
            ],
        )
        for judgement in check.checks
        if judgement.site is None
    ]
    names = ["scenario", "figure"] if by_scenario else ["shape"]
    yield from _tables(check.measure, names, ["baseline", "now"], "verdict", rows)
    yield from _sites(check.checks)
    places = dict.fromkeys(
        (judgement.added, judgement.where) for judgement in check.checks if judgement.where
    )
    yield from (Text(f"The {added} is in {where}.") for added, where in places)


def growth(check: Check) -> Iterator[Block]:
    """Tabulate the functions and lines that grew. If some scenarios failed, only theirs."""
    failed = {judgement.scenario for judgement in check.checks if judgement.verdict is Verdict.REGRESSION}
    for judgement in check.checks:
        if judgement.changes and (not failed or judgement.scenario in failed):
            for table in trace.growth(judgement.changes):
                assert isinstance(table, Table)
                yield replace(table, names=[scenarios.labelled(table.names[0], judgement.scenario or "")])


def unmeasured(check: Check) -> Iterator[Block]:
    """List the changed lines that no packet ran."""
    if check.uncovered:
        lines = [
            f"{line.line}  {line.text or f'in {line.function}'}" for line in check.uncovered[:_UNCOVERED]
        ]
        if len(check.uncovered) > _UNCOVERED:
            lines.append(f"and {len(check.uncovered) - _UNCOVERED} more, which --json lists")
        yield Code("No packet ran these changed lines. To measure them, add a packet or a scenario:", lines)
        yield Gap()


def remarks(check: Check) -> Iterator[Block]:
    if drift := next((judgement.drift for judgement in check.checks if judgement.drift), None):
        yield Text(f"The change allows for the machine's own drift of {percent_range(drift)}.")
    if any(judgement.interleaved and judgement.how is How.IN_KERNEL for judgement in check.checks):
        yield Text("Both sides ran just now, in the same rounds, so the machine's drift cancels.", Tone.NOTE)
    if same := [judgement.shape for judgement in check.checks if judgement.same_code]:
        yield Text(f"Both sides ran identical JIT code: {', '.join(same)}.")
    yield from (Text(line, Tone.NOTE) for line in mitigations.sentences(check.mitigations.items()))
    if check.verification and check.verification.tried:
        yield Text(f"Verify: {verification.in_brief(check.verification)}.", Tone.NOTE)


def conclusion(check: Check) -> str:
    """Give the verdict in words, with all that a pass does not cover."""
    if check.broken:
        return f"Failed: {check.kernel} is broken, so it is not held against {check.baseline}."
    if check.regression:
        failed = dict.fromkeys(
            j.scenario for j in check.checks if j.scenario and j.verdict is Verdict.REGRESSION
        )
        return _verdict_in_words(check) + (f" Scenarios that fail: {', '.join(failed)}." if failed else "")
    if check.other_results:
        return f"No verdict, as the two do other work: {'; '.join(check.other_results)}."
    sentences = [_verdict_in_words(check)]
    if check.uncovered:
        sentences.append(
            f"That says nothing of {counted(len(check.uncovered), 'changed line')} that no packet ran."
        )
    if check.other_effects:
        sentences.append("The two do not do the same, as the warnings say.")
    return " ".join(sentences)


def _verdict_in_words(check: Check) -> str:
    limit = "" if check.measure == "kind" else f" beyond {check.max_regression * 100:g}%"
    worse = [judgement for judgement in check.checks if judgement.verdict is Verdict.REGRESSION]
    if worse and all(judgement.added for judgement in worse):
        added = " and a ".join(dict.fromkeys(str(judgement.added) for judgement in worse))
        unit = "packet" if worse[0].how is How.TRACE else "call"
        return f"Regression: {check.kernel} adds a {added} to a {unit}'s path, which no allowance covers."
    if check.regression:
        second = all(judgement.how is How.SECOND for judgement in worse)
        how = ", by replay of their code" if second else ""
        return f"Regression{limit}: {check.kernel} is worse than {check.baseline}{how}."
    if check.unseen:
        if any(judgement.did_not_load for judgement in check.checks):
            return f"No verdict: some programs did not load. The others show no regression{limit}."
        return "No verdict: not all the work could be measured, as the warnings say."
    if not check.inconclusive:
        return f"No regression{limit} from {check.baseline} to {check.kernel}."
    replayed = {
        judgement.label
        for judgement in check.checks
        if judgement.how is How.SECOND and judgement.verdict is not Verdict.INCONCLUSIVE
    }
    left = [
        judgement
        for judgement in check.checks
        if judgement.verdict is Verdict.INCONCLUSIVE
        and not judgement.same_code
        and judgement.label not in replayed
    ]
    if not left:
        return f"No regression{limit} in the JIT code. The times are too noisy to rule one out elsewhere."
    in_kernel = all(judgement.how is How.IN_KERNEL and not judgement.interleaved for judgement in left)
    own = all(judgement.shape == OBJECT for judgement in left)
    other = "--measure instructions" if own else "a recording as the baseline"
    remedy = f"use a quieter machine, or {other}" if in_kernel else "raise --budget"
    return f"No regression{limit} was shown, nor ruled out. For a tighter answer, {remedy}."


def bisection_blocks(result: Bisection) -> Iterator[Block]:
    yield from verification.faults(result.broken)
    rows = []
    for step in result.steps:
        word = {True: "changed", False: "same", None: "skipped"}[step.changed]
        for judgement in step.checks:
            if judgement.site is not None or judgement.verdict is Verdict.BROKEN:
                continue
            # Of a kernel's several rows, only those that show the change are marked with it.
            mark = word if judgement.differs or not step.changed else ""
            rows.append(
                (judgement.how, [step.kernel, judgement.shape, *_figures(judgement, result.measure), mark])
            )
    yield from _tables(result.measure, ["kernel", "shape"], [result.kernels[0], "this kernel"], "", rows)
    for step in result.steps:
        if step.kernel == result.first_changed:
            yield from _sites(step.checks)
            for changes in filter(None, (judgement.changes for judgement in step.checks)):
                yield from trace.difference(changes)
        if step.changed is None:
            yield Text(f"Skipped {step.kernel}: {step.reason}")
    yield Text(_finding(result), Tone.STRONG)
    if result.started:
        yield Text(f"Kernels that were needed live: {', '.join(result.started)}.")


def _finding(result: Bisection) -> str:
    if result.first_changed and not result.undecided:
        is_broken = any(verified.kernel == result.first_changed for verified in result.broken)
        broken = " It is broken." if is_broken else ""
        return f"The first change is at {result.first_changed}, after {result.last_unchanged}.{broken}"
    if result.first_changed:
        return f"The first change is at one of {', '.join([*result.undecided, result.first_changed])}."
    size = f" beyond {result.min_change * 100:g}%" if result.min_change and result.measure != "kind" else ""
    rest = f", but {', '.join(result.undecided)} could not be judged" if result.undecided else ""
    return f"No change{size} was found from {result.kernels[0]} to {result.last_unchanged}{rest}."
