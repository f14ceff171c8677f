"""Whether two results, or two kernels, really differ."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tcprof import inputs
from tcprof.workflows import resolve, run, sides
from tcprof_analyze.calls import figures
from tcprof_analyze.regressions import comparison
from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core import saved
from tcprof_core.documents import egress, rulesets, xdp
from tcprof_core.documents.measurement import MERGED, REPLAY, Measurement, parse_depths
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate
from tcprof_core.quantities import Quantity

#: Each kind of saved result, and how to read its quantities.
READERS: dict[type[saved.Document], Callable[[Any], list[Quantity]]] = {
    Measurement: figures.quantities,
    rulesets.RulesetsResult: rulesets.quantities,
    xdp.XdpResult: xdp.quantities,
    egress.EgressResult: egress.quantities,
}


def compare(
    a: str,
    b: str | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Comparisons:
    """Saved results are compared as they are, and kernels are timed first, both in the same way.

    With no `b`, `a` is a saved result whose other kernels are held against its first.
    """
    run.check_seconds("--budget", settings.budget_s)
    if b is None:
        return _within(a, workloads, settings)
    kinds = [_kind(a), _kind(b)]
    if kinds[0] and kinds[0] is kinds[1]:
        return comparison.compare(*(_read(spec, kinds[0], workloads, settings) for spec in (a, b)))
    for spec, kind, other in (a, kinds[0], b), (b, kinds[1], a):
        if kind not in (None, Measurement):
            raise BadInput(
                f"{spec} is a {inputs.saved_format(spec)} file, and {other} is not",
                "Give two results of the same command, each saved with -o.",
            )
    return _timing(sides.Side(a, access, prefer=b), sides.Side(b, access, prefer=a), workloads, settings)


def _kind(spec: str) -> type[saved.Document] | None:
    found = inputs.saved_format(spec)
    kind = next((kind for kind in READERS if found == kind.FORMAT), None)
    if kind is None and found not in (None, Recording.FORMAT):
        raise BadInput(
            f"{spec} is a {found} file, which holds no rounds to compare",
            "Give results of run, replay, rulesets, xdp or egress, or kernels.",
        )
    return kind


def _read(
    spec: str, kind: type[saved.Document], workloads: Sequence[Workload] | None, settings: run.RunSettings
) -> list[Quantity]:
    document = saved.load(Path(spec), kind)
    if isinstance(document, Measurement):
        if workloads:
            shapes = [each.shape for each in workloads]
            document.series = [each for each in document.series if each.shape in shapes]
        if settings.depths is not None:
            depths = parse_depths(settings.depths, chain.MAX_DEPTH)
            document.series = [figures.at_depths(each, depths) for each in document.series]
    return READERS[kind](document)


def _within(spec: str, workloads: Sequence[Workload] | None, settings: run.RunSettings) -> Comparisons:
    kind = _kind(spec)
    found = _read(spec, kind, workloads, settings) if kind else []
    first = [each for each in found if each.kernel == found[0].kernel]
    if len(first) == len(found):
        raise BadInput(
            f"{spec} alone gives nothing to compare",
            "Name a second side, or a saved result of several kernels.",
        )
    others = [each for each in found if each.kernel != found[0].kernel]
    replayed = inputs.document(spec, Measurement) if found[0].method == REPLAY else None
    interleaved = replayed is not None and MERGED not in replayed.request
    return comparison.compare(first, others, interleaved=interleaved)


def _timing(
    a: sides.Side, b: sides.Side, workloads: Sequence[Workload] | None, settings: run.RunSettings
) -> Comparisons:
    for side in a, b:
        if side.series and side.series[0].emulated:
            raise BadInput(
                f"{side.spec} was timed under emulation, so it cannot be compared with a real timing",
                f"Time both kernels' code on this CPU: tcprof replay {a.spec} {b.spec}",
            )
    return compare_timed(sides.time_alike(a, b, sides.agree_on_shapes([a, b], workloads), settings))


def compare_timed(timed: sides.Timed) -> Comparisons:
    a, b = ([figures.quantity(each) for each in side] for side in (timed.a, timed.b))
    report = comparison.compare(a, b, interleaved=timed.interleaved)
    report.warnings[:0] = timed.notes
    return report


def saving_per_call(specs: Sequence[str], shape: str | None = None) -> tuple[Estimate, str, list[str]]:
    """What a call saves from one saved result to another, where that comes from, and warnings."""
    if len(specs) > 2 or any(_kind(spec) is not Measurement for spec in specs):
        raise BadInput(
            "the saving is taken from two results of run or replay, or from one that holds two kernels",
            "Save them with -o, or give --saving.",
        )
    report = compare(specs[0], specs[1] if len(specs) > 1 else None)
    wanted = ", per call" if shape is None else f"{chain.parse_shapes([shape])[0]}, per call"
    found = [
        each
        for each in report.comparisons
        if each.label.endswith(", per call") and wanted in (", per call", each.label)
    ]
    if len(found) != 1:
        raise BadInput(
            f"the results give {len(found)} savings per call, not one",
            "Choose a shape with --shape, and give results of one kernel each, timed at two or more depths.",
        )
    one = found[0]
    if one.emulated:
        raise BadInput(
            "these results were timed under emulation", "Time the kernels' code with `tcprof replay`."
        )
    saving = (one.change.scaled(one.a.value) if one.change else one.difference).scaled(-1)
    how = "by replay" if one.method == REPLAY else "in the kernel"
    return saving, f"From {one.a_kernel} to {one.b_kernel}: {one.label}, timed {how}.", report.warnings
