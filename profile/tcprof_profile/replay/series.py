"""From replays to a measurement, which has a series of rounds for each."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tcprof_core import keeping
from tcprof_core.documents.measurement import Measurement, Round, Series
from tcprof_profile import rounds
from tcprof_profile.replay.interface import Replay, Variant
from tcprof_profile.replay.packet.cold import ColdTimer
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import LEAST_ROUNDS, AsRecorded, BriefTimer, Timers

#: Seconds of timing in all, however many kernels there are.
DEFAULT_BUDGET_S = 6.0


class Measuring:
    """A measurement whose replays have been added to a job's timers."""

    def __init__(self, replays: Sequence[Replay[Any]], timers: Timers, *, thorough: bool) -> None:
        """A `thorough` one also times a chain where its kernel put it, and each replay's variants."""
        self._replays = replays
        self._variants: list[tuple[Replay[Any], Variant, list[list[Round]]]] = []
        #: For each replay, the rounds of each of its paths.
        self.rounds = [
            [timers.add(replay, run, path=path) for path, run in enumerate(replay.runs)] for replay in replays
        ]
        self.measurement = Measurement(series=[replay.series(timers.machine(replay)) for replay in replays])
        for replay, series in zip(replays, self.measurement.series, strict=True):
            series.cpu_id = timers.conditions.cpu_id
            replay.keep_code(self.measurement)
            for variant in replay.variants(series) if thorough else ():
                kind = ColdTimer if variant.evicts else BriefTimer
                by_path = [timers.add(replay, run, kind, path=path) for path, run in enumerate(variant.runs)]
                self._variants.append((replay, variant, by_path))
            if thorough and replay.has_recorded_placement:
                series.recorded_rounds = timers.add(replay, replay.runs[0], AsRecorded)

    def catch_up(self) -> list[Series]:
        """Add the rounds that were taken since the last call to the series, and give those."""
        for replay, series, by_path in zip(self._replays, self.measurement.series, self.rounds, strict=True):
            for taken in list(zip(*by_path, strict=True))[len(series.rounds) :]:
                with keeping.uninterrupted():
                    replay.extend(series, taken)
        for replay, variant, by_path in self._variants:
            variant.ns[:] = [
                round(statistics.fmean([one.slope() or 0 for one in taken], replay.shares), 3)
                for taken in zip(*by_path, strict=True)
            ]
        return self.measurement.series

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Bring the series up to date as the block ends. Ctrl-C raises `Unfinished` if they are of use."""
        with rounds.Filling(self.measurement, lambda: (series.rounds for series in self.measurement.series)):
            try:
                yield
            finally:
                self.catch_up()


def measure(
    replays: Sequence[Replay[Any]],
    conditions: Conditions,
    budget_s: float | None,
    answered: Callable[[list[Series]], bool] | None = None,
) -> Measurement:
    """Time the replays in the same rounds.

    With a question to be `answered`, the rounds end when it is, and nothing else is timed.
    """
    timers = Timers(conditions)
    measuring = Measuring(replays, timers, thorough=answered is None)
    with measuring.filling():
        rounds.measure(
            list(timers),
            budget_s or DEFAULT_BUDGET_S,
            "replaying",
            least=LEAST_ROUNDS,
            answered=(lambda: answered(measuring.catch_up())) if answered else None,
        )
    return measuring.measurement
