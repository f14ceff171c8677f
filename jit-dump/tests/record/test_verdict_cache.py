from tcprof.engine import resolve
from tcprof_core import saved
from tcprof_core.documents.recording import Recording
from tcprof_jit.record import verdict_cache
from tcprof_jit.verify import verdict


def test_a_verdict_is_reused_only_for_the_same_recording(tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_CACHE", str(tmp_path))
    recording = saved.unpack(saved.pack(resolve.recording("v5.10")), Recording, "a copy")
    recording.provenance["image_sha256"] = "ab" * 32
    first, judged = verdict_cache.of(recording), []
    monkeypatch.setattr(verdict, "verify", lambda again: judged.append(again.name) or first)
    assert verdict_cache.of(recording) == first and first.checks and not judged

    [path] = (tmp_path / "verdicts").iterdir()
    path.write_text(path.read_text().replace('"broken": false', '"broken": true'))
    assert verdict_cache.of(recording) == first and len(judged) == 1
    recording.shapes.popitem()
    verdict_cache.of(recording)
    assert len(judged) == 2

    verdict_cache.remove("ab" * 32)
    assert not list((tmp_path / "verdicts").iterdir())
