"""The reference chain: link0 .. link33, where link N tail-calls slot N + 1, or else returns N.

Its alternatives are one program each, whose stage N goes on to stage N + 1 unless the packet's mark is N.
"""

import difflib
from collections.abc import Sequence

from tcprof_bpf.workload import State, Workload, marked
from tcprof_core.documents.recording import ALTERNATIVES, BUILT_IN, SHAPES, Slot
from tcprof_core.errors import BadInput

#: The kernel's limit on calls in one run.
MAX_DEPTH = 33
ENTRY = "link0"
SLOTS = tuple(Slot("slots", n, f"link{n}") for n in range(1, MAX_DEPTH + 1))
_GROUPS = {"all": SHAPES, "alternatives": ALTERNATIVES}


def parse_shapes(words: Sequence[str] | None, default: Sequence[str] = ("direct",)) -> list[str]:
    """List the shapes that `--shape` options name. Each holds shapes or groups of them, between commas."""
    names = [name.strip().lower() for word in words or default for name in word.split(",")]
    shapes = [shape for name in names for shape in _GROUPS.get(name, [name])]
    for shape in shapes:
        if shape not in BUILT_IN:
            near = difflib.get_close_matches(shape, [*BUILT_IN, "alternatives"], n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise BadInput(f"there is no shape {shape!r}", f"{hint}The shapes are {', '.join(BUILT_IN)}.")
    return list(dict.fromkeys(shapes))


def workload(shape: str) -> Workload:
    """Compile one shape. Commands that only name shapes start faster without these imports."""
    from tcprof_bpf import build
    from tcprof_bpf.bytecode.identity import bytecode_sha256

    source = "alternatives.bpf.c" if shape in ALTERNATIVES else "chain.bpf.c"
    path = build.compile_bpf(build.PROGRAMS / source, [f"-DSHAPE_{shape.upper().replace('-', '_')}"])
    retvals, identity = {depth: depth for depth in range(MAX_DEPTH + 1)}, bytecode_sha256(path)
    if shape in ALTERNATIVES:
        deepest = State(context=marked(MAX_DEPTH))
        return Workload(shape, path, "stages", (), MAX_DEPTH, retvals, identity, state=deepest)
    return Workload(shape, path, ENTRY, SLOTS, MAX_DEPTH, retvals, identity)
