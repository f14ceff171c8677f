"""The round loop, with instruments that time nothing."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tcprof_core.errors import CannotMeasure, Unfinished
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile import rounds


class Noting(rounds.Instrument):
    """Its rounds are its turns. It drops out after `enough`, and raises `error` in round `at`."""

    def __init__(self, log=None, *, enough=None, error=None, at=None, awake_cpu=None):
        self.log, self.rounds = [] if log is None else log, []
        self.enough, self.error, self.at, self.awake_cpu = enough, error, at, awake_cpu

    @property
    def kept(self):
        return [self.rounds]

    def wanted(self):
        return len(self.rounds) != self.enough

    def take(self, turn):
        if turn.number == self.at:
            raise self.error
        self.log.append(self)
        return [turn]


def filling(*instruments):
    return rounds.Filling(SimpleNamespace(complete=True), lambda: (each.rounds for each in instruments))


def test_instruments_share_each_turn_in_changing_order():
    log = []
    a, b = Noting(log), Noting(log)
    rounds.take([a, b], 60, "timing")
    assert a.rounds == b.rounds and len({turn.seed for turn in a.rounds}) == 60
    assert log[:2] == [a, b] and set(zip(log[::2], log[1::2], strict=True)) == {(a, b), (b, a)}


def test_an_instrument_that_has_enough_sits_out():
    settled, in_doubt = Noting(enough=3), Noting()
    rounds.take([settled, in_doubt], 7, "timing")
    assert (len(settled.log), len(in_doubt.log)) == (3, 7)


def test_the_first_round_is_thrown_away_and_no_budget_cuts_the_least_rounds():
    one = Noting()
    rounds.measure([one], 1e-9, "timing", least=6)
    assert (len(one.log), len(one.rounds)) == (7, 6)


def test_sampling_ends_at_the_first_look_that_has_an_answer():
    one, looks = Noting(), []
    rounds.measure([one], 3600, "timing", answered=lambda: looks.append(len(one.rounds)) or len(looks) == 3)
    assert looks == [32, 45, 63] and len(one.rounds) == 63


@pytest.mark.parametrize(("noise", "count"), [(0.001, 32), (1, rounds.MOST_ROUNDS)])
def test_by_default_the_answer_is_a_precise_headline(noise, count):
    one = Noting()
    one.headline = lambda turn: random.Random(turn.number).gauss(7, noise)
    rounds.measure([one], 3600, "timing")
    assert len(one.rounds) == count


def test_each_cpu_is_kept_awake_once(monkeypatch):
    awake = []
    monkeypatch.setattr(rounds, "keep_awake", lambda cpu: nullcontext(awake.append(cpu)))
    rounds.take([Noting(awake_cpu=0), Noting(awake_cpu=0), Noting()], 2, "timing")
    assert awake == [0]


@pytest.mark.parametrize(("at", "raised"), [(1, KeyboardInterrupt), (2, Unfinished)])
def test_ctrl_c_carries_the_result_once_it_has_an_interval(at, raised):
    both = Noting(), Noting(error=KeyboardInterrupt, at=at)
    into = filling(*both)
    with pytest.raises(KeyboardInterrupt) as caught, into:
        rounds.take(both, 5, "timing")
    assert caught.type is raised and not into.result.complete
    assert [len(each.rounds) for each in both] == [at, at]


def test_ctrl_c_while_a_round_is_added_leaves_none_of_it():
    class Breaking(list):
        def append(self, item):
            raise KeyboardInterrupt

    a, b = Noting(), Noting()
    b.rounds = Breaking()
    with pytest.raises(KeyboardInterrupt):
        rounds.take([a, b], 1, "timing")
    assert a.rounds == []


@pytest.mark.parametrize(("earlier", "more"), [(0, 32), (20, 12), (32, 13)])
def test_a_loop_that_goes_on_from_another_keeps_its_looks(earlier, more):
    one = Noting()
    rounds.measure([one], 60, "timing", answered=lambda: True, earlier=earlier)
    assert len(one.rounds) == more


@pytest.mark.parametrize(("at", "outcome"), [(1, pytest.raises(CannotMeasure)), (2, nullcontext())])
def test_a_failure_is_raised_only_if_nothing_can_be_kept(at, outcome):
    one, failures = Noting(error=CannotMeasure("it broke"), at=at), {}
    into = filling(one)
    with outcome:
        into.on_each([Host()], Needs(), lambda *_: rounds.take([one], 5, "timing"), failures.__setitem__)
        assert not into.result.complete
    assert failures == {"host": "it broke"}
