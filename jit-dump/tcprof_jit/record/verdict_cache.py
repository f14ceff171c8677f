"""The cache of verdicts on recordings. Interpreting a recording takes longer than resuming its guest."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from tcprof_core import files, saved
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput
from tcprof_jit.record import cache
from tcprof_jit.verify import verdict


class _CachedVerdict(saved.Document):
    FORMAT: ClassVar[str] = "tcprof-cached-verdict"

    #: A digest of the whole recording, and of the code that judged it.
    key: str
    verification: Verification


def of(recording: Recording) -> Verification:
    """Verify a recording. For a guest, reuse the verdict that this same code last gave on the same bytes."""
    image = recording.provenance.get("image_sha256")
    if not image:
        return verdict.verify(recording)
    key = hashlib.sha256(cache.code_digest().encode() + saved.to_json(recording)).hexdigest()
    path = _folder() / f"{image[:16]}-{key[:24]}.json"
    with suppress(BadInput):
        if (cached := saved.load(path, _CachedVerdict)).key == key:
            return cached.verification
    verification = verdict.verify(recording)
    with suppress(BadInput):
        saved.save(path, _CachedVerdict(key, verification), overwrite=True)
    return verification


def remove(image_sha256: str = "") -> None:
    """Remove the verdicts on one image, or all of them."""
    for path in _folder().glob(f"{image_sha256[:16]}*.json"):
        path.unlink(missing_ok=True)


def _folder() -> Path:
    return files.cache_root() / "verdicts"
