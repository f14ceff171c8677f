"""Present a fleet's costs in one table, by CPU and kernel."""

import re
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.blocks import Block, Span, Table, Text, Tone, Words
from tcprof_analyze.present.numbers import mean_count, with_margin
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import FailedHost
from tcprof_core.documents.recording import OBJECT


def is_fleet(results: Sequence[Result], failures: Sequence[FailedHost] = ()) -> bool:
    return bool(failures) or any(result.host for result in results)


def in_order(results: Sequence[Result]) -> list[Result]:
    """Sort results by CPU and release, since only times on one model of CPU can be compared."""
    return sorted(results, key=_cpu_and_release)


def _cpu_and_release(result: Result) -> tuple[str, list[int]]:
    return cpu_name(result, short=True), [int(number) for number in re.findall(r"\d+", result.release)]


def table(results: Sequence[Result], failures: Sequence[FailedHost]) -> Iterator[Block]:
    per_call = all(result.ns_per_call and result.shape != OBJECT for result in results)
    numbers = ["ns per call", "instructions"] if per_call else ["calls", "ns per run"]
    rows: list[Sequence[Words]] = [
        [
            cpu_name(result, short=True) if result.cpu else "not known",
            result.release + (" (emulated)" if result.emulated else ""),
            result.host or result.kernel,
            result.shape,
            *_figures(result, per_call=per_call),
        ]
        for result in in_order(results)
    ]
    rows += [[Span("failed", Tone.BAD), "", failure.host, "", "", ""] for failure in failures]
    yield Table(["CPU", "kernel", "host", "shape"], numbers, rows, "By CPU and kernel")
    yield Text(
        "± is a 95% interval over one host's rounds. It does not cover what differs between machines, such "
        "as their clocks and firmware. To time every kernel's code on one CPU, use `tcprof replay`.",
        Tone.NOTE,
    )


def _figures(result: Result, *, per_call: bool) -> list[str]:
    if not per_call:
        return [str(result.depths[-1].depth), with_margin(result.ns_per_run)]
    return [with_margin(result.ns_per_call), mean_count(result.instructions_per_call)]
