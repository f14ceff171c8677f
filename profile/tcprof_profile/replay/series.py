"""From recordings to series of replayed rounds."""

from collections.abc import Sequence

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Series, store_bypass_disabled
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_jit.relink import portable
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.replay import proof
from tcprof_profile.replay.proof import Counts, Proven
from tcprof_profile.replay.rounds import Subject


def host_facts() -> KernelFacts:
    with Host().start(Needs()) as machine:
        return machine.facts


def prove(recording: Recording, shape: str) -> Proven:
    """The chain, vetted, traced, and checked against its kernel's return value at every depth."""
    return proof.prove(portable.from_recording(recording, shape))


def depths_of(proven: Proven, asked: Sequence[int] | None) -> Sequence[int]:
    deepest = proven.chain.depth
    if asked and max(asked) > deepest:
        raise BadInput(
            f"there is no depth {max(asked)}: {proven.chain.title} takes at most {deepest} calls",
            f"Choose depths from 0 to {deepest}.",
        )
    return list(asked or range(deepest + 1))


def series_of(recording: Recording, subject: Subject, counted: Counts, facts: KernelFacts) -> Series:
    code = subject.proven.chain
    recorded = recording.shapes[code.shape]
    machine = msgspec.structs.replace(facts, store_bypass=subject.store_bypass)
    return Series(
        kernel=recording.name,
        release=recording.kernel.release,
        shape=code.shape,
        method=REPLAY,
        machine=machine,
        rounds=subject.rounds,
        ssbd=store_bypass_disabled(machine),
        bytecode_sha256=recorded.bytecode_sha256,
        path=recorded.path,
        returned=recorded.returned,
        program_type=recorded.program_type,
        kind=str(code.kind),
        instructions_per_call=counted.instructions_per_call,
        taken_branches_per_call=counted.taken_branches_per_call,
        cpu_id=subject.conditions.cpu_id,
        notes=list(code.notes),
    )
