"""The section on what the JIT emitted: what `diff-jit` shows of one shape, without its hints."""

from collections.abc import Iterator

from tcprof_analyze.present import diff_jit
from tcprof_analyze.present.blocks import Block, Heading
from tcprof_analyze.present.listings import Look
from tcprof_jit.diff.changes import Diff, ShapeDiff
from tcprof_jit.hazards import marks


def blocks(diff: Diff, shape: ShapeDiff) -> Iterator[Block]:
    yield Heading(f"{diff.a.name} (A) to {diff.b.name} (B): {shape.state}")
    yield from diff_jit.site_groups(shape, full=False)
    yield from diff_jit.facts(diff, shape)
    if not shape.alike:
        yield from diff_jit.code(diff, shape, Look(), marks.in_diff(shape)[0])
        yield from diff_jit.patch_points(shape, Look())
