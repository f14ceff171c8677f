"""The tables of `run` and `replay`."""

from collections.abc import Sequence

from rich.table import Table

from tcprof import terminal
from tcprof.terminal import printable
from tcprof.views.tables import new_table
from tcprof_analyze.calls import published
from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present import remarks
from tcprof_analyze.present.numbers import with_margin

#: More results than this do not fit side by side, and their depths are left to --csv and --json.
_MOST_COLUMNS = 4


def show(results: Sequence[Result]) -> None:
    if objects := [result for result in results if remarks.is_object(result)]:
        for line in remarks.paths(objects):
            terminal.out.print(printable(line), end="\n\n")
        _print(_per_packet(objects))
    if any(result.ns_per_call for result in results) and len(results) <= _MOST_COLUMNS:
        _print(_depths(results))
    if chains := [result for result in results if remarks.has_call_cost(result)]:
        _print(_per_call(chains))
    if whole := [result for result in results if not (result.ns_per_call or remarks.is_object(result))]:
        _print(_per_run(whole))
    for result in results:
        if result.counters_per_run:
            _print(_counters(result))
    for line in dict.fromkeys(line for result in results for line in remarks.findings(result)):
        terminal.out.print(printable(line))
    for line in dict.fromkeys(line for result in results for line in remarks.provenance(result)):
        terminal.out.print(printable(line), style="dim")


def show_published() -> None:
    slopes = {(curve.kernel, curve.retpoline): curve.ns_per_call for curve in published.curves()}
    table = new_table("Published ns per call", ["kernel"], ["retpoline on", "retpoline off"])
    for kernel in dict.fromkeys(kernel for kernel, _ in slopes):
        table.add_row(kernel, f"{slopes[kernel, True]:.1f}", f"{slopes[kernel, False]:.1f}")
    terminal.out.print()
    _print(table)
    terminal.out.print(f"From {published.CREDIT}, on an {published.CPU}.", style="dim")


def _print(table: Table) -> None:
    terminal.out.print(table)
    terminal.out.print()


def _kernel(result: Result) -> str:
    return printable(remarks.kernel_name(result))


def _depths(results: Sequence[Result]) -> Table:
    path = results[0].path if all(each.path == results[0].path for each in results) else []
    headings = ["depth", *(f"{_kernel(each)}\n{each.shape}" for each in results)]
    table = new_table("ns per run", ["as far as"] if path else [], headings)
    columns = [{each.depth: with_margin(each.ns) for each in result.depths} for result in results]
    for depth in sorted({depth for column in columns for depth in column}):
        program = [printable("".join(path[depth : depth + 1]))] if path else []
        table.add_row(*program, str(depth), *(column.get(depth, "") for column in columns))
    return table


def _per_packet(results: Sequence[Result]) -> Table:
    table = new_table("Per packet", remarks.PER_PACKET_COLUMNS[:1], remarks.PER_PACKET_COLUMNS[1:])
    for result in results:
        table.add_row(*map(printable, remarks.per_packet_row(result)))
    return table


def _per_call(results: Sequence[Result]) -> Table:
    table = new_table("Per call", remarks.PER_CALL_COLUMNS[:2], remarks.PER_CALL_COLUMNS[2:])
    for result in results:
        table.add_row(*map(printable, remarks.per_call_row(result)))
    return table


def _per_run(results: Sequence[Result]) -> Table:
    table = new_table("Per run of the whole chain", ["kernel", "shape"], ["calls", "ns"])
    for result in results:
        calls = "not known" if result.shape == "loaded" else str(result.depths[-1].depth)
        table.add_row(_kernel(result), printable(result.shape), calls, with_margin(result.ns_per_run))
    return table


def _counters(result: Result) -> Table:
    columns = {"per call": result.counters_per_call, "per run": result.counters_per_run}
    if remarks.is_object(result):
        columns = {"per packet" if result.ns_per_packet else "per run": result.counters_per_run}
    table = new_table(f"{_kernel(result)}, {result.shape}", [f"by {result.method}"], list(columns))
    for name in result.counters_per_run:
        table.add_row(printable(name), *(with_margin(counts.get(name)) for counts in columns.values()))
    return table
