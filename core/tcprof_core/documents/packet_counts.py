"""What a trace keeps of every packet, whether it was stepped or not."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from tcprof_core.compression import inflated

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

PACKET_LIMIT = 2_000_000
_COLUMNS = ("numbers", "instructions", "rep_rounds", "returned", "digests")
_CELL_SIZE = 4


class MapDigest(msgspec.Struct, frozen=True):
    """A map's shape and contents. The last two fields are None if it has too many entries to read."""

    #: As libbpf and bpftool name it, such as "lru_hash".
    type: str = ""
    key_size: int = 0
    value_size: int = 0
    max_entries: int = 0
    #: Of an array, those that are not all zeros. Of a map of maps, the inner maps.
    entries: int | None = None
    #: Equal for equal keys and values, in whatever order they were added. It covers inner maps too.
    digest: str | None = None


class CountSpread(msgspec.Struct, frozen=True):
    """Instructions of single packets. Each is the count of a packet, and never lies between two."""

    min: int
    median: int
    p99: int
    max: int

    @classmethod
    def of(cls, instructions: "NDArray[np.int64]") -> "CountSpread":
        """The median is the least count that over half of the packets stay within, and p99 over 99%."""
        import numpy as np

        ordered = np.sort(instructions)
        return cls(*(int(ordered[rank]) for rank in (0, len(ordered) // 2, len(ordered) * 99 // 100, -1)))


class CountedPackets(msgspec.Struct, kw_only=True, dict=True):
    """The packets in the order in which they ran, as columns with one cell for each.

    They are those of a capture, or the repeats of one packet. Repeats that all have one count and one
    return value are kept as a single packet.
    """

    count: int
    is_capture: bool
    #: The runs that came before the first packet, and were not counted.
    warm_up_runs: int
    #: Of the frames that went in. Two traces have the same packets if this is equal.
    traffic_sha256: str
    #: See `pack_columns`.
    packed: bytes

    def __post_init__(self) -> None:
        if not 0 < self.count <= PACKET_LIMIT:
            raise ValueError(f"it has {self.count} packets, not 1 to {PACKET_LIMIT}")
        size = self.count * len(_COLUMNS) * _CELL_SIZE
        if len(inflated(self.packed, size) or b"") != size:
            raise ValueError("its packets' counts are not of the size that it states")

    @cached_property
    def _columns(self) -> "dict[str, NDArray[np.int64]]":
        import numpy as np

        cells = np.frombuffer(zlib.decompress(self.packed), "<u4").astype(np.int64)
        return dict(zip(_COLUMNS, cells.reshape(len(_COLUMNS), -1), strict=True))

    @property
    def numbers(self) -> "NDArray[np.int64]":
        """Each packet's number in the capture, or among the repeats. They count from 1."""
        return self._columns["numbers"].cumsum()

    @property
    def instructions(self) -> "NDArray[np.int64]":
        """Each packet's instructions, of which one with a `rep` prefix is one."""
        return self._columns["instructions"]

    @property
    def rep_rounds(self) -> "NDArray[np.int64]":
        """The rounds that each packet's instructions with a `rep` prefix made."""
        return self._columns["rep_rounds"]

    @property
    def returned(self) -> "NDArray[np.int64]":
        return self._columns["returned"]

    @property
    def digests(self) -> "NDArray[np.int64]":
        """A hash of the bytes that each packet left with."""
        return self._columns["digests"]

    def among(self, numbers: "NDArray[np.int64]") -> "CountedPackets":
        """Keep the packets that have one of these numbers. At least one must."""
        import numpy as np

        if (kept := np.isin(self.numbers, numbers)).all():
            return self
        columns = {name: getattr(self, name)[kept] for name in _COLUMNS}
        return msgspec.structs.replace(self, count=int(kept.sum()), packed=pack_columns(columns))


def pack_columns(columns: "Mapping[str, ArrayLike]") -> bytes:
    """Pack the columns of `CountedPackets`, by name. Numbers are kept as the steps between them."""
    import numpy as np

    cells = {**columns, "numbers": np.diff(columns["numbers"], prepend=0)}
    return zlib.compress(b"".join(np.asarray(cells[name]).astype("<u4").tobytes() for name in _COLUMNS))
