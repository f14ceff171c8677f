"""The cells, notes and warnings that the screens of `xdp` and `egress` share."""

from collections.abc import Iterator, Sequence

import msgspec

from tcprof_analyze.calls import advice
from tcprof_analyze.network.traffic import is_bounded
from tcprof_analyze.present.numbers import INCOMPLETE, UNAVAILABLE, with_margin
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.traffic import Flow, RigResult, RigRun
from tcprof_core.estimates import Estimate
from tcprof_jit.diff.calls import counted

#: The relative half-width of a throughput's interval from which there is a warning.
_WIDE = 0.15
#: The share of the time that the client may wait for its CPU before there is a warning.
_CROWDED = 0.10


def cell(estimate: Estimate | None, factor: float = 1, missing: str = UNAVAILABLE) -> str:
    """Format an estimate in a column's unit."""
    if estimate is None:
        return missing
    if not is_bounded(estimate):
        return f"{estimate.value * factor:,.1f} ± ?"
    return with_margin(estimate.scaled(factor))


def settings(result: RigResult) -> dict[str, object]:
    """Return all of the result but its raw rounds, for `--json`."""
    return {key: value for key, value in msgspec.structs.asdict(result).items() if key != "runs"}


def title(run: RigRun) -> str:
    return run.kernel + (" (emulated)" if run.emulated else "")


def provenance(run: RigRun, result: RigResult, rounds: int) -> str:
    where = f"on {cpu_name(run.machine)}"
    if run.emulated:
        where = "under emulation, so these times say nothing about hardware"
    return (
        f"Timed inside {run.machine.release} {where}. The client ran on CPU {run.client_cpu}. "
        f"± is a 95% interval over {counted(rounds, 'round')} of {result.duration_s:g} s."
    )


def result_warnings(result: RigResult) -> Iterator[str]:
    yield from result.notes
    yield from result.failures
    if not result.complete:
        yield INCOMPLETE


def run_warnings(run: RigRun, flows: Sequence[Flow], throughputs: Sequence[Estimate]) -> Iterator[str]:
    warnings = advice.kernel_warnings(run.machine)
    if run.jitted is False and run.machine.sysctls.get("net.core.bpf_jit_enable") != "0":
        warnings.append("the JIT is off for these programs, so this is the interpreter's cost.")
    if run.client_cpu is not None and run.client_cpu == run.server_cpu:
        warnings.append(f"client and server had to share CPU {run.client_cpu}. Allow tcprof two CPUs.")
    waited = sum(flow.client_waited_ns for flow in flows) / max(sum(flow.ns for flow in flows), 1)
    if waited > _CROWDED:
        warnings.append(
            f"the client waited for its CPU {waited:.0%} of the time, so throughputs are too low. "
            "Stop other work, or choose an idle CPU with --cpu-id."
        )
    wide = [rate for rate in throughputs if is_bounded(rate) and rate.margin > _WIDE * rate.value]
    if not run.emulated:
        warnings += advice.governor_warnings(run.machine)
        if wide:
            warnings.append(
                f"{len(wide)} of {len(throughputs)} throughputs are known to no better than ±{_WIDE:.0%}. "
                "Stop other work on the machine, or raise --rounds."
            )
    return (f"{run.kernel}: {warning}" for warning in warnings)
