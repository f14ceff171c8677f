"""Name frames as FlameGraph's stackcollapse-perf.pl does, and tidy the names of BPF programs."""

import re
import sys
from collections.abc import Sequence

from tcprof_core.documents.profiles import BPF_PREFIX
from tcprof_flame.perf_lines import Frame

UNKNOWN = "[unknown]"
KERNEL_MARK = "_[k]"
INTERPRETER = "__bpf_prog_run"
LINK = f"{BPF_PREFIX}link"

# The punctuation that divides a symbol. Java's perf-map-agent joins inlined methods with an arrow.
_PUNCTUATION = re.compile(r"\(anonymous namespace\)|\boperator ?(?:\(\)|->\*?|[<>=]{1,3})|->|[()<>{}]")
_MOST_INLINED = 64
_JAVA_CLASS = re.compile(r";L(?=[^;]*/)")
_PLAIN = str.maketrans({";": ":", '"': None, "'": None})
#: The kernel's image and modules, by file or in brackets. As in FlameGraph, that takes in [vdso].
_KERNEL_MODULE = re.compile(
    r"^\[(?!unknown|heap|stack|anon|JIT)|vmlinux$|(^|/)vmlinu[xz][^/]*$|\.ko(\.\w+)?$"
)
_KERNEL_ADDRESS = 1 << 63
_TAGGED = re.compile(r"bpf_prog_(?<![^;\s]bpf_prog_)([0-9a-f]{16})(?:_([^;\s]+?))?(?:_\[k\])?(?![^;\s])")
_NUMBERED = re.compile(rf"({LINK}|{BPF_PREFIX}hop)\d+(\.sub\d+)?")
_INTERPRETER = re.compile(r"(?<![^;])_{2,3}bpf_prog_run(_args)?\d*(_\[k\])?(?![^;])")


def frame_name(frame: Frame, *, mark_kernel: bool = False) -> str:
    """Name a frame for a folded stack. That is several names if it has inlined functions, or may be none."""
    symbol, module = frame.symbol, frame.module
    if symbol == UNKNOWN and module not in ("", UNKNOWN):
        outer, inlined = f"[{module.rpartition('/')[2]}]", []
    else:
        outer, *inlined = _functions(symbol)
    if mark_kernel and outer and _in_kernel(frame) and not outer.endswith(KERNEL_MARK):
        outer += KERNEL_MARK
    names = [outer, *(f"{name.removesuffix('_[i]')}_[i]" for name in inlined)]
    # Stacks that are kept share one copy of each name.
    return sys.intern(";".join([name.translate(_PLAIN) for name in names]))


def _in_kernel(frame: Frame) -> bool:
    if frame.module in ("", "inlined"):
        return frame.address >= _KERNEL_ADDRESS
    return _KERNEL_MODULE.search(frame.module) is not None


def _functions(symbol: str) -> list[str]:
    """Split a symbol into its functions, the outermost first, each without its arguments.

    Other brackets are part of a name: Stage<int (long)>::run, run(int)::{lambda()#1}, net/http.(*Client).Do.
    """
    functions: list[str] = []
    start = depth = 0
    arguments: int | None = None
    for match in _PUNCTUATION.finditer(symbol):
        mark = match[0]
        if mark == "->" and not depth and len(functions) < _MOST_INLINED:
            functions.append(symbol[start : match.start() if arguments is None else arguments])
            start, arguments = match.end(), None
        elif mark in "(<{":
            if mark == "(" and not depth and arguments is None:
                arguments = match.start()
            depth += 1
        elif mark in ")>}" and depth:
            depth -= 1
            if not depth and symbol.startswith(("::", ".", " const::"), match.end()):
                arguments = None
    return [*functions, symbol[start:arguments]]


def command_name(command: str) -> str:
    return command.replace(" ", "_").replace(";", ":")


def joined(command: str, pieces: Sequence[str]) -> str:
    """Join a sample's command and its `frame_name`s, given innermost first, into a folded stack."""
    stack = ";".join([command_name(command), *pieces[::-1]])
    if command.startswith("java"):
        # A class is written Ljava/io/File; in a JVM's symbols.
        stack = _JAVA_CLASS.sub(";", stack)
    if ";;" in stack or stack[:1] in ";" or stack[-1] == ";":
        return ";".join(filter(None, stack.split(";"))) or UNKNOWN
    return stack


def stack_names(command: str, pieces: Sequence[str]) -> list[str]:
    return joined(command, pieces).split(";")


def as_text(name: str) -> str:
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="replace")


def strip_tag(name: str) -> str:
    """Turn `bpf_prog_42739117b29b7c7c_link0` into `bpf:link0`. A program without a name keeps its tag."""
    return _TAGGED.sub(lambda match: BPF_PREFIX + (match[2] or match[1]), name)


def merge_link(name: str) -> str:
    """Drop the link's number from `bpf:link7`, and from its subprogram `bpf:link7.sub1` or `bpf:hop7`."""
    match = _NUMBERED.fullmatch(name)
    return match[1] + (match[2] or "") if match else name


def holds_interpreter(stack: str) -> bool:
    return _INTERPRETER.search(stack) is not None
