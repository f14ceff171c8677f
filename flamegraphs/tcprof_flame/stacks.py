"""Reshape and sum a profile's stacks."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tcprof_core.documents.profiles import BPF_PREFIX, PARTS, Attribution, Profile, Stack
from tcprof_flame import names
from tcprof_flame.folded import INNER_SEMICOLON, SortedWeights, added_up

OUTSIDE = "[outside the chain]"
_NEGLIGIBLE = 0.01
_PARTS = frozenset(PARTS)


@dataclass(frozen=True)
class FoldedStacks(Sequence[Stack]):
    """The stacks of a profile that was read from text, as columns by event.

    An object for each stack and frame would take most of the time and memory of a large profile. So they are
    made only if someone asks, which folding and drawing do not.
    """

    weights: Mapping[str, SortedWeights]
    #: The sample counts. There are none if the text does not count samples.
    samples: Mapping[str, SortedWeights]

    def __iter__(self) -> Iterator[Stack]:
        for event, column in self.weights.items():
            counts = self.samples[event].weights if self.samples else [0] * len(column)
            for stack, weight, count in zip(column.stacks, column.weights, counts, strict=True):
                frames = list(map(sys.intern, stack.split(";")))
                yield Stack(frames=frames, event=event, samples=int(count), weight=weight)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return sum(map(len, self.weights.values()))


def renamed(profile: Profile, rename: Callable[[str], str]) -> Profile:
    replace = msgspec.structs.replace
    stacks = [replace(stack, frames=list(map(rename, stack.frames))) for stack in profile.stacks]
    code = [replace(location, frame=rename(location.frame)) for location in profile.code]
    return replace(profile, stacks=stacks, code=code)


def listed(profile: Profile) -> Profile:
    """Copy a profile with its stacks as a plain list, which can be changed and saved."""
    return msgspec.structs.replace(profile, stacks=list(profile.stacks))


def as_text(profile: Profile) -> Profile:
    """Replace the bytes that are not UTF-8, which folded stacks can hold but JSON and SVG cannot."""
    return renamed(profile, names.as_text)


def as_landed(profile: Profile) -> Profile:
    """Charge each sample to the instruction where it landed, and not to the one before."""
    if not profile.raw_stacks:
        return profile
    replace = msgspec.structs.replace
    code = [replace(location, samples=location.raw_samples, raw_samples={}) for location in profile.code]
    return replace(profile, stacks=profile.raw_stacks, raw_stacks=[], code=code, attribution=Attribution.RAW)


def with_links_merged(profile: Profile) -> Profile:
    """Merge the links of the reference chain into one frame, so that the parts of a call add up."""
    # A thunk serves every link, and is part of the call.
    has_links = any(names.merge_link(location.frame) == names.LINK for location in profile.code)
    thunks = thunk_frames(profile) if has_links else set()
    rename = functools.cache(
        lambda name: names.LINK if name in thunks else names.merge_link(names.strip_tag(name))
    )
    merged = renamed(profile, rename)
    for stack in merged.stacks:
        # Calls made from subprograms nest, up to 33 deep.
        links = [index for index, name in enumerate(stack.frames) if name == names.LINK]
        if links:
            del stack.frames[links[0] : links[-1]]
    return merged


def thunk_frames(profile: Profile) -> set[str]:
    """Name the thunks: the code outside the programs that their sites jump through."""
    return {location.frame for location in profile.code if not location.frame.startswith(BPF_PREFIX)}


def from_first_program(profile: Profile) -> Profile:
    """Drop the callers of the chain, which differ between kernels and would hide what is common."""
    thunks = thunk_frames(profile)
    trimmed = []
    for stack in profile.stacks:
        inside = [i for i, name in enumerate(stack.frames) if name.startswith(BPF_PREFIX) or name in thunks]
        frames = stack.frames[inside[0] :] if inside else [OUTSIDE, stack.frames[-1]]
        trimmed.append(msgspec.structs.replace(stack, frames=frames))
    return msgspec.structs.replace(profile, stacks=trimmed)


def sorted_weights(
    profile: Profile, event: str | None = None, *, in_samples: bool = False, inner: str = ";"
) -> SortedWeights:
    """Fold the stacks of one event, by default the first. `inner` stands for a semicolon in a name."""
    event = profile.events[0] if event is None else event
    if isinstance(held := profile.stacks, FoldedStacks):
        return (held.samples if in_samples else held.weights).get(event, SortedWeights([], []))
    chosen = [stack for stack in held if stack.event == event]
    amounts = [stack.samples if in_samples else stack.weight for stack in chosen]
    return added_up([_joined(stack.frames, inner) for stack in chosen], amounts)[0]


def _joined(frames: Sequence[str], inner: str) -> str:
    stack = ";".join(frames)
    return stack if stack.count(";") < len(frames) else ";".join(name.replace(";", inner) for name in frames)


def total(profile: Profile, event: str, *, in_samples: bool = False) -> float:
    if isinstance(profile.stacks, FoldedStacks):
        return sum(sorted_weights(profile, event, in_samples=in_samples).weights)
    return sum([s.samples if in_samples else s.weight for s in profile.stacks if s.event == event])


def innermost(profile: Profile) -> Profile:
    """Cut each stack down to its last frame, or to a program and its part."""
    cut = []
    for event in profile.events:
        column = sorted_weights(profile, event, inner=INNER_SEMICOLON)
        leaves = [
            ";".join(stack.rsplit(";", 2)[-2:]) if (last := stack.rpartition(";")[2]) in _PARTS else last
            for stack in column.stacks
        ]
        samples = _sums(
            leaves, sorted_weights(profile, event, in_samples=True, inner=INNER_SEMICOLON).weights
        )
        cut += [
            Stack(
                frames=[name.replace(INNER_SEMICOLON, ";") for name in leaf.split(";")],
                event=event,
                samples=int(samples.get(leaf, 0)),
                weight=weight,
            )
            for leaf, weight in _sums(leaves, column.weights).items()
        ]
    return msgspec.structs.replace(profile, stacks=cut)


def _sums(keys: Sequence[str], amounts: Sequence[float]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for key, amount in zip(keys, amounts, strict=False):
        sums[key] = sums.get(key, 0) + amount
    return sums


def weights(profile: Profile, inner: str = ";") -> dict[str, float]:
    """Fold the stacks of the profile's first event."""
    column = sorted_weights(profile, inner=inner)
    return dict(zip(column.stacks, column.weights, strict=True))


def weights_per_run(profile: Profile, inner: str = ";") -> dict[str, float]:
    """Fold the stacks of the first event, and divide by the runs if the profile counts them."""
    return {stack: weight / (profile.runs or 1) for stack, weight in weights(profile, inner).items()}


def sample_count(profile: Profile, event: str | None = None) -> int:
    """Count the samples of one event, or of all. A folded file does not say, and gives 0."""
    return int(sum(total(profile, name, in_samples=True) for name in profile.events if event in (None, name)))


def warnings_of(profile: Profile) -> list[str]:
    """List all that a reader should know before trusting the profile, each with its remedy."""
    count = sample_count(profile)
    warnings = list(profile.warnings)
    if profile.lost:
        warnings.append(
            f"perf lost {profile.lost:,} samples and kept {count:,}. Sample at a lower frequency."
        )
    if profile.empty > count * _NEGLIGIBLE:
        warnings.append(
            f"{profile.empty:,} of {count:,} samples have an empty call chain. "
            "Record with --kernel-callchains, or build the program with frame pointers."
        )
    if profile.unresolved > count * _NEGLIGIBLE:
        warnings.append(
            f"{profile.unresolved:,} of {count:,} samples hit code that has no symbol. For kernel and BPF "
            "code, use root, kernel.kptr_restrict below 2 and net.core.bpf_jit_kallsyms=1."
        )
    columns = (sorted_weights(profile, event).stacks for event in profile.events)
    suspects = (stack for column in columns for stack in column if names.INTERPRETER in stack)
    if any(map(names.holds_interpreter, suspects)):
        warnings.append(
            "the BPF interpreter (___bpf_prog_run) is in the profile, so the JIT was off for some program. "
            "Set net.core.bpf_jit_enable=1, and load it again."
        )
    return warnings
