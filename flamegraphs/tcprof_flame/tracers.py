"""Read the stacks that bpftrace and bcc count in the kernel and print with the innermost frame first."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tcprof_core.documents.profiles import MAX_FRAMES
from tcprof_core.errors import BadInput
from tcprof_flame import names
from tcprof_flame.perf_lines import Frame, decode
from tcprof_flame.sources import Skipped

#: A map's name or a unit, a folded stack, and its value.
Counted = tuple[str, str, int]
Convert = Callable[[Frame], str]

BPFTRACE = re.compile(
    rb'^(?:\^C)?[ \t]*+@\w*\[(?:.*,)? *$|^\{"type": ?"(?:map|attached_probes)"', re.MULTILINE
)
BCC = re.compile(rb"^ +\S.*\n +\d+ *(?:\n *$|\n?\Z)", re.MULTILINE)

_STATUS_LINE = re.compile(
    r"(\^C)?\s*(Attach(ing|ed) \d+ probe|Sampling at|Tracing |Detaching|\[?\d\d:\d\d:\d\d|#|$)"
)
_TIMED_TOOL = re.compile(r"Tracing ([\w-]+) time \((\w+)\)")
_OPENING = re.compile(r"(?:\^C)?\s*(@\w*)\[(.*)")
_CLOSING = re.compile(r"(.*)\]:\s*(\d{1,20})?\s*")
# ffffffff815e8d44 cls_bpf_classify+132 (module)        #0 0xffffffff815e8d44 cls_bpf_classify+0x84 [module]
# #2 0x00007f2a5c4e7f29 read+0x11 (libc.so.6+0x10bf29)   [inlined] parse+0@/src/main.c:3
_FRAME = re.compile(
    r"(?:#\d+ +)?(?:(?:0x)?(?P<address>[0-9a-f]{6,16}) +)?(?:\[inlined\] )?"
    r"(?:b'(?P<quoted>.*)'|(?P<symbol>.*?))"
    r"(?:\+(?:0x[0-9a-f]+|\d+)(?:@\S+)?(?: \[\S+\])?)?"
    r"(?: ?(?<![^ ])\((?P<file>[^()]+)\+0x[0-9a-f]+\)| \((?P<module>[/\[](?:[^()]|\(deleted\))*+)\))?"
)
# "-    sender (3301)" from profile and offcputime, and "sender [3301]" from stackcount
_COMMAND = re.compile(r"- +(?:b'(.*)'|(.*)) \(\d+\)|(?:b'(.*)'|(.*)) \[\d+\]")
#: The outermost frame of a kernel's stack, by its address or by its name.
_KERNEL_ROOT = re.compile(
    r"^(0x)?ff[0-9a-f]{14}\b|(^| )(entry_|asm_|ret_from_|\w*startup_64|el[01]\w*_(sync|irq))"
)


def _frame(match: re.Match[str]) -> Frame:
    symbol = match["quoted"] or match["symbol"] or names.UNKNOWN
    return Frame(int(match["address"] or "0", 16), symbol, match["module"] or match["file"] or "")


def _folded(roots: Iterable[str], lines: Sequence[str], convert: Convert) -> str:
    if len(lines) >= MAX_FRAMES:
        raise BadInput(f"a stack has over {MAX_FRAMES - 1} frames", "Check that the file is whole.")
    pieces = [convert(_frame(match)) for line in reversed(lines) if (match := _FRAME.fullmatch(line))]
    return ";".join(filter(None, [*map(names.command_name, roots), *pieces])) or names.UNKNOWN


def _key(text: str, convert: Convert) -> str:
    """Fold a map's key. Its stacks have a line for each frame, and its other parts become the root."""
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    roots: list[str] = []
    stacks: list[list[str]] = []
    for index, line in enumerate(map(str.strip, text.split("\n"))):
        if index == 0 or line.startswith(","):
            roots += filter(None, map(str.strip, line.split(",")))
            stacks.append([])
        elif line:
            stacks[-1].append(line)
    # The kernel's stack is the inner one, whether the key is [kstack, ustack] or [ustack, kstack].
    stacks.sort(key=lambda stack: not (stack and _KERNEL_ROOT.search(stack[-1])))
    return _folded(roots, [line for stack in stacks for line in stack], convert)


def _json_entries(line: str) -> Iterator[tuple[str, str, int]]:
    message = json.loads(line)
    if message["type"] == "attached_probes":
        return
    if message["type"] != "map":
        raise ValueError("no map")
    for name, entries in message["data"].items():
        yield from ((name, key, int(str(value))) for key, value in entries.items())


def _text_entries(lines: Iterable[bytes], skipped: Skipped) -> Iterator[tuple[str, str, int]]:
    name = ""
    key: list[str] = []
    for raw in lines:
        line = decode(raw)
        if opening := _OPENING.match(line):
            skipped.add_all(key)
            name, line, key = opening[1], opening[2], []
        elif not name:
            try:
                yield from [] if _STATUS_LINE.match(line) else list(_json_entries(line.removeprefix("^C")))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                skipped.add(raw)
            continue
        if "]:" not in line:
            key.append(line)
            continue
        if (closing := _CLOSING.fullmatch(line)) and closing[2]:
            yield name, "\n".join([*key, closing[1]]), int(closing[2])
        else:
            # A histogram, or stats().
            skipped.add_all([*key, line])
        name, key = "", []
    skipped.add_all(key)


# @[
#     cls_bpf_classify+132
#     tcf_classify+96
# , ksoftirqd/1]: 3
def bpftrace(lines: Iterable[bytes], convert: Convert, skipped: Skipped) -> Iterator[Counted]:
    """Read bpftrace's text or its `-f json`. A map whose keys hold no stack is left out."""
    entries = list(_text_entries(lines, skipped))
    with_stacks = {name for name, key, _ in entries if "\n" in key}
    for name, key, value in entries:
        if name in with_stacks and value >= 0:
            yield name if len(with_stacks) > 1 else "", _key(key, convert), value
        else:
            skipped.add_all([f"{name}[{key}]: {value}"])


#     cls_bpf_classify
#     tcf_classify
#     -                ksoftirqd/1 (23)
#         2
def bcc(lines: Iterable[bytes], convert: Convert, skipped: Skipped) -> Iterator[Counted]:
    """Read the output of bcc's profile, offcputime and stackcount."""
    block: list[str] = []
    unit = ""
    for raw in lines:
        line = decode(raw).removeprefix("^C")
        text = line.strip()
        if not (text and line[0].isspace()):
            if not text:
                skipped.add_all(block)
                block = []
            elif timed := _TIMED_TOOL.match(line):
                unit = f"{timed[2]} of {timed[1]} time"
            elif not _STATUS_LINE.match(line):
                skipped.add(raw)
        elif not (text.isascii() and text.isdigit() and len(text) <= 20):
            # Two dashes stand between the kernel's frames and the user's.
            block += [] if text == "--" else [text]
        elif any(entry.startswith(("waker:", "target:")) for entry in block):
            raise BadInput(
                "these are the stacks of a waker and its target", "Let that tool fold them with -f."
            )
        else:
            command = _COMMAND.fullmatch(block[-1]) if block else None
            roots = filter(None, command.groups() if command else ())
            yield unit, _folded(roots, block[:-1] if command else block, convert), int(text)
            block = []
    skipped.add_all(block)
