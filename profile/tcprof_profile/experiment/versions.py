"""The versions of a side's code: as recorded, and an edit and a control for each suspect, all proven."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from tcprof_core.documents.experiment import SideName, Suspect, all_edits
from tcprof_core.errors import TcprofError
from tcprof_jit.hazards import editing, suspects
from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.hazards.editing import Evidence, NoEdit
from tcprof_jit.hazards.hazard import Hazard
from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86 import text
from tcprof_jit.x86.trace import Executed, Trace
from tcprof_profile.replay.interface import Run

_MOST_LISTED = 12


@dataclass(eq=False)
class ProvenCode(ABC):
    """One version of a side's code, and the steps of it in which hazards are looked for."""

    run: Run[Any]
    #: The last of them is the one that the other side's code is held against.
    traces: Sequence[Trace]

    @abstractmethod
    def edited(self, chain: Chain) -> Self:
        """Prove that an edit does the same work. Raise TcprofError if it does not."""

    @abstractmethod
    def proofs(self) -> list[str]:
        """Say what `edited` shows an edit to do."""

    @cached_property
    def flows(self) -> list[Dataflow]:
        return list(map(Dataflow, self.traces))

    def suspects(self, other: "ProvenCode") -> dict[Hazard, list[Executed]]:
        by_hazard: dict[Hazard, list[Executed]] = {}
        for flow in self.flows:
            for hazard, steps in suspects.find(flow, other.traces[-1]).items():
                by_hazard.setdefault(hazard, []).extend(flow.trace[index] for index in steps)
        return by_hazard

    def without(self, hazard: Hazard, steps: Sequence[Executed]) -> tuple[Self, Self]:
        """Give the first edit that passes its proofs, and its control. Raise NoEdit if there is none."""
        failure = NoEdit()
        for candidate in hazard.candidates(Evidence(self.run.chain, self.flows, steps)):
            if isinstance(candidate, NoEdit):
                failure = candidate
                continue
            try:
                edited, control = map(self.edited, candidate)
            except TcprofError as error:
                failure = NoEdit(f"the edit failed its proof: {error.message}")
                continue
            before, after, kept = (hazard.weight(code.flows) for code in (self, edited, control))
            if after < before and after < kept:
                return edited, control
            failure = NoEdit("no edit that tcprof knows removes it")
        raise failure


@dataclass
class Versions:
    """The versions of one side's code that are to be timed, by the name of their trial."""

    side: SideName
    original: ProvenCode
    other: ProvenCode
    versions: dict[str, ProvenCode] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    #: Whether to test a hazard that both sides have alike, which explains no gap but has a cost.
    times_shared: bool = False

    def prepare(self) -> list[Suspect]:
        """List the side's suspects, and make an edit and a control for each."""
        self.versions[self.side] = self.original
        theirs, listed = self.other.suspects(self.original), self.suspects
        for hazard, steps in self.original.suspects(self.other).items():
            shared = _kinds(steps) == _kinds(theirs.get(hazard, []))
            instructions = _typical(self.original, steps)
            listed.append(
                Suspect(side=self.side, hazard=hazard.name, instructions=instructions, shared=shared)
            )
            try:
                if self.times_shared or not shared:
                    self._test(listed[-1], hazard)
            except NoEdit as reason:
                listed[-1].reason = str(reason)
        self._combine([suspects.HAZARDS[suspect.hazard] for suspect in listed if suspect.trials])
        return listed

    def _without(self, hazard: str) -> str:
        return f"{self.side}, no {hazard}"

    def _test(self, suspect: Suspect, hazard: Hazard) -> None:
        suspect.after = next((name for name in hazard.after if self._without(name) in self.versions), "")
        base = self._without(suspect.after) if suspect.after else self.side
        version = self.versions[base]
        edited, control = version.without(hazard, version.suspects(self.other).get(hazard, []))
        suspect.trials = base, self._without(hazard.name), f"{self.side}, {hazard.name} control"
        self.versions.update(zip(suspect.trials[1:], (edited, control), strict=True))
        chain = version.run.chain
        suspect.edit, suspect.control = (editing.difference(chain, v.run.chain) for v in (edited, control))
        suspect.proofs = version.proofs()

    def _combine(self, hazards: Sequence[Hazard]) -> None:
        """Add a version with all the edits at once, since causes that overlap can hide one another."""
        if not hazards:
            return
        version = self.versions[self._without(hazards[0].name)]
        for hazard in hazards[1:]:
            if steps := version.suspects(self.other).get(hazard):
                try:
                    version = version.without(hazard, steps)[0]
                except NoEdit:
                    continue
        self.versions[all_edits(self.side)] = version


def _kinds(steps: Sequence[Executed]) -> Counter[int]:
    return Counter(step.line.instruction.mnemonic for step in steps)


def _typical(version: ProvenCode, steps: Sequence[Executed]) -> list[str]:
    """List the instructions of one program: the first that a call reaches, if it has any."""
    chain = version.run.chain
    calls = {step.call for step in steps}
    call = 1 if 1 in calls else min(calls)
    chosen = list({step.place: step for step in steps if step.call == call}.values())
    programs = [name for step in chosen if (name := chain.routines[step.place.routine].program)]
    shown = (None, *programs[:1])
    return abridged([text.text(s.line) for s in chosen if chain.routines[s.place.routine].program in shown])


def abridged(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"... and {rest} more"] if rest > 1 else lines
