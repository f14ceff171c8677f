"""The experiment on two recordings: every version of both sides, timed in the same rounds."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.sandbox import confinement
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.process import SetupFailed

DEFAULT_BUDGET_S = 12.0
#: For two recordings, which spend the second half only on verdicts that are in doubt.
_LONGEST_DEFAULT_S = 2 * DEFAULT_BUDGET_S
#: The names of the trials that bear on a verdict which is still in doubt.
InDoubt = Callable[[Experiment], Collection[str]]

#: The most of the budget for every trial; then for those in doubt, if any; then for the two sides alone.
_ALL_SHARE, _DOUBT_SHARE, _GAP_SHARE = 3 / 8, 1 / 2, 1 / 8
#: The figures with SSBD decide no verdict.
_SSBD_ROUNDS = 12
_SIDES: tuple[SideName, SideName] = ("a", "b")


def conduct(
    found: Sequence[Recording],
    shape: str,
    depths: Sequence[int] | None,
    conditions: Conditions,
    budget_s: float | None,
    in_doubt: InDoubt,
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
    timed = _subjects(experiment, benches, series.depths_of(originals[0].proven, depths), conditions)
    _time(experiment, timed, budget_s or _LONGEST_DEFAULT_S, in_doubt)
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


class _TrialSubject(subjects.Subject):
    #: Whether it sits out, because nothing that it bears on is in doubt.
    resting = False

    def wanted(self) -> bool:
        return not self.resting


class _WithSsbd(_TrialSubject):
    def wanted(self) -> bool:
        return len(self.rounds) < _SSBD_ROUNDS


def _subjects(
    experiment: Experiment, benches: Sequence[Versions], depths: Sequence[int], conditions: Conditions
) -> dict[str, list[_TrialSubject]]:
    """For each trial that this adds to the experiment: its code, and if it can be had, that with SSBD."""
    sample = benches[0].original.proven
    state = subjects.store_bypass(sample, conditions)
    experiment.machine = msgspec.structs.replace(experiment.machine, store_bypass=state)
    states = [(_TrialSubject, conditions)]
    if not store_bypass_disabled(experiment.machine) and _can_disable_bypass(sample, conditions):
        states.append((_WithSsbd, replace(conditions, ssbd=True)))
    by_version: dict[int, list[_TrialSubject]] = {}
    by_name = {}
    for bench in benches:
        for name, version in bench.versions.items():
            # With one edit in all, that edit's trial has two names.
            timed = by_name[name] = by_version.setdefault(
                id(version), [kind(version.proven, depths, state) for kind, state in states]
            )
            experiment.trials[name] = Trial(
                rounds=timed[0].rounds, ssbd_rounds=timed[1].rounds if timed[1:] else []
            )
    return by_name


def _time(
    experiment: Experiment,
    timed: Mapping[str, Sequence[_TrialSubject]],
    budget_s: float,
    in_doubt: InDoubt,
) -> None:
    everything = list({id(each): each for states in timed.values() for each in states}.values())

    def answered() -> bool:
        names = in_doubt(experiment)
        needed = {id(timed[name][0]) for name in (*_SIDES, *names)}
        for subject in everything:
            # One that came back would no longer be paired with the others.
            subject.resting |= id(subject) not in needed
        return not names

    with rounds.Filling(experiment, lambda: (each.rounds for each in everything)):
        least = subjects.LEAST_ROUNDS
        rounds.measure(everything, _ALL_SHARE * budget_s, "timing the edits", least=least, answered=answered)
        if not answered():
            rounds.measure(
                everything, _DOUBT_SHARE * budget_s, "timing what is in doubt", least=1, answered=answered
            )
        rounds.measure([timed[side][0] for side in _SIDES], _GAP_SHARE * budget_s, "timing the gap", least=1)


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
