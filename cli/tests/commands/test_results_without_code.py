"""A saved result that lacks the code which a command needs says why it does."""

import pytest

from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from testkit.paths import FORMATS

REPLAY_OF_TRACES = FORMATS / "tcprof-measurement-1-traces.json"


@pytest.mark.parametrize("words", [("diff-jit", "v5.9"), ("dump-jit",), ("verify",), ("flame",)])
def test_a_replay_of_traces(ask, words):
    status, _, error = ask(words[0], REPLAY_OF_TRACES, *words[1:])
    assert status == 2 and "is a replay of traces, which keeps their times but no code" in error


def test_a_result_whose_kernel_showed_no_images(ask, tmp_path):
    measurement = saved.load(FORMATS / "tcprof-measurement-1.json", Measurement)
    measurement.recordings = {}
    saved.save(tmp_path / "times", measurement, overwrite=False)
    status, _, error = ask("dump-jit", tmp_path / "times")
    assert status == 2 and "holds times but no JIT code" in error
