"""Measure the time and memory to load a million CIDRs, and for how long the defaults send. Needs root."""

import statistics
import tempfile
from pathlib import Path

from harness import TCPROF, peak_memory_mb, report

BPF_FILTERS = ("tc-lpm", "tc-hash", "cgroup")
MOST_TRAFFIC_S = 180


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "egress.json")
        options = ["--cidrs", "1M", "--rounds", "3", "--duration", "0.01", "-o", path]
        # Run this before the imports below, which would count towards the child's size.
        memory = peak_memory_mb([TCPROF, "egress", "--filters", ",".join(["ipset", *BPF_FILTERS]), *options])

        from tcprof.engine import egress, xdp
        from tcprof_core import saved
        from tcprof_core.documents.egress import EgressResult
        from tcprof_profile.rig import egress_job, xdp_job

        (run,) = saved.load(path, EgressResult).runs

    # Each time runs from the list as text to the filter in force.
    seconds = {
        series.filter: statistics.median(taken.load_ns for taken in series.rounds) / 1e9
        for series in run.series
    }
    report("ipset restore of 1,000,000 CIDRs, s", seconds["ipset"])
    for name in BPF_FILTERS:
        report(f"load into {name} / ipset restore", seconds[name] / seconds["ipset"], at_most=1)
    report("peak memory of tcprof egress --cidrs 1M, MB", memory, at_most=500)
    report(
        "traffic of tcprof egress, s", egress_job.plan(egress.DEFAULTS)[0].traffic_s, at_most=MOST_TRAFFIC_S
    )
    report(
        "traffic of tcprof xdp, with all four methods, s",
        xdp_job.plan(xdp.DEFAULTS).traffic_s(),
        at_most=MOST_TRAFFIC_S,
    )


if __name__ == "__main__":
    main()
