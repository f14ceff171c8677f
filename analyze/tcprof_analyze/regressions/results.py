"""Comparing saved results as they are."""

from collections.abc import Sequence

from msgspec.structs import replace

from tcprof_analyze.calls import figures
from tcprof_analyze.regressions import comparison
from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_core.documents import egress, rulesets, xdp
from tcprof_core.documents.measurement import MERGED, REPLAY, Measurement
from tcprof_core.documents.quantities import Quantity
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

#: The saved results that hold rounds to compare.
Comparable = Measurement | rulesets.RulesetsResult | xdp.XdpResult | egress.EgressResult


def quantities(result: Comparable) -> list[Quantity]:
    match result:
        case Measurement():
            return figures.quantities(result)
        case rulesets.RulesetsResult():
            return rulesets.quantities(result)
        case xdp.XdpResult():
            return xdp.quantities(result)
        case egress.EgressResult():
            return egress.quantities(result)


def narrowed(result: Measurement, shapes: Sequence[str], depths: Sequence[int] | None) -> Measurement:
    """Keep only these shapes and depths of a result. Where none is named, keep all."""
    series = [timed for timed in result.series if not shapes or timed.shape in shapes]
    return replace(result, series=[figures.at_depths(timed, depths) if depths else timed for timed in series])


def between(a: Comparable, b: Comparable) -> Comparisons:
    """Compare two results. A time per call is taken over the depths that both timed, as in `check`."""
    notes = []
    if isinstance(a, Measurement) and isinstance(b, Measurement):
        series = [timed for timed in (*a.series, *b.series) if len(timed.rounds) > 1]
        common = figures.common_depths(series) if all(timed.shape != OBJECT for timed in series) else []
        if len(common) > 1 and any(len(timed.curves()[0]) > len(common) for timed in series):
            a, b = (
                narrowed(replace(side, series=[s for s in side.series if len(s.rounds) > 1]), (), common)
                for side in (a, b)
            )
            notes = [f"the two sides differ in depths, so only the {len(common)} that both timed were used."]
    report = comparison.compare(quantities(a), quantities(b))
    report.warnings += notes
    return report


def within(result: Comparable | None, spec: str) -> Comparisons:
    """Compare a result's other kernels with its first. Replays were interleaved, unless merged."""
    held = quantities(result) if result else []
    first = [figure for figure in held if figure.kernel == held[0].kernel]
    others = [figure for figure in held if figure.kernel != held[0].kernel]
    if not others:
        raise BadInput(
            f"{spec} alone gives nothing to compare",
            "Name a second side, or a saved result of several kernels.",
        )
    merged = isinstance(result, Measurement) and MERGED in result.request
    return comparison.compare(first, others, interleaved=held[0].method == REPLAY and not merged)


def saving_per_call(report: Comparisons, shape: str | None) -> tuple[Estimate, str]:
    """What a call saves from one side to the other, and where that comes from."""
    per_call = [
        compared for compared in report.comparisons if compared.per_call and shape in (None, compared.shape)
    ]
    if len(per_call) != 1:
        raise BadInput(
            f"the results give {len(per_call)} savings per call, not one",
            "Choose a shape with --shape, and give results of one kernel each, timed at two or more depths.",
        )
    [one] = per_call
    if one.emulated:
        raise BadInput(
            "these results were timed under emulation", "Time the kernels' code with `tcprof replay`."
        )
    saving = (one.change.scaled(abs(one.a.value)) if one.change else one.difference).scaled(-1)
    how = "by replay" if one.method == REPLAY else "in the kernel"
    return saving, f"From {one.a_kernel} to {one.b_kernel}: {one.label}, timed {how}."
