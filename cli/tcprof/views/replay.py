"""The table of `replay --validate`."""

from collections.abc import Sequence

from tcprof import terminal
from tcprof.views.tables import new_table
from tcprof_analyze.calls.agreement import Agreement
from tcprof_analyze.present.numbers import UNAVAILABLE, percent_range, with_margin


def show_agreement(agreements: Sequence[Agreement]) -> None:
    table = new_table(
        "Replay against the kernel, ns per call", ["shape"], ["in the kernel", "replay", "error"]
    )
    for each in agreements:
        error = percent_range(each.error) if each.error else UNAVAILABLE
        table.add_row(each.shape, with_margin(each.kernel_ns), with_margin(each.replay_ns), error)
    terminal.out.print()
    terminal.out.print(table)
    terminal.out.print(
        "Replay runs in user mode, so it sees neither IBRS nor the kernel's page mappings, "
        "and its loop between runs is not the kernel's.",
        style="dim",
    )
