"""Two sides that are timed in the same rounds, inside the host's kernel. No test looks at a time."""

import pytest

from tcprof.engine import check, run, sides, workloads
from tcprof_bpf import build
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement, SavedObject
from tcprof_core.errors import BadInput
from tcprof_profile.in_kernel.test_runs import Bench
from testkit.paths import PROGRAMS

SHORT = run.RunSettings(budget_s=0.01, least_rounds=3)


def choice(path, *slots):
    return workloads.ObjectChoice(path, "ethernet", slots)


@pytest.fixture(scope="module")
def builds(root, tmp_path_factory):
    """Two builds of one program, and a saved run of the first, whose own file is then gone."""
    folder = tmp_path_factory.mktemp("builds")
    old, new = (build.compile_bpf(PROGRAMS / "firewall.bpf.c", flags) for flags in ([], ["-mcpu=v3"]))
    (copy := folder / "old.o").write_bytes(old.read_bytes())
    saved.save(folder / "old.json", run.run(["host"], workloads.choose(None, choice(copy)), SHORT))
    copy.unlink()
    return old, new, folder / "old.json"


@pytest.fixture
def timed(monkeypatch):
    """The bytecode of each round that is taken. The first that is seen costs 100 ns, and any other 115."""
    seen, take = [], Bench.take

    def fixed(bench, turn):
        seen.append(bench.workloads[0].bytecode_sha256)
        [taken] = take(bench, turn)
        for batch in taken.batches:
            batch.ns = (100 if seen[-1] == seen[0] else 115) * (1 + turn.number % 5 / 10)
        return [taken]

    monkeypatch.setattr(Bench, "take", fixed)
    return seen


def held_against(baseline, chosen, settings=SHORT):
    return check.check(baseline, workloads=workloads.choose(None, chosen), settings=settings, choice=chosen)


def test_two_builds_share_their_rounds_and_stop_at_a_verdict(builds, timed):
    old, new, _ = builds
    result = held_against(
        sides.other_build(str(old), choice(new)), choice(new), run.RunSettings(budget_s=600)
    )
    [judged] = result.checks
    assert (judged.how, judged.interleaved, judged.verdict) == ("in the kernel", True, "regression")
    assert judged.change.value == pytest.approx(0.15)
    assert len(timed) == 2 * 33 and all(map(str.__ne__, timed[::2], timed[1::2]))


def test_two_builds_share_their_rounds_over_ssh(builds, timed, sshd):
    old, new = (workloads.choose(None, choice(each)) for each in builds[:2])
    result = check.check(old[0], sshd.spec, workloads=new, settings=SHORT)
    assert result.checks[0].interleaved and result.regression


def test_a_saved_baseline_is_loaded_again(builds, timed):
    _, new, baseline = builds
    result = held_against(str(baseline), choice(new))
    assert result.checks[0].interleaved and result.regression and result.warnings == []
    assert timed[0] == saved.load(baseline, Measurement).series[0].bytecode_sha256 != timed[1]


@pytest.mark.parametrize(
    ("change", "slots", "reason"),
    [
        (lambda m: setattr(m.series[0], "kernel_build", "#2"), (), "another build of the kernel"),
        (lambda m: setattr(m.series[0].machine, "cmdline", "mitigations=off"), (), "cmdline has changed"),
        (lambda m: setattr(m.series[0], "kernel_build", ""), (), "does not say which build"),
        (lambda m: setattr(m.objects[0], "deflated", b"x"), (), "is corrupt"),
        (lambda m: None, ("protocols:17=accept",), "other options"),
    ],
)
def test_the_saved_times_stand_if_anything_else_has_changed(builds, tmp_path, change, slots, reason):
    old, _, baseline = builds
    measurement = saved.load(baseline, Measurement)
    change(measurement)
    measurement.recordings.clear()
    saved.save(tmp_path / "b.json", measurement)
    result = held_against(str(tmp_path / "b.json"), choice(old, *slots))
    assert not result.checks[0].interleaved and reason in result.warnings[0]


def test_a_saved_objects_name_is_no_path(tmp_path):
    for name in "../x.o", "/x.o", "..", "":
        saved.save(
            tmp_path / "m.json", Measurement(series=[], objects=[SavedObject.of(name, b"")]), overwrite=True
        )
        with pytest.raises(BadInput):
            saved.load(tmp_path / "m.json", Measurement)
