"""The first of an ordered list of sides at which a measure changes."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import StrEnum

import msgspec

from tcprof_analyze.regressions.checking import Gate
from tcprof_analyze.regressions.gates import Judgement, Measure, Verdict
from tcprof_analyze.regressions.sides import Side
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput, CannotMeasure


class Skip(StrEnum):
    """Why a kernel that was judged decides nothing. The values are those of the JSON."""

    UNSEEN = "some programs did not load"
    TOO_CLOSE = "too close to call: raise --budget"


class BisectionStep(msgspec.Struct, kw_only=True):
    """One kernel, held against the first."""

    kernel: str
    #: None if it was skipped.
    changed: bool | None
    checks: list[Judgement] = []
    #: Plain text is the error that kept it from being judged.
    reason: Skip | str = ""


class Bisection(msgspec.Struct, kw_only=True):
    measure: Measure
    min_change: float
    kernels: list[str]
    #: The first kernel known to differ from the start of the list, and the last before it that does not.
    first_changed: str | None
    last_unchanged: str
    #: Kernels between those two that had to be skipped: the change may be at one of them.
    undecided: list[str]
    #: The kernels that had to be started or asked, as opposed to read from disk.
    started: list[str]
    steps: list[BisectionStep]
    warnings: list[str]
    #: Of each kernel that was judged and fails a check of `verify`. Such a kernel counts as changed.
    broken: list[Verification] = []


def search(count: int, free: Collection[int], changed: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last index known to be as index 0, and the first known to differ, or `count` if none does.

    Those that are `free` are all tried, in order, which also finds a change that is later undone.
    The others are halved, which takes a change to last. `changed` gives None for one to skip.
    """
    low, high = 0, count
    left = list(range(1, count))
    while left:
        index = next((each for each in left if each in free), left[(len(left) - 1) // 2])
        answer = changed(index)
        if answer is not None:
            low, high = (low, index) if answer else (index, high)
        left = [each for each in left if low < each < high and each != index]
    return low, high


def bisect(sides: Sequence[Side], gate: Gate) -> Bisection:
    """Find the first side that differs from the one at the start, for better or for worse."""
    start, specs = sides[0], [side.spec for side in sides]
    # One kernel that can only be replayed decides it for all, so that every step measures the same thing.
    gate = dataclasses.replace(
        gate, replay=not all(side.in_kernel for side in sides), either_way=True, in_step=False
    )
    by_code = gate.measure != "time" or gate.replay
    saved = next((side.trace() for side in sides if side.is_trace), None)
    by_trace = by_code and gate.measure != "kind" and (saved is not None or start.needs_trace)
    # A failure of the first kernel must end the search, not skip each of the others.
    if by_trace:
        start.trace(like=saved)
    elif by_code and not start.verification.broken:
        for shape in gate.shapes:
            start.recording.shape(shape)
    steps: list[BisectionStep] = []
    warnings: list[str] = []

    def changed(index: int) -> bool | None:
        try:
            if by_trace:
                _trace(sides[index], start)
            checks, notes = gate.judge(start, sides[index])
        except CannotMeasure as error:
            if not by_code and not start.series:
                raise
            steps.append(BisectionStep(kernel=specs[index], changed=None, reason=error.message))
        else:
            steps.append(_step(specs[index], checks, gate.limit))
            warnings.extend([*notes, *_doubts(steps[-1], gate.limit)])
        return steps[-1].changed

    low, high = search(len(sides), [n for n, side in enumerate(sides) if not side.live], changed)
    asked = {start.spec, *(step.kernel for step in steps)}
    broken = {step.kernel for step in steps if any(each.verdict is Verdict.BROKEN for each in step.checks)}
    return Bisection(
        measure=gate.measure,
        min_change=gate.limit,
        kernels=specs,
        first_changed=specs[high] if high < len(specs) else None,
        last_unchanged=specs[low],
        undecided=specs[low + 1 : high],
        started=[side.spec for side in sides if side.live and side.spec in asked],
        steps=steps,
        warnings=list(dict.fromkeys(warnings)),
        broken=[side.verification for side in sides if side.spec in broken],
    )


def _trace(side: Side, start: Side) -> None:
    """A kernel that rejects the programs is skipped, and is not judged in another way than the rest."""
    try:
        if side.live and not side.verification.broken:
            side.trace(like=start.trace())
    except BadInput as error:
        raise CannotMeasure(error.message, error.remedy) from error


def _step(kernel: str, checks: list[Judgement], min_change: float) -> BisectionStep:
    if any(each.differs for each in checks):
        return BisectionStep(kernel=kernel, changed=True, checks=checks)
    if any(each.verdict is Verdict.UNSEEN for each in checks):
        return BisectionStep(kernel=kernel, changed=None, checks=checks, reason=Skip.UNSEEN)
    # It seems to have moved by more than counts, and by more than noise, but that is not certain.
    changes = [each.change for each in checks if each.change and each.change.margin]
    if any(abs(change.value) > min_change and not change.includes_zero for change in changes):
        return BisectionStep(kernel=kernel, changed=None, checks=checks, reason=Skip.TOO_CLOSE)
    return BisectionStep(kernel=kernel, changed=False, checks=checks)


def _doubts(step: BisectionStep, min_change: float) -> Iterator[str]:
    for each in step.checks:
        if step.changed is False and each.leaves_open(min_change, either_way=True):
            code = " Its JIT code is identical." if each.same_code else ""
            yield (
                f"{step.kernel} counts as the same, but its time ({each.label}, {each.how}) is too noisy to "
                f"rule out a change beyond {min_change * 100:g}%.{code}"
            )
