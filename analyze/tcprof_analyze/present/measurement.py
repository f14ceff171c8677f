"""The result of `run` and `replay`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tcprof_analyze.calls import published as literature
from tcprof_analyze.calls.agreement import Agreement, agreements
from tcprof_analyze.calls.summary import Result, TimeChange, summarize_all
from tcprof_analyze.present import basis, caches, fleet, flows
from tcprof_analyze.present.blocks import Block, Presentation, Table, Text, Tone
from tcprof_analyze.present.formats import spreadsheet
from tcprof_analyze.present.numbers import (
    INCOMPLETE,
    UNAVAILABLE,
    count,
    mean_count,
    modes_of,
    percent_range,
    time_change,
    with_margin,
)
from tcprof_analyze.present.trace import number, route
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.measurement import FailedHost, Measurement
from tcprof_core.documents.recording import ALTERNATIVES, OBJECT
from tcprof_core.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: More results than this do not fit side by side, and their depths are left to --csv and --json.
_MOST_COLUMNS = 4


def present(
    measurement: Measurement,
    *,
    published: bool = False,
    plot_depth: int | None = None,
    validated: bool = False,
) -> Presentation:
    """Show a measurement. In a `validated` one, each series from the kernel is followed by its replay."""
    results = summarize_all(measurement)
    if not results:
        raise BadInput("the result holds no series with two finished rounds", "Resume it, or measure again.")
    compared = agreements(measurement) if validated else []
    is_fed = any(result.feeding for result in results)

    def document() -> dict[str, object]:
        keys: dict[str, object] = {"results": results, "complete": measurement.complete}
        if measurement.failures:
            keys["failures"] = measurement.failures
        if any(result.paths for result in results):
            keys["changes"] = [result.change for result in results if result.change]
        if compared:
            keys["validation"] = compared
        if published:
            keys["published"] = {
                "credit": literature.CREDIT,
                "cpu": literature.CPU,
                "curves": literature.curves(),
            }
        return keys

    def blocks() -> Iterator[Block]:
        curves = [] if fleet.is_fleet(results, measurement.failures) else list(by_depth(results))
        figures = list(costs(results, measurement.failures))
        # The path of a user's packet comes first, so that nobody takes a drop's cost for their datapath's.
        yield from [*figures, *curves] if any(map(is_object, results)) else [*curves, *figures]
        yield from _published() if published else ()
        yield from _validation(compared) if compared else ()

    def plot() -> "Figure":
        # matplotlib is slow to import.
        from tcprof_analyze.present.plots.costs import overview
        from tcprof_analyze.present.plots.flows import flows_figure

        return flows_figure(results) if is_fed else overview(results, plot_depth, published)

    to_csv = spreadsheet.flows_csv if is_fed else spreadsheet.depths_csv
    return Presentation(document, blocks, warnings(measurement, results), lambda: to_csv(results), plot)


def warnings(measurement: Measurement, results: Sequence[Result]) -> list[str]:
    return [
        *([] if measurement.complete or measurement.failures else [INCOMPLETE]),
        *(f"{failure.host} failed: {failure.reason}" for failure in measurement.failures),
        *(warning for result in results for warning in result.warnings),
    ]


def by_depth(results: Sequence[Result]) -> Iterator[Table]:
    results = [result for result in results if not result.feeding]
    if not any(result.ns_per_call for result in results) or len(results) > _MOST_COLUMNS:
        return
    path = results[0].path if all(result.path == results[0].path for result in results) else []
    columns = [{run.depth: with_margin(run.ns) for run in result.depths} for result in results]
    rows = [
        [
            *(["".join(path[depth : depth + 1])] if path else []),
            str(depth),
            *(c.get(depth, "") for c in columns),
        ]
        for depth in sorted({depth for column in columns for depth in column})
    ]
    headers = ["depth", *(f"{kernel_name(result)}\n{result.shape}" for result in results)]
    yield Table(["as far as"] if path else [], headers, rows, "ns per run")


def costs(results: Sequence[Result], failures: Sequence[FailedHost] = ()) -> Iterator[Block]:
    """Show what a packet, a call or a run costs, what that figure hides, and how it was obtained."""
    if fed := [result for result in results if result.feeding]:
        yield from costs([result for result in results if not result.feeding])
        yield from map(Text, dict.fromkeys(paths(fed)))
        yield from flows.blocks(fed)
        yield from (Text(line, Tone.NOTE) for line in basis.of_results(fed))
        return
    if fleet.is_fleet(results, failures):
        yield from map(Text, paths(results))
        yield from fleet.table(results, failures)
        in_force = ((result.host or result.kernel, result.mitigations) for result in results)
        yield from (Text(line, Tone.NOTE) for line in mitigations.sentences(in_force))
        return
    if objects := [result for result in results if is_object(result)]:
        yield from map(Text, paths(objects))
        yield from _per_packet(objects)
    if chains := [result for result in results if result.per == "call"]:
        yield _per_call(chains)
    if whole := [result for result in results if result.per == "run"]:
        yield Table(
            ["kernel", "shape"], ["calls", "ns"], list(map(_per_run_row, whole)), "Per run of the whole chain"
        )
    yield from (_counters(result) for result in results if result.counters_per_run)
    yield from (block for result in results for block in findings(result))
    yield from (Text(line, Tone.NOTE) for line in basis.of_results(results))


def _per_packet(results: Sequence[Result]) -> Iterator[Block]:
    """Tabulate each packet's time, and for traces also its instructions, cycles and paths."""
    if not all(result.paths for result in results):
        yield Table(["kernel"], ["calls", "ns"], list(map(per_packet_row, results)), "Per packet")
        return
    rows = list(map(_traced_row, results))
    yield Table(
        ["kernel"],
        ["instructions", "ns", "cycles", "IPC"],
        rows,
        f"Per {results[0].unit}",
    )
    yield from (
        Text(change_sentence(result.change, result.unit), Tone.STRONG) for result in results if result.change
    )
    if results[0].unit == "event":
        yield Text(packet_path.HOOK_LEFT_OUT, Tone.NOTE)
    yield from caches.blocks(results)
    yield from (_by_path(result) for result in results if len(result.paths) > 1)


def _traced_row(result: Result) -> list[str]:
    about = "" if result.cycles_counted else "~"
    return [
        result.kernel,
        number(result.instructions or 0),
        with_margin(result.ns),
        about + with_margin(result.cycles) if result.cycles else UNAVAILABLE,
        f"{about}{result.ipc:.2f}" if result.ipc else UNAVAILABLE,
    ]


def change_sentence(change: TimeChange, unit: str) -> str:
    grown = change.instructions
    work = f"{number(abs(grown))} {'more' if grown > 0 else 'fewer'}" if grown else "as many"
    return f"{time_change(change.a, change.b, change.ns, change.relative, unit)}, with {work} instructions."


def _by_path(result: Result) -> Table:
    rows = [
        [
            route(timed.path),
            packet_path.action(timed.returned, result.program_type),
            str(timed.packet),
            packet_path.percent(timed.share),
            number(timed.instructions),
            with_margin(timed.ns),
        ]
        for timed in result.paths
    ]
    numbers = [result.unit, "share", "instructions", "ns"]
    return Table(["path", "returned"], numbers, rows, f"{result.kernel}, by path")


def _per_call(results: Sequence[Result]) -> Table:
    numbers, rows = ["ns", "cycles", "instructions", "IPC"], list(map(per_call_row, results))
    if any(result.taken_branches_per_call is not None for result in results):
        numbers.append("taken\nbranches")
        for row, result in zip(rows, results, strict=True):
            row.append(count(result.taken_branches_per_call))
    return Table(["kernel", "shape"], numbers, rows, "Per stage" if has_alternatives(results) else "Per call")


def _per_run_row(result: Result) -> list[str]:
    calls = "not known" if result.shape == "loaded" else str(result.depths[-1].depth)
    return [kernel_name(result), result.shape, calls, with_margin(result.ns_per_run)]


def _counters(result: Result) -> Table:
    columns = {"per call": result.counters_per_call, "per run": result.counters_per_run}
    if is_object(result):
        columns = {"per packet" if result.ns_per_packet else "per run": result.counters_per_run}
    rows = [[name, *(with_margin(c.get(name)) for c in columns.values())] for name in result.counters_per_run]
    return Table([f"by {result.method}"], list(columns), rows, f"{kernel_name(result)}, {result.shape}")


def _published() -> Iterator[Block]:
    slopes = {(curve.kernel, curve.retpoline): curve.ns_per_call for curve in literature.curves()}
    kernels = dict.fromkeys(kernel for kernel, _ in slopes)
    rows = [[kernel, f"{slopes[kernel, True]:.1f}", f"{slopes[kernel, False]:.1f}"] for kernel in kernels]
    yield Table(["kernel"], ["retpoline on", "retpoline off"], rows, "Published ns per call")
    yield Text(f"From {literature.CREDIT}, on an {literature.CPU}.", Tone.NOTE)


def _validation(compared: Sequence[Agreement]) -> Iterator[Block]:
    rows = [
        [
            agreement.shape,
            with_margin(agreement.kernel_ns),
            with_margin(agreement.replay_ns),
            percent_range(agreement.error) if agreement.error else UNAVAILABLE,
        ]
        for agreement in compared
    ]
    yield Table(
        ["shape"], ["in the kernel", "replay", "error"], rows, "Replay against the kernel, ns per call"
    )
    yield Text(
        "Replay runs in user mode, so it sees neither IBRS nor the kernel's page mappings, "
        "and its loop between runs is not the kernel's.",
        Tone.NOTE,
    )


def kernel_name(result: Result) -> str:
    return result.kernel + (" (emulated)" if result.emulated else "")


def has_alternatives(results: Sequence[Result]) -> bool:
    """Whether any shape does without tail calls, so that the figures are per stage of the chain."""
    return any(result.shape in ALTERNATIVES for result in results)


def is_object(result: Result) -> bool:
    return result.shape == OBJECT


def per_packet_row(result: Result) -> list[str]:
    calls = str(result.depths[-1].depth)
    if result.path and result.ns_per_packet is None:
        calls = f"only {calls} of {len(result.path) - 1}"
    return [kernel_name(result), calls, with_margin(result.ns_per_run)]


def paths(results: Sequence[Result]) -> list[str]:
    """Say where the packet went: once, or for each kernel if they differ."""
    objects = [result for result in results if is_object(result) and len(result.paths) < 2]
    said = [packet_path.describe(result.path, result.returned, result.program_type) for result in objects]
    if len(set(said)) == 1 and not any(len(result.paths) > 1 for result in results):
        return said[:1] if said[0] else []
    return [f"{result.kernel}: {line}" for result, line in zip(objects, said, strict=True) if line]


def per_call_row(result: Result) -> list[str]:
    about = "~" if result.cycles_source == "estimated" else ""
    return [
        kernel_name(result),
        result.shape,
        with_margin(result.ns_per_call),
        about + with_margin(result.cycles_per_call),
        mean_count(result.instructions_per_call),
        UNAVAILABLE if result.ipc is None else f"{about}{result.ipc:.2f}",
    ]


def findings(result: Result) -> Iterator[Text]:
    """Say what the main figure alone would hide."""
    name = kernel_name(result) if is_object(result) else f"{kernel_name(result)}, {result.shape}"
    if not is_object(result):
        yield from _spread(result, name)
    by_form: dict[str, dict[str, None]] = {}
    for stand_in in (stand_in for timed in result.paths for stand_in in timed.stand_ins):
        by_form.setdefault(stand_in.runs_as, {})[stand_in.instruction] = None
    if listed := "; ".join(f"for {' and '.join(names)}, {form}" for form, names in by_form.items()):
        yield Text(f"Stand-ins in {result.kernel}: {listed}.")
    if result.modes:
        yield Text(modes_of(name, result.modes))
    if result.overhead_ns:
        tool = "bpftool" if result.method == "bpftool" else "the statistics"
        yield Text(
            f"{name}: {tool} added {with_margin(result.overhead_ns)} ns to each run. The counts per run "
            "include part of that; the slopes, and the times, do not."
        )


def _spread(result: Result, name: str) -> Iterator[Text]:
    if result.linear is False:
        yield Text(f"{name}: the curve is not a line; {_knees(result)}.")
        for regime in result.regimes:
            depths = f"{regime.first_depth}-{regime.last_depth}"
            yield Text(f"{with_margin(regime.ns_per_call)} ns per call", label=f"  depths {depths:>5}: ")
    if result.placements and result.round_range:
        parts = "; ".join(f"{kind} {with_margin(ns)}" for kind, ns in result.placements.items())
        low, high = result.round_range
        yield Text(f"{name}, ns by placement: {parts}; rounds {low:.3g} to {high:.3g}")
    if split := result.shared_core:
        yield Text(
            f"{name}, ns by SMT sibling: idle {with_margin(split.alone_ns)} "
            f"({split.alone_rounds} rounds); busy {with_margin(split.shared_ns)} ({split.shared_rounds})"
        )


def _knees(result: Result) -> str:
    if result.knees:
        return f"a knee reproduces at depth {' and at '.join(map(str, result.knees))}"
    below, above = result.regimes[:2]
    if above.first_depth <= below.last_depth:
        return f"its knee moves from round to round, between {above.first_depth} and {below.last_depth + 1}"
    return "no knee reproduces from round to round"
