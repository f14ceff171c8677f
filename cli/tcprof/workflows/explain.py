"""Why one kernel's code is slower than another's: name the suspects, edit each out, and time the edits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from tcprof.workflows import replay, resolve, run
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.experiment import Experiment, ExperimentSide, SideName, Suspect, Trial, all_edits
from tcprof_core.documents.measurement import store_bypass_disabled
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.errors import BadInput, TcprofError
from tcprof_jit.hazards import editing, rewrites, suspects
from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import Evidence, NoEdit
from tcprof_jit.hazards.suspects import Hazard
from tcprof_jit.image.path import call_path
from tcprof_jit.relink.portable import CALL_LIMIT, Chain, NoPath, Unreplayable
from tcprof_jit.x86 import text
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import Executed, Trace
from tcprof_profile.replay import confinement, proof, rounds
from tcprof_profile.replay.confinement import Conditions
from tcprof_profile.replay.proof import Proven
from tcprof_profile.replay.sandbox import SetupFailed

DEFAULT_BUDGET_S = 8.0
_MOST_LISTED = 12
_SIDES: tuple[SideName, SideName] = ("a", "b")
#: Keeping a value in a register also removes any stall on it, so that is tested with the stall gone.
_STALLS = (Hazard.STORE_FORWARDING, Hazard.ALIASED_STORE)
_CARRIED = (Hazard.MEMORY_DEPENDENCY, Hazard.SAVE_RESTORE)


@dataclass(frozen=True)
class _ProvenCode:
    """Code that returns the right values, and that the call limit stops."""

    proven: Proven
    loop: Trace

    @classmethod
    def of(cls, proven: Proven) -> "_ProvenCode":
        return cls(proven, proof.trace_loop(proven))

    def edited(self, chain: Chain) -> "_ProvenCode":
        return self.of(proof.prove_in(chain, self.proven.surroundings))

    @cached_property
    def flows(self) -> list[Dataflow]:
        return [Dataflow(self.proven.trace), Dataflow(self.loop)]

    def suspects(self, other: "_ProvenCode") -> dict[Hazard, list[Executed]]:
        found: dict[Hazard, list[Executed]] = {}
        for flow in self.flows:
            for hazard, steps in suspects.find(flow, other.loop).items():
                found.setdefault(hazard, []).extend(flow.trace[index] for index in steps)
        return found

    def without(self, hazard: Hazard, steps: Sequence[Executed]) -> tuple["_ProvenCode", "_ProvenCode"]:
        """The first edit that passes its proofs, and its control. Raises NoEdit if there is none."""
        failure = NoEdit()
        for candidate in rewrites.candidates(hazard, Evidence(self.proven.chain, self.flows, steps)):
            if isinstance(candidate, NoEdit):
                failure = candidate
                continue
            try:
                edited, control = map(self.edited, candidate)
            except TcprofError as error:
                failure = NoEdit(f"the edit failed its proof: {error.message}")
                continue
            before, after, kept = (suspects.weight(each.flows, hazard) for each in (self, edited, control))
            if after < before and after < kept:
                return edited, control
            failure = NoEdit("no edit that tcprof knows removes it")
        raise failure


@dataclass
class _Versions:
    """The versions of one side's code that are to be timed, by the name of their trial."""

    side: SideName
    original: _ProvenCode
    other: _ProvenCode
    versions: dict[str, _ProvenCode] = field(default_factory=dict)

    def prepare(self) -> list[Suspect]:
        self.versions[self.side] = self.original
        theirs, listed = self.other.suspects(self.original), []
        for hazard, steps in self.original.suspects(self.other).items():
            shared = _kinds(steps) == _kinds(theirs.get(hazard, []))
            instructions = _typical(self.original, steps)
            listed.append(
                Suspect(side=self.side, hazard=str(hazard), instructions=instructions, shared=shared)
            )
            try:
                if not shared:
                    self._test(listed[-1], hazard)
            except NoEdit as reason:
                listed[-1].reason = str(reason)
        self._combine([Hazard(suspect.hazard) for suspect in listed if suspect.trials])
        return listed

    def _without(self, hazard: str) -> str:
        return f"{self.side}, no {hazard}"

    def _test(self, suspect: Suspect, hazard: Hazard) -> None:
        if hazard in _CARRIED:
            suspect.after = next((str(each) for each in _STALLS if self._without(each) in self.versions), "")
        base = self._without(suspect.after) if suspect.after else self.side
        version = self.versions[base]
        edited, control = version.without(hazard, version.suspects(self.other).get(hazard, []))
        suspect.trials = base, self._without(hazard), f"{self.side}, {hazard} control"
        self.versions.update(zip(suspect.trials[1:], (edited, control), strict=True))
        chain = version.proven.chain
        suspect.edit, suspect.control = (editing.difference(chain, v.proven.chain) for v in (edited, control))
        suspect.proofs = [
            f"return what the kernel did at each depth from 0 to {chain.depth}",
            f"stop after exactly {CALL_LIMIT} calls when looped",
        ]

    def _combine(self, hazards: Sequence[Hazard]) -> None:
        """Causes that overlap can hide one another, so the edits are also timed all at once."""
        if not hazards:
            return
        version = self.versions[self._without(hazards[0])]
        for hazard in hazards[1:]:
            if steps := version.suspects(self.other).get(hazard):
                try:
                    version = version.without(hazard, steps)[0]
                except NoEdit:
                    continue
        self.versions[all_edits(self.side)] = version


def _kinds(steps: Sequence[Executed]) -> Counter[int]:
    return Counter(step.line.instruction.mnemonic for step in steps)


def _typical(version: _ProvenCode, steps: Sequence[Executed]) -> list[str]:
    """The instructions of one program: the first that a call reaches, if it has any."""
    chain = version.proven.chain
    calls = {step.call for step in steps}
    call = 1 if 1 in calls else min(calls)
    chosen = list({step.place: step for step in steps if step.call == call}.values())
    programs = [name for step in chosen if (name := chain.routines[step.place.routine].program)]
    shown = (None, *programs[:1])
    return _abridged([text.text(s.line) for s in chosen if chain.routines[s.place.routine].program in shown])


def _abridged(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"... and {rest} more"] if rest > 1 else lines


def _instructions(proven: Proven) -> list[str]:
    """What its calls run, in a form that does not depend on the kernel's build or on addresses."""
    # How the run returns at its very end is no part of any call.
    end = max(index for index, step in enumerate(proven.trace) if step.line.role is Role.RETURN)
    return [text.key(step.line, mask_displacement=step.line.structure_offset) for step in proven.trace[:end]]


def explain(
    a: str | Recording,
    b: str | Recording,
    workloads: Sequence[Workload] | None = None,
    *,
    shape: str | None = None,
    depths: Sequence[int] | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> Experiment:
    """Replay both kernels' code, and an edit and a control for each suspect, all interleaved.

    `tcprof_analyze.explanation.findings.explain` turns the result into findings. An object that cannot be
    replayed gives its suspects and no timings.
    """
    run.check_seconds("--budget", budget_s)
    if depths is not None and len(depths) < 2:
        raise BadInput("a time per call takes two or more depths", "Give more --depths.")
    conditions = Conditions(rounds.choose_cpu(cpu_id))
    found = replay.recordings_of([a, b], workloads, access)
    shape = workloads[0].shape if workloads else shape or found[0].default_shape
    try:
        with progress.task("tracing both sides"):
            originals = [_ProvenCode.of(replay.prove(recording, shape)) for recording in found]
    except (NoPath, Unreplayable) as error:
        if shape != OBJECT:
            raise
        return _untested(found, error.message)

    _check_same_work(found, shape)
    sides = [_side(recording, each.proven) for recording, each in zip(found, originals, strict=True)]
    same = _instructions(originals[0].proven) == _instructions(originals[1].proven)
    benches = [_Versions("a", originals[0], originals[1]), _Versions("b", originals[1], originals[0])]
    with progress.task("editing out the suspects"):
        listed = [suspect for bench in benches for suspect in bench.prepare()]
    experiment = Experiment(
        shape=shape,
        a=sides[0],
        b=sides[1],
        machine=replay.host_facts(),
        suspects=listed,
        same_instructions=same,
        notes=[note for each in originals for note in each.proven.chain.notes],
    )
    _time(experiment, benches, replay.depths_of(originals[0].proven, depths), conditions, budget_s)
    return experiment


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
    benches: Sequence[_Versions],
    depths: Sequence[int],
    conditions: Conditions,
    budget_s: float | None,
) -> None:
    sample = benches[0].original.proven
    state = rounds.store_bypass(sample, conditions)
    experiment.machine = msgspec.structs.replace(experiment.machine, store_bypass=state)
    states = [conditions]
    if not store_bypass_disabled(experiment.machine) and _can_disable_bypass(sample, conditions):
        states.append(replace(conditions, ssbd=True))
    subjects: dict[int, list[rounds.Subject]] = {}
    for bench in benches:
        family = [version.proven for version in bench.versions.values()]
        for name, version in bench.versions.items():
            # With one edit in all, that edit's trial has two names.
            timed = subjects.setdefault(
                id(version), [rounds.Subject(version.proven, depths, s, family) for s in states]
            )
            experiment.trials[name] = Trial(
                rounds=timed[0].rounds, ssbd_rounds=timed[1].rounds if timed[1:] else []
            )
    everything = [subject for timed in subjects.values() for subject in timed]
    experiment.complete = rounds.measure(everything, budget_s or DEFAULT_BUDGET_S, "timing the edits")


def _can_disable_bypass(proven: Proven, conditions: Conditions) -> bool:
    try:
        return rounds.store_bypass(proven, replace(conditions, ssbd=True)).endswith("mitigated")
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
            instructions=_abridged([text.text(path.steps[index].line) for index in mark.steps]),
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
        shape=OBJECT, a=a, b=b, machine=replay.host_facts(), suspects=listed, notes=[f"{reason}."]
    )
