"""The range of a replayed packet's time, from warm caches to cold, and the end of it that applies."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.blocks import Block, Table, Text, Tone
from tcprof_analyze.present.numbers import mean_count
from tcprof_core.packet_path import a_run

METHOD = (
    "The cold figure takes a line from memory if its address depends on a key, and over 512 others could "
    "stand in its place. A table of flows counts as full. That is a model: `tcprof run --flows` measures it."
)


def size(count: float) -> str:
    for unit in "bytes", "KiB", "MiB":
        if count < 1024:
            return f"{count:.3g} {unit}" if count < 1000 else f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.3g} GiB"


def ranges(results: Sequence[Result]) -> str:
    """Say what the packets take with cold caches, and which end of the range these maps are at."""
    timed = [result for result in results if result.ns_cold]
    if not timed:
        return ""
    if not any(row.cold for result in timed for row in result.cache_lines):
        return (
            "No line of its maps is likely to be cold. The kernel's own tables, such as its routes, are not "
            "in the model, so the warm figure applies unless it looks those up."
        )
    spans = " and ".join(
        f"{result.ns.value:.0f} to {result.ns_cold.value:.0f} ns on {result.kernel}"
        for result in timed
        if result.ns_cold
    )
    # Results with one verdict share the sentence of the one whose lookups range furthest.
    by_state = {
        result.cache_state: result for result in sorted(timed, key=lambda one: one.varying_bytes or 0)
    }
    ends = [
        _end(widest) if len(by_state) == 1 else f"{_with_state(timed, state)}: {_end(widest)}"
        for state, widest in by_state.items()
    ]
    return f"From warm caches to cold, {a_run(timed[0].unit)} takes {spans}. {' '.join(ends)}"


def _with_state(results: Sequence[Result], state: str | None) -> str:
    return ", ".join(result.kernel for result in results if result.cache_state == state)


def _end(result: Result) -> str:
    if result.varying_bytes is None or len(result.caches) < 2:
        unknown = "this CPU's caches" if result.varying_bytes else "the maps"
        return f"The sizes of {unknown} are not known, so either end may apply."
    spread = f"Over all flows, its lookups range over about {size(result.varying_bytes)}"
    own, last = size(result.caches[1]), size(result.caches[-1])
    if result.cache_state == "warm":
        return f"{spread}, which fits this CPU's {own} of L2 cache, so expect the warm end."
    if result.cache_state == "cold":
        return f"{spread}, more than this CPU's {last} of cache, so with many flows expect the cold end."
    return f"{spread}, between this CPU's {own} of L2 cache and its {last} of L3, so expect a time between."


def blocks(results: Sequence[Result]) -> Iterator[Block]:
    """Show the range, and each map's cache lines."""
    if said := ranges(results):
        yield Text(said, Tone.STRONG)
    for result in (result for result in results if result.cache_lines):
        rows = [
            [
                row.map,
                *map(mean_count, (row.lines, row.varying, row.cold)),
                "not known" if row.bytes is None else size(row.bytes) if row.varying else "-",
            ]
            for row in result.cache_lines
        ]
        numbers = ["touched", "vary by key", "cold", "ranging over"]
        yield Table(["map"], numbers, rows, f"{result.kernel}, cache lines of {a_run(result.unit)}")
