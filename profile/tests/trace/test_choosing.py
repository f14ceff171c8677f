"""Which packets are stepped, and what they stand for."""

import random

import numpy as np
import pytest

from tcprof_core.documents.packet_counts import CountedPackets, CountSpread, pack_columns
from tcprof_core.documents.trace import INSTRUCTION_LIMIT, RUN_LIMIT
from tcprof_profile.trace import choosing


def choose(ticks, returned=None, limit=INSTRUCTION_LIMIT):
    return choosing.choose(np.array(ticks), np.array(returned or [2] * len(ticks)), limit)


def test_the_most_expensive_packet_is_stepped_however_rare():
    assert choose([800] * 99_999 + [9_000]) == [0, 99_999]


def test_one_packet_stands_for_slow_ones_that_differ_a_little():
    ticks = [500] * 1000 + [50_100, 50_000, 50_200]
    assert choose(ticks) == [0, 1001]
    assert choosing.stand_ins(np.array(ticks), np.zeros(len(ticks)), [0, 1001])[-4:].tolist() == [0, 1, 1, 1]


def test_another_return_value_is_another_kind():
    assert choose([500, 500, 500], [2, 0xFFFFFFFF, 2]) == [0, 1]


def test_no_packet_over_the_limit_is_stepped():
    assert (choose([900, 100], limit=500), choose([900], limit=500)) == ([1], [])


@pytest.mark.parametrize("seed", range(20))
def test_a_run_stands_only_for_packets_that_it_accounts_for(seed):
    rng = random.Random(seed)
    ticks = np.array([int(rng.lognormvariate(7, rng.choice([0.01, 1]))) + 1 for _ in range(500)])
    returned = np.array(rng.choices([1, 2, 3], k=len(ticks)))
    chosen = choosing.choose(ticks, returned, INSTRUCTION_LIMIT)
    assert chosen == sorted(set(chosen)) and 0 < len(chosen) <= RUN_LIMIT
    standing = choosing.stand_ins(ticks, returned, chosen)
    assert standing[chosen].tolist() == list(range(len(chosen))) and standing[ticks.argmax()] >= 0
    for at in np.flatnonzero(standing >= 0):
        stepped = chosen[standing[at]]
        assert returned[at] == returned[stepped] and 1 <= ticks[at] / ticks[stepped] <= choosing.REACH


@pytest.mark.parametrize("seed", range(20))
def test_the_spread_and_the_columns_of_any_packets(seed):
    rng = random.Random(seed)
    counts = [rng.randrange(1, 1 << 32) for _ in range(rng.randrange(1, 400))]
    numbers = sorted(rng.sample(range(1, 9999), len(counts)))
    columns = dict.fromkeys(["instructions", "rep_rounds", "returned", "digests"], counts)
    packed = pack_columns({**columns, "numbers": numbers})
    packets = CountedPackets(
        count=len(counts), is_capture=True, warm_up_runs=0, traffic_sha256="", packed=packed
    )
    assert (packets.numbers.tolist(), packets.instructions.tolist()) == (numbers, counts)
    spread = CountSpread.of(packets.instructions)
    assert (spread.min, spread.max) == (min(counts), max(counts))
    for value, percent in (spread.median, 50), (spread.p99, 99):
        assert (
            100 * sum(n < value for n in counts)
            <= percent * len(counts)
            < 100 * sum(n <= value for n in counts)
        )


def test_for_a_replay_no_further_packet_is_stepped_once_little_is_unexplained():
    ticks = [1000] * 50 + [1005] * 20 + [1010] * 10
    assert (choose(ticks), choose(ticks, limit=200_000)) == ([0, 50, 70], [0])
