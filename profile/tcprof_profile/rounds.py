"""The round loop that serves every instrument, and the way that it ends early.

A round visits each instrument once, in random order, so that the machine's drift falls on all alike.
"""

import math
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from tcprof_core import estimates, progress
from tcprof_core.errors import TcprofError, Unfinished
from tcprof_jit.record import sound
from tcprof_kernels import parallel
from tcprof_kernels.machine import Kernel, Machine, Needs
from tcprof_profile.awake import keep_awake

T = TypeVar("T")

#: Held while a round is added. SSH hosts are timed side by side, so hold it to read a result meanwhile.
LOCK = threading.Lock()

#: Bounds the size of a saved result.
MOST_ROUNDS = 1000

_PILOT_ROUNDS = 3
_PILOT_SHARE = 0.25


class Turn(NamedTuple):
    """What the instruments of one round share."""

    number: int
    seed: int


class Instrument(ABC, Generic[T]):
    """Something that is timed one round at a time."""

    #: The CPU of this host that must not go idle while it is timed.
    awake_cpu: int | None = None
    #: Whether the loop goes on for the sake of its headline.
    decides = True

    @property
    @abstractmethod
    def kept(self) -> Sequence[list[T]]:
        """The rounds so far of each of its series. The loop adds to them."""

    @abstractmethod
    def take(self, turn: Turn) -> Sequence[T]:
        """Take a round for each list of `kept`, or none if the instrument has given up."""

    def wanted(self) -> bool:
        """Tell whether to take the next turn. An instrument that leaves stays paired up to there."""
        return True

    def headline(self, taken: T) -> float | None:
        """Give the figure whose spread decides the number of rounds. With none, the budget decides."""
        return None


Instruments = Sequence[Instrument[Any]]


def measure(
    instruments: Instruments,
    budget_s: float,
    title: str,
    *,
    least: int = 5,
    answered: Callable[[], bool] | None = None,
    earlier: int = 0,
) -> None:
    """Add rounds until the question is `answered` or the budget ends, but at least `least`.

    It is asked only at a few looks, and must allow for being asked more than once, as
    `estimates.CERTAINTY` does. By default, the answer is that every headline is precise.
    Rounds are numbered, and looks spaced, with the `earlier` ones that another loop took.
    """
    answered = answered or (lambda: all(map(_is_precise, instruments)))
    start = last = time.monotonic()
    look = max(estimates.FIRST_LOOK, math.ceil(earlier * estimates.LOOK_GROWTH))
    with _awake(instruments), progress.task(title, budget_s) as advance:
        # The first round calibrates and warms up, and is thrown away.
        _round(instruments, 0)
        for count in range(1, max(MOST_ROUNDS, least) + 1):
            before = time.monotonic()
            _add_round(instruments, earlier + count - 1)
            now = time.monotonic()
            advance(now - last)
            last = now
            if count < least:
                continue
            if now + (now - before) > start + budget_s:
                break
            if earlier + count >= look:
                if answered():
                    break
                look = math.ceil((earlier + count) * estimates.LOOK_GROWTH)


def _is_precise(instrument: Instrument[Any]) -> bool:
    """Tell whether every headline is precise. A series with no headline never is, and one with no rounds
    has given up.
    """
    return all(
        estimates.is_precise([value for taken in kept if (value := instrument.headline(taken)) is not None])
        for kept in instrument.kept
        if kept and instrument.decides
    )


def plan(instruments: Instruments, budget_s: float, title: str, *, least: int = 5, most: int = 200) -> int:
    """Choose the number of rounds by a pilot, whose own rounds are thrown away since they decided it."""
    pilot: list[list[float | None]] = []
    start = end = time.monotonic()
    with _awake(instruments), progress.task(f"{title}: warming up"):
        while not pilot or (len(pilot) < _PILOT_ROUNDS and end - start < _PILOT_SHARE * budget_s):
            taken = _round(instruments, len(pilot))
            pilot.append([one.headline(sample) for one, rounds in taken for sample in rounds])
            # The first round also calibrates, so the last says best how long one takes.
            last_s, end = time.monotonic() - end, time.monotonic()
    left_s = budget_s - (end - start)
    return max(
        estimates.plan_rounds([v for v in values if v is not None], last_s, left_s, least=least, most=most)
        for values in zip(*pilot, strict=True)
    )


def take(instruments: Instruments, count: int, title: str, after: Callable[[], None] = lambda: None) -> None:
    """Add up to `count` rounds, calling `after` after each. A round is kept whole or not at all."""
    with _awake(instruments), progress.task(title, count) as advance:
        for number in range(count):
            _add_round(instruments, number, advance)
            after()


def _add_round(instruments: Instruments, number: int, advance: progress.Advance = lambda _: None) -> None:
    taken = _round(instruments, number, advance)
    _keep([pair for one, rounds in taken if rounds for pair in zip(one.kept, rounds, strict=True)])


def _round(
    instruments: Instruments, number: int, advance: progress.Advance = lambda _: None
) -> list[tuple[Instrument[Any], Sequence[Any]]]:
    """Take one round. The first goes in the order given, so that a failure can spare later instruments."""
    turn, order = Turn(number, random.getrandbits(64)), list(range(len(instruments)))
    if number:
        random.shuffle(order)
    taken: list[Sequence[Any]] = [()] * len(order)
    for index in order:
        if instruments[index].wanted():
            taken[index] = instruments[index].take(turn)
        advance(1 / len(order))
    return list(zip(instruments, taken, strict=True))


def _keep(pairs: Sequence[tuple[list[T], T]]) -> None:
    sizes = [len(kept) for kept, _ in pairs]
    with LOCK:
        try:
            for kept, taken in pairs:
                kept.append(taken)
        except KeyboardInterrupt:
            for (kept, _), size in zip(pairs, sizes, strict=True):
                del kept[size:]
            raise


@contextmanager
def _awake(instruments: Instruments) -> Iterator[None]:
    with ExitStack() as stack:
        for cpu_id in {
            instrument.awake_cpu for instrument in instruments if instrument.awake_cpu is not None
        }:
            stack.enter_context(keep_awake(cpu_id))
        yield


class Completable(Protocol):
    complete: bool


@dataclass(frozen=True)
class Filling:
    """A result that rounds are being added to. As a context, it turns Ctrl-C into `Unfinished`."""

    result: Completable
    #: The rounds so far of each of its series.
    kept: Callable[[], Iterable[Sized]]
    #: The result is worth having once a series has so many. An interval takes two.
    least: int = 2

    @property
    def usable(self) -> bool:
        return any(len(rounds) >= self.least for rounds in self.kept())

    def __enter__(self) -> None:
        self.result.complete = False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.result.complete = error is None
        if isinstance(error, KeyboardInterrupt) and self.usable:
            raise Unfinished(self.result) from None

    def on_each(
        self,
        kernels: Sequence[Kernel],
        needs: Needs,
        job: Callable[[Machine, str], None],
        failed: Callable[[str, str], None],
    ) -> None:
        """Fill the result on each kernel that passes the checks of `verify`.

        `failed` is told of each failure, which is raised only if all is lost.
        """

        def start(kernel: Kernel) -> None:
            try:
                with sound.start(kernel, needs) as (machine, _):
                    job(machine, kernel.label)
            except TcprofError as error:
                failed(kernel.label, str(error))
                raise

        with self:
            outcomes = parallel.on_each(kernels, start, timing=True)
        if not self.usable:
            parallel.values(outcomes)
        self.result.complete = not any(outcome.error for outcome in outcomes)
