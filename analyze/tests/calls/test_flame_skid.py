"""Which instruction a sample is charged to."""

import random
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from tcprof.engine import flame, resolve
from tcprof_analyze.calls import samples
from tcprof_analyze.calls.skid import Predecessors
from tcprof_core import saved
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_flame import stacks

PAUSE, NOP3 = bytes.fromhex("f390"), bytes.fromhex("0f1f00")
#: `mov edx, KEY` before the counter's load. A direct jump never reads the key.
KEY = rb"\xba[\x01-\x22]\0\0\0(?=\x8b\x85)"


def planted(code):
    """v5.9 with five bytes of each program replaced."""
    recording = saved.decode(saved.encode(resolve.recording("v5.9")).decode(), Recording, "a copy")
    shape = recording.shapes["direct"]
    for program in (*shape.filled, *shape.empty):
        (function,) = program.functions
        changed, count = re.subn(KEY, code, bytes(function.code))
        assert count == 1
        function.code = type(function.code)(changed)
    return replace(recording, name="planted")


def hottest(profile):
    hits = Counter()
    for location in profile.code:
        hits[location.text.partition(" ")[0]] += sum(location.samples.values())
    return hits.most_common(1)[0][0]


@pytest.mark.parametrize(
    ("code", "follower"),
    [(PAUSE + NOP3, "nop"), (NOP3 + PAUSE, "mov")],
    ids=["within a part", "at the end of a part"],
)
def test_a_planted_slow_instruction_gets_the_samples(tcprof, tmp_path, code, follower):
    """On any x86-64 CPU, `pause` takes longer than all else in a call of 5.9."""
    sampling = flame.Sampling(0.15, events=["cpu-clock"])
    profile = flame.profile(planted(code), sampling=sampling)
    assert (profile.attribution, hottest(profile)) == ("previous", "pause")
    landed = stacks.as_landed(profile)
    assert (landed.attribution, hottest(landed)) == ("raw", follower)
    assert stacks.sample_count(landed) == stacks.sample_count(profile)
    if follower == "nop":
        return
    saved.save(tmp_path / "a.json", flame.profile("v5.9", sampling=sampling))
    saved.save(tmp_path / "b.json", profile)
    arguments = "flame", "a.json", "b.json", "--merge-links", "--json", "-o"
    charged = tcprof(*arguments, "d.svg", cwd=tmp_path).json
    assert charged["instruction_difference"][0]["text"] == "pause"
    assert charged["difference"][0]["frame"] == "bpf:link;body"
    assert "changed most is `pause`" in (tmp_path / "d.svg").read_text()
    raw = tcprof(*arguments, "raw.svg", "--raw", cwd=tmp_path).json
    assert (raw["results"][1]["attribution"], raw["difference"][0]["frame"]) == ("raw", "bpf:link;counter")
    assert "Samples skid" in (tmp_path / "raw.svg").read_text()


def test_a_sample_goes_back_across_a_jump_and_is_divided_where_paths_join():
    before = Predecessors([10, 50, 20, 50, 20, 50, 30])
    assert before.charge(30, 7) == {50: 7}
    assert before.charge(50, 30) == {10: 10, 20: 20}
    assert before.charge(99, 5) == {99: 5}


def test_no_sample_is_lost():
    rng = random.Random(1)
    for _ in range(200):
        before, count = Predecessors(rng.choices(range(8), k=40)), rng.randrange(1, 50)
        assert sum(before.charge(rng.randrange(8), count).values()) == count


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("cycles:ppu", "precise"),
        ("cpu_core/cycles/pp", "precise"),
        ("cycles:p", "previous"),
        ("cycles:u", "previous"),
        ("cpu-clock:ppp", "previous"),
    ],
)
def test_only_samples_without_skid_are_called_precise(event, expected):
    blank = Profile(kernel="k", method="replay", events=[event], stacks=[])
    text = f"replay 7 1.000000: 1000 {event}: 14 f (x)\n".encode()
    profile = samples.fill(blank, text, path=[0x10, 0x14])
    assert profile.attribution == expected
    assert bool(profile.raw_stacks) == (expected == "previous")
