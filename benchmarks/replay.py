"""Measure how well replay agrees with the kernel, how quick it is, and whether explain finds known causes.

Needs root, for the host's own figures.
"""

import json
import subprocess
import time
from typing import Any

from harness import PUBLISHED_RUNS, TCPROF, report, wall_time

from tcprof_jit.image import shipped

ERRORS = {"direct": 20, "indirect": 10}
CAUSES = {
    ("v5.9", "v5.10"): "store-forwarding",
    ("v5.5", "v5.4"): "retpoline",
    ("v5.9", "v6.12"): "aliased-store",
}
NULL_RUNS = 10


def tcprof(*arguments: str) -> tuple[Any, float]:
    """Run a command, and return its JSON and the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run([TCPROF, *arguments, "--json"], check=True, capture_output=True)
    return json.loads(done.stdout), time.perf_counter() - start


def main() -> None:
    validation, _ = tcprof("replay", "--validate", "--budget", "40")
    for row in validation["validation"]:
        error = row["error"]
        interval = f"{error['value']:+z.1%}, from {error['low']:+z.1%} to {error['high']:+z.1%}"
        report(
            f"replay against the kernel, {row['shape']} ({interval}), %",
            100 * abs(error["value"]),
            at_most=ERRORS[row["shape"]],
        )

    inside = next(r for r in validation["results"] if (r["shape"], r["method"]) == ("direct", "time"))
    published = sum(depth["ns"]["value"] for depth in inside["depths"]) * PUBLISHED_RUNS / 1e9
    print(f"the published method would take {published / 60:.0f} min for the host's direct shape")
    seconds = wall_time([TCPROF, "replay", *shipped.names()])
    report(
        f"that / replay of all {len(shipped.names())} shipped kernels ({seconds:.1f} s)",
        published / seconds,
        at_least=300,
    )

    for pair, cause in CAUSES.items():
        explanation, seconds = tcprof("explain", *pair)
        report(f"that / explain {' '.join(pair)} ({seconds:.1f} s)", published / seconds, at_least=300)
        first = [
            finding["recovered_share"]["value"]
            for finding in explanation["findings"][:1]
            if finding["hazard"] == cause
        ]
        report(f"  share of the gap for {cause}, as the first finding", sum(first), at_least=0.5)
    false_alarms = sum(
        bool(tcprof("explain", "v5.5", "v5.9", "--budget", "0.5")[0]["findings"]) for _ in range(NULL_RUNS)
    )
    report(f"runs of explain v5.5 v5.9 with a finding, of {NULL_RUNS}", false_alarms, at_most=0)


if __name__ == "__main__":
    main()
