import json
from typing import ClassVar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core import files, saved
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput


class Note(saved.Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-note"

    text: str
    code: saved.Hex
    address: saved.Address
    values: list[float]


NOTE = Note(text="é", code=saved.Hex(b"\x90"), address=saved.Address(2**64 - 1), values=[0.1, 3.0])
TEXT = saved.encode(NOTE).decode()


@given(
    st.text(),
    st.binary(),
    st.integers(0, 2**64 - 1),
    st.lists(st.floats(allow_nan=False, allow_infinity=False)),
)
def test_a_document_comes_back_as_it_was(text, code, address, values):
    note = Note(text=text, code=saved.Hex(code), address=saved.Address(address), values=values)
    assert saved.decode(files.decode_text(saved.encode(note)), Note, "note") == note


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("above", ["", "[me@box ~]$ cat note.json\n", "My notes\n\n"])
def test_text_as_people_save_it(tmp_path, encoding, above):
    path = tmp_path / "note.json"
    path.write_bytes((above + TEXT + "[me@box ~]$ ").replace("\n", " \r\n").encode(encoding))
    assert saved.load(path, Note) == NOTE


def test_another_tool_may_reformat_it():
    reformatted = json.dumps(json.loads(TEXT), sort_keys=True)
    assert saved.decode(reformatted, Note, "note") == NOTE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace('"90"', '"91"'), "do not match its checksum"),
        (TEXT.replace('"version": 1', '"version": 2'), "format version 2"),
        (TEXT.replace('"version": 1', '"version": "1"'), "corrupt"),
        (TEXT.replace("tcprof-note", "tcprof-other"), "a tcprof-other file, not a tcprof-note file"),
        (TEXT.replace('"sha256"', '"was"').replace('"90"', '"9"'), "corrupt"),
        (TEXT.replace('"values": [', '"values": ' + "[" * 100_000), "cut off or corrupt"),
        ("{}", "not a tcprof-note file"),
    ],
    ids=range(7),
)
def test_damage_is_named(text, message):
    with pytest.raises(BadInput, match=message):
        saved.decode(text, Note, "note")


def test_no_prefix_of_a_document_is_accepted():
    for length in range(len(TEXT.rstrip())):
        with pytest.raises(BadInput):
            saved.decode(TEXT[:length], Note, "note")


def test_an_existing_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "note.json"
    path.write_text("mine")
    with pytest.raises(BadInput, match="already exists"):
        saved.save(path, NOTE)
    assert path.read_text() == "mine"
    saved.save(path, NOTE, overwrite=True)
    assert saved.load(path, Note) == NOTE
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "note.json"
    path.write_text("mine")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "mine")]


def to_lines(body):
    body["lines"] = body.pop("text").split("\n")


def count_lines(body):
    body["lines"].append(f"{len(body['lines'])} lines")


class LaterNote(saved.Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-note"
    UPGRADES = (to_lines, count_lines)

    lines: list[str]


def test_an_older_version_takes_each_step_from_its_own_on():
    second = '{"format": "tcprof-note", "version": 2, "lines": ["é"]}'
    upgraded = LaterNote(lines=["é", "1 lines"])
    third = saved.encode(upgraded).decode()
    assert json.loads(third)["version"] == 3
    assert [saved.decode(text, LaterNote, "note") for text in (TEXT, second, third)] == [upgraded] * 3


def test_damage_to_an_older_version_is_named():
    with pytest.raises(BadInput, match="do not match its checksum"):
        saved.decode(TEXT.replace("é", "e"), LaterNote, "note")
    with pytest.raises(BadInput, match="not what version 1 holds"):
        saved.decode('{"format": "tcprof-note", "version": 1}', LaterNote, "note")


def test_a_recording_inside_a_result_is_upgraded_by_its_own_version(monkeypatch):
    recording = Recording(name="k", kernel=KernelFacts(release="6.1"), source="recorded", shapes={})
    text = saved.encode(Measurement(series=[], recordings={"k": saved.pack(recording)})).decode()
    monkeypatch.setattr(Recording, "UPGRADES", (lambda body: body["provenance"].update(step="taken"),))
    monkeypatch.setattr(Recording, "VERSION", 2)
    measurement = saved.decode(text, Measurement, "result")
    assert measurement.recording("result").provenance == {"step": "taken"}
    assert saved.encode(measurement).decode() == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("above", ["", "$ jq -S . note.json\n"])
def test_the_format_is_found_wherever_its_key_is(tmp_path, encoding, above):
    body = json.loads(saved.encode(Note(text="", code=saved.Hex(50_000), address=NOTE.address, values=[])))
    (tmp_path / "note").write_text(above + json.dumps(body, sort_keys=True), encoding=encoding)
    assert saved.format_of(tmp_path / "note") == Note.FORMAT
