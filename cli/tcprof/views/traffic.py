"""The tables of `xdp` and `egress`."""

from collections.abc import Iterable

from tcprof import terminal
from tcprof.views.tables import new_table
from tcprof_analyze.network.traffic import Table
from tcprof_analyze.present.numbers import with_margin


def show(tables: Iterable[Table]) -> None:
    for index, table in enumerate(tables):
        drawn = new_table("", table.names, table.numbers)
        for row in table.rows:
            drawn.add_row(*(terminal.printable(c) if isinstance(c, str) else with_margin(c) for c in row))
        if index:
            terminal.out.print()
        terminal.out.print(terminal.printable(table.title), style="bold")
        if table.rows:
            terminal.out.print(drawn)
        for note in table.notes:
            terminal.out.print(terminal.printable(note))


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        terminal.warn(warning)
