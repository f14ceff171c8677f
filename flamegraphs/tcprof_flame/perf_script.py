"""Count the stacks in the text that `perf script` prints."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar, cast

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_core.files import MIB
from tcprof_flame.perf_lines import Frame as Frame
from tcprof_flame.perf_lines import Header, decode, header, is_addition, parse_frame
from tcprof_flame.sources import LINE_LIMIT, Skipped

#: The text that each cache may hold. Input that never repeats costs time, and no more memory than this.
CACHE_LIMIT = 8 * MIB
_ENTRY_COST = 200
_LOST = re.compile(rb"PERF_RECORD_LOST\w* +lost (\d{1,20})")
#: A blank line, and the next sample up to its event: all of that, what precedes the time, and the period.
_SEAM = re.compile(rb"\n\n(?:(([^\n:]{0,200} |[^\n]{0,200} )\d++\.\d++:(?: ++(\d{1,20}+))? )|)")
_NO_HEADER = Header(b"", b"", b"", None, timed=False, numbered=False, sure=False)

T = TypeVar("T", bound=Hashable)
#: [sum of periods, samples]. A list, because the inner loop adds to it.
Tally = list[int]
#: Tallies by command and frames, with the innermost frame first.
Stacks = dict[tuple[str, tuple[T, ...]], Tally]


@dataclass
class Samples(Generic[T]):
    #: The stacks of each event, in order of appearance.
    tallies: dict[str, Stacks[T]] = field(default_factory=dict)
    lost: int = 0
    skipped: Skipped = field(default_factory=Skipped)
    #: Whether the text ends in the middle of a frame's line.
    cut_off: bool = False


class _ScriptReader(Generic[T]):
    def __init__(self, convert: Callable[[Frame], T], *, sparse: bool) -> None:
        self.convert, self.sparse = convert, sparse
        self.samples: Samples[T] = Samples()
        self.seen: dict[tuple[bytes, bytes], Tally] = {}
        self.starts: dict[tuple[bytes, bytes, bool], tuple[str, Stacks[T]]] = {}
        self.frames: dict[bytes, T] = {}
        self.seen_size = self.frames_size = 0

    def add_text(self, text: bytes) -> None:
        """Count whole samples. Most repeat an earlier one but for time and period, and need no parsing."""
        find = self.seen.get
        fields = iter(_SEAM.split(b"\n\n" + text)[1:])
        for head, who, period, rest in zip(fields, fields, fields, fields, strict=True):
            if tally := find((who, rest)):
                tally[0] += int(period) if period else 1
                tally[1] += 1
            elif head:
                self.add_new(head + rest, (who, rest), period or b"")
            else:
                self.parse(rest, b"")

    def add_new(self, record: bytes, key: tuple[bytes, bytes], period: bytes) -> None:
        """Count a sample that is not cached. Most have a known process and event, and known frames."""
        after_period, *lines = key[1].split(b"\n")
        line_key = key[0], after_period, bool(period)
        frames = tuple(map(self.frames.get, lines))
        if unknown := None in frames:
            unknown = None in (frames := tuple(map(self.frame_of, lines)))
        if 0 < len(frames) < MAX_FRAMES and line_key in self.starts and not unknown:
            command, stacks = self.starts[line_key]
            tally = stacks.setdefault((command, cast("tuple[T, ...]", frames)), [0, 0])
            tally[0] += int(period or 1)
            tally[1] += 1
        elif parsed := self.parse(record, period):
            start, tally = parsed
            if lines:
                self.starts[line_key] = decode(start.command), self.stacks_of(start)
        else:
            return
        self.seen_size += len(record) + _ENTRY_COST
        if self.seen_size > CACHE_LIMIT:
            self.seen.clear()
            self.starts.clear()
            self.seen_size = 0
        self.seen[key] = tally

    def parse(self, record: bytes, period: bytes) -> tuple[Header, Tally] | None:
        """Count a record's samples. Return the sample if it is alone and can be cached by its key."""
        before = self.samples.skipped.count, self.samples.lost
        counted = [(start, self.add_sample(start, frames)) for start, frames in self.split(record)]
        if len(counted) != 1 or before != (self.samples.skipped.count, self.samples.lost):
            return None
        start = counted[0][0]
        return counted[0] if start.timed and start.period == period else None

    def frame_of(self, line: bytes) -> T | None:
        if line not in self.frames and line.startswith(b"\t") and (frame := parse_frame(line)):
            return self.remember(line, frame)
        return self.frames.get(line)

    def split(self, record: bytes) -> Iterator[tuple[Header, list[T]]]:
        """Split a record into samples, and yield each one's first line and frames."""
        current: Header | None = None
        frames: list[T] = []
        known = self.frames
        lines = record.split(b"\n")
        for after, line in enumerate(lines, 1):
            if current and line in known:
                frames.append(known[line])
            elif b"PERF_RECORD_" in line and not line.startswith(b"\t"):
                self.samples.lost += int(lost[1]) if (lost := _LOST.search(line)) else 0
            elif not line.strip() or (start := self.start(line, lines[after : after + 1], current)):
                if current:
                    yield current, frames
                current, frames = start if line.strip() else None, []
            elif (current or self.sparse) and (frame := parse_frame(line)):
                current = current or _NO_HEADER
                frames.append(self.remember(line, frame))
            elif not (line.startswith(b"#") or is_addition(line)):
                self.samples.skipped.add(line)
        if current:
            yield current, frames

    def start(self, line: bytes, following: list[bytes], current: Header | None) -> Header | None:
        """Parse a sample's first line. A bare command could be any text, so it counts only with frames."""
        first = header(line)
        if first is None or first.sure:
            return first
        if not self.sparse or (current and is_addition(line)):
            return None
        if current and not current.frame and parse_frame(line):
            return None
        if first.frame or (following and parse_frame(following[0]) and not _is_whole_sample(following[0])):
            return first
        return first if first.numbered and not current and not any(map(bytes.strip, following)) else None

    def remember(self, line: bytes, frame: Frame) -> T:
        self.frames_size += len(line) + _ENTRY_COST
        if self.frames_size > CACHE_LIMIT:
            self.frames.clear()
            self.frames_size = 0
        converted = self.frames[line] = self.convert(frame)
        return converted

    def stacks_of(self, start: Header) -> Stacks[T]:
        return self.samples.tallies.setdefault(start.event.decode(errors="replace"), {})

    def add_sample(self, start: Header, frames: list[T]) -> Tally:
        if len(frames) >= MAX_FRAMES:
            raise BadInput(f"a sample has over {MAX_FRAMES - 1} frames", "Use `perf script --max-stack`.")
        if not frames and start.frame:
            frames = [self.convert(start.frame)]
        tally = self.stacks_of(start).setdefault((decode(start.command), tuple(frames)), [0, 0])
        tally[0] += int(start.period or 1)
        tally[1] += 1
        return tally


def _is_whole_sample(line: bytes) -> bool:
    return bool((head := header(line)) and (head.sure or head.frame))


def _with_seams(text: bytes) -> bytes:
    """Put blank lines between samples that have no call chains, where each line is a whole sample."""
    if b"\n\t" in text or text.count(b": ") < text.count(b"\n"):
        return text
    is_flat = all(map(_is_whole_sample, text.split(b"\n", 20)[:-1]))
    return text.replace(b"\n", b"\n\n") if is_flat else text


def last_sample_start(text: bytes, searched: int = 0) -> int:
    """Find where the last sample starts, or return 0 if no line that ends past `searched` starts one."""
    blank = text.rfind(b"\n\n")
    if blank >= 0:
        return blank + 2
    end = text.rfind(b"\n")
    while end >= searched:
        start = text.rfind(b"\n", 0, end) + 1
        if _is_whole_sample(text[start:end]) or text[start:end].isspace():
            return start
        end = start - 1
    return 0


def read(blocks: Iterable[bytes], convert: Callable[[Frame], T], *, sparse: bool = False) -> Samples[T]:
    """Count the samples in blocks of text. Frames that `convert` makes equal are counted together.

    `sparse` text has so few fields that a sample's first line cannot be told by itself.
    """
    reader = _ScriptReader(convert, sparse=sparse)
    pending = b""
    for block in blocks:
        text = pending + block
        if (cut := text.rfind(b"\n\n")) >= 0:
            whole, pending = text[:cut], text[cut + 2 :]
        else:
            cut = last_sample_start(text, len(pending))
            whole, pending = _with_seams(text[:cut]), text[cut:]
        if len(pending) > LINE_LIMIT:
            raise BadInput(
                f"{LINE_LIMIT // MIB} MiB of the text hold no start of a sample",
                "Check that it is the output of `perf script`.",
            )
        reader.add_text(whole)
    reader.add_text(pending)
    *lines, last = pending.split(b"\n")
    has_modules = any(line.rstrip().endswith(b")") for line in lines)
    reader.samples.cut_off = has_modules and bool(parse_frame(last)) and not last.rstrip().endswith(b")")
    return reader.samples
