"""How often `check` cries wolf on the host against itself, and whether it sees a real change. Needs root."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import report

from tcprof.workflows import run
from tcprof.workflows.check import check
from tcprof_bpf import chain
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement, Series

COMPARISONS = 200
#: A baseline is this many runs older than what is held against it, so that the machine has time to drift.
LAG = 40
REAL_CHANGES = 20
SHORT = run.RunSettings(depths="1,12,22,33", budget_s=0.4)


def without_reference_loop(series: Series) -> None:
    for each in series.rounds:
        each.control_ns = None


def half_slower(series: Series) -> None:
    for each in series.rounds:
        for batch in each.batches:
            batch.ns *= 1.5


def edited(paths: list[Path], edit: Callable[[Series], None]) -> list[Path]:
    copies = [path.with_stem(f"{path.stem}-{edit.__name__}") for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        measurement = saved.load(path, Measurement)
        edit(measurement.series[0])
        saved.save(copy, measurement)
    return copies


def verdicts(baselines: list[Path], candidates: list[Path]) -> Counter[str]:
    pairs = zip(baselines[:-LAG], candidates[LAG:], strict=True)
    return Counter(check(str(old), str(new)).checks[0].verdict for old, new in pairs)


def alarms(found: Counter[str]) -> float:
    return 100 * found["regression"] / found.total()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}.json") for n in range(COMPARISONS + LAG)]
        start = time.monotonic()
        for path in paths:
            measurement = run.run(["host"], settings=SHORT)
            measurement.recordings.clear()
            saved.save(path, measurement)
        age = (time.monotonic() - start) / len(paths) * LAG

        found = verdicts(paths, paths)
        print(f"{found.total()} checks against baselines {age:.0f} s old: {dict(found)}")
        report("false alarms, %", alarms(found), at_most=5)
        report(
            "false alarms if drift were ignored, %",
            alarms(verdicts(paths, edited(paths, without_reference_loop))),
        )
        report(
            "alarms when the later times are multiplied by 1.5, %",
            alarms(verdicts(paths, edited(paths, half_slower))),
        )

        indirect = [chain.workload("indirect")]
        baselines = paths[:: len(paths) // REAL_CHANGES]
        seen = [check(str(path), workloads=indirect, settings=SHORT).regression for path in baselines]
        report(f"indirect told from direct, % of {len(seen)}", 100 * sum(seen) / len(seen), at_least=100)


if __name__ == "__main__":
    main()
