"""The experiment on traces: each packet as it is, without its tail calls, and without their hazards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tcprof_core import progress
from tcprof_core.documents.experiment import (
    TAIL_CALLS,
    Experiment,
    ExperimentSide,
    SideName,
    Suspect,
    TracedPacket,
    Trial,
)
from tcprof_core.documents.recording import OBJECT
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import TcprofError
from tcprof_jit.hazards import editing
from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import NoEdit
from tcprof_jit.relink.portable import Chain
from tcprof_profile import rounds
from tcprof_profile.experiment.trials import DEFAULT_BUDGET_S
from tcprof_profile.experiment.versions import ProvenCode, Versions
from tcprof_profile.replay import subjects
from tcprof_profile.replay.chain.proof import Proven
from tcprof_profile.replay.packet import stepping, tail_calls, timing
from tcprof_profile.replay.packet.side_by_side import SideBySideRuns
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.memory import Surroundings

_SIDES: tuple[SideName, SideName] = ("a", "b")
_PROOFS = [
    "run every instruction of the programs' own work and of the helpers, on the same addresses",
    "return the same value, and leave the same memory behind",
]


@dataclass(frozen=True)
class _ProvenPacket(ProvenCode):
    """Its steps are those of the tail calls alone, so that no edit touches anything else."""

    native: NativeRun
    left_behind: bytes

    @classmethod
    def of_native(cls, native: NativeRun) -> "_ProvenPacket":
        seen = native.prove(twice=False)
        steps = tail_calls.steps_of(native, seen)
        return cls(Proven(native.chain, Surroundings(), steps), steps, native, seen.left_behind)

    def edited(self, chain: Chain) -> "_ProvenPacket":
        version = self.of_native(replace(self.native, chain=chain))
        if version.left_behind != self.left_behind:
            raise self.native.guest.refusal("it leaves other values in memory")
        return version

    @cached_property
    def flows(self) -> list[Dataflow]:
        return [Dataflow(self.loop)]


def _without_calls(bench: Versions, original: _ProvenPacket) -> Suspect:
    suspect = Suspect(side=bench.side, hazard=TAIL_CALLS, instructions=[])
    try:
        for removed, rewrite in tail_calls.removals(original.native):
            try:
                edited, control = map(original.edited, rewrite)
            except TcprofError as error:
                suspect.reason = f"the edit failed its proof: {error.message}"
                continue
            names = f"{bench.side}, no {TAIL_CALLS}", f"{bench.side}, {TAIL_CALLS} control"
            bench.versions.update(zip(names, (edited, control), strict=True))
            suspect.trials, suspect.reason, suspect.instructions = (bench.side, *names), "", [removed]
            suspect.edit = editing.difference(original.native.chain, rewrite.edited)
            break
    except NoEdit as reason:
        suspect.reason = str(reason)
    return suspect


def _suspects(bench: Versions, original: _ProvenPacket) -> Iterator[Suspect]:
    hazards = bench.prepare()
    for suspect in (_without_calls(bench, original), *hazards):
        suspect.proofs = _PROOFS if suspect.trials else []
        yield suspect


def _side(native: NativeRun) -> ExperimentSide:
    trace = native.guest.trace
    return ExperimentSide(
        kernel=trace.name,
        release=trace.kernel.release,
        kind=str(native.chain.kind),
        instructions_per_call=None,
        taken_branches_per_call=None,
    )


def _packet(trace: Trace) -> TracedPacket:
    run = trace.runs[0]
    return TracedPacket(
        path=run.path, returned=run.returned, program_type=trace.program_type, instructions=run.instructions
    )


def _notes(trace: Trace, native: NativeRun) -> Iterator[str]:
    yield from timing.doubts(trace, [native])
    if trace.runs[1:]:
        yield (
            f"{trace.name} has {len(trace.runs)} paths, and this is of the most common, which "
            f"{trace.shares[0]:.0%} of its packets take."
        )


@dataclass(frozen=True)
class ProvenEdits:
    #: Whole, but for its rounds and its functions.
    experiment: Experiment
    versions: SideBySideRuns

    def timed(self, budget_s: float | None) -> Experiment:
        with rounds.Filling(self.experiment, lambda: self.versions.kept):
            rounds.measure(
                [self.versions], budget_s or DEFAULT_BUDGET_S, "timing the edits", least=subjects.LEAST_ROUNDS
            )
        return self.experiment


def prepare(traces: Sequence[Trace], conditions: Conditions) -> ProvenEdits:
    """For the most common path of each of one or two traces."""
    with progress.task("editing out the tail calls"):
        natives = [stepping.prepare(trace, trace.runs[0]) for trace in traces]
        originals = list(map(_ProvenPacket.of_native, natives))
        pairs = zip(_SIDES, originals, reversed(originals), strict=False)
        benches = [Versions(side, one, other, times_shared=True) for side, one, other in pairs]
        listed = [each for pair in zip(benches, originals, strict=True) for each in _suspects(*pair)]
    machine, conditions = timing.host_for(natives[0], conditions)
    named = {*_SIDES, *(name for each in listed for name in each.trials or ())}
    chosen = {
        name: version.native
        for bench in benches
        for name, version in bench.versions.items()
        if name in named and isinstance(version, _ProvenPacket)
    }
    versions = SideBySideRuns(list(chosen.values()), conditions)
    timed = dict(zip(chosen, versions.kept, strict=True))
    experiment = Experiment(
        shape=OBJECT,
        a=_side(natives[0]),
        b=_side(natives[-1]),
        machine=machine,
        suspects=listed,
        trials={name: Trial(rounds=each) for name, each in {"b": timed["a"], **timed}.items()},
        packets=list(map(_packet, traces)),
        notes=[note for pair in zip(traces, natives, strict=True) for note in _notes(*pair)],
    )
    return ProvenEdits(experiment, versions)
