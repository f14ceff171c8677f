"""Comparing two sets of named quantities, and telling a change from the machine's own drift."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

import msgspec

from tcprof_analyze.calls import advice
from tcprof_analyze.stats import modes, timings
from tcprof_analyze.stats.significance import ALPHA, difference, mann_whitney
from tcprof_analyze.stats.timings import Timings
from tcprof_core.documents.facts import cpu_name, same_cpu
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.quantities import Quantity
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

_ZERO = Estimate(0, 0, 0)


class Outcome(StrEnum):
    """What a comparison says of b. The values are those of the JSON."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "no significant difference"
    DRIFT = "no significant difference: the machine's own drift could account for it"
    TESTS_DISAGREE = "no significant difference: the two tests disagree"
    SIBLING = "no significant difference: it depends on whether the SMT sibling is busy"


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    label: str
    unit: str
    #: As in b's `Quantity`.
    shape: str | None
    per_call: bool
    a_kernel: str
    b_kernel: str
    method: str
    emulated: bool
    a: Estimate
    b: Estimate
    #: Where a side's rounds fall into groups.
    a_modes: list[modes.Mode] = []
    b_modes: list[modes.Mode] = []
    #: b - a, and the same as a share of a, as the two runs measured them.
    difference: Estimate
    relative: Estimate | None
    welch_p: float
    mann_whitney_p: float | None
    #: Where the rounds were interleaved, the paired test, which then decides alone and gives the intervals.
    paired_p: float | None
    #: How much longer a fixed piece of work took during b than during a.
    drift: Estimate | None
    #: `relative`, with its interval widened to all that the drift or the rank test leaves possible.
    #: The verdict is whether this holds zero, or where it is None, whether `difference` does.
    change: Estimate | None
    significant: bool
    verdict: Outcome

    @property
    def per(self) -> str:
        """What a time is of: "call", "packet", or nothing where the label says it."""
        return "call" if self.per_call else "packet" if self.shape == OBJECT else ""


class Comparisons(msgspec.Struct, kw_only=True):
    comparisons: list[Comparison]
    warnings: list[str]


def compare(a: Sequence[Quantity], b: Sequence[Quantity], *, interleaved: bool = False) -> Comparisons:
    """Compare each quantity of `b` with its partner in `a`. No drift comes between `interleaved` rounds."""
    # An interrupted run may have left a figure with one round.
    pairs = pair(*([figure for figure in side if len(figure.samples) > 1] for side in (a, b)))
    paired = {id(figure) for both in pairs for figure in both}
    alone = [f"{figure.kernel}: {figure.label}" for figure in (*a, *b) if id(figure) not in paired]
    warnings = [warning for one, other in pairs for warning in _warnings(one, other, interleaved)]
    if alone:
        warnings.append(f"left out, because a side has fewer than two rounds: {'; '.join(alone)}.")
    comparisons = [compare_one(one, other, interleaved=interleaved) for one, other in pairs]
    for (one, other), comparison in zip(pairs, comparisons, strict=True):
        if one.traced and other.traced and comparison.significant:
            warnings += advice.gap_warnings(comparison.relative)
    return Comparisons(comparisons=comparisons, warnings=list(dict.fromkeys(warnings)))


def pair(a: Sequence[Quantity], b: Sequence[Quantity]) -> list[tuple[Quantity, Quantity]]:
    """Pair quantities by label, and by kernel if both sides hold several. Lone figures always pair."""
    by_kernel = all(len({figure.kernel for figure in side}) > 1 for side in (a, b))
    pairs = [
        (one, other)
        for one in a
        for other in b
        if (one.label, one.unit) == (other.label, other.unit)
        and (one.kernel == other.kernel or not by_kernel)
    ]
    if not pairs and len(a) == len(b) == 1 and a[0].unit == b[0].unit:
        return [(a[0], b[0])]
    if not pairs:
        held = [
            "; ".join(f"{figure.kernel}: {figure.label}" for figure in side[:6]) or "nothing"
            for side in (a, b)
        ]
        raise BadInput(
            "the two sides have no figure in common",
            "Measure both with the same command and options.",
            detail=f"A: {held[0]}\nB: {held[1]}",
        )
    return pairs


def compare_one(a: Quantity, b: Quantity, *, interleaved: bool = False) -> Comparison:
    _check_alike(a, b)
    paired = interleaved and len(a.samples) == len(b.samples)
    welch_p, rank_p = difference(a.samples, b.samples).p, mann_whitney(a.samples, b.samples)
    measured = timings.change(_timings(a), _timings(b), paired=paired)
    absolute, relative, change, drift = measured.absolute, measured.relative, measured.relative, None
    objection = None
    if absolute.includes_zero:
        objection = Outcome.SIBLING if measured.p < ALPHA else Outcome.SAME
    elif not paired and _rejects_nothing(rank_p):
        objection = Outcome.TESTS_DISAGREE
    if not interleaved and a.reference_ns and b.reference_ns and same_cpu(a.machine, b.machine):
        drift = difference(a.reference_ns, b.reference_ns).relative
        # A busy machine slows a chain down, but by less than it does the reference loop.
        # So the true change lies between the measured one and the one in units of that loop.
        scaled = _in_loops(a, a.reference_ns), _in_loops(b, b.reference_ns)
        adjusted = difference(*scaled)
        change = change and adjusted.relative and change.spanning(adjusted.relative)
        if absolute.spanning(adjusted.absolute).includes_zero or _rejects_nothing(mann_whitney(*scaled)):
            objection = objection or Outcome.DRIFT
    # An objection widens the interval that decides, so the verdict can be read from that interval alone.
    if objection and change:
        change = change.spanning(_ZERO)
    elif objection:
        absolute, relative = absolute.spanning(_ZERO), relative and relative.spanning(_ZERO)
    significant = not (change or absolute).includes_zero
    way = Outcome.FASTER if (absolute.value > 0) == a.higher_is_better else Outcome.SLOWER
    return Comparison(
        label=a.label if a.label == b.label else f"{a.label} / {b.label}",
        unit=a.unit,
        shape=b.shape,
        per_call=a.per_call and b.per_call,
        a_kernel=a.kernel,
        b_kernel=b.kernel,
        method=b.method,
        emulated=a.emulated,
        a=measured.a,
        b=measured.b,
        a_modes=modes.find(a.samples) if a.unit == "ns" else [],
        b_modes=modes.find(b.samples) if b.unit == "ns" else [],
        difference=absolute,
        relative=relative,
        welch_p=welch_p,
        mann_whitney_p=rank_p,
        paired_p=measured.p if paired else None,
        drift=drift,
        change=change,
        significant=significant,
        verdict=way if significant else objection or Outcome.SAME,
    )


def _check_alike(a: Quantity, b: Quantity) -> None:
    if a.emulated != b.emulated:
        emulated, real = (a, b) if a.emulated else (b, a)
        raise BadInput(
            f"cannot compare an emulated timing ({emulated.kernel}) with a real one ({real.kernel})",
            "Time both kernels' code on this CPU with `tcprof replay`.",
        )
    if a.fed != b.fed:
        raise BadInput(
            f"cannot compare a time of {(a if a.fed else b).label} with one of a repeated packet",
            "Measure both with the same --flows.",
        )
    if (a.method == REPLAY) != (b.method == REPLAY):
        replayed, inside = (a, b) if a.method == REPLAY else (b, a)
        raise BadInput(
            f"cannot compare a replay ({replayed.kernel}) with a timing inside a kernel ({inside.kernel})",
            "Replay both with `tcprof replay`. `tcprof replay --validate` shows how far the two ways differ.",
        )


def _in_loops(quantity: Quantity, reference_ns: Sequence[float]) -> list[float]:
    pairs = zip(quantity.samples, reference_ns, strict=True)
    return [value * ns if quantity.higher_is_better else value / ns for value, ns in pairs]


def _timings(quantity: Quantity) -> Timings:
    return Timings(quantity.samples, [quantity.reference_ns] if quantity.reference_ns else [])


def _rejects_nothing(rank_p: float | None) -> bool:
    """Whether the rank test could run, and found no difference."""
    return rank_p is not None and rank_p >= ALPHA


def _warnings(a: Quantity, b: Quantity, interleaved: bool) -> Iterator[str]:
    if a.emulated:
        yield "both sides ran under emulation, so the difference says nothing about hardware."
    elif not same_cpu(a.machine, b.machine):
        yield (
            f"the CPUs differ ({cpu_name(a.machine)}; {cpu_name(b.machine)}), so the "
            "difference is not the kernels' alone. Measure both on one machine."
        )
    elif not interleaved and not (a.reference_ns and b.reference_ns):
        yield (
            "the machine's own speed was not recorded, so any drift between the two runs counts as a "
            "difference. Repeat both to see whether it holds."
        )
    microcodes = [
        machine.cpu_identity.microcode for machine in (a.machine, b.machine) if machine.cpu_identity
    ]
    if same_cpu(a.machine, b.machine) and all(microcodes) and len(set(microcodes)) > 1:
        yield f"the two sides differ in microcode: {' against '.join(microcodes)}."
    theirs = dict(b.conditions)
    for name, value in a.conditions:
        if theirs.get(name, value) != value:
            yield f"the two sides differ in {name}: {value} against {theirs[name]}."
