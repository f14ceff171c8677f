"""All the packets of a capture, in a temporary file that the runner can read."""

import hashlib
import os
import tempfile
import weakref
from array import array
from pathlib import Path

from tcprof_core.documents.packet_counts import PACKET_LIMIT
from tcprof_core.errors import CannotMeasure

#: Room for a million frames of 1,514 bytes.
BYTE_LIMIT = 1536 << 20


class PacketSpool:
    """Frames in order, each after its length. Those beyond `PACKET_LIMIT` or `BYTE_LIMIT` are left out."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._digest = hashlib.sha256()
        #: Each frame's number in the capture.
        self.numbers = array("I")
        self.size = self.left_out = 0

    def add(self, number: int, frame: bytes) -> None:
        if self.left_out or len(self.numbers) == PACKET_LIMIT or self.size + len(frame) > BYTE_LIMIT:
            self.left_out += 1
            return
        record = len(frame).to_bytes(4, "little") + frame
        try:
            self._file.write(record)
        except OSError as error:
            raise CannotMeasure(
                f"cannot keep the capture's packets in {tempfile.gettempdir()}: {error.strerror}",
                "Set TMPDIR to a folder with more room.",
            ) from error
        self._digest.update(record)
        self.numbers.append(number)
        self.size += len(record)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    @property
    def path(self) -> Path:
        self._file.flush()
        return Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}")
