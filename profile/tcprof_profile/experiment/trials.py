"""The experiment: all versions of the code, timed in the same rounds until no verdict is in doubt."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from tcprof_core import progress
from tcprof_core.documents.experiment import SIDES, Experiment, Trial
from tcprof_core.documents.measurement import Round, store_bypass_disabled
from tcprof_profile import rounds
from tcprof_profile.experiment.versions import Side
from tcprof_profile.replay import host
from tcprof_profile.replay.timers import LEAST_ROUNDS, Timers, WithSsbd

S = TypeVar("S", bound=Side)

#: The most of the budget for every trial; then for those in doubt, if any; then for the originals alone.
_ALL_SHARE, _DOUBT_SHARE, _GAP_SHARE = 3 / 8, 9 / 16, 1 / 16


def prepare(sides: Sequence[S], timers: Timers) -> Experiment:
    """Make and prove the edits of one side or two, and add every version to the timers."""
    machine = timers.machine(sides[0].replay)
    experiment = sides[0].experiment(sides, machine)
    with progress.task("editing out the suspects"):
        edits = [
            side.edit(name, other) for name, side, other in zip(SIDES, sides, reversed(sides), strict=False)
        ]
    with_ssbd = (
        sides[0].tries_ssbd
        and not store_bypass_disabled(machine)
        and host.can_disable_bypass(sides[0].original.run, timers.conditions)
    )
    for side, (suspects, versions) in zip(sides, edits, strict=True):
        experiment.suspects += suspects
        for name, version in versions.items():
            experiment.trials[name] = Trial(
                rounds=timers.add(side.replay, version.run),
                ssbd_rounds=timers.add(side.replay, version.run, WithSsbd) if with_ssbd else [],
            )
    experiment.trials.setdefault("b", experiment.trials["a"])
    return experiment


def conduct(
    timers: Timers,
    experiments: Sequence[Experiment],
    originals: Sequence[list[Round]],
    budget_s: float,
    *,
    in_doubt: Callable[[Experiment], Collection[str]],
    is_settled: Callable[[Sequence[Round]], bool],
) -> None:
    """Take rounds until no verdict of the experiments is in doubt, and the originals' times are settled.

    `originals` are the rounds of the unedited runs, which go on to the end. `in_doubt` names the trials
    that bear on a verdict which more rounds could still change.
    """

    def verdicts_hold() -> bool:
        needed = [
            experiment.trials[name].rounds for experiment in experiments for name in in_doubt(experiment)
        ]
        timers.retire_all_but([*originals, *needed])
        return not needed

    def times_hold() -> bool:
        return all(map(is_settled, originals))

    timed = list(timers)
    rounds.measure(timed, _ALL_SHARE * budget_s, "replaying", least=LEAST_ROUNDS, answered=verdicts_hold)
    if not verdicts_hold():
        rounds.measure(
            timed, _DOUBT_SHARE * budget_s, "timing what is in doubt", least=1, answered=verdicts_hold
        )
    if not times_hold():
        timers.retire_all_but(originals)
        rounds.measure(timed, _GAP_SHARE * budget_s, "timing the gap", least=1, answered=times_hold)
