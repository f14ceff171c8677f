"""FlameGraph's folded format: one stack a line, its frames joined by semicolons, then its weight."""

import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_flame.perf_lines import decode
from tcprof_flame.sources import Skipped, whole_lines

#: By stack, whose frames are joined by semicolons.
Weights = Mapping[str, float]

_BATCH_SIZE, _STRING_COST = 96 << 20, 64
_LINES_AT_ONCE = 512
# iperf;sys_write_[k];vfs_write_[k] 10101010
_WEIGHT = re.compile(r"[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[01]?[0-9])?")
# "Total samples: 400", and "Profile of run 2". Only C++ and the like put more than one space in a name.
_SENTENCE = re.compile(r"[^;]*[:=]|[^;<( ]+( [^;<( ]+){2,}|\S*[$>#] [^;]*")


def _parse(line: str) -> tuple[str, float] | None:
    words = line.strip().rsplit(None, 1)
    if len(words) != 2 or not _WEIGHT.fullmatch(words[1]) or _SENTENCE.fullmatch(words[0]):
        return None
    return words[0], int(words[1]) if words[1].isdigit() else float(words[1])


def is_stack(line: bytes) -> bool:
    return _parse(decode(line)) is not None


def _sorted_batches(blocks: Iterable[bytes]) -> Iterator[list[str]]:
    """Stacks that are made in order lie in memory in order, and every later pass is twice as fast."""
    batch: list[str] = []
    size = 0
    for text in whole_lines(blocks):
        lines = decode(text).split("\n")
        if max(map(len, lines)) >= MAX_FRAMES and max(line.count(";") for line in lines) >= MAX_FRAMES:
            raise BadInput(f"a stack has over {MAX_FRAMES} frames", "Check that it is a folded file.")
        batch += lines
        size += len(text) + _STRING_COST * len(lines)
        if size > _BATCH_SIZE:
            yield sorted(batch)
            batch, size = [], 0
    batch.sort()
    yield batch


def read(blocks: Iterable[bytes], name: str) -> tuple[dict[str, float], Skipped]:
    weights: dict[str, float] = {}
    skipped = Skipped()
    weight: float
    for lines in _sorted_batches(blocks):
        for line in lines:
            stack, _, count = line.rpartition(" ")
            # Nearly every line is as plain as this.
            if ";" in stack and stack[0] > "#" and stack[-1] > " " and count.isdecimal() and len(count) < 30:
                weight = int(count)
            elif line.startswith("#") or not line.strip():
                continue
            elif found := _parse(line):
                stack, weight = found
            else:
                skipped.add_all([line])
                continue
            weights[stack] = weights.get(stack, 0) + weight
    _refuse_two_columns(weights, name)
    return weights, skipped


def _refuse_two_columns(weights: Weights, name: str) -> None:
    """A frame's name may end in a number, but not that of nearly every stack's last frame."""
    spare = len(weights) // 10
    for stack in weights:
        words = stack.rsplit(None, 1)
        spare -= len(words) < 2 or not _WEIGHT.fullmatch(words[1])
        if spare < 0:
            return
    if weights:
        raise BadInput(
            f"{name} has two columns of weights: it is the difference between two profiles",
            "Name the profiles themselves. `tcprof flame A B` draws their difference.",
        )


def _number(weight: float) -> str:
    return str(int(weight)) if weight == int(weight) else f"{weight:.9f}".rstrip("0")


def _raw(stack: str) -> bytes:
    return stack.encode(errors="surrogateescape")


def in_order(stacks: list[str], column: Weights) -> list[float]:
    """The weight of each of the stacks."""
    return list(column.values() if stacks == list(column) else map(column.get, stacks, itertools.repeat(0)))


def encode(*columns: Weights) -> bytes:
    """Sorted bytewise, as FlameGraph's are. Two columns make its format for a difference."""
    stacks = columns[0] if len(columns) == 1 else dict.fromkeys(itertools.chain(*columns))
    ordered = sorted(stacks, key=None if all(map(str.isascii, stacks)) else _raw)
    line_end = functools.lru_cache(4096)(lambda *weights: f" {' '.join(map(_number, weights))}\n")
    ends = map(line_end, *(in_order(ordered, column) for column in columns))
    pieces = itertools.chain.from_iterable(zip(ordered, ends, strict=True))
    out = io.BytesIO()
    while text := "".join(itertools.islice(pieces, 2 * _LINES_AT_ONCE)):
        out.write(_raw(text))
    return out.getvalue()
