"""The first kernel of a list at which a measure changes."""

from collections.abc import Callable, Collection, Iterator, Sequence

from tcprof.workflows import resolve, run, sides
from tcprof.workflows.check import judge
from tcprof_analyze.regressions.bisection import Bisection, BisectionStep
from tcprof_analyze.regressions.gates import Judgement, Measure, Verdict
from tcprof_bpf.workload import Workload
from tcprof_core.errors import BadInput, CannotMeasure

#: The smallest change in time that counts. Any change in an exact measure does.
DEFAULT_TIME_CHANGE = 0.10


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


def bisect(
    specs: Sequence[str],
    measure: Measure = "time",
    min_change: float | None = None,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Bisection:
    """Find the first of the ordered kernels that differs from the first, for better or for worse."""
    if len(specs) < 2:
        raise BadInput("there is nothing to bisect in one kernel", "Name two or more, in order.")
    run.check_seconds("--budget", settings.budget_s)
    if min_change is None:
        min_change = DEFAULT_TIME_CHANGE if measure == "time" else 0.0
    listed = [sides.Side(spec, access) for spec in specs]
    shapes = sides.agree_on_shapes(listed, workloads)
    # One kernel that can only be replayed decides it for all, so that every step measures the same thing.
    replay = not all(side.in_kernel for side in listed)
    if measure != "time" or replay:
        # A failure of the first kernel must end the search, not skip each of the others.
        for shape in shapes:
            listed[0].recording.shape(shape)
    steps: list[BisectionStep] = []
    warnings: list[str] = []

    def changed(index: int) -> bool | None:
        try:
            checks, notes = judge(
                listed[0],
                listed[index],
                shapes,
                measure,
                min_change,
                settings,
                replay=replay,
                either_way=True,
            )
        except CannotMeasure as error:
            if measure == "time" and not replay and not listed[0].series:
                raise
            steps.append(BisectionStep(kernel=specs[index], changed=None, reason=error.message))
        else:
            warnings.extend(notes)
            steps.append(_step(specs[index], checks, min_change))
            if steps[-1].changed is False:
                warnings.extend(_doubts(steps[-1], min_change))
        return steps[-1].changed

    low, high = search(len(specs), [n for n, side in enumerate(listed) if side.kernel is None], changed)
    asked = {specs[0], *(step.kernel for step in steps)}
    return Bisection(
        measure=measure,
        min_change=min_change,
        kernels=list(specs),
        first_changed=specs[high] if high < len(specs) else None,
        last_unchanged=specs[low],
        undecided=list(specs[low + 1 : high]),
        started=[side.spec for side in listed if side.kernel and side.spec in asked],
        steps=steps,
        warnings=list(dict.fromkeys(warnings)),
    )


def _step(kernel: str, checks: list[Judgement], min_change: float) -> BisectionStep:
    if any(each.differs for each in checks):
        return BisectionStep(kernel=kernel, changed=True, checks=checks)
    if any(each.verdict is Verdict.UNSEEN for each in checks):
        return BisectionStep(kernel=kernel, changed=None, checks=checks, reason="some programs did not load")
    for each in checks:
        # It seems to have moved by more than counts, and by more than noise, but that is not certain.
        if (
            each.change
            and each.change.margin
            and abs(each.change.value) > min_change
            and not each.change.includes_zero
        ):
            return BisectionStep(
                kernel=kernel, changed=None, checks=checks, reason="too close to call: raise --budget"
            )
    return BisectionStep(kernel=kernel, changed=False, checks=checks)


def _doubts(step: BisectionStep, min_change: float) -> Iterator[str]:
    for each in step.checks:
        if each.leaves_open(min_change, either_way=True):
            code = " Its JIT code is identical." if each.same_code else ""
            yield (
                f"{step.kernel} counts as the same, but its time ({each.label}, {each.how}) is too noisy to "
                f"rule out a change beyond {min_change * 100:g}%.{code}"
            )
