"""Counts the stacks in the text that `perf script` prints."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_core.files import MIB

SAMPLE_LIMIT = 8 * MIB
#: The text that each cache may hold. Input that never repeats costs time, and no more memory than this.
CACHE_LIMIT = 8 * MIB
_ENTRY_COST = 200

# java 12688/12764 [002] 6544038.708352:     257597 cycles:uppp:
#             dump 27390  1320.207434:  100010 cpu-clock:  ffffffff820dd5c6 bpf_test_run+0x246 (vmlinux)
# A command's name may end in a number, so where there is a time, the id is the number just before it.
_WHO = rb"[ ]*+(?P<command>[^\t\n#][^\n]{0,63}?) ++-?\d++(?:/-?\d++)? ++(?:\[-?\d++\] ++)?"
_PERIOD = rb"(?:(?P<period>\d{1,20}+) ++)?"
_TIMED = re.compile(
    _WHO + rb"(?:[A-Za-z]{1,6} ++)?\d++\.\d++: *+(?:" + _PERIOD + rb"(?P<event>\S+):(?!\S))?(?P<rest>.*)"
)
_UNTIMED = re.compile(_WHO + _PERIOD + rb"(?P<event>[^\s(]\S*):(?!\S)(?P<rest>.*)")
# <TAB>ffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])
# <TAB>    7f1e2215d058 Foo::run(int) const+0x1c (/opt/my app/libfoo.so (deleted))
_FRAME = re.compile(rb"\s*+([0-9a-f]{1,16})(?: (.*))?")
_MODULE = re.compile(rb"(?:^| )\(((?:[^()]++|\([^()]*+\))*+)\)$")
_OFFSET = re.compile(rb"\+0x[0-9a-f]++$")
# What ends the line of a tracepoint's sample that has no call chain.
_LAST_FRAME = re.compile(rb" [0-9a-f]{12,16} \S")
_LOST = re.compile(rb"PERF_RECORD_LOST\w* +lost (\d{1,20})")
_PERIOD_ALONE = re.compile(rb"(\d{1,20})\s*")


class Frame(NamedTuple):
    address: int
    symbol: str
    module: str


T = TypeVar("T", bound=Hashable)
#: [sum of periods, samples]. A list, because the inner loop adds to it.
Tally = list[int]


@dataclass
class Samples(Generic[T]):
    #: By event, in order of appearance; then by command and frames, the innermost first.
    tallies: dict[str, dict[tuple[str, tuple[T, ...]], Tally]] = field(default_factory=dict)
    lost: int = 0
    #: Lines after the first sample that are no part of any, and the first of them.
    skipped: int = 0
    first_skipped: str = ""
    #: Whether the text ends in the middle of a frame's line.
    cut_off: bool = False


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def header(line: bytes) -> re.Match[bytes] | None:
    """The match, if this line begins a sample."""
    return (_TIMED.match(line) or _UNTIMED.match(line)) if b":" in line else None


def parse_frame(line: bytes) -> Frame | None:
    found = _FRAME.fullmatch(line.rstrip())
    if not found:
        return None
    symbol, module = found[2] or b"", b""
    if in_brackets := _MODULE.search(symbol):
        symbol, module = symbol[: in_brackets.start()], in_brackets[1]
    symbol = _OFFSET.sub(b"", symbol.strip()) or b"[unknown]"
    return Frame(int(found[1], 16), decode(symbol), decode(module))


class _ScriptReader(Generic[T]):
    def __init__(self, convert: Callable[[Frame], T]) -> None:
        self.convert = convert
        self.samples: Samples[T] = Samples()
        self.seen: dict[tuple[bytes, bytes], Tally] = {}
        self.frames: dict[bytes, T] = {}
        self.seen_size = self.frames_size = 0

    def add_text(self, text: bytes) -> None:
        """Most samples repeat an earlier one but for their time and period, and need no parsing."""
        records = text.split(b"\n\n")
        if len(records) == 1 and b"\n\t" not in text and _all_headers(text):
            records = text.split(b"\n")
        find = self.seen.get
        for record in records:
            who, _, after = record.partition(b": ")
            period, _, rest = after.lstrip().partition(b" ")
            if not period.isdigit():
                period, rest = b"", after
            key = who.rstrip(b"0123456789."), rest
            tally = find(key)
            if tally is None or len(period) > 20:
                self.add_new(record, key, period)
            else:
                tally[0] += int(period) if period else 1
                tally[1] += 1

    def add_new(self, record: bytes, key: tuple[bytes, bytes], period: bytes) -> None:
        skipped = self.samples.skipped, self.samples.lost
        found = list(self.split(record))
        tallies = [self.add_sample(*sample) for sample in found]
        if len(found) != 1 or tallies[0] is None or skipped != (self.samples.skipped, self.samples.lost):
            return
        if (found[0][0]["period"] or b"") != period or not record.startswith(found[0][0].string):
            return
        self.seen_size += len(record) + _ENTRY_COST
        if self.seen_size > CACHE_LIMIT:
            self.seen.clear()
            self.seen_size = 0
        self.seen[key] = tallies[0]

    def split(self, record: bytes) -> Iterator[tuple[re.Match[bytes], list[T]]]:
        """Each sample's first line, and its frames."""
        current: re.Match[bytes] | None = None
        frames: list[T] = []
        known = self.frames
        for line in record.split(b"\n"):
            if current and line in known:
                frames.append(known[line])
            elif start := header(line):
                if current:
                    yield current, frames
                current, frames = start, []
            elif current and (frame := parse_frame(line)):
                frames.append(self.remember(line, frame))
            elif not line.strip():
                if current:
                    yield current, frames
                current = None
            # Under a frame, perf indents a source line, and starts source text with a bar.
            elif not line.startswith((b"#", b" ", b"|")) and (current or self.samples.tallies):
                self.samples.skipped += 1
                self.samples.first_skipped = self.samples.first_skipped or decode(line[:80])
        if current:
            yield current, frames

    def remember(self, line: bytes, frame: Frame) -> T:
        self.frames_size += len(line) + _ENTRY_COST
        if self.frames_size > CACHE_LIMIT:
            self.frames.clear()
            self.frames_size = 0
        converted = self.frames[line] = self.convert(frame)
        return converted

    def add_sample(self, start: re.Match[bytes], frames: list[T]) -> Tally | None:
        event, period, rest = start.group("event", "period", "rest")
        if rest.startswith(b"PERF_RECORD_") or (event or b"").startswith(b"PERF_RECORD_"):
            lost = _LOST.match(rest)
            self.samples.lost += int(lost[1]) if lost else 0
            return None
        if len(frames) >= MAX_FRAMES:
            raise BadInput(f"a sample has over {MAX_FRAMES - 1} frames", "Use `perf script --max-stack`.")
        if not event and (alone := _PERIOD_ALONE.fullmatch(rest)):
            period, rest = alone[1], b""
        if not frames and (frame := _frame_after_event(rest)):
            frames = [self.convert(frame)]
        stacks = self.samples.tallies.setdefault((event or b"").decode(errors="replace"), {})
        tally = stacks.setdefault((decode(start["command"].rstrip()), tuple(frames)), [0, 0])
        tally[0] += int(period or 1)
        tally[1] += 1
        return tally


def _frame_after_event(rest: bytes) -> Frame | None:
    last = _LAST_FRAME.search(rest)
    return parse_frame(rest) or (parse_frame(rest[last.start() :]) if last else None)


def _all_headers(text: bytes) -> bool:
    """Whether each line seems to be a whole sample, as they are without call chains."""
    lines = text.count(b"\n")
    return text.count(b": ") >= 2 * lines and all(map(header, text.split(b"\n", 50)[:-1][:50]))


def _last_sample_start(text: bytes, searched: int) -> int:
    """0 if there is none among the lines that end after the first `searched` bytes."""
    blank = text.rfind(b"\n\n")
    if blank >= 0:
        return blank + 2
    end = text.rfind(b"\n")
    while end >= searched:
        start = text.rfind(b"\n", 0, end) + 1
        if header(text[start:end]):
            return start
        end = start - 1
    return 0


def read(blocks: Iterable[bytes], convert: Callable[[Frame], T]) -> Samples[T]:
    """Count the samples in blocks of text. Frames that `convert` makes equal are counted together."""
    reader = _ScriptReader(convert)
    pending = b""
    for block in blocks:
        text = pending + block
        cut = _last_sample_start(text, len(pending))
        pending = text[cut:]
        if len(pending) > SAMPLE_LIMIT:
            raise BadInput(
                f"{SAMPLE_LIMIT // MIB} MiB of the text hold no start of a sample",
                "Check that it is the output of `perf script`.",
            )
        reader.add_text(text[:cut])
    reader.add_text(pending)
    *whole, last = pending.split(b"\n")
    has_modules = any(line.rstrip().endswith(b")") for line in whole)
    reader.samples.cut_off = has_modules and bool(parse_frame(last)) and not last.rstrip().endswith(b")")
    return reader.samples
