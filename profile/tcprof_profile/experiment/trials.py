"""The experiment on two recordings: every version of both sides, timed in the same rounds."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from tcprof_core import progress
from tcprof_core.documents.experiment import Experiment, ExperimentSide, SideName, Suspect, Trial
from tcprof_core.documents.measurement import store_bypass_disabled
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.hazards import suspects
from tcprof_jit.image.path import call_path
from tcprof_jit.relink.portable import NoPath, Unreplayable
from tcprof_jit.x86 import text
from tcprof_jit.x86.roles import Role
from tcprof_profile import rounds
from tcprof_profile.experiment.versions import ProvenCode, Versions, abridged
from tcprof_profile.replay import confinement, proof, series, subjects
from tcprof_profile.replay.confinement import Conditions
from tcprof_profile.replay.proof import Proven
from tcprof_profile.replay.sandbox import SetupFailed

DEFAULT_BUDGET_S = 8.0
_SIDES: tuple[SideName, SideName] = ("a", "b")


def conduct(
    found: Sequence[Recording],
    shape: str,
    depths: Sequence[int] | None,
    conditions: Conditions,
    budget_s: float | None,
) -> Experiment:
    """Code that cannot be replayed gives its suspects and no timings, if it is the user's."""
    try:
        with progress.task("tracing both sides"):
            originals = [ProvenCode.of(series.prove(recording, shape)) for recording in found]
    except (NoPath, Unreplayable) as error:
        if shape != OBJECT:
            raise
        return _untested(found, error.message)

    _check_same_work(found, shape)
    sides = [_side(recording, each.proven) for recording, each in zip(found, originals, strict=True)]
    same = _instructions(originals[0].proven) == _instructions(originals[1].proven)
    benches = [Versions("a", originals[0], originals[1]), Versions("b", originals[1], originals[0])]
    with progress.task("editing out the suspects"):
        listed = [suspect for bench in benches for suspect in bench.prepare()]
    experiment = Experiment(
        shape=shape,
        a=sides[0],
        b=sides[1],
        machine=series.host_facts(),
        suspects=listed,
        same_instructions=same,
        notes=[note for each in originals for note in each.proven.chain.notes],
    )
    _time(experiment, benches, series.depths_of(originals[0].proven, depths), conditions, budget_s)
    return experiment


def _instructions(proven: Proven) -> list[str]:
    """What its calls run, in a form that does not depend on the kernel's build or on addresses."""
    # How the run returns at its very end is no part of any call.
    end = max(index for index, step in enumerate(proven.trace) if step.line.role is Role.RETURN)
    return [text.key(step.line, mask_displacement=step.line.structure_offset) for step in proven.trace[:end]]


def _check_same_work(recordings: Sequence[Recording], shape: str) -> None:
    one, other = (recording.shapes[shape] for recording in recordings)
    if (one.bytecode_sha256, len(one.retvals)) != (other.bytecode_sha256, len(other.retvals)):
        raise BadInput(
            f"{recordings[0].name} and {recordings[1].name} did not run the same programs to the same depth",
            "Record both from one object and one packet.",
        )


def _side(recording: Recording, proven: Proven) -> ExperimentSide:
    kernel, release = recording.name, recording.kernel.release
    return ExperimentSide(
        kernel=kernel, release=release, kind=str(proven.chain.kind), **proof.count(proven)._asdict()
    )


def _time(
    experiment: Experiment,
    benches: Sequence[Versions],
    depths: Sequence[int],
    conditions: Conditions,
    budget_s: float | None,
) -> None:
    sample = benches[0].original.proven
    state = subjects.store_bypass(sample, conditions)
    experiment.machine = msgspec.structs.replace(experiment.machine, store_bypass=state)
    states = [conditions]
    if not store_bypass_disabled(experiment.machine) and _can_disable_bypass(sample, conditions):
        states.append(replace(conditions, ssbd=True))
    timings: dict[int, list[subjects.Subject]] = {}
    for bench in benches:
        family = [version.proven for version in bench.versions.values()]
        for name, version in bench.versions.items():
            # With one edit in all, that edit's trial has two names.
            timed = timings.setdefault(
                id(version), [subjects.Subject(version.proven, depths, s, family) for s in states]
            )
            experiment.trials[name] = Trial(
                rounds=timed[0].rounds, ssbd_rounds=timed[1].rounds if timed[1:] else []
            )
    everything = [subject for timed in timings.values() for subject in timed]
    with rounds.Filling(experiment, lambda: (each.rounds for each in everything)):
        rounds.measure(
            everything, budget_s or DEFAULT_BUDGET_S, "timing the edits", least=subjects.LEAST_ROUNDS
        )


def _can_disable_bypass(proven: Proven, conditions: Conditions) -> bool:
    try:
        return subjects.store_bypass(proven, replace(conditions, ssbd=True)).endswith("mitigated")
    except SetupFailed as failure:
        if failure.purpose != confinement.DISABLE_BYPASS:
            raise
        return False


def _untested(recordings: Sequence[Recording], reason: str) -> Experiment:
    """The suspects on the static path of one call."""
    paths = [call_path(recording, OBJECT) for recording in recordings]
    listed = [
        Suspect(
            side=side,
            hazard=str(mark.hazard),
            instructions=abridged([text.text(path.steps[index].line) for index in mark.steps]),
            reason="the code cannot be replayed",
        )
        for side, path, other in zip(_SIDES, paths, reversed(paths), strict=True)
        for mark in suspects.on_path(path, other)
    ]
    a, b = (
        ExperimentSide(
            kernel=recording.name,
            release=recording.kernel.release,
            kind=str(path.kind),
            instructions_per_call=path.instructions_per_call if path.exact else None,
            taken_branches_per_call=path.taken_branches_per_call if path.exact else None,
        )
        for recording, path in zip(recordings, paths, strict=True)
    )
    return Experiment(
        shape=OBJECT, a=a, b=b, machine=series.host_facts(), suspects=listed, notes=[f"{reason}."]
    )
