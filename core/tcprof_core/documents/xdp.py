"""The raw result of `xdp`: the rulesets under traffic, chained and merged, timed in several ways."""

import statistics
from typing import Annotated, ClassVar

import msgspec

from tcprof_core.documents.measurement import Batch
from tcprof_core.documents.quantities import Quantity
from tcprof_core.documents.traffic import Count, Flow, Positive, RigResult, RigRun

#: "empty" is one program without rules. What a method reads for it is not the rulesets' doing.
LAYOUTS = ("chained", "merged", "empty")
#: The methods by their keys in `--json`, from the one that sees least of a packet's way to the most.
METHODS = {
    "test_run": "test run",
    "timestamps": "timestamps",
    "stats": "BPF stats",
    "kprobes": "veth_poll",
    "throughput": "1/throughput",
}
#: Where the second bucket of `Polls.histogram` starts. Each bucket ends at twice its start.
FIRST_BUCKET_NS = 250

Batches = Annotated[list[Batch], msgspec.Meta(min_length=1)]


class Polls(msgspec.Struct, kw_only=True):
    """The calls of veth_poll in which the rulesets ran."""

    histogram: Annotated[list[Count], msgspec.Meta(max_length=64)]
    #: The polls that took less than the threshold, and their time in all.
    short: Count
    short_ns: Count


class XdpTrial(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One run of iperf3 under one method. The counts cover all of it, and `flow` its timed window."""

    flow: Flow
    #: Packets that the first program saw, that the last one passed, and that a rule dropped.
    entered: Count
    passed: Count
    dropped: Count
    #: The time that the method saw, and in how many packets.
    timed_ns: Count = 0
    timed_packets: Count = 0
    polls: Polls | None = None


class XdpRound(msgspec.Struct, kw_only=True):
    test_run: Batches
    #: For the empty program: test runs while a method watches them, by method.
    instrumented: dict[str, Batches] = {}
    #: The trials by method. That of "throughput" has no instrument but the counters.
    trials: dict[str, XdpTrial]

    def __post_init__(self) -> None:
        if "throughput" not in self.trials:
            raise ValueError("a round has no throughput")

    @property
    def flow(self) -> Flow:
        return self.trials["throughput"].flow

    def ns_per_packet(self, method: str) -> float | None:
        """Return a packet's time as this method saw it, or None if the method was unavailable."""
        if method == "test_run":
            return _median_ns(self.test_run)
        trial = self.trials.get(method)
        return trial.timed_ns / trial.timed_packets if trial and trial.timed_packets else None

    def added_ns(self, method: str) -> float:
        """Return the time that a method in `instrumented` adds to a test run."""
        return _median_ns(self.instrumented[method]) - _median_ns(self.test_run)


def _median_ns(batches: list[Batch]) -> float:
    return statistics.median(batch.ns for batch in batches)


class XdpSeries(msgspec.Struct, kw_only=True):
    layout: str
    #: From a run of its own: how many packets there were, and how many rulesets they visited in all.
    proof_packets: Count
    proof_rulesets: Count
    rounds: list[XdpRound] = []

    def ns_per_packet(self, method: str) -> list[float]:
        return [ns for round_ in self.rounds if (ns := round_.ns_per_packet(method)) is not None]


class XdpRun(RigRun, kw_only=True):
    #: One for each of `LAYOUTS`. Rounds of the same index were taken together.
    series: list[XdpSeries] = []
    #: Why a method could not be used, by method.
    unavailable: dict[str, str] = {}


class XdpResult(RigResult, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-xdp"

    rulesets: Annotated[int, msgspec.Meta(ge=2)]
    #: The number of rules in each ruleset.
    rules: Count
    keys: str
    seed: int
    protocol: str
    #: Polls that take less are short.
    threshold_ns: Positive
    runs: list[XdpRun] = []


def quantities(result: XdpResult) -> list[Quantity]:
    conditions = (
        ("--keys", result.keys),
        ("--seed", str(result.seed)),
        ("--protocol", result.protocol),
        ("--length", str(result.length)),
    )
    measured = []
    for run in result.runs:
        for series in run.series:
            samples = {("throughput", "packets/s"): [round_.flow.packets_per_s for round_ in series.rounds]}
            for method, name in METHODS.items():
                if method != "throughput":
                    samples[name, "ns"] = series.ns_per_packet(method)
            measured += [
                Quantity(
                    kernel=run.kernel,
                    label=f"{result.rulesets} x {result.rules} rules, {series.layout}, {name}",
                    unit=unit,
                    samples=values,
                    machine=run.machine,
                    method="traffic",
                    higher_is_better=name == "throughput",
                    conditions=conditions,
                )
                for (name, unit), values in samples.items()
                if values and series.layout != "empty"
            ]
    return measured
