"""The experiment on two recorded chains."""

from collections.abc import Sequence
from typing import Self

from tcprof_core import progress
from tcprof_core.documents.experiment import SIDES, Experiment, ExperimentSide, Suspect
from tcprof_core.documents.measurement import store_bypass_disabled
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import ALTERNATIVES, OBJECT, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.hazards import suspects
from tcprof_jit.image.path import call_path
from tcprof_jit.relink.portable import CALL_LIMIT, Chain
from tcprof_jit.x86 import text
from tcprof_jit.x86.roles import Role
from tcprof_profile.experiment import trials
from tcprof_profile.experiment.versions import ProvenCode, Versions, abridged
from tcprof_profile.replay import host
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.replay.timers import Timers


class ProvenChain(ProvenCode):
    """A chain that returns the right values, and that the call limit stops."""

    run: Proven

    def __init__(self, proven: Proven) -> None:
        super().__init__(proven, [proven.trace, proof.trace_loop(proven)])

    def edited(self, chain: Chain) -> Self:
        return type(self)(proof.prove_in(chain, self.run.surroundings))

    def proofs(self) -> list[str]:
        returns = f"return what the kernel did at each depth from 0 to {self.run.chain.depth}"
        if self.run.chain.shape in ALTERNATIVES:
            return [returns]
        return [returns, f"stop after exactly {CALL_LIMIT} calls when looped"]


def prepare(a: ChainReplay, b: ChainReplay, timers: Timers) -> Experiment:
    """Make and prove the edits of both chains, and add every version to the timers."""
    one, other = a.recording.shapes[a.shape], b.recording.shapes[b.shape]
    if (one.bytecode_sha256, len(one.retvals)) != (other.bytecode_sha256, len(other.retvals)):
        raise BadInput(
            f"{a.name} and {b.name} did not run the same programs to the same depth",
            "Record both from one object and one packet.",
        )
    with progress.task("editing out the suspects"):
        first, second = ProvenChain(a.proven), ProvenChain(b.proven)
        sides = {a: Versions("a", first, second), b: Versions("b", second, first)}
        for side in sides.values():
            side.prepare()
    experiment = Experiment(
        shape=a.shape,
        a=_described(a),
        b=_described(b),
        machine=timers.machine(a),
        suspects=[],
        same_instructions=_instructions(a.proven) == _instructions(b.proven),
        notes=[*a.proven.chain.notes, *b.proven.chain.notes],
    )
    always_disabled = store_bypass_disabled(experiment.machine)
    ssbd = not always_disabled and host.can_disable_bypass(a.proven, timers.conditions)
    for replay, side in sides.items():
        trials.enrol(experiment, side, replay, timers, ssbd=ssbd)
    return experiment


def _described(replay: ChainReplay) -> ExperimentSide:
    facts, kind = replay.recording.kernel, str(replay.proven.chain.kind)
    return ExperimentSide(
        kernel=replay.name,
        release=facts.release,
        kind=kind,
        mitigations=Mitigations.of(facts),
        **replay.proven.counts._asdict(),
    )


def _instructions(proven: Proven) -> list[str]:
    """Give what a chain's calls run, in a form that does not depend on the kernel's build or on addresses."""
    # How the run returns at its very end is no part of any call.
    end = max(index for index, step in enumerate(proven.trace) if step.line.role is Role.RETURN)
    return [text.key(step.line, mask_displacement=step.line.structure_offset) for step in proven.trace[:end]]


def untested(recordings: Sequence[Recording], reason: str) -> Experiment:
    """List the suspects on the static path of one call, for the user's code that cannot be replayed."""
    paths = [call_path(recording, OBJECT) for recording in recordings]
    listed = [
        Suspect(
            side=side,
            hazard=str(mark.hazard),
            instructions=abridged([text.text(path.steps[index].line) for index in mark.steps]),
            reason="the code cannot be replayed",
        )
        for side, path, other in zip(SIDES, paths, reversed(paths), strict=True)
        for mark in suspects.on_path(path, other)
    ]
    a, b = (
        ExperimentSide(
            kernel=recording.name,
            release=recording.kernel.release,
            kind=str(path.kind),
            mitigations=Mitigations.of(recording.kernel),
            instructions_per_call=path.instructions_per_call if path.exact else None,
            taken_branches_per_call=path.taken_branches_per_call if path.exact else None,
        )
        for recording, path in zip(recordings, paths, strict=True)
    )
    return Experiment(shape=OBJECT, a=a, b=b, machine=host.facts(), suspects=listed, notes=[f"{reason}."])
