"""The experiment: all versions of the code, timed in the same rounds until no verdict is in doubt."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from tcprof_core.documents.experiment import Experiment, Trial
from tcprof_core.documents.measurement import Round
from tcprof_profile import rounds
from tcprof_profile.experiment.versions import Versions
from tcprof_profile.replay.interface import Replay
from tcprof_profile.replay.timers import LEAST_ROUNDS, Timers, WithSsbd

#: The most of the budget for every trial; then for those in doubt, if any; then for the originals alone.
_ALL_SHARE, _DOUBT_SHARE, _GAP_SHARE = 3 / 8, 9 / 16, 1 / 16


def enrol(experiment: Experiment, side: Versions, replay: Replay[Any], timers: Timers, *, ssbd: bool) -> None:
    """Add a side's suspects to the experiment, and a trial for each version, which the timers will fill."""
    experiment.suspects += side.suspects
    for name, version in side.versions.items():
        experiment.trials[name] = Trial(
            rounds=timers.add(replay, version.run),
            ssbd_rounds=timers.add(replay, version.run, WithSsbd) if ssbd else [],
        )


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

    def go_on(title: str, share: float, answered: Callable[[], bool], least: int = 1) -> None:
        earlier = len(originals[0])
        rounds.measure(list(timers), share * budget_s, title, least=least, answered=answered, earlier=earlier)

    go_on("replaying", _ALL_SHARE, verdicts_hold, LEAST_ROUNDS)
    if not verdicts_hold():
        go_on("timing what is in doubt", _DOUBT_SHARE, verdicts_hold)
    if not times_hold():
        timers.retire_all_but(originals)
        go_on("timing the gap", _GAP_SHARE, times_hold)
