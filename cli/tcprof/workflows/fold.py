"""Folding anyone's profile."""

import sys
from pathlib import Path

import msgspec

from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_core.files import STDIN
from tcprof_flame import stacks
from tcprof_flame.fold import read_profile


def fold(
    file: str | Path,
    *,
    event: str | None = None,
    kernel: bool = False,
    strip_tags: bool = False,
    merge_links: bool = False,
) -> Profile:
    """Read a perf.data, `perf script` text, folded stacks or a saved profile, gzipped or not; "-" is stdin.

    `tcprof_flame.stacks.weights` gives the result's folded stacks. `kernel` marks kernel frames with `_[k]`.
    """
    if str(file) != STDIN:
        profile = read_profile(Path(file), str(file), event=event, mark_kernel=kernel)
    elif sys.stdin is None or sys.stdin.isatty():
        raise BadInput("there is no profile on stdin", "Name a file, or pipe `perf script` into tcprof.")
    else:
        profile = read_profile(sys.stdin.buffer, "stdin", event=event, mark_kernel=kernel)
    if merge_links:
        return stacks.with_links_merged(profile)
    return stacks.without_tags(profile) if strip_tags else profile


def for_drawing(spec: str, *, event: str | None = None, runs: int | None = None) -> Profile:
    """A file's profile, without BPF tags. `runs` is how many runs its samples cover."""
    profile = stacks.as_text(fold(spec, event=event, strip_tags=True))
    return msgspec.structs.replace(profile, runs=runs or profile.runs)
