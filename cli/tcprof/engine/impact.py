"""How many CPU cores a saving per call is worth."""

from collections.abc import Sequence

from msgspec.structs import replace

from tcprof.engine import compare
from tcprof_analyze.calls import impact as analysis
from tcprof_analyze.regressions.results import saving_per_call
from tcprof_bpf import chain
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.verification import BrokenKernel
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate


def impact(
    calls_per_packet: float,
    packets_per_s: float,
    *,
    saving_ns: float | None = None,
    results: Sequence[str] = (),
    shape: str | None = None,
) -> analysis.Impact:
    """The saving is `saving_ns`, or comes from the files `results`: two, or one that holds two kernels."""
    if (saving_ns is None) == (not results):
        raise BadInput(
            "the saving must be given in one way", "Give --saving 20ns, or else two saved results."
        )
    if saving_ns is not None:
        return analysis.impact(Estimate(saving_ns, saving_ns, saving_ns), calls_per_packet, packets_per_s)
    if len(results) > 2 or not all(isinstance(compare.read(spec), Measurement) for spec in results):
        raise BadInput(
            "the saving is taken from two results of run or replay, or from one that holds two kernels",
            "Save them with -o, or give --saving.",
        )
    report = compare.compare(results[0], results[1] if len(results) > 1 else None)
    if report.broken:
        raise BrokenKernel(
            next(kernel.verification for kernel in report.kernels if kernel.verification.broken)
        )
    saving, source = saving_per_call(report, None if shape is None else chain.parse_shapes([shape])[0])
    cores = analysis.impact(saving, calls_per_packet, packets_per_s)
    return replace(cores, source=source, warnings=report.warnings)
