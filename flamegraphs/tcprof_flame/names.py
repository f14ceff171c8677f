"""What frames are called: as FlameGraph's stackcollapse-perf.pl calls them, and tcprof's clean-ups."""

import re
import sys
from collections.abc import Sequence

from tcprof_core.documents.profiles import BPF_PREFIX
from tcprof_flame.perf_script import Frame

UNKNOWN = "[unknown]"
KERNEL_MARK = "_[k]"
LINK = f"{BPF_PREFIX}link"

# Java's perf-map-agent joins inlined methods with an arrow.
_INLINED = re.compile(r"(?<!operator)->")
_MOST_INLINED = 64
# Go has brackets inside names, as in net/http.(*Client).Do.
_GO_METHOD = re.compile(r"\.\([^()]*\)\.")
_ARGUMENTS = re.compile(r"\((?!anonymous namespace\))")
_PLAIN = str.maketrans({";": ":", '"': None, "'": None})
_TAGGED = re.compile(r"bpf_prog_([0-9a-f]{16})(?:_(.+?))?(?:_\[k\])?")
_NUMBERED = re.compile(rf"({LINK}|{BPF_PREFIX}hop)\d+(\.sub\d+)?")
_INTERPRETER = re.compile(r"_{2,3}bpf_prog_run(_args)?\d*(_\[k\])?")


def frame_name(frame: Frame, *, mark_kernel: bool = False) -> str:
    """The frame's piece of a folded stack: several names if it has inlined ones, or none at all."""
    symbol, module = frame.symbol, frame.module
    if symbol == UNKNOWN and module not in ("", UNKNOWN):
        symbol = f"[{module.rpartition('/')[2]}]".translate(_PLAIN)
        outer, inlined = symbol, []
    else:
        outer, *inlined = map(_without_arguments, _INLINED.split(symbol, _MOST_INLINED))
    in_kernel = (module.startswith("[") and module != UNKNOWN) or module.endswith("vmlinux")
    if mark_kernel and in_kernel and outer:
        outer += KERNEL_MARK
    # Stacks that are kept share one copy of each name.
    return sys.intern(";".join([outer, *(f"{name.removesuffix('_[i]')}_[i]" for name in inlined)]))


def _without_arguments(symbol: str) -> str:
    if not _GO_METHOD.search(symbol):
        symbol = _ARGUMENTS.split(symbol, maxsplit=1)[0]
    return symbol.translate(_PLAIN)


def stack_names(command: str, pieces: Sequence[str]) -> list[str]:
    """A sample's frames from the outermost, given `frame_name`s from the innermost."""
    names = [name for piece in reversed(pieces) for name in piece.split(";") if name]
    if command.startswith("java"):
        # A class is written Ljava/io/File; in a JVM's symbols.
        names = [name.removeprefix("L") if "/" in name else name for name in names]
    return [command.replace(" ", "_").replace(";", ":"), *names]


def as_text(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="replace")


def strip_tag(name: str) -> str:
    """`bpf_prog_42739117b29b7c7c_link0` is `bpf:link0`. A program without a name keeps its tag."""
    found = _TAGGED.fullmatch(name)
    return BPF_PREFIX + (found[2] or found[1]) if found else name


def merge_link(name: str) -> str:
    """`bpf:link7` is `bpf:link`, and its subprogram, `bpf:link7.sub1` or `bpf:hop7`, loses the 7 too."""
    found = _NUMBERED.fullmatch(name)
    return found[1] + (found[2] or "") if found else name


def is_interpreter(name: str) -> bool:
    return _INTERPRETER.fullmatch(name) is not None
