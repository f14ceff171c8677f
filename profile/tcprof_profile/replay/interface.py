"""What timing, experiments and sampling need of a replay. `chain/` and `packet/` each implement it."""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Measurement, Round, Series
from tcprof_jit.relink.portable import Chain
from tcprof_profile.replay.sandbox import placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply
from tcprof_profile.replay.sandbox.memory import SharedMemory
from tcprof_profile.replay.sandbox.placement import Placement
from tcprof_profile.replay.sandbox.process import Sandbox

M = TypeVar("M", bound=SharedMemory)


class Run(ABC, Generic[M]):
    """Code that has passed its proof, and that one replay process runs over and over.

    A setting chooses how much of it runs: a chain's depth, or a packet's `Extent`.
    """

    chain: Chain

    @property
    @abstractmethod
    def whole(self) -> int:
        """The setting at which all of it runs."""

    @abstractmethod
    def memory(self, where: Placement) -> M:
        """Lay out the memory of a process that has the programs at this placement."""

    @abstractmethod
    def check_report(self, setting: int, report: HarnessReply) -> None:
        """Raise unless the runs ended well, and returned what they did in the kernel."""

    @abstractmethod
    def addresses(self, box: Sandbox[M]) -> list[int]:
        """Step through a whole run, check it, and give the addresses that it executed."""

    def recheck(self, box: Sandbox[M]) -> None:
        """Raise if many runs in one process have changed what a run does."""

    def work(self, setting: int) -> Hashable:
        """Identify what runs at a setting, so that work which several runs share is timed once."""
        return self, setting

    def under(self, conditions: Conditions) -> Conditions:
        """Add what its process needs to the conditions."""
        return conditions

    def start(
        self, conditions: Conditions, where: Placement | None = None
    ) -> AbstractContextManager[Sandbox[M]]:
        where = where or placement.shuffled(self.chain, random.Random(0))
        return process.serve(self.memory(where), self.under(conditions))


class Variant(NamedTuple):
    """Other versions of a replay's runs, which are timed for a few rounds beside them."""

    runs: Sequence[Run[Any]]
    #: The list of the series that gets each round's time, weighted as the runs are.
    ns: list[float]
    evicts: bool = False


class Replay(ABC, Generic[M]):
    """The proven runs of a recording's chain, or of a trace's packets. They give one series."""

    #: Whether it is timed in turns with other replays, all of their processes being up at once.
    side_by_side: ClassVar[bool]
    #: Whether its programs can be put where their kernel had them.
    has_recorded_placement: ClassVar[bool]

    name: str
    #: One for each path, the most common first.
    runs: Sequence[Run[M]]
    #: How much of the traffic takes each path.
    shares: Sequence[float]
    #: The settings that a round times.
    settings: Sequence[int]

    @abstractmethod
    def series(self, machine: KernelFacts) -> Series:
        """Describe the code, in a series that has no rounds yet."""

    @abstractmethod
    def extend(self, series: Series, taken: Sequence[Round]) -> None:
        """Add a round to the series, given that round of each run."""

    def variants(self, series: Series) -> Iterable[Variant]:
        """Give what else is worth timing where the figure itself is asked for, and not just a verdict."""
        return ()

    def keep_code(self, measurement: Measurement) -> None:
        """Put the code that was timed into the result, if its format has a place for that."""
