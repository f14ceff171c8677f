"""FlameGraph's folded format: one stack a line, its frames joined by semicolons, then its weight."""

import functools
import itertools
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_flame.perf_lines import decode
from tcprof_flame.sources import Skipped, whole_lines

#: Weights by stack. A stack's frames are joined by semicolons.
Weights = Mapping[str, float]
#: Changes the names in a frame, a stack or many lines of stacks.
Rename = Callable[[str], str]

#: Stands for a semicolon inside a name, while a stack is drawn. No decoded text holds it.
INNER_SEMICOLON = "\ud800"

_BATCH_SIZE, _STRING_COST = 96 << 20, 64
#: How many stacks are held before equal ones are added up.
_UNMERGED_STACKS = 1 << 18
_LINES_AT_ONCE = 256
# iperf;sys_write_[k];vfs_write_[k] 10101010
_WEIGHT = re.compile(r"[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[01]?[0-9])?")
# "Total samples: 400", and "Profile of run 2". Only C++ and the like put more than one space in a name.
_SENTENCE = re.compile(r"[^;]*[:=]|[^;<( ]+( [^;<( ]+){2,}|\S*[$>#] [^;]*")


@dataclass(frozen=True)
class SortedWeights(Mapping[str, float]):
    """Weights held as two sorted lists. This avoids hashing the stacks, which is most of a dict's cost."""

    stacks: list[str]
    weights: list[float]

    def __getitem__(self, stack: str) -> float:
        at = bisect_left(self.stacks, stack)
        if self.stacks[at : at + 1] != [stack]:
            raise KeyError(stack)
        return self.weights[at]

    def __iter__(self) -> Iterator[str]:
        return iter(self.stacks)

    def __len__(self) -> int:
        return len(self.stacks)


def added_up(stacks: list[str], *columns: list[float]) -> list[SortedWeights]:
    """Sort the stacks, and add up each column's weights over equal stacks."""
    if all(map(operator.lt, stacks, itertools.islice(stacks, 1, None))):
        return [SortedWeights(stacks, column) for column in columns]
    order = sorted(range(len(stacks)), key=stacks.__getitem__)
    stacks = list(map(stacks.__getitem__, order))
    is_last = [*map(operator.ne, stacks, itertools.islice(stacks, 1, None)), True]
    distinct = list(itertools.compress(stacks, is_last))
    repeated = [index for index, last in enumerate(is_last) if not last]
    sums = []
    for column in columns:
        weights = list(map(column.__getitem__, order))
        for index in repeated:
            weights[index + 1] += weights[index]
        sums.append(SortedWeights(distinct, list(itertools.compress(weights, is_last))))
    return sums


def aligned(columns: Sequence[Weights]) -> tuple[list[str], list[list[float]]]:
    """Return the sorted stacks of all the columns, and each column's weights in that order."""
    ready = [column for column in columns if isinstance(column, SortedWeights)]
    if len(ready) == len(columns) and all(column.stacks == ready[0].stacks for column in ready[1:]):
        return ready[0].stacks, [column.weights for column in ready]
    stacks = sorted(dict.fromkeys(itertools.chain(*columns)))
    tables = (
        dict(zip(c.stacks, c.weights, strict=True)) if isinstance(c, SortedWeights) else c for c in columns
    )
    return stacks, [list(map(table.get, stacks, itertools.repeat(0))) for table in tables]


def _parse(line: str) -> tuple[str, float] | None:
    words = line.strip().rsplit(None, 1)
    if len(words) != 2 or not _WEIGHT.fullmatch(words[1]) or _SENTENCE.fullmatch(words[0]):
        return None
    return words[0], int(words[1]) if words[1].isdigit() else float(words[1])


def is_stack(line: bytes) -> bool:
    return _parse(decode(line)) is not None


def _sorted_batches(blocks: Iterable[bytes], rename: Rename) -> Iterator[list[str]]:
    """Yield sorted batches of lines, since stacks that lie in order in memory are read twice as fast."""
    batch: list[str] = []
    size = 0
    for text in whole_lines(blocks):
        # A terminal echoes the Ctrl-C that ends a tracer, just before its first stack.
        lines = rename(decode(text.removeprefix(b"^C"))).split("\n")
        if max(map(len, lines)) >= MAX_FRAMES and max(line.count(";") for line in lines) >= MAX_FRAMES:
            raise BadInput(f"a stack has over {MAX_FRAMES} frames", "Check that it is a folded file.")
        if not batch and len(lines) > 2 and all(map(operator.le, lines, lines[1:])):
            # Most tools write their stacks in order, and these lines are still in the CPU's cache.
            yield lines
            continue
        batch += lines
        size += len(text) + _STRING_COST * len(lines)
        if size > _BATCH_SIZE:
            yield sorted(batch)
            batch, size = [], 0
    batch.sort()
    yield batch


def read(blocks: Iterable[bytes], name: str, rename: Rename = str) -> tuple[SortedWeights, Skipped]:
    stacks: list[str] = []
    weights: list[float] = []
    skipped, room = Skipped(), _UNMERGED_STACKS
    for lines in _sorted_batches(blocks, rename):
        for line in lines:
            stack, _, count = line.rpartition(" ")
            # Nearly every line is as plain as this.
            if ";" in stack and stack[0] > "#" and stack[-1] > " " and count.isdecimal() and len(count) < 30:
                stacks.append(stack)
                weights.append(int(count))
            elif line.startswith("#") or not line.strip():
                continue
            elif parsed := _parse(line):
                stacks.append(parsed[0])
                weights.append(parsed[1])
            else:
                skipped.add_all([line])
        if len(stacks) > room:
            [merged] = added_up(stacks, weights)
            stacks, weights, room = merged.stacks, merged.weights, 2 * len(merged) + _UNMERGED_STACKS
    [whole] = added_up(stacks, weights)
    _refuse_two_columns(whole, name)
    return whole, skipped


def _refuse_two_columns(weights: Weights, name: str) -> None:
    """Refuse a difference file. Some frames' names end in a number, but not nearly every stack's last."""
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


@functools.lru_cache(4096)
def _field(weight: float) -> str:
    return f" {int(weight)}" if weight == int(weight) else f" {weight:.9f}".rstrip("0")


def _raw(stack: str) -> bytes:
    return stack.encode(errors="surrogateescape")


def encoded(*columns: Weights) -> Iterator[bytes]:
    """Yield folded text, sorted bytewise as FlameGraph's is. Two columns make its format for a difference."""
    ordered, by_column = aligned(columns)
    if not all(map(str.isascii, ordered)):
        ordered = sorted(ordered, key=_raw)
        by_column = [[column.get(stack, 0) for stack in ordered] for column in columns]
    for at in range(0, len(ordered), _LINES_AT_ONCE):
        lines = ordered[at : at + _LINES_AT_ONCE]
        pieces, step = ["\n"] * (len(lines) * (len(columns) + 2)), len(columns) + 2
        pieces[::step] = lines
        for index, column in enumerate(by_column, 1):
            pieces[index::step] = map(_field, column[at : at + _LINES_AT_ONCE])
        yield _raw("".join(pieces))


def encode(*columns: Weights) -> bytes:
    return b"".join(encoded(*columns))
