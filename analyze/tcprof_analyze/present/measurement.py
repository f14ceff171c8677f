"""The result of `run` and `replay`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tcprof_analyze.calls import published as literature
from tcprof_analyze.calls.agreement import Agreement, agreements
from tcprof_analyze.calls.summary import Result, summarize_all
from tcprof_analyze.present import fleet, packet_times
from tcprof_analyze.present.blocks import (
    Block,
    Presentation,
    Table,
    Text,
    Tone,
)
from tcprof_analyze.present.formats import spreadsheet
from tcprof_analyze.present.numbers import (
    INCOMPLETE,
    UNAVAILABLE,
    count,
    mean_count,
    modes_of,
    percent_range,
    store_bypass,
    with_margin,
)
from tcprof_core import packet_path
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import REPLAY, FailedHost, Measurement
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
    """In a `validated` measurement, each series from the kernel is followed by its replay."""
    results = summarize_all(measurement)
    if not results:
        raise BadInput("the result holds no series with two finished rounds", "Resume it, or measure again.")
    if packet_times.is_of_traces(measurement):
        return _of_traces(measurement, results)
    compared = agreements(measurement) if validated else []

    def document() -> dict[str, object]:
        found: dict[str, object] = {"results": results, "complete": measurement.complete}
        if measurement.failures:
            found["failures"] = measurement.failures
        if compared:
            found["validation"] = compared
        if published:
            found["published"] = {
                "credit": literature.CREDIT,
                "cpu": literature.CPU,
                "curves": literature.curves(),
            }
        return found

    def blocks() -> Iterator[Block]:
        curves = [] if fleet.is_one(results, measurement.failures) else list(by_depth(results))
        figures = list(costs(results, measurement.failures))
        # The path of a user's packet comes first, so that nobody takes a drop's cost for their datapath's.
        yield from [*figures, *curves] if any(map(is_object, results)) else [*curves, *figures]
        yield from _published() if published else ()
        yield from _validation(compared) if compared else ()

    def plot() -> "Figure":
        from tcprof_analyze.present.plots.costs import overview

        return overview(results, plot_depth, published)

    return Presentation(
        document, blocks, warnings(measurement, results), lambda: spreadsheet.depths_csv(results), plot
    )


def _of_traces(measurement: Measurement, results: Sequence[Result]) -> Presentation:
    times = packet_times.PacketTimes(measurement)
    return Presentation(
        lambda: {**times.json(), "complete": measurement.complete},
        times.blocks,
        warnings(measurement, results),
        lambda: spreadsheet.depths_csv(results),
        times.plot,
    )


def warnings(measurement: Measurement, results: Sequence[Result]) -> list[str]:
    return [
        *([] if measurement.complete or measurement.failures else [INCOMPLETE]),
        *(f"{each.host} failed: {each.reason}" for each in measurement.failures),
        *(each for result in results for each in result.warnings),
    ]


def by_depth(results: Sequence[Result]) -> Iterator[Table]:
    if not any(result.ns_per_call for result in results) or len(results) > _MOST_COLUMNS:
        return
    path = results[0].path if all(each.path == results[0].path for each in results) else []
    columns = [{each.depth: with_margin(each.ns) for each in result.depths} for result in results]
    rows = [
        [
            *(["".join(path[depth : depth + 1])] if path else []),
            str(depth),
            *(c.get(depth, "") for c in columns),
        ]
        for depth in sorted({depth for column in columns for depth in column})
    ]
    headers = ["depth", *(f"{kernel_name(each)}\n{each.shape}" for each in results)]
    yield Table(["as far as"] if path else [], headers, rows, "ns per run")


def costs(results: Sequence[Result], failures: Sequence[FailedHost] = ()) -> Iterator[Block]:
    """What a packet, a call or a run costs, what that figure hides, and how it was obtained."""
    if fleet.is_one(results, failures):
        yield from map(Text, paths(results))
        yield from fleet.table(results, failures)
        return
    if objects := [result for result in results if is_object(result)]:
        yield from map(Text, paths(objects))
        yield Table(["kernel"], ["calls", "ns"], list(map(per_packet_row, objects)), "Per packet")
    if chains := [result for result in results if has_call_cost(result)]:
        yield _per_call(chains)
    if whole := [result for result in results if not (result.ns_per_call or is_object(result))]:
        yield Table(
            ["kernel", "shape"], ["calls", "ns"], list(map(_per_run_row, whole)), "Per run of the whole chain"
        )
    yield from (_counters(result) for result in results if result.counters_per_run)
    yield from (block for result in results for block in findings(result))
    yield from (
        Text(line, Tone.NOTE) for line in dict.fromkeys(line for r in results for line in provenance(r))
    )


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
            each.shape,
            with_margin(each.kernel_ns),
            with_margin(each.replay_ns),
            percent_range(each.error) if each.error else UNAVAILABLE,
        ]
        for each in compared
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
    """A stage is a tail call with its program, or what an alternative does in their place."""
    return any(result.shape in ALTERNATIVES for result in results)


def is_object(result: Result) -> bool:
    return result.shape == OBJECT


def has_call_cost(result: Result) -> bool:
    """In the user's programs a further call brings a program's work too, so the slope is no call's cost."""
    return result.ns_per_call is not None and not is_object(result)


def per_packet_row(result: Result) -> list[str]:
    calls = str(result.depths[-1].depth)
    if result.path and result.ns_per_packet is None:
        calls = f"only {calls} of {len(result.path) - 1}"
    return [kernel_name(result), calls, with_margin(result.ns_per_run)]


def paths(results: Sequence[Result]) -> list[str]:
    """Where the packet went: once, or for each kernel if they differ."""
    objects = [result for result in results if is_object(result)]
    said = [packet_path.describe(each.path, each.returned, each.program_type) for each in objects]
    if len(set(said)) == 1:
        return said[:1] if said[0] else []
    return [f"{each.kernel}: {line}" for each, line in zip(objects, said, strict=True) if line]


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
    """What the per-call figure alone would hide."""
    name = f"{kernel_name(result)}, {result.shape}"
    if not is_object(result):
        yield from _spread(result, name)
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


def provenance(result: Result) -> Iterator[str]:
    """How the figures were obtained."""
    cpu = cpu_name(result)
    if result.emulated:
        yield (
            f"{result.kernel} ({result.release}) ran under emulation: its times say nothing about hardware. "
            f"To time its code on this CPU, use `tcprof replay` with the same kernel and programs."
        )
    elif result.method == REPLAY:
        yield f"Replayed on {cpu}, with {store_bypass(result.ssbd)}."
    else:
        yield f"Timed inside {result.release} on {cpu}, with {store_bypass(result.ssbd)}."
    if result.shape == "loaded":
        yield (
            f"± is a 95% interval for the mean of {result.rounds} windows of time. The kernel bills the "
            "whole chain to its entry program, and its figure includes some of the statistics' own cost."
        )
        return
    if is_object(result) and result.ns_per_call:
        yield (
            "At each depth the next slot is empty, so a step between depths is a call and the next program's "
            "work, less the work of falling through. It is not the cost of a call."
        )
    if result.cycles_source == "estimated" and not is_object(result):
        yield "~ marks an estimate from the time and the measured core clock: no cycles were counted."
    yield (
        f"± is a 95% interval over {result.rounds} rounds. It is the spread of batch means, "
        "not of single runs."
    )
