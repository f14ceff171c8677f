"""Download over HTTP, retry temporary failures, and check what arrives."""

import hashlib
import http.client
import io
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

from tcprof_core import files, progress
from tcprof_core.errors import CannotMeasure
from tcprof_kernels import cancel
from tcprof_kernels.fetch import package

T = TypeVar("T")

#: The pauses between tries.
PAUSES_S = (1.0, 3.0, 8.0)
_STALL_S = 30
_DEADLINE_S = 3600
_TEXT_LIMIT = files.MIB


class Missing(CannotMeasure):
    """The server says that there is no such file."""


class _Damaged(Exception):
    """What arrived is not the file, but another try may bring it."""


def text(url: str) -> str:
    def attempt() -> str:
        body = io.BytesIO()
        with _open(url) as response:
            _copy(response, body, _TEXT_LIMIT, lambda amount: None)
        return files.decode_text(body.getvalue())

    return _retried(url, attempt)


def file(url: str, path: Path, sha256: str) -> None:
    """Download `url` to `path`, which is written only if the download has this digest."""

    def attempt() -> None:
        with (
            _open(url) as response,
            progress.task(f"downloading {path.name}", response.length) as advance,
            files.replacing(path) as scratch,
            scratch.open("wb") as stream,
        ):
            digest = _copy(response, stream, package.PACKED_LIMIT, advance)
            if digest != sha256:
                raise _Damaged(f"its SHA-256 is {digest}, not {sha256}")

    _retried(url, attempt)


def _open(url: str) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, headers={"User-Agent": "tcprof"})
    response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_STALL_S)
    return response


def _copy(response: http.client.HTTPResponse, sink: IO[bytes], limit: int, advance: progress.Advance) -> str:
    digest, size, promised = hashlib.sha256(), 0, response.length
    deadline = time.monotonic() + _DEADLINE_S
    while chunk := response.read1(files.MIB):
        cancel.check()
        size += len(chunk)
        if max(size, promised or 0) > limit or time.monotonic() > deadline:
            raise CannotMeasure(
                f"{response.url} is over the limit of {limit // files.MIB} MiB or {_DEADLINE_S} s",
                "Check that the site is the right one.",
            )
        digest.update(chunk)
        sink.write(chunk)
        advance(len(chunk))
    if promised and size < promised:
        raise _Damaged(f"it was cut off after {size} of {promised} bytes")
    return digest.hexdigest()


def _retried(url: str, attempt: Callable[[], T]) -> T:
    for pause in (*PAUSES_S, None):
        try:
            return attempt()
        except urllib.error.HTTPError as error:
            error.close()
            reason = f"HTTP {error.code} {error.reason}"
            if error.code in (404, 410):
                raise Missing(f"{url} is missing: {reason}", "Choose a neighbouring release.") from error
            if error.code < 500 and error.code not in (408, 429):
                break
        except urllib.error.URLError as error:
            reason = str(error.reason)
        except (_Damaged, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            reason = str(error)
        resume = time.monotonic() + (pause or 0)
        while time.monotonic() < resume:
            cancel.check()
            time.sleep(min(cancel.POLL_S, pause or 0))
    raise CannotMeasure(f"cannot download {url}: {reason}", "Check the network and any proxy, and try again.")
