"""Count how often `check` raises a false alarm, passes outright, and catches a 15% slowdown. Needs root.

Usage: regressions.py [CHECKS]. That many of each kind, 20 by default, take about 3 minutes.
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import report

from tcprof.engine import run, workloads
from tcprof.engine.check import check
from tcprof_analyze.regressions.gates import Judgement, Verdict
from tcprof_bpf import build
from tcprof_core import saved

#: Each build's lookups and salt. The unchanged one has other bytes than the old, but the same work.
BUILDS = {"old": (40, 1), "unchanged": (40, 2), "slower": (46, 1)}
#: Settings for results that are only compared as saved. More rounds would not remove their drift.
SHORT = run.RunSettings(depths="2", budget_s=0.5)


def figures(name: str, judge: Callable[[str, int], Judgement], count: int, *, targets: bool = True) -> None:
    start = time.monotonic()
    same, slower = zip(*((judge("unchanged", n), judge("slower", n)) for n in range(count)), strict=True)
    each_s = (time.monotonic() - start) / (2 * count)
    change = statistics.fmean(judged.change.value for judged in slower if judged.change)
    print(f"{name}: {count} checks of each kind, of {each_s:.1f} s; the slowdown measures {change:+.1%}")

    def share(judgements: Sequence[Judgement], verdict: Verdict) -> float:
        return 100 * statistics.fmean(judged.verdict is verdict for judged in judgements)

    report("  false alarms, %", share(same, Verdict.REGRESSION), at_most=5)
    report(
        "  unchanged builds that pass outright, %",
        share(same, Verdict.PASS),
        at_least=90 if targets else None,
    )
    report("  slowdowns caught, %", share(slower, Verdict.REGRESSION), at_least=95 if targets else None)


def main(count: int, folder: Path) -> None:
    source = Path(__file__).with_name("lookups.bpf.c")
    choices = {
        name: workloads.ObjectChoice(build.compile_bpf(source, [f"-DLOOKUPS={lookups}", f"-DSALT={salt}"]))
        for name, (lookups, salt) in BUILDS.items()
    }
    loads = {name: workloads.choose(None, choice) for name, choice in choices.items()}

    def save(name: str, number: int) -> str:
        path = folder / f"{name}-{number}.json"
        saved.save(path, run.run(["host"], loads[name], SHORT))
        return str(path)

    baselines = [save("old", number) for number in range(count)]
    figures("two builds", lambda name, _: check(loads["old"][0], workloads=loads[name]).checks[0], count)
    figures(
        "a saved baseline",
        lambda name, n: check(baselines[n], workloads=loads[name], choice=choices[name]).checks[0],
        count,
    )
    figures(
        "a saved baseline that cannot be timed again",
        lambda name, n: check(baselines[n], save(name, n)).checks[0],
        count,
        targets=False,
    )
    saved.save(folder / "host.json", run.run(["host"], settings=run.RunSettings(budget_s=1)))
    verdicts = Counter(str(check(str(folder / "host.json")).checks[0].verdict) for _ in range(1 + count // 5))
    print(f"the host's reference chain against a saved run of it: {dict(verdicts)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 20, Path(scratch))
