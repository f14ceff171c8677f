"""The raw result of `rulesets`: the same rules timed as a chain and as one program."""

import statistics
from typing import Annotated, ClassVar

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.quantities import Quantity
from tcprof_core.saved import Document

#: For each packet of a round, the ns per run of each of its batches.
Times = Annotated[list[Annotated[list[float], msgspec.Meta(min_length=1)]], msgspec.Meta(min_length=1)]


def packet_times(times: Times) -> list[float]:
    return [statistics.median(batches) for batches in times]


class RulesetsRound(msgspec.Struct, kw_only=True):
    """One load of both builds, timed on the same few packets: the unit of sampling."""

    #: The packets' numbers in the capture or the generated traffic, from 1.
    packets: list[int]
    chained: Times
    merged: Times
    #: The time of a program with no rules, in the same round.
    empty_ns: float
    #: The time of a fixed piece of work, which shows how fast the machine itself was.
    control_ns: float

    @property
    def chained_ns(self) -> float:
        return statistics.fmean(packet_times(self.chained))

    @property
    def merged_ns(self) -> float:
        return statistics.fmean(packet_times(self.merged))


class Instructions(msgspec.Struct, frozen=True):
    """A build's BPF instructions, after the verifier."""

    total: int
    #: The instructions that read, write, compute or test, which linking by tail calls must not change.
    work: int


class Packets(msgspec.Struct, kw_only=True):
    """What became of the traffic. `checked` is the sum of the last three."""

    #: The capture's name, or "generated".
    source: str
    total: int
    #: Packets that are too short or too long for a test run, or with no Ethernet form.
    unfit: int
    #: Packets that were run through both builds: all the others, or a sample of them.
    checked: int
    dropped: int
    #: Packets that are not IPv4, or too short for the rules, so that they pass without meeting any.
    skipped: int
    passed: int
    #: What reading the capture left out or changed.
    notes: list[str] = []


class RulesetsCase(msgspec.Struct, kw_only=True):
    """`rulesets` rulesets of `rules` rules each, on one kernel."""

    kernel: str
    machine: KernelFacts
    rulesets: Annotated[int, msgspec.Meta(ge=1)]
    rules: Annotated[int, msgspec.Meta(ge=1)]
    keys: str
    seed: int
    packets: Packets
    #: The kind of the chain's sites, and each layout's size. Unknown where the kernel hides its code.
    kind: str | None = None
    instructions: dict[str, Instructions] = {}
    rounds: list[RulesetsRound] = []

    @property
    def label(self) -> str:
        return f"{self.rulesets} x {self.rules}"

    def call_samples(self) -> list[float]:
        """Return the cost of a call in each round. A single ruleset makes no call, and so has no samples."""
        calls = self.rulesets - 1
        return [(round_.chained_ns - round_.merged_ns) / calls for round_ in self.rounds] if calls else []


class RulesetsResult(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-rulesets"

    cases: list[RulesetsCase] = []
    #: Why each kernel that gave no result failed.
    failures: dict[str, str] = {}
    #: False if the run was interrupted, or a kernel failed.
    complete: bool = True


def _reference_ns(case: RulesetsCase) -> list[float] | None:
    """Return the machine's own speed in each round, or None if any round did not measure it."""
    values = [round_.control_ns for round_ in case.rounds]
    return values if all(value > 0 for value in values) else None


def quantities(result: RulesetsResult) -> list[Quantity]:
    return [
        Quantity(
            kernel=case.kernel,
            label=f"{case.label} rules, {what}",
            unit="ns",
            samples=samples,
            machine=case.machine,
            reference_ns=_reference_ns(case),
            conditions=(("keys", case.keys), ("seed", str(case.seed)), ("packets", case.packets.source)),
        )
        for case in result.cases
        for what, samples in (
            ("chained", [round_.chained_ns for round_ in case.rounds]),
            ("merged", [round_.merged_ns for round_ in case.rounds]),
            ("per call", case.call_samples()),
        )
        if len(samples) > 1
    ]
