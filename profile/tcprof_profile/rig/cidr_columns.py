"""Decide what the columns beside an address mean. One line cannot tell that, but the whole file can."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcprof_core.errors import BadInput
from tcprof_profile.rig.denylist import Cidr, covering, dotted, pack


class Pair(NamedTuple):
    """Two addresses on one line, which are either a range's ends or two hosts."""

    line: int
    first: int
    second: int
    #: Whether words stand beside them, as a country or an owner does in a table.
    labelled: bool

    def __str__(self) -> str:
        return f"line {self.line}: {dotted(self.first)}, {dotted(self.second)}"


class Numbered(NamedTuple):
    """An address and a number, which is either its prefix length or some count."""

    line: int
    address: int
    number: int


Entry = Cidr | Pair | Numbered


class Columns:
    def __init__(self, name: str) -> None:
        self.name = name
        #: Whether a heading names a range's two ends, and whether any line lists three hosts or more.
        self.has_range_heading = self.lists_hosts = False
        #: Notes for the user on how the columns were read.
        self.readings: list[str] = []

    def cidrs(self, entries: Sequence[Entry]) -> Iterator[Cidr]:
        pairs = [entry for entry in entries if isinstance(entry, Pair)]
        numbered = [entry for entry in entries if isinstance(entry, Numbered)]
        ranges, lengths = pairs and self._are_ranges(pairs), numbered and self._are_lengths(numbered)
        for entry in entries:
            if isinstance(entry, int):
                yield entry
            elif isinstance(entry, Numbered):
                yield pack(entry.address, entry.number if lengths else 32)
            elif ranges:
                yield from covering(*sorted((entry.first, entry.second)))
            else:
                yield from (pack(entry.first, 32), pack(entry.second, 32))

    def _are_ranges(self, pairs: Sequence[Pair]) -> bool:
        """Tell ranges from hosts. Most ranges align with 8-address blocks, as only 1 host pair in 64 does."""
        rising = [pair for pair in pairs if pair.first + 1 < pair.second]
        falling = [pair for pair in pairs if pair.first > pair.second]
        # The columns may stand in either order.
        usual, odd = (falling, rising) if len(falling) > len(rising) else (rising, falling)
        aligned = sum(min(pair[1:3]) % 8 == 0 and max(pair[1:3]) % 8 == 7 for pair in usual)
        near = all(pair.labelled and pair.first >> 16 == pair.second >> 16 for pair in pairs)
        is_table = near and len(pairs) > 1 and not (falling or self.lists_hosts)
        if self.has_range_heading or is_table or (aligned and 2 * aligned >= len(rising) + len(falling)):
            if odd:
                raise BadInput(f"{self.name}, {odd[0]} is a range that ends before it begins", "Correct it.")
            self.readings.append(f"pairs of addresses read as a range's first and last: {len(pairs):,}")
            return True
        if rising and not (self.lists_hosts or 4 * len(falling) >= len(rising)):
            raise BadInput(
                f"{self.name}, {rising[0]} may be a range or two hosts",
                "Write a range as FIRST-LAST, or head the columns start,end. Give hosts a line each.",
            )
        self.readings.append(f"pairs of addresses read as two hosts, not as a range: {len(pairs):,}")
        return False

    def _are_lengths(self, rows: Sequence[Numbered]) -> bool:
        """Tell prefix lengths from counts, which would seldom leave all of an address's host bits clear."""
        informative = [row for row in rows if row.number < 30] or rows
        unfit = [row for row in informative if not row.number or row.address % (1 << 32 - row.number)]
        if 2 * len(unfit) > len(informative):
            return False
        if unfit:
            raise BadInput(
                f"{self.name}, line {unfit[0].line}: {unfit[0].number} after {dotted(unfit[0].address)} "
                "may be a prefix length or a count",
                "Write networks as ADDRESS/LENGTH, or remove the column.",
            )
        self.readings.append(f"numbers after an address read as its prefix length: {len(rows):,}")
        return True
