"""The replay of one shape of a recording."""

from collections.abc import Sequence

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import REPLAY, Measurement, Round, Series, store_bypass_disabled
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_jit.relink import building
from tcprof_profile import timed_code
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.interface import Replay
from tcprof_profile.replay.sandbox.memory import Memory


class ChainReplay(Replay[Memory]):
    """A chain that was vetted, stepped through, and checked against its kernel's result at every depth."""

    # A round's many depths take long enough for the SMT sibling to change, so each chain reads it for itself.
    side_by_side = False
    has_recorded_placement = True

    def __init__(self, recording: Recording, shape: str, depths: Sequence[int] | None = None) -> None:
        self.recording, self.shape, self.name = recording, shape, recording.name
        self.proven = proof.prove(building.from_recording(recording, shape))
        deepest = self.proven.whole
        if depths and max(depths) > deepest:
            raise BadInput(
                f"there is no depth {max(depths)}: {self.proven.chain.title} takes at most {deepest} calls",
                f"Choose depths from 0 to {deepest}.",
            )
        self.runs, self.shares, self.settings = [self.proven], [1.0], list(depths or range(deepest + 1))

    def series(self, machine: KernelFacts) -> Series:
        recorded, chain = self.recording.shapes[self.shape], self.proven.chain
        return Series(
            kernel=self.name,
            release=self.recording.kernel.release,
            shape=self.shape,
            method=REPLAY,
            replayed_mitigations=Mitigations.of(self.recording.kernel),
            machine=machine,
            rounds=[],
            ssbd=store_bypass_disabled(machine),
            bytecode_sha256=recorded.bytecode_sha256,
            path=list(recorded.path),
            returned=recorded.returned,
            program_type=recorded.program_type,
            kind=str(chain.kind),
            instructions_per_call=self.proven.counts.instructions_per_call,
            taken_branches_per_call=self.proven.counts.taken_branches_per_call,
            notes=list(chain.notes),
        )

    def extend(self, series: Series, taken: Sequence[Round]) -> None:
        series.rounds += taken

    def keep_code(self, measurement: Measurement) -> None:
        timed_code.keep_recording(measurement, self.recording)
