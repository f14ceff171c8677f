"""A fleet's costs in one table, by CPU and kernel."""

import re
from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present.blocks import Block, Span, Table, Text, Tone, Words
from tcprof_analyze.present.numbers import mean_count, with_margin
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import FailedHost
from tcprof_core.documents.recording import OBJECT


def is_one(results: Sequence[Result], failures: Sequence[FailedHost] = ()) -> bool:
    return bool(failures) or any(each.host for each in results)


def in_order(results: Sequence[Result]) -> list[Result]:
    """Only times on one model of CPU can be set against each other, so those stand together."""
    return sorted(
        results,
        key=lambda each: (cpu_name(each, short=True), [int(n) for n in re.findall(r"\d+", each.release)]),
    )


def table(results: Sequence[Result], failures: Sequence[FailedHost]) -> Iterator[Block]:
    per_call = all(each.ns_per_call and each.shape != OBJECT for each in results)
    numbers = ["ns per call", "instructions"] if per_call else ["calls", "ns per run"]
    rows: list[Sequence[Words]] = [
        [
            cpu_name(each, short=True) if each.cpu else "not known",
            each.release + (" (emulated)" if each.emulated else ""),
            each.host or each.kernel,
            each.shape,
            *(_per_call(each) if per_call else [str(each.depths[-1].depth), with_margin(each.ns_per_run)]),
        ]
        for each in in_order(results)
    ]
    rows += [[Span("failed", Tone.BAD), "", each.host, "", "", ""] for each in failures]
    yield Table(["CPU", "kernel", "host", "shape"], numbers, rows, "By CPU and kernel")
    yield Text(
        "± is a 95% interval over one host's rounds. It does not cover what differs between machines, such "
        "as their clocks and firmware. To time every kernel's code on one CPU, use `tcprof replay`.",
        Tone.NOTE,
    )


def _per_call(result: Result) -> list[str]:
    return [with_margin(result.ns_per_call), mean_count(result.instructions_per_call)]
