"""The shapes that do the chain's work without tail calls."""

import pytest

from tcprof_bpf import build, chain
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import ALTERNATIVES, SHAPES
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path
from tcprof_jit.relink import building
from tcprof_profile.replay.chain import proof

SHORT = ("--depths", "0,8,33", "--budget", "0.2", "--json")


def test_all_is_still_the_tail_calls():
    assert chain.parse_shapes(["all"]) == list(SHAPES)
    assert chain.parse_shapes(["direct,Alternatives"]) == ["direct", *ALTERNATIVES]


def test_one_table_has_every_stage_and_a_rejected_shape_is_named(tcprof, tmp_path):
    shown = tcprof(
        "replay", "v6.12", "v7.3", "--shape", "direct,alternatives", *SHORT[:-1], "-o", tmp_path / "r"
    )
    assert shown.stdout.count("Per stage") == 1
    assert "v6.12 has no jump-table shape: it makes no instruction-array map" in shown.stderr
    series = saved.load(tmp_path / "r", Measurement).series
    assert [(s.shape, s.kind, s.instructions_per_call) for s in series if s.kernel == "v7.3"] == [
        ("direct", "direct-jmp", 17),
        ("static-call", "direct-call", 17),
        ("global-call", "direct-call", 17),
        ("jump-table", "retpoline-thunk", 16),
    ]


def test_stages_are_no_sites_and_stay_out_of_the_verdict_on_tail_calls():
    new = shipped.load("v7.3")
    assert [site for shape in ALTERNATIVES for site in Image(new, shape).sites()] == []
    other = shipped.load("v7.3")
    other.rejected["jump-table"] = other.shapes.pop("jump-table").entry
    found = diff(new, other)
    assert found.identical
    assert not found.shapes["jump-table"].identical
    assert diff(shipped.load("v5.10"), new).notes == []


def test_a_diff_shows_one_stage(tcprof):
    shape = tcprof("diff-jit", "v6.1", "v7.3", "--shape", "static-call", "--json").json["shapes"][
        "static-call"
    ]
    added = [row["b"]["text"] for row in shape["rows"] if row["status"] == "added"]
    assert added.count("endbr64") == 2
    assert shape["b"]["path"][-1]["text"] == "call stages.sub2"


def test_a_wrong_jump_table_is_not_timed():
    recording = shipped.load("v7.3")
    table = recording.shapes["jump-table"].jump_table
    table[5] = table[6]
    with pytest.raises(BadInput, match="makes 32 calls, not 33"):
        proof.prove(building.from_recording(recording, "jump-table"))
    table[5] += 1
    with pytest.raises(CannotMeasure, match="does not find the stages"):
        call_path(recording, "jump-table")


@pytest.mark.guest
def test_a_kernel_with_gotox_runs_all_three(tcprof, tmp_path):
    tcprof("run", "debian:trixie-backports", "--shape", "alternatives", *SHORT, "-o", tmp_path / "r")
    measurement = saved.load(tmp_path / "r", Measurement)
    assert [series.shape for series in measurement.series] == list(ALTERNATIVES)
    recording = measurement.recording("r")
    for series in measurement.series:
        assert recording.shapes[series.shape].retvals == list(range(34))
        traced = proof.prove(building.from_recording(recording, series.shape)).counts
        assert traced.instructions_per_call == series.instructions_per_call


def test_run_times_a_program_that_has_no_tail_call(tcprof, root, tmp_path):
    source = tmp_path / "plain.bpf.c"
    source.write_text('__attribute__((section("xdp"))) int plain(void *context) { return !context + 2; }\n')
    (result,) = tcprof("run", "host", "--object", build.compile_bpf(source), *SHORT[2:]).json["results"]
    assert (result["path"], result["returned"], result["ns_per_call"]) == (["plain"], 2, None)
    assert result["ns_per_packet"] == result["ns_per_run"]
