"""The published cost of a chain, to draw beside ours."""

import csv
from dataclasses import dataclass
from pathlib import Path

from tcprof_core import estimates

CPU = "Intel Atom C2750"
CREDIT = 'Paul Chaignon, "The Cost of BPF Tail Calls" (2021)'

_DATA = Path(__file__).with_name("data") / "published-chain-costs.csv"


@dataclass(frozen=True)
class PublishedCurve:
    kernel: str
    retpoline: bool
    #: Mean time of one run, by depth.
    ns: dict[int, float]

    @property
    def ns_per_call(self) -> float | None:
        return estimates.slope(self.ns)


def curves() -> list[PublishedCurve]:
    """Oldest kernel first, with retpolines and then without."""
    found: dict[tuple[str, bool], dict[int, float]] = {}
    with _DATA.open(newline="") as stream:
        for row in csv.DictReader(stream):
            curve = found.setdefault((row["kernel"], row["retpoline"] == "on"), {})
            curve[int(row["tail_calls"])] = float(row["mean_ns"])
    return [PublishedCurve(kernel, retpoline, ns) for (kernel, retpoline), ns in found.items()]
