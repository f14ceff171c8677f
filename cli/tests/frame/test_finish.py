"""The last step of a command."""

import json

import pytest

from tcprof.finish import Outputs, finish
from tcprof_analyze.present import measurement
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.errors import BadInput, Unfinished
from testkit.paths import FORMATS


@pytest.fixture
def result():
    return saved.load(FORMATS / "tcprof-measurement-1.json", Measurement)


def interrupted(result):
    result.complete = False

    def work():
        raise Unfinished(result)

    return work


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        ({"output": "taken.svg"}, "exists"),
        ({"csv": "taken.svg"}, "exists"),
        ({"plot": "taken.svg"}, "exists"),
        ({"plot": "new.pdf"}, "cannot draw"),
        ({"output": "new", "csv": "new"}, "same file"),
    ],
)
def test_destinations_are_checked_before_the_work(tmp_path, paths, reason):
    (tmp_path / "taken.svg").write_text("mine")
    outputs = Outputs(**{option: tmp_path / name for option, name in paths.items()})
    with pytest.raises(BadInput, match=reason):
        finish(outputs, lambda: pytest.fail("the work began"), measurement.present)


def test_finished_rounds_reach_every_output_before_the_interruption_goes_on(tmp_path, result, capsys):
    outputs = Outputs(json=True, output=tmp_path / "r.json", csv=tmp_path / "r.csv", plot=tmp_path / "r.svg")
    with pytest.raises(KeyboardInterrupt):
        finish(outputs, interrupted(result), measurement.present)
    screen = capsys.readouterr()
    assert json.loads(screen.out)["complete"] is False and "not complete" in screen.err
    assert saved.load(tmp_path / "r.json", Measurement) == result
    assert (tmp_path / "r.csv").read_text().startswith("kernel,") and "<svg" in (
        tmp_path / "r.svg"
    ).read_text()


def test_too_few_rounds_to_show_are_saved_and_stay_an_interruption(tmp_path, result, capsys):
    del result.series[0].rounds[1:]
    with pytest.raises(KeyboardInterrupt):
        finish(Outputs(output=tmp_path / "r.json"), interrupted(result), measurement.present)
    assert "two finished rounds" in capsys.readouterr().err
    assert saved.load(tmp_path / "r.json", Measurement) == result
