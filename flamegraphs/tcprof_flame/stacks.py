"""Reshaping a profile's stacks."""

import functools
import itertools
import sys
from collections.abc import Callable
from operator import attrgetter

import msgspec

from tcprof_core.documents.profiles import BPF_PREFIX, Attribution, Profile
from tcprof_flame import names
from tcprof_flame.folded import SortedWeights

OUTSIDE = "[outside the chain]"
_NEGLIGIBLE = 0.01


def renamed(profile: Profile, rename: Callable[[str], str]) -> Profile:
    replace = msgspec.structs.replace
    stacks = [replace(stack, frames=list(map(rename, stack.frames))) for stack in profile.stacks]
    code = [replace(location, frame=rename(location.frame)) for location in profile.code]
    return replace(profile, stacks=stacks, code=code)


def split(profile: Profile) -> Profile:
    """With each frame by itself.

    A stack that was read from text is one string, joined by semicolons, because a string for each frame
    takes most of the time and memory of a large profile. Drawing and `frame_table` take either form.
    """
    stacks = [
        msgspec.structs.replace(stack, frames=list(map(sys.intern, ";".join(stack.frames).split(";"))))
        for stack in profile.stacks
    ]
    return msgspec.structs.replace(profile, stacks=stacks)


def as_text(profile: Profile) -> Profile:
    """With bytes that are not UTF-8 replaced, which folded stacks can hold but JSON and SVG cannot."""
    return renamed(profile, names.as_text)


def as_landed(profile: Profile) -> Profile:
    """With each sample where it landed, and not on the instruction before."""
    if not profile.raw_stacks:
        return profile
    replace = msgspec.structs.replace
    code = [replace(location, samples=location.raw_samples, raw_samples={}) for location in profile.code]
    return replace(profile, stacks=profile.raw_stacks, raw_stacks=[], code=code, attribution=Attribution.RAW)


def with_links_merged(profile: Profile) -> Profile:
    """The links of the reference chain as one frame, so that the parts of a call add up."""
    # A thunk serves every link, and is part of the call.
    has_links = any(names.merge_link(location.frame) == names.LINK for location in profile.code)
    thunks = thunk_frames(profile) if has_links else set()
    rename = functools.cache(
        lambda name: names.LINK if name in thunks else names.merge_link(names.strip_tag(name))
    )
    merged = renamed(split(profile), rename)
    for stack in merged.stacks:
        # Calls made from subprograms nest, up to 33 deep.
        links = [index for index, name in enumerate(stack.frames) if name == names.LINK]
        if links:
            del stack.frames[links[0] : links[-1]]
    return merged


def thunk_frames(profile: Profile) -> set[str]:
    """The code outside the programs that their sites jump through."""
    return {location.frame for location in profile.code if not location.frame.startswith(BPF_PREFIX)}


def from_first_program(profile: Profile) -> Profile:
    """Without the callers of the chain, which differ between kernels and would hide what is common."""
    thunks = thunk_frames(profile)
    trimmed = []
    for stack in profile.stacks:
        inside = [i for i, name in enumerate(stack.frames) if name.startswith(BPF_PREFIX) or name in thunks]
        frames = stack.frames[inside[0] :] if inside else [OUTSIDE, stack.frames[-1]]
        trimmed.append(msgspec.structs.replace(stack, frames=frames))
    return msgspec.structs.replace(profile, stacks=trimmed)


def sorted_weights(profile: Profile, event: str | None = None, *, in_samples: bool = False) -> SortedWeights:
    """The folded stacks of one event, by default the profile's first."""
    event = profile.events[0] if event is None else event
    chosen = [stack for stack in profile.stacks if stack.event == event]
    stacks = list(map(";".join, map(attrgetter("frames"), chosen)))
    return SortedWeights(stacks, list(map(attrgetter("samples" if in_samples else "weight"), chosen)))


def weights(profile: Profile) -> dict[str, float]:
    """The folded stacks of the profile's first event."""
    found = sorted_weights(profile)
    return dict(zip(found.stacks, found.weights, strict=True))


def weights_per_run(profile: Profile) -> dict[str, float]:
    """The same for one run, where the profile counts runs."""
    return {stack: weight / (profile.runs or 1) for stack, weight in weights(profile).items()}


def sample_count(profile: Profile, event: str | None = None) -> int:
    """The samples of one event, or of all. A folded file does not say, and gives 0."""
    return sum([stack.samples for stack in profile.stacks if stack.samples and event in (None, stack.event)])


def doubts(profile: Profile) -> list[str]:
    """All that a reader should know before trusting the profile, each with its remedy."""
    total = sample_count(profile)
    found = list(profile.warnings)
    if profile.lost:
        found.append(f"perf lost {profile.lost:,} samples and kept {total:,}. Sample at a lower frequency.")
    if profile.empty > total * _NEGLIGIBLE:
        found.append(
            f"{profile.empty:,} of {total:,} samples have an empty call chain. "
            "Record with --kernel-callchains, or build the program with frame pointers."
        )
    if profile.unresolved > total * _NEGLIGIBLE:
        found.append(
            f"{profile.unresolved:,} of {total:,} samples hit code that has no symbol. For kernel and BPF "
            "code, use root, kernel.kptr_restrict below 2 and net.core.bpf_jit_kallsyms=1."
        )
    frames = itertools.chain.from_iterable(map(attrgetter("frames"), profile.stacks))
    if any(map(names.holds_interpreter, [each for each in frames if names.INTERPRETER in each])):
        found.append(
            "the BPF interpreter (___bpf_prog_run) is in the profile, so the JIT was off for some program. "
            "Set net.core.bpf_jit_enable=1, and load it again."
        )
    return found
