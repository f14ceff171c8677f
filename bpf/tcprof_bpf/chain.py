"""The reference chain: link0 .. link33, where link N tail-calls slot N + 1, or else returns N."""

import difflib
from collections.abc import Sequence

from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import SHAPES, Slot
from tcprof_core.errors import BadInput

#: The kernel's limit on calls in one run.
MAX_DEPTH = 33
ENTRY = "link0"
SLOTS = tuple(Slot("slots", n, f"link{n}") for n in range(1, MAX_DEPTH + 1))


def parse_shapes(words: Sequence[str] | None, default: Sequence[str] = ("direct",)) -> list[str]:
    """The shapes that `--shape` options name, each of which may be a comma-separated list or "all"."""
    names = [name.strip().lower() for word in words or default for name in word.split(",")]
    shapes = [shape for name in names for shape in (SHAPES if name == "all" else [name])]
    for shape in shapes:
        if shape not in SHAPES:
            near = difflib.get_close_matches(shape, SHAPES, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise BadInput(f"there is no shape {shape!r}", f"{hint}The shapes are {', '.join(SHAPES)}.")
    return list(dict.fromkeys(shapes))


def workload(shape: str) -> Workload:
    from tcprof_bpf import build
    from tcprof_bpf.bytecode.identity import bytecode_sha256

    path = build.compile_bpf(build.PROGRAMS / "chain.bpf.c", [f"-DSHAPE_{shape.upper()}"])
    retvals = {depth: depth for depth in range(MAX_DEPTH + 1)}
    return Workload(shape, path, ENTRY, SLOTS, MAX_DEPTH, retvals, bytecode_sha256(path))
