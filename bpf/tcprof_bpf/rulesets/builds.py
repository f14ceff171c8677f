"""The same rules built twice: as programs linked by tail calls, and merged into one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from tcprof_bpf import build
from tcprof_bpf.bytecode.identity import bytecode_sha256
from tcprof_bpf.rulesets.rules import PAPER_CASES, Rules, generate
from tcprof_bpf.workload import Workload
from tcprof_core import files
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput

__all__ = ["ENTRY", "KEYS", "LAYOUTS", "PAPER_CASES", "Rules", "generate", "source", "workload"]

LAYOUTS = ("chained", "merged")
KEYS = ("direct", "indirect")
ENTRY = "ruleset0"
XDP_ABORTED, XDP_DROP, XDP_PASS = range(3)

_TEMPLATE = build.PROGRAMS / "rulesets.bpf.c.j2"


def source(rules: Rules, layout: str) -> Path:
    """Write the C file of one layout."""
    import jinja2

    template = jinja2.Template(_TEMPLATE.read_text(), trim_blocks=True, undefined=jinja2.StrictUndefined)
    text = template.render(rulesets=rules, chained=layout == "chained").encode()
    path = files.cache_dir("rulesets", hashlib.sha256(text).hexdigest()[:16]) / f"{layout}.bpf.c"
    if not path.exists():
        files.write_atomic(path, text, overwrite=True)
    return path


def workload(
    rules: Rules, layout: str, keys: str = "direct", *, flags: Sequence[str] = (), name: str | None = None
) -> Workload:
    """Compile one layout. `flags` go to clang, and `name` is the handle if that is not the layout."""
    if keys not in KEYS:
        raise BadInput(f"there are no {keys!r} keys", f"Give --keys {' or '.join(KEYS)}.")
    path = build.compile_bpf(source(rules, layout), [f"-D{layout.upper()}", f"-D{keys.upper()}_KEYS", *flags])
    depth = len(rules) - 1 if layout == "chained" else 0
    slots = tuple(Slot("rulesets", n, f"ruleset{n}") for n in range(1, depth + 1))
    retvals = dict.fromkeys(range(depth), XDP_ABORTED) | {depth: XDP_PASS}
    return Workload(name or layout, path, ENTRY, slots, depth, retvals, bytecode_sha256(path))
