"""Folding anyone's profile."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_core.files import STDIN
from tcprof_flame import names, stacks
from tcprof_flame.fold import read_profile


def fold(
    file: str | Path,
    *,
    event: str | None = None,
    kernel: bool = False,
    strip_tags: bool = False,
    merge_links: bool = False,
) -> Profile:
    """Read a perf.data, the text of perf, bpftrace or bcc, folded stacks or a saved profile; "-" is stdin.

    `tcprof_flame.stacks.weights` gives the result's folded stacks. `kernel` marks kernel frames with `_[k]`.
    """
    return stacks.listed(
        read(file, event=event, kernel=kernel, strip_tags=strip_tags, merge_links=merge_links)
    )


def read(
    file: str | Path,
    *,
    event: str | None,
    kernel: bool = False,
    strip_tags: bool,
    merge_links: bool = False,
    as_text: bool = False,
) -> Profile:
    """As `fold`, but its stacks may be `FoldedStacks`. `as_text` replaces bytes that are not UTF-8."""

    def rename(text: str) -> str:
        text = names.strip_tag(text) if strip_tags else text
        return names.as_text(text) if as_text else text

    if str(file) != STDIN:
        profile = read_profile(Path(file), str(file), event=event, mark_kernel=kernel, rename=rename)
    elif sys.stdin is None or sys.stdin.isatty():
        raise BadInput("there is no profile on stdin", "Name a file, or pipe `perf script` into tcprof.")
    else:
        profile = read_profile(sys.stdin.buffer, "stdin", event=event, mark_kernel=kernel, rename=rename)
    return stacks.with_links_merged(profile) if merge_links else profile


def for_drawing(specs: Sequence[str], runs: Sequence[int], events: Sequence[str]) -> list[Profile]:
    """Each file's profile, without BPF tags. `runs` is how many runs the samples of each cover."""
    if runs and len(runs) != len(specs):
        raise BadInput(
            f"the number of --runs, {len(runs)}, is not that of the files, {len(specs)}",
            "Give it once for each file. A kernel's runs are counted.",
        )
    if specs.count(STDIN) > 1:
        raise BadInput("stdin can be read only once", "Name a file for one side.")
    profiles: list[Profile] = []
    for index, spec in enumerate(specs):
        profile = read(spec, event=events[0] if events else None, strip_tags=True, as_text=True)
        if runs:
            profile.runs = runs[index]
        if profiles and profiles[0].events[0] in profile.events:
            profile.events.sort(key=lambda event: event != profiles[0].events[0])
        profiles.append(profile)
    return profiles
