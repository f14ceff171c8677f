"""The results of `check` and `bisect`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tcprof_analyze.present import trace, verification
from tcprof_analyze.present.blocks import Block, Gap, Span, Table, Text, Tone, Words
from tcprof_analyze.present.numbers import percent_range, with_margin
from tcprof_analyze.regressions.bisection import Bisection
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_core.documents.recording import OBJECT
from tcprof_core.estimates import Estimate
from tcprof_jit.diff.calls import counted

_TONES = {
    Verdict.REGRESSION: Tone.BAD,
    Verdict.IMPROVEMENT: Tone.GOOD,
    Verdict.INCONCLUSIVE: Tone.DOUBT,
    Verdict.UNSEEN: Tone.DOUBT,
}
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
        yield Text(
            f"Failed: {check.kernel} is broken, so it is not held against {check.baseline}.", Tone.STRONG
        )
        return
    rows: list[tuple[How, Sequence[Words]]] = [
        (judgement.how, [judgement.label, *_figures(judgement, check.measure), _verdict(judgement.verdict)])
        for judgement in check.checks
        if judgement.site is None
    ]
    yield from _tables(check.measure, ["shape"], ["baseline", "now"], "verdict", rows)
    yield from _sites(check.checks)
    yield from (
        block for judgement in check.checks if judgement.changes for block in trace.growth(judgement.changes)
    )
    if drift := next((judgement.drift for judgement in check.checks if judgement.drift), None):
        yield Text(f"The change allows for the machine's own drift of {percent_range(drift)}.")
    if any(judgement.interleaved and judgement.how is How.IN_KERNEL for judgement in check.checks):
        yield Text("Both sides ran just now, in the same rounds, so the machine's drift cancels.", Tone.NOTE)
    if same := [judgement.shape for judgement in check.checks if judgement.same_code]:
        yield Text(f"Both sides ran identical JIT code: {', '.join(same)}.")
    if check.verification and check.verification.tried:
        yield Text(f"Verify: {verification.in_brief(check.verification)}.", Tone.NOTE)
    yield Text(_conclusion(check), Tone.STRONG)


def _conclusion(check: Check) -> str:
    limit = "" if check.measure == "kind" else f" beyond {check.max_regression * 100:g}%"
    worse = [judgement for judgement in check.checks if judgement.verdict is Verdict.REGRESSION]
    if worse and all(judgement.added for judgement in worse):
        added = " and a ".join(dict.fromkeys(str(judgement.added) for judgement in worse))
        return f"Regression: {check.kernel} adds a {added} to a call's path, which no allowance covers."
    if check.regression:
        second = all(judgement.how is How.SECOND for judgement in worse)
        how = ", by replay of their code" if second else ""
        return f"Regression{limit}: {check.kernel} is worse than {check.baseline}{how}."
    if check.unseen:
        return f"No verdict: some programs did not load. The others show no regression{limit}."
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
