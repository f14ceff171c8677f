"""A result in words and cells, for the terminal and the report alike. Names in them are not escaped."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.numbers import UNAVAILABLE, with_margin
from tcprof_core import packet_path
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.recording import OBJECT

PER_CALL_COLUMNS = ("kernel", "shape", "ns", "cycles", "instructions", "IPC")
PER_PACKET_COLUMNS = ("kernel", "calls", "ns")


def kernel_name(result: Result) -> str:
    return result.kernel + (" (emulated)" if result.emulated else "")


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
    instructions = result.instructions_per_call
    return [
        kernel_name(result),
        result.shape,
        with_margin(result.ns_per_call),
        about + with_margin(result.cycles_per_call),
        UNAVAILABLE if instructions is None else f"{round(instructions, 1):g}",
        UNAVAILABLE if result.ipc is None else f"{about}{result.ipc:.2f}",
    ]


def findings(result: Result) -> Iterator[str]:
    """What the per-call figure alone would hide."""
    name = f"{kernel_name(result)}, {result.shape}"
    if not is_object(result):
        yield from _spread(result, name)
    if result.overhead_ns:
        tool = "bpftool" if result.method == "bpftool" else "the statistics"
        yield (
            f"{name}: {tool} added {with_margin(result.overhead_ns)} ns to each run. The counts per run "
            "include part of that; the slopes, and the times, do not."
        )


def _spread(result: Result, name: str) -> Iterator[str]:
    if result.linear is False:
        yield f"{name}: the curve is not a line; {_knees(result)}."
        for regime in result.regimes:
            depths = f"{regime.first_depth}-{regime.last_depth}"
            yield f"  depths {depths:>5}: {with_margin(regime.ns_per_call)} ns per call"
    if result.placements and result.round_range:
        parts = "; ".join(f"{kind} {with_margin(ns)}" for kind, ns in result.placements.items())
        low, high = result.round_range
        yield f"{name}, ns by placement: {parts}; rounds {low:.3g} to {high:.3g}"
    if split := result.shared_core:
        yield (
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
    bypass = {True: "disabled (SSBD)", False: "allowed", None: "in an unknown state"}[result.ssbd]
    cpu = result.cpu or "an unknown CPU"
    if result.emulated:
        yield (
            f"{result.kernel} ({result.release}) ran under emulation: its times say nothing about hardware. "
            f"To time its code on this CPU, use `tcprof replay`."
        )
    elif result.method == REPLAY:
        yield f"Replayed on {cpu}, with speculative store bypass {bypass}."
    else:
        yield f"Timed inside {result.release} on {cpu}, with speculative store bypass {bypass}."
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
