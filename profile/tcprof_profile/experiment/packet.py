"""A traced packet as a side of an experiment: as it is, without its tail calls, and without their hazards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from tcprof_core.documents.experiment import (
    TAIL_CALLS,
    Experiment,
    ExperimentSide,
    SideName,
    Suspect,
    TracedPacket,
)
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import TcprofError
from tcprof_jit.hazards import editing
from tcprof_jit.hazards.editing import NoEdit
from tcprof_jit.relink.portable import Chain
from tcprof_profile.experiment.versions import ProvenCode, Side, Versions
from tcprof_profile.replay.packet import tail_calls
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.packet.stepping import NativeRun


class ProvenPacket(ProvenCode):
    """A packet's run. Its steps are those of the tail calls alone, so that no edit touches anything else."""

    run: NativeRun

    def __init__(self, native: NativeRun) -> None:
        verified = native.prove(twice=False)
        super().__init__(native, [tail_calls.steps_of(native, verified)])
        self.left_behind = verified.left_behind

    def edited(self, chain: Chain) -> Self:
        version = type(self)(replace(self.run, chain=chain))
        if version.left_behind != self.left_behind:
            raise self.run.guest.refusal("it leaves other values in memory")
        return version

    def proofs(self) -> list[str]:
        return [
            "run every instruction of the programs' own work and of the helpers, on the same addresses",
            "return the same value, and leave the same memory behind",
        ]


class PacketSide(Side):
    """The most common path of a trace."""

    tries_ssbd = False
    replay: PacketReplay
    original: ProvenPacket

    def __init__(self, replay: PacketReplay) -> None:
        self.replay, self.original = replay, ProvenPacket(replay.runs[0])

    def edit(self, name: SideName, other: Self) -> tuple[list[Suspect], dict[str, ProvenCode]]:
        """Make every edit of a packet: that of its tail calls as a whole, and one for each hazard."""
        versions = Versions(name, self.original, other.original, times_shared=True)
        hazards = versions.prepare()
        suspects = [self._without_tail_calls(versions), *hazards]
        tested = {name, *(trial for suspect in suspects for trial in suspect.trials or ())}
        return suspects, {trial: code for trial, code in versions.versions.items() if trial in tested}

    def _without_tail_calls(self, versions: Versions) -> Suspect:
        side, native = versions.side, self.original.run
        suspect = Suspect(side=side, hazard=TAIL_CALLS, instructions=[])
        try:
            for removed, rewrite in tail_calls.removals(native):
                try:
                    edited, control = map(self.original.edited, rewrite)
                except TcprofError as error:
                    suspect.reason = f"the edit failed its proof: {error.message}"
                    continue
                names = f"{side}, no {TAIL_CALLS}", f"{side}, {TAIL_CALLS} control"
                versions.versions.update(zip(names, (edited, control), strict=True))
                suspect.trials, suspect.reason, suspect.instructions = (side, *names), "", [removed]
                suspect.edit, suspect.proofs = (
                    editing.difference(native.chain, rewrite.edited),
                    edited.proofs(),
                )
                break
        except NoEdit as reason:
            suspect.reason = str(reason)
        return suspect

    @classmethod
    def experiment(cls, sides: Sequence[Self], machine: KernelFacts) -> Experiment:
        return Experiment(
            shape=OBJECT,
            a=sides[0]._described(),
            b=sides[-1]._described(),
            machine=machine,
            suspects=[],
            packets=[side._packet() for side in sides],
            notes=[note for side in sides for note in side._notes()],
        )

    def _described(self) -> ExperimentSide:
        return ExperimentSide(
            kernel=self.replay.name,
            release=self.replay.trace.kernel.release,
            kind=str(self.original.run.chain.kind),
            instructions_per_call=None,
            taken_branches_per_call=None,
        )

    def _packet(self) -> TracedPacket:
        run, program_type = self.original.run.guest.run, self.replay.trace.program_type
        return TracedPacket(
            path=run.path, returned=run.returned, program_type=program_type, instructions=run.instructions
        )

    def _notes(self) -> Iterator[str]:
        yield from self.replay.warnings()
        if len(shares := self.replay.shares) > 1:
            yield (
                f"{self.replay.name} has {len(shares)} paths, and this is of the most common, which "
                f"{shares[0]:.0%} of its packets take."
            )
