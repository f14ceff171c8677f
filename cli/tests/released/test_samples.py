"""The files that a release saved are unchanged, and open whole."""

import base64
import hashlib
import json
import typing
from pathlib import Path

import pytest

from tcprof import api

HERE = Path(__file__).parent
FORMATS = HERE.parent / "formats"
DIGESTS = {
    name: digest for digest, name in map(str.split, (HERE / "samples.sha256").read_text().splitlines())
}
KINDS = {
    "tcprof-audit": typing.get_type_hints(api.audit)["return"],
    "tcprof-egress": api.EgressResult,
    "tcprof-explanation": api.Experiment,
    "tcprof-investigation": typing.get_type_hints(api.investigate)["return"],
    "tcprof-measurement": api.Measurement,
    "tcprof-profile": api.Profile,
    "tcprof-recording": api.Recording,
    "tcprof-rulesets": api.RulesetsResult,
    "tcprof-trace": api.Trace,
    "tcprof-xdp": api.XdpResult,
}
ABSENT = object()
#: The records that are saved as arrays.
BATCH = ("depth", "repeats", "ns", "counters")
FUNCTION_WORK = ("name", "instructions", "samples")


def lost(saved, loaded, path=""):
    """The paths of the values in a file's JSON that `loaded` lacks, or holds otherwise."""
    if isinstance(saved, dict) and loaded is not ABSENT and loaded is not None:
        for key, value in saved.items():
            held = loaded.get(key, ABSENT) if isinstance(loaded, dict) else getattr(loaded, key, ABSENT)
            yield from lost(value, held, f"{path}.{key}")
    elif isinstance(saved, list) and isinstance(loaded, list | tuple) and len(saved) == len(loaded):
        for index, pair in enumerate(zip(saved, loaded, strict=True)):
            yield from lost(*pair, f"{path}[{index}]")
    elif isinstance(saved, list) and hasattr(loaded, "repeats"):
        yield from lost(dict(zip(BATCH, saved, strict=False)), loaded, path)
    elif isinstance(saved, list) and hasattr(loaded, "samples"):
        yield from lost(dict(zip(FUNCTION_WORK, saved, strict=False)), loaded, path)
    elif ".packed_" in path and isinstance(loaded, bytes):
        if base64.b64decode(saved) != loaded:
            yield path
    elif isinstance(saved, str) and isinstance(loaded, bytes | int):
        if saved != (loaded.hex() if isinstance(loaded, bytes) else hex(loaded)):
            yield path
    elif saved != loaded:
        yield path


@pytest.mark.parametrize("name", DIGESTS)
def test_a_sample_is_as_it_was_released(name):
    assert hashlib.sha256((FORMATS / name).read_bytes()).hexdigest() == DIGESTS[name]


@pytest.mark.parametrize("name", DIGESTS)
def test_a_sample_opens_whole_and_is_saved_whole(name, tmp_path):
    body = json.loads((FORMATS / name).read_text())
    format, version, _ = (body.pop(key) for key in ("format", "version", "sha256"))
    loaded = api.load(FORMATS / name, KINDS[format])
    assert list(lost(body, loaded)) == []

    api.save(tmp_path / name, loaded)
    assert list(lost(body, api.load(tmp_path / name, KINDS[format]))) == []
    again = json.loads((tmp_path / name).read_text())
    assert list(again)[:3] == ["format", "version", "sha256"] and again["format"] == format
    assert again["version"] >= version and list(lost(body, again)) == []
