"""Parse the lines of `perf script`. `-F` can leave out any field, so each is known by its form."""

import functools
import re
from typing import NamedTuple

#: The kernel's PID_MAX_LIMIT. A larger number is a period.
_LARGEST_PID = 1 << 22
#: The widths that perf gives these fields, with the space before them.
_ID_WIDTH, _PERIOD_WIDTH, _ADDRESS_WIDTH = 6, 11, 17
#: No line has more than this many bytes before its event.
_HEAD = 200

# java 12688/12764 [002] U 2026-01-02 15:55:10.648165 6544038.708352:     257597 cycles:uppp:
#             dump 27390  1320.207434:  100010 cpu-clock:  ffffffff820dd5c6 bpf_test_run+0x246 (vmlinux)
# A command's name may end in a number, so the id is the last number before the CPU and the time.
_WHO = re.compile(
    rb"(?:VM: *\d+ +)?(?:VCPU:\d+ )? *+(?P<command>.{0,64}?)"
    rb"(?:(?: ++|(?<![^ ]))(?P<id>-?\d++(?:/-?\d++)?))?(?: *+(?P<cpu>\[-?\d++\]))?"
    rb"(?:(?<=[\d\]]) ++[KUHGgMESp]{1,3}|(?: |(?<![^ ]))[KUHGg](?= {5}))?"
    rb"(?: *+\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]++)? *+"
)
_TIME = re.compile(rb"(?<![^ ])\d++\.(\d++):(?!\S)")
_PERIOD_AND_EVENT = re.compile(rb" *+(?:(\d{1,20}+) ++)?([^\s(]\S*):(?!\S)")
_PERIOD = re.compile(rb" *+(\d{1,20}+)(?!\S)")
_EVENT = re.compile(rb"(?<![^ ])([^\s(]\S*):(?!\S)")
_EVENT_AFTER_NUMBER = re.compile(rb"(?<=[\d\]]) ++(?:[KUHGg] ++)?([^\s(]\S*):(?!\S)")
_LAST_NUMBER = re.compile(rb"(?:^|(?<! ) ++)(\d{1,20}+) *+$")
_PADDED_ADDRESS = re.compile(rb"(?<! ) ++[0-9a-f]{1,16}+(?!\S)")
_LONG_ADDRESS = re.compile(rb" [0-9a-f]{12,16} \S")
# What follows the frames: a branch's target, registers, the instruction, IPC, an address and page sizes.
_TRAILER = re.compile(
    rb"\s(?:=> +[0-9a-f]++(?!\S)|ABI:\d|ilen: |insn:|IPC: "
    rb"|\S+/[PM-]N?/[X-]/[A-]/)|(?: (?:N/A|\d+[KMG])){1,2} *$"
)
_PHYSICAL_ADDRESS = re.compile(rb"(?<=\S) {2,}+[0-9a-f]++$")
# <TAB>ffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])
# <TAB>    7f1e2215d058 Foo::run(int) const+0x1c (/opt/my app/libfoo.so (deleted))
_FRAME = re.compile(rb"\s*+([0-9a-f]{1,16})(?: (.*))?")
_BALANCED = rb"(?:[^()]++|\([^()]*+\))*+"
_MODULE = re.compile(rb"(?:^| )\((?:((?:[/\[]|bpf_)%b)\)(?!\S)|(%b)\)$)" % (_BALANCED, _BALANCED))
_OFFSET = re.compile(rb"\+0x[0-9a-f]++(?!\S)")
# Under a frame, its source line; under a sample, source text or what is left of a trailer.
_ADDITION = re.compile(rb" {2}(?! ).*(?::\d+|\[[0-9a-f]+\])(?: \(inlined\))?\s*$|\|\d|\s*[0-9a-f]*\s*$")


class Frame(NamedTuple):
    address: int
    symbol: str
    module: str


class Header(NamedTuple):
    """A sample's first line. A field that was left out is empty."""

    command: bytes
    period: bytes
    event: bytes
    #: The frame that was hit, for a sample without a call chain.
    frame: Frame | None
    timed: bool
    #: Whether the line holds an id or a period, and whether it holds so much that it must be a header.
    numbered: bool
    sure: bool


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _without_trailer(line: bytes) -> bytes:
    return line[: match.start()] if (match := _TRAILER.search(line)) else line


def is_addition(line: bytes) -> bool:
    """Tell whether perf printed this line about a sample, though it holds no frame."""
    return line.startswith((b" ", b"|")) and _ADDITION.match(_without_trailer(line)) is not None


def _frame(text: bytes) -> tuple[Frame, bool] | None:
    """Parse a frame, and tell whether a module or an offset proves that it is one."""
    if not (match := _FRAME.fullmatch(text.rstrip())):
        return None
    symbol, module = match[2] or b"", b""
    if in_brackets := _MODULE.search(symbol):
        symbol, module = (
            symbol[: in_brackets.start()],
            _OFFSET.sub(b"", in_brackets[1] or in_brackets[2] or b""),
        )
    if offset := _OFFSET.search(symbol):
        symbol = symbol[: offset.start()]
    frame = Frame(int(match[1], 16), decode(symbol.strip() or b"[unknown]"), decode(module))
    return frame, bool(module or offset)


def parse_frame(line: bytes) -> Frame | None:
    """Parse a line of a call chain. Without its tab it needs more proof, as "add more" starts in hex too."""
    if line.startswith(b"\t"):
        return parsed[0] if (parsed := _frame(line)) else None
    line = _without_trailer(line)
    if not (parsed := _frame(line)):
        return None
    address, *symbol = line.split(None, 1)
    return parsed[0] if parsed[1] or (symbol and (len(address) >= 12 or line.startswith(b"    "))) else None


def _sampled_address(text: bytes) -> int | None:
    """Find where the sampled address starts. It is the last of the fields that are padded to its width."""
    padded = [match.start() for match in _PADDED_ADDRESS.finditer(text) if len(match[0]) >= _ADDRESS_WIDTH]
    return padded[-1] if padded else None


def _own_frame(rest: bytes) -> Frame | None:
    if not rest.strip():
        return None
    start = _sampled_address(rest)
    if start is None and (long := _LONG_ADDRESS.search(rest)):
        start = long.start()
    if not (parsed := _frame(_PHYSICAL_ADDRESS.sub(b"", rest[start:]))):
        return None
    # Left over are a tracepoint's arguments, and a weight or a data address before an empty call chain.
    frame, marked = parsed
    return frame if marked or frame.address >= 1 << 16 else None


@functools.lru_cache(maxsize=4096)
def _who(text: bytes) -> tuple[bytes, bytes, bytes] | None:
    match = _WHO.fullmatch(text.replace(b"\t", b" "))
    return (match["command"], match["id"] or b"", match["cpu"] or b"") if match else None


def header(line: bytes) -> Header | None:
    """Parse a line that may begin a sample. Return None for any other line."""
    if line.startswith((b"\t", b"#", b"|")):
        return None
    time = _TIME.search(line, 0, _HEAD)
    return _timed(line, time) if time else _untimed(_without_trailer(line))


def _timed(line: bytes, time: re.Match[bytes]) -> Header | None:
    who = _who(line[: time.start()])
    if not who or not (who[1] or len(time[1]) >= 6):
        return None
    rest, period, event = _without_trailer(line[time.end() :]), b"", b""
    if match := _PERIOD_AND_EVENT.match(rest):
        period, event, rest = match[1] or b"", match[2], rest[match.end() :]
    # An address may be all digits too.
    elif (match := _PERIOD.match(rest)) and match.end() < _ADDRESS_WIDTH:
        after = rest[match.end() :]
        if not after.strip() or after.startswith(b"  ") or _own_frame(after):
            period, rest = match[1], after
    return Header(who[0], period, event, _own_frame(rest), timed=True, numbered=True, sure=True)


def _untimed(line: bytes) -> Header | None:
    end = _sampled_address(line)
    if end == 0 and len(line) - len(line.lstrip()) + len(line.split()[0]) > _ADDRESS_WIDTH:
        # A call chain's line, whose tab became spaces.
        return None
    head, rest, event = line[:end], line[len(line[:end]) :], b""
    if match := _EVENT_AFTER_NUMBER.search(head, 0, _HEAD) or _EVENT.search(head, 0, _HEAD):
        head, event, rest = line[: match.start(1)], match[1], line[match.end() :]
    if len(head) > _HEAD:
        return None
    period = b""
    if (number := _LAST_NUMBER.search(head)) and (before := _who(head[: number.start(1)])):
        width = number.end(1) - number.start() + (number.start() == 0)
        follows_id = before[2] or b"/" in before[1] or (before[1] and width < _ID_WIDTH)
        if width >= _PERIOD_WIDTH or int(number[1]) > _LARGEST_PID or follows_id:
            head, period = head[: number.start(1)], number[1]
    if not (who := _who(head + b" " * 5 * (end is not None and head[-2:] in (b" K", b" U")))):
        return None
    numbered = bool(period or who[1] or who[2])
    sure = bool(who[0] and numbered and event)
    return Header(who[0], period, event, _own_frame(rest), timed=False, numbered=numbered, sure=sure)
