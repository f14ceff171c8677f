"""The experiment on traced packets: each as it is, and without tail calls, hazards or thunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from tcprof_core import progress
from tcprof_core.documents.experiment import (
    RETPOLINES,
    RETURN_THUNKS,
    SIDES,
    TAIL_CALLS,
    Experiment,
    ExperimentSide,
    SideName,
    Suspect,
    TracedPacket,
    all_edits,
)
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import TcprofError
from tcprof_jit.hazards import editing
from tcprof_jit.hazards.editing import NoEdit
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86 import text
from tcprof_profile.experiment import trials
from tcprof_profile.experiment.versions import ProvenCode, Versions, abridged
from tcprof_profile.replay.packet import tail_calls, thunks
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.packet.steps import GuestRun
from tcprof_profile.replay.timers import Timers


class ProvenPacket(ProvenCode):
    """A packet's run. Its steps are those of the tail calls alone, so that no edit touches anything else."""

    run: NativeRun

    def __init__(self, native: NativeRun) -> None:
        verified = native.prove(twice=False)
        # No hazard is looked for once thunks are patched, since the programs no longer tell what runs.
        super().__init__(native, [] if native.patches else [tail_calls.steps_of(native, verified)])
        self.left_behind = verified.left_behind

    def edited(self, chain: Chain) -> Self:
        return self.changed_to(replace(self.run, chain=chain))

    def changed_to(self, native: NativeRun) -> Self:
        """Prove that another version of the run does the same work."""
        version = type(self)(native)
        if version.left_behind != self.left_behind:
            raise self.run.guest.refusal("it leaves other values in memory")
        return version

    def proofs(self) -> list[str]:
        return [
            "run every instruction of the programs' own work and of the helpers, on the same addresses",
            "return the same value, and leave the same memory behind",
        ]


def prepare(replays: Sequence[PacketReplay], timers: Timers) -> Experiment:
    """Make and prove the edits of the most common path of one trace or two, and add them to the timers."""
    with progress.task("editing out the suspects"):
        originals = [ProvenPacket(replay.runs[0]) for replay in replays]
        sides = list(map(edits, SIDES, originals, reversed(originals)))
    experiment = Experiment(
        shape=OBJECT,
        a=_described(replays[0]),
        b=_described(replays[-1]),
        machine=timers.machine(replays[0]),
        suspects=[],
        packets=list(map(_packet, replays)),
        notes=[note for replay in replays for note in replay.warnings()],
    )
    for replay, side in zip(replays, sides, strict=True):
        trials.enrol(experiment, side, replay, timers, ssbd=False)
    experiment.trials.setdefault("b", experiment.trials["a"])
    return experiment


def edits(name: SideName, original: ProvenPacket, other: ProvenPacket) -> Versions:
    """Make every edit of a packet: one for its tail calls as a whole, each hazard and each mitigation."""
    side = Versions(name, original, other, times_shared=True)
    side.prepare()
    side.versions.pop(all_edits(name), None)
    side.suspects.insert(0, _without_tail_calls(side, original))
    side.suspects += _without_thunks(side, original)
    return side


def _without_thunks(side: Versions, original: ProvenPacket) -> Iterator[Suspect]:
    """Take out the return thunks, and then the retpolines too, since a retpoline may end in such a thunk."""
    guest, base, base_name, after = original.run.guest, original, str(side.side), ""
    for name, find in (RETURN_THUNKS, thunks.return_thunks), (RETPOLINES, thunks.retpolines):
        if not (passages := list(find(guest))):
            continue
        forms = Counter((_branch(guest, passage), passage.plain) for passage in passages)
        listed = [f"{branch} ({count} of them)" for (branch, _), count in forms.most_common()]
        suspect = Suspect(side=side.side, hazard=name, instructions=abridged(listed), after=after)
        try:
            edited, control = (
                base.changed_to(edit(base.run, passages)) for edit in (thunks.without, thunks.through_copies)
            )
        except NoEdit as reason:
            suspect.reason = str(reason)
        except TcprofError as error:
            suspect.reason = f"the edit failed its proof: {error.message}"
        else:
            names = f"{side.side}, without {name}", f"{side.side}, {name} control"
            side.versions.update(zip(names, (edited, control), strict=True))
            suspect.trials, suspect.proofs = (base_name, *names), edited.proofs()
            suspect.edit = [line for branch, plain in forms for line in (f"-{branch}", f"+{plain}")]
            suspect.control = [line for branch, _ in forms for line in (f"-{branch}", f"+{branch}, copied")]
            base, base_name, after = edited, names[0], name
        yield suspect


def _branch(guest: GuestRun, passage: thunks.Passage) -> str:
    """Write the branch into a thunk, with the thunk's name."""
    return f"{text.text(passage.site).split()[0]} {guest.place(passage.inside[0]).removesuffix('+0x0')}"


def _without_tail_calls(side: Versions, original: ProvenPacket) -> Suspect:
    suspect = Suspect(side=side.side, hazard=TAIL_CALLS, instructions=[])
    try:
        for removed, rewrite in tail_calls.removals(original.run):
            try:
                edited, control = map(original.edited, rewrite)
            except TcprofError as error:
                suspect.reason = f"the edit failed its proof: {error.message}"
                continue
            names = f"{side.side}, no {TAIL_CALLS}", f"{side.side}, {TAIL_CALLS} control"
            side.versions.update(zip(names, (edited, control), strict=True))
            suspect.trials, suspect.reason, suspect.instructions = (side.side, *names), "", [removed]
            suspect.edit = editing.difference(original.run.chain, rewrite.edited)
            suspect.proofs = edited.proofs()
            break
    except NoEdit as reason:
        suspect.reason = str(reason)
    return suspect


def _described(replay: PacketReplay) -> ExperimentSide:
    return ExperimentSide(
        kernel=replay.name,
        release=replay.trace.kernel.release,
        kind=str(replay.runs[0].chain.kind),
        instructions_per_call=None,
        taken_branches_per_call=None,
        mitigations=Mitigations.of(replay.trace.kernel),
    )


def _packet(replay: PacketReplay) -> TracedPacket:
    run, program_type = replay.trace.runs[0], replay.trace.program_type
    return TracedPacket(
        path=run.path,
        returned=run.returned,
        program_type=program_type,
        instructions=run.instructions,
        number=run.number,
        share=run.weight / replay.whole.packet_count,
    )
