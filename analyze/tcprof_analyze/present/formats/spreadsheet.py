"""Write results as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_core.documents.facts import CpuIdentity
from tcprof_core.escaping import one_line
from tcprof_core.estimates import Estimate

Cell = str | float | bool | None

_COLUMNS = (
    *("kernel", "release", "shape", "method", "emulated", "cpu", "depth", "ns", "ns_low", "ns_high"),
    *("ns_per_call", "ns_per_call_low", "ns_per_call_high", "cycles_per_call", "cycles_source"),
    *("instructions_per_call", "rounds"),
    *("cpu_vendor", "cpu_family", "cpu_model", "cpu_microcode", "microarchitecture"),
)
_FLOWS_COLUMNS = (
    *(
        "kernel",
        "release",
        "method",
        "emulated",
        "cpu",
        "flows",
        "cpus",
        "shared",
        "zipf",
        "new_share",
        "capture",
    ),
    *("ns_per_packet", "ns_per_packet_low", "ns_per_packet_high"),
    *("mpps_per_core", "mpps_per_core_low", "mpps_per_core_high"),
    *(
        "contention_ns",
        "contention_ns_low",
        "contention_ns_high",
        "feeder_ns",
        "empty_ns",
        "full_maps",
        "rounds",
    ),
    *_COLUMNS[-5:],
)


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    """Write CSV in which None is an empty cell, and no text can be taken for a spreadsheet's formula."""
    stream = io.StringIO()
    csv.writer(stream).writerows([header, *([_cell(value) for value in row] for row in rows)])
    return stream.getvalue().encode(errors="replace")


def _cell(value: Cell) -> str:
    if isinstance(value, str):
        value = one_line(value)
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:.7g}"


def depths_csv(results: Iterable[Result]) -> bytes:
    """Write a row for each depth of each result."""
    rows = [
        (
            *(result.kernel, result.release, result.shape, result.method, result.emulated, result.cpu),
            *(depth.depth, *_bounds(depth.ns), *_bounds(result.ns_per_call)),
            *(_bounds(result.cycles_per_call)[0], result.cycles_source),
            *(result.instructions_per_call, result.rounds),
            *_identity(result.cpu_identity),
        )
        for result in results
        for depth in result.depths
    ]
    return encode_csv(_COLUMNS, rows)


def flows_csv(results: Iterable[Result]) -> bytes:
    """Write a row for each number of flows and of CPUs."""
    rows = [
        (
            *(result.kernel, result.release, result.method, result.emulated, result.cpu),
            *(result.flows, result.cpus, fed.shared, fed.zipf, fed.new_share, fed.capture),
            *(*_bounds(result.ns), *_bounds(fed.mpps_per_core)),
            *_bounds(fed.contention.ns if fed.contention else None),
            *(fed.feeder_ns.value, fed.empty_ns.value, " ".join(full.name for full in fed.full_maps)),
            *(result.rounds, *_identity(result.cpu_identity)),
        )
        for result in results
        if (fed := result.feeding)
    ]
    return encode_csv(_FLOWS_COLUMNS, rows)


def _identity(cpu: CpuIdentity | None) -> Sequence[Cell]:
    return (cpu.vendor, cpu.family, cpu.model, cpu.microcode, cpu.microarchitecture) if cpu else [None] * 5


def _bounds(estimate: Estimate | None) -> tuple[Cell, Cell, Cell]:
    return (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
