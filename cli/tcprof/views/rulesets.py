"""The tables of `rulesets`."""

from collections.abc import Sequence

from rich.table import Table

from tcprof import terminal
from tcprof.terminal import printable
from tcprof.views.tables import new_table
from tcprof_analyze.network.rulesets import COLUMNS, RulesetsSummary, findings, provenance, row
from tcprof_analyze.present.numbers import UNAVAILABLE


def show(results: Sequence[RulesetsSummary]) -> None:
    for index, kernel in enumerate(dict.fromkeys(result.kernel for result in results)):
        if index:
            terminal.out.print()
        _show_kernel([result for result in results if result.kernel == kernel])


def _show_kernel(results: Sequence[RulesetsSummary]) -> None:
    first = results[0]
    kind = next((f" ({result.kind})" for result in results if result.kind), "")
    unit = "emulated ns" if first.emulated else "ns per packet"
    costs = new_table(f"{first.kernel}, {first.keys} keys{kind}: {unit}", COLUMNS[:1], COLUMNS[1:])
    for result in results:
        costs.add_row(*row(result))
    for table in (costs, _spread(results)):
        terminal.out.print(table)
        terminal.out.print()
    for line in findings(results):
        terminal.out.print(printable(line))
    for line in provenance(first):
        terminal.out.print(printable(line), style="dim")


def _spread(results: Sequence[RulesetsSummary]) -> Table:
    numbers = ["mean", "5%", "25%", "median", "75%", "95%", "instructions", "work"]
    table = new_table("Over the packets", ["case", "layout"], numbers)
    for result in results:
        for layout, spread in result.spread.items():
            times = (spread.mean, spread.p5, spread.p25, spread.median, spread.p75, spread.p95)
            size = result.instructions.get(layout)
            table.add_row(
                result.label if layout == "chained" else "",
                layout,
                *(f"{ns:.{1 if spread.p95 < 1000 else 0}f}" for ns in times),
                *((str(size.total), str(size.work)) if size else (UNAVAILABLE, "")),
            )
    return table
