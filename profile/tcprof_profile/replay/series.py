"""From recordings to series of replayed rounds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from tcprof_core import progress
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Measurement, Series, store_bypass_disabled
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_jit.relink import building
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile import rounds, timed_code
from tcprof_profile.replay import subjects
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.subjects import Subject

#: Seconds of timing in all, however many kernels there are.
DEFAULT_BUDGET_S = 6.0


def measure(
    found: Sequence[Recording],
    shapes: Sequence[str],
    depths: Sequence[int] | None,
    conditions: Conditions,
    budget_s: float | None,
    answered: Callable[[list[Series]], bool] | None = None,
) -> Measurement:
    """A series for each shape of each recording, or with no `shapes`, for each one's default.

    With a question to be `answered`, the rounds end when it is, and none goes to the recorded placement.
    """
    facts = host_facts()
    # A host that disables store bypass for all processes refuses to be asked.
    conditions = replace(conditions, ssbd=conditions.ssbd and not store_bypass_disabled(facts))
    wanted = [(recording, shape) for recording in found for shape in shapes or [recording.default_shape]]
    # Among several, a shape that a kernel cannot load is left out. By itself, it is an error.
    left_out = [(r, shape) for r, shape in wanted if shape in r.rejected and set(shapes) - set(r.rejected)]
    wanted = [each for each in wanted if each not in left_out]
    with progress.task("checking the code"):
        proven = [prove(recording, shape) for recording, shape in wanted]
    conditions = subjects.with_counters(proven[0], conditions)
    timed = [Subject(each, depths_of(each, depths), conditions) for each in proven]
    series = [series_of(recording, each, facts) for (recording, _), each in zip(wanted, timed, strict=True)]
    series[0].notes += [f"{r.name} has no {shape} shape: {r.rejected[shape]}" for r, shape in left_out]
    if answered is None:
        for each, subject in zip(series, tuple(timed), strict=True):
            timed.append(
                subjects.AsRecorded(subject.proven, subject.depths, conditions, rounds=each.recorded_rounds)
            )
    measurement = Measurement(series=series)
    for recording in found:
        timed_code.keep_recording(measurement, recording)
    with rounds.Filling(measurement, lambda: (each.rounds for each in series)):
        rounds.measure(
            timed,
            budget_s or DEFAULT_BUDGET_S,
            "replaying",
            least=subjects.LEAST_ROUNDS,
            answered=partial(answered, series) if answered else None,
        )
    return measurement


def host_facts() -> KernelFacts:
    with Host().start(Needs()) as machine:
        return machine.facts


def prove(recording: Recording, shape: str) -> Proven:
    """The chain, vetted, traced, and checked against its kernel's return value at every depth."""
    return proof.prove(building.from_recording(recording, shape))


def depths_of(proven: Proven, asked: Sequence[int] | None) -> Sequence[int]:
    deepest = proven.chain.depth
    if asked and max(asked) > deepest:
        raise BadInput(
            f"there is no depth {max(asked)}: {proven.chain.title} takes at most {deepest} calls",
            f"Choose depths from 0 to {deepest}.",
        )
    return list(asked or range(deepest + 1))


def series_of(recording: Recording, subject: Subject, facts: KernelFacts) -> Series:
    """It shares the subject's rounds, and so grows with them."""
    code, counted = subject.proven.chain, proof.count(subject.proven)
    recorded = recording.shapes[code.shape]
    machine = msgspec.structs.replace(
        facts, store_bypass=subjects.store_bypass(subject.proven, subject.conditions)
    )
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
