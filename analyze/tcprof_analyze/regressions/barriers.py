"""Find added instructions that cost so much that no allowance on a count may let one in."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from iced_x86 import Mnemonic, Register

from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_core.documents.recording import BUILT_IN
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import CallPath, call_path, path_through
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.operands import memory_operands
from tcprof_jit.x86.roles import Kind

_FENCES = (Mnemonic.LFENCE, Mnemonic.MFENCE, Mnemonic.SFENCE, Mnemonic.SERIALIZE, Mnemonic.CPUID)


class Barrier(StrEnum):
    """A kind of costly instruction. The values are those of the JSON."""

    FENCE = "fence"
    LOCKED = "locked instruction"
    RETPOLINE = "retpoline"
    #: Only a trace shows how long one is.
    REP = "longer rep copy"


def added(a: Image, b: Image) -> list[Judgement]:
    """Report a regression for each kind of barrier that a call on `b` runs more often than any on `a`."""
    paths = [list(_paths(image)) for image in (a, b)]
    before, after = Counter[Barrier](), Counter[Barrier]()
    for most, own in zip((before, after), paths, strict=True):
        for path in own:
            most |= Counter(kind for _, kind in among([step.line for step in path.steps]))
    # `lfence; jmp` is the cheaper mitigation that takes a retpoline's place.
    swapped = before[Barrier.RETPOLINE] > after[Barrier.RETPOLINE] and any(
        path.kind is Kind.LFENCE_JMP for path in paths[1]
    )
    return [
        Judgement(
            label=f"{b.name}, {kind}s per call",
            how=How.IMAGE,
            baseline=before[kind],
            candidate=after[kind],
            verdict=Verdict.REGRESSION,
            added=kind,
        )
        for kind in Barrier
        if after[kind] > before[kind] + (swapped and kind is Barrier.FENCE)
    ]


def _paths(image: Image) -> Iterator[CallPath]:
    """Yield a chain's path, or an object's through each site that its packet passes (or else every site)."""
    if image.name in BUILT_IN:
        yield call_path(image.recording, image.name)
        return
    for listing, site in image.sites():
        if listing.program in (image.shape.path or image.programs):
            yield path_through(image, listing, site)


def among(lines: Sequence[Line]) -> Iterator[tuple[int, Barrier]]:
    """Yield each barrier among instructions that ran in this order, with its index."""
    for index, line in enumerate(lines):
        if line.instruction.mnemonic in _FENCES:
            yield index, Barrier.FENCE
        elif line.is_locked or _was_locked(line):
            yield index, Barrier.LOCKED
    for index, (call, store) in enumerate(itertools.pairwise(lines)):
        if call.does(Mnemonic.CALL) and store.does(Mnemonic.MOV) and _overwrites_return(store):
            yield index, Barrier.RETPOLINE


def _was_locked(line: Line) -> bool:
    """A kernel with one CPU turns each of its `lock` prefixes into an idle `ds`, as in older traces."""
    return line.instruction.segment_prefix == Register.DS and any(
        used.writes for used in memory_operands(line)
    )


def _overwrites_return(store: Line) -> bool:
    instruction = store.instruction
    at_top = store.has_memory(Register.RSP) and not instruction.memory_displacement
    return at_top and instruction.op0_register == Register.NONE
