"""The published cost of a chain, to draw beside ours."""

import csv
import re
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
    """Read the published curves: the oldest kernel first, with retpolines and then without."""
    times: dict[tuple[str, bool], dict[int, float]] = {}
    with _DATA.open(newline="") as stream:
        for row in csv.DictReader(stream):
            curve = times.setdefault((row["kernel"], row["retpoline"] == "on"), {})
            curve[int(row["tail_calls"])] = float(row["mean_ns"])
    return [PublishedCurve(kernel, retpoline, ns) for (kernel, retpoline), ns in times.items()]


def curve_of(release: str, retpoline: bool | None) -> PublishedCurve | None:
    """The curve of the series that a release such as 5.10.7 belongs to, if there is one."""
    series = re.match(r"\d+\.\d+", release)
    wanted = series and (f"v{series[0]}", retpoline)
    return next((curve for curve in curves() if (curve.kernel, curve.retpoline) == wanted), None)
