"""Images so large that they are aligned in windows, and searched for suspects only in part."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcprof_core import saved
from tcprof_core.errors import BadInput
from tcprof_jit.diff import align, summary
from tcprof_jit.diff.changes import diff
from tcprof_jit.hazards.marks import in_diff
from tcprof_jit.image import importing, shipped
from tcprof_jit.image.path import call_path

# add rdi, 1; mov [rbp-16], rdi; mov rcx, [rbp-16]; shr rcx, 3
BODY = bytes.fromhex("4883c701 48897df0 488b4df0 48c1e903")
LFENCE = bytes.fromhex("0faee8")


@pytest.fixture
def image(tmp_path):
    def image(kernel, body):
        path = call_path(shipped.load(kernel), "indirect")
        code, start = b"".join(line.code for line in path.listing.lines), path.site.offset
        (tmp_path / "image").write_bytes(code[:start] + body + code[start:])
        return importing.read_recording(tmp_path / "image")

    return image


def suspects(a, b):
    marks, note = in_diff(diff(a, b).shapes["imported"])
    return {(mark.side, mark.hazard): [line.code for line in mark.lines] for mark in marks}, note


def test_a_long_shared_body_leaves_the_suspects_as_they_are(image):
    # A division's pushes and pops, so that some cut falls between them.
    body = BODY + bytes.fromhex("50 52 48f7f1 5a 58")
    short, long = (suspects(image("v5.9", body * n), image("v5.10", body * n)) for n in (3, 600))
    assert ("B", "store-forwarding") in short[0] and short[1] == ""
    assert long[0] == short[0] and "long stretches" in long[1]


def test_a_suspect_deep_in_a_long_body_is_found(image):
    found, _ = suspects(image("v5.9", BODY * 1200), image("v5.9", BODY * 600 + LFENCE + BODY * 600))
    assert found["B", "fence"] == [LFENCE]


def test_paths_that_differ_throughout_are_aligned_and_not_searched(image):
    a, b = image("v5.9", BODY * 2500), image("v5.9", (BODY + LFENCE) * 2500)
    rows = diff(a, b).shapes["imported"].path_rows
    assert [(row.status, row.b.code) for row in rows if row.differs] == [("added", LFENCE)] * 2500
    found, note = suspects(a, b)
    assert not found and "the paths differ over more than" in note


@settings(max_examples=100)
@given(*[st.lists(st.integers(0, 3), max_size=60)] * 2)
def test_blocks_cover_both_sides_in_order(a, b):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(align, "_WINDOW", 16)
        patch.setattr(align, "_SHORT", 4)
        blocks = list(align._blocks(a, b))
    assert [*itertools.chain(*(a[left] for _, left, _ in blocks))] == a
    assert [*itertools.chain(*(b[right] for _, _, right in blocks))] == b
    assert all(a[left] == b[right] for equal, left, right in blocks if equal)


def test_streamed_json_is_the_same_json(image):
    result = diff(image("v5.9", BODY * 1100), image("v5.10", BODY * 1100))
    whole = saved.to_json(summary.diff_document(result, full=True))
    assert saved.to_json(summary.diff_document(result, full=True, long=iter)) == whole
    assert json.loads(saved.to_json({"none": iter([])})) == {"none": []}


def test_too_many_instructions_are_refused(image, monkeypatch):
    monkeypatch.setattr(importing, "INSTRUCTION_LIMIT", 1000)
    with pytest.raises(BadInput, match="over the limit of 1,000 instructions"):
        image("v5.9", BODY * 250)


def test_sites_without_origins_are_paired_in_order(image):
    site = b"".join(line.code for line in call_path(shipped.load("v5.9"), "indirect").site.lines)
    groups = diff(image("v5.9", site * 4), image("v5.9", site * 6)).shapes["imported"].site_groups
    assert [(group.change.a, list(group.calls)) for group in groups] == [
        ("none", [6, 7]),
        ("retpoline-inline", [1, 2, 3, 4, 5]),
    ]
