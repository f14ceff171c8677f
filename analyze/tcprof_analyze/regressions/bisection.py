"""The search of `bisect`, and its result."""

from collections.abc import Callable, Collection, Iterator
from enum import StrEnum

import msgspec

from tcprof_analyze.regressions.gates import Judgement, Measure, Verdict
from tcprof_core.documents.verification import Verification


class Skip(StrEnum):
    """Why a kernel that was judged decides nothing. The values are those of the JSON."""

    UNSEEN = "some programs did not load"
    UNMEASURED = "not all of its work could be measured"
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
        index = next((at for at in left if at in free), left[(len(left) - 1) // 2])
        answer = changed(index)
        if answer is not None:
            low, high = (low, index) if answer else (index, high)
        left = [at for at in left if low < at < high and at != index]
    return low, high


def step(kernel: str, checks: list[Judgement], min_change: float) -> BisectionStep:
    """Sum up the judgements of one kernel."""
    if any(check.differs for check in checks):
        return BisectionStep(kernel=kernel, changed=True, checks=checks)
    if any(check.verdict is Verdict.UNSEEN for check in checks):
        reason = Skip.UNSEEN if any(check.did_not_load for check in checks) else Skip.UNMEASURED
        return BisectionStep(kernel=kernel, changed=None, checks=checks, reason=reason)
    # It seems to have moved by more than counts, and by more than noise, but that is not certain.
    changes = [check.change for check in checks if check.change and check.change.margin]
    if any(abs(change.value) > min_change and not change.includes_zero for change in changes):
        return BisectionStep(kernel=kernel, changed=None, checks=checks, reason=Skip.TOO_CLOSE)
    return BisectionStep(kernel=kernel, changed=False, checks=checks)


def warnings_of(step: BisectionStep, min_change: float) -> Iterator[str]:
    """Warn where a kernel counts as the same only because its time is noisy."""
    for check in step.checks:
        if step.changed is False and check.leaves_open(min_change, either_way=True):
            code = " Its JIT code is identical." if check.same_code else ""
            yield (
                f"{step.kernel} counts as the same, but its time ({check.label}, {check.how}) is too noisy "
                f"to rule out a change beyond {min_change * 100:g}%.{code}"
            )
