"""The output of `compare`, `check`, `bisect` and `impact`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from tcprof import terminal
from tcprof.terminal import printable
from tcprof.views.tables import new_table
from tcprof_analyze.present.numbers import p_value, percent_range, with_margin
from tcprof_analyze.regressions.gates import How
from tcprof_core.documents.recording import OBJECT
from tcprof_core.estimates import Estimate
from tcprof_jit.diff.calls import counted

if TYPE_CHECKING:
    from tcprof_analyze.calls.impact import Impact
    from tcprof_analyze.regressions.bisection import Bisection
    from tcprof_analyze.regressions.checking import Check
    from tcprof_analyze.regressions.comparison import Comparison
    from tcprof_analyze.regressions.gates import Judgement

_STYLES = {"regression": "bold red", "improvement": "green", "inconclusive": "yellow", "unseen": "yellow"}
_UNITS = {"time": "ns", "instructions": "instructions", "kind": "site kind"}


def show_comparisons(comparisons: Sequence["Comparison"]) -> None:
    for index, each in enumerate(comparisons):
        how = "EMULATED" if each.emulated else "by replay" if each.method == "replay" else "in the kernel"
        terminal.out.print(
            ("\n" if index else "") + printable(f"{each.label} ({each.unit}, {how})"), style="bold"
        )
        share = f"  {percent_range(each.relative)}" if each.relative else ""
        grid = Table.grid(padding=(0, 2))
        grid.add_column(overflow="fold")
        grid.add_column(overflow="fold")
        grid.add_row(printable(f"  A: {each.a_kernel}"), with_margin(each.a))
        grid.add_row(printable(f"  B: {each.b_kernel}"), with_margin(each.b))
        grid.add_row("  B - A", with_margin(each.difference, sign=True) + share)
        grid.add_row("  Welch's t-test", p_value(each.welch_p))
        grid.add_row("  Mann-Whitney", p_value(each.mann_whitney_p))
        if each.drift and each.change:
            grid.add_row("  machine's drift", percent_range(each.drift))
            grid.add_row("  allowing for it", f"{each.change.low:+.1%} to {each.change.high:+.1%}")
        terminal.out.print(grid)
        terminal.out.print(
            f"  B is {each.verdict}" if each.significant else f"  {each.verdict}", style="bold"
        )


def _value(value: Estimate | int | str) -> str:
    return with_margin(value) if isinstance(value, Estimate) else printable(str(value))


def _change(judgement: "Judgement") -> str:
    if judgement.change is None:
        return ""
    low, high = judgement.change.low, judgement.change.high
    return f"{low:+.1%} to {high:+.1%}" if low != high else f"{low:+.1%}"


def _tables(
    measure: str, judgements: Iterable["Judgement"], names: list[str], numbers: list[str]
) -> dict[str, Table]:
    """An empty table for each way in which figures were obtained."""
    return {each.how: new_table(f"{_UNITS[measure]}, {each.how}", names, numbers) for each in judgements}


def _print(tables: Iterable[Table]) -> None:
    for table in tables:
        terminal.out.print(table)
        terminal.out.print()


def show_check(check: "Check") -> None:
    numbers = ["baseline", "now", *([] if check.measure == "kind" else ["change"]), "verdict"]
    whole = [each for each in check.checks if each.site is None]
    tables = _tables(check.measure, whole, ["shape"], numbers)
    for each in whole:
        change = [] if check.measure == "kind" else [_change(each)]
        verdict = Text(each.verdict, _STYLES.get(each.verdict, ""))
        values = _value(each.baseline), _value(each.candidate)
        tables[each.how].add_row(printable(each.label), *values, *change, verdict)
    _print(tables.values())
    _show_sites(check.checks)
    if drift := next((each.drift for each in check.checks if each.drift), None):
        terminal.out.print(f"The change allows for the machine's own drift of {percent_range(drift)}.")
    if same := [each.label.partition(",")[0] for each in check.checks if each.same_code]:
        terminal.out.print(printable(f"Both sides ran identical JIT code: {', '.join(same)}."))
    terminal.out.print(printable(_conclusion(check)), style="bold")


def _show_sites(judgements: Sequence["Judgement"]) -> None:
    """Each site that did not simply pass, under a heading for those that changed alike."""
    groups: dict[tuple[str, str], list[str]] = {}
    for each in sorted(judgements, key=lambda each: each.verdict != "regression"):
        if each.site and each.verdict != "pass":
            groups.setdefault((each.verdict, f"{each.baseline} -> {each.candidate}"), []).append(each.site)
    for (verdict, change), sites in groups.items():
        terminal.out.print(Text.assemble((verdict, _STYLES.get(verdict, "")), f": {change}"))
        terminal.out.print("\n".join(f"  {printable(site)}" for site in sites))
    if passed := sum(bool(each.site) and each.verdict == "pass" for each in judgements):
        terminal.out.print(f"pass: {counted(passed, 'site')}")
    if groups or passed:
        terminal.out.print()


def _conclusion(check: "Check") -> str:
    limit = "" if check.measure == "kind" else f" beyond {check.max_regression * 100:g}%"
    if check.regression:
        second = all(each.how is How.SECOND for each in check.checks if each.verdict == "regression")
        how = ", by replay of their code" if second else ""
        return f"Regression{limit}: {check.kernel} is worse than {check.baseline}{how}."
    if check.unseen:
        return f"No verdict: some programs did not load. The others show no regression{limit}."
    if not check.inconclusive:
        return f"No regression{limit} from {check.baseline} to {check.kernel}."
    replayed = {
        each.label for each in check.checks if each.how is How.SECOND and each.verdict != "inconclusive"
    }
    left = [
        each
        for each in check.checks
        if each.verdict == "inconclusive" and not each.same_code and each.label not in replayed
    ]
    if not left:
        return f"No regression{limit} in the JIT code. The times are too noisy to rule one out elsewhere."
    in_kernel = all(each.how == "in the kernel" for each in left)
    own = all(each.label.partition(",")[0] == OBJECT for each in left)
    other = "--measure instructions" if own else "a recording as the baseline"
    remedy = f"use a quieter machine, or {other}" if in_kernel else "raise --budget"
    return f"No regression{limit} was shown, nor ruled out. For a tighter answer, {remedy}."


def show_bisection(result: "Bisection") -> None:
    judgements = [each for step in result.steps for each in step.checks]
    numbers = [result.kernels[0], "this kernel", *([] if result.measure == "kind" else ["change"]), ""]
    tables = _tables(result.measure, judgements, ["kernel", "shape"], numbers)
    for step in result.steps:
        word = {True: "changed", False: "same", None: "skipped"}[step.changed]
        for each in (each for each in step.checks if each.site is None):
            cells = [_value(each.baseline), _value(each.candidate), _change(each)][: len(numbers) - 1]
            # Of a kernel's several rows, only those that show the change are marked with it.
            own = word if each.differs or not step.changed else ""
            shape = each.label.partition(",")[0]
            tables[each.how].add_row(printable(step.kernel), printable(shape), *cells, own)
    _print(tables.values())
    for step in result.steps:
        if step.kernel == result.first_changed:
            _show_sites(step.checks)
        if step.changed is None:
            terminal.out.print(printable(f"Skipped {step.kernel}: {step.reason}"))
    terminal.out.print(printable(_finding(result)), style="bold")
    if result.started:
        terminal.out.print(printable(f"Kernels that were needed live: {', '.join(result.started)}."))


def _finding(result: "Bisection") -> str:
    if result.first_changed and not result.undecided:
        return f"The first change is at {result.first_changed}, after {result.last_unchanged}."
    if result.first_changed:
        return f"The first change is at one of {', '.join([*result.undecided, result.first_changed])}."
    size = f" beyond {result.min_change * 100:g}%" if result.min_change and result.measure != "kind" else ""
    rest = f", but {', '.join(result.undecided)} could not be judged" if result.undecided else ""
    return f"No change{size} was found from {result.kernels[0]} to {result.last_unchanged}{rest}."


def show_impact(impact: "Impact", source: str) -> None:
    def amount(estimate: Estimate) -> str:
        return with_margin(estimate) if estimate.margin else f"{float(f'{estimate.value:.3g}'):,g}"

    sign, verb = (1, "saved") if impact.cores.value >= 0 else (-1, "added")
    terminal.out.print(
        f"{amount(impact.saving_ns.scaled(sign))} ns {verb} per call x {impact.calls_per_packet:g} calls per "
        f"packet x {impact.packets_per_s / 1e6:,g} Mpps"
    )
    cores = f"= {amount(impact.cores.scaled(sign))} CPU cores {'freed' if sign > 0 else 'more'}"
    terminal.out.print(
        cores + (", which cannot be told from none" if source and impact.cores.includes_zero else ""),
        style="bold",
    )
    if source:
        terminal.out.print(printable(source), style="dim")
