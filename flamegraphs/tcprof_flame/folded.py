"""FlameGraph's folded format: one stack a line, its frames joined by semicolons, then its weight."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_flame.perf_script import SAMPLE_LIMIT, decode

#: By stack, whose frames are joined by semicolons.
Weights = Mapping[str, float]

# iperf;sys_write_[k];vfs_write_[k] 10101010
_WEIGHT = re.compile(rb"\d{1,30}(\.\d{0,30})?")


def parse_line(line: bytes) -> tuple[str, float] | None:
    words = line.strip().rsplit(None, 1)
    if len(words) != 2 or not _WEIGHT.fullmatch(words[1]):
        return None
    return decode(words[0]), int(words[1]) if words[1].isdigit() else float(words[1])


def read(blocks: Iterable[bytes]) -> tuple[dict[str, float], list[str]]:
    """The weights, and a warning if lines after the first stack are not stacks."""
    weights: dict[str, float] = {}
    skipped, first_skipped = 0, ""
    for line in _lines(blocks):
        if line.startswith(b"#") or not line.strip():
            continue
        if line.count(b";") >= MAX_FRAMES:
            raise BadInput(f"a stack has over {MAX_FRAMES} frames", "Check that it is a folded file.")
        if found := parse_line(line):
            weights[found[0]] = weights.get(found[0], 0) + found[1]
        elif weights:
            skipped += 1
            first_skipped = first_skipped or decode(line[:80])
    return weights, skipped_warning(skipped, first_skipped)


def skipped_warning(count: int, first: str) -> list[str]:
    return [f"lines that were not understood and left out: {count:,}, the first being {first!r}"] * bool(
        count
    )


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pending = b""
    for block in blocks:
        *lines, pending = (pending + block).split(b"\n")
        if len(pending) > SAMPLE_LIMIT:
            raise BadInput(f"a line is over {SAMPLE_LIMIT:,} bytes long", "Check that it is a folded file.")
        yield from lines
    yield pending


def _number(weight: float) -> str:
    return str(int(weight)) if weight == int(weight) else f"{weight:.9f}".rstrip("0")


def _raw(stack: str) -> bytes:
    return stack.encode(errors="surrogateescape")


def lines(*columns: Weights) -> Iterator[bytes]:
    """Sorted bytewise, as FlameGraph's are. Two columns make its format for a difference."""
    stacks = columns[0] if len(columns) == 1 else set[str]().union(*columns)
    for stack in sorted(stacks, key=_raw):
        yield _raw(" ".join([stack, *(_number(column.get(stack, 0)) for column in columns)]) + "\n")


def encode(*columns: Weights) -> bytes:
    return b"".join(lines(*columns))
